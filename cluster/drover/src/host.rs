//! The threads that a cluster runs on.
//!
//! A cluster has a runtime of its own. So it can be ended from `Drop`, which cannot await, and no
//! task of it outlives it on the program's runtime.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use drover_agent::{Agent, AgentBuilder, AgentConfig};
use drover_model::NodeStatus;
use tokio::sync::{oneshot, watch};

use crate::ClusterError;

const THREAD_NAME: &str = "drover-cluster";
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(5);

/// Where a cluster that has started answers.
pub(crate) struct Addresses {
    pub(crate) socket: String,
    pub(crate) url: String,
}

/// Dropping it ends the cluster, and blocks until that is done.
#[derive(Debug)]
pub(crate) struct Host {
    /// The cluster runs until this is dropped.
    keep: Option<oneshot::Sender<()>>,
    /// Its sender is dropped when all of the cluster has ended.
    alive: watch::Receiver<()>,
    thread: Option<JoinHandle<Result<(), ClusterError>>>,
}

impl Host {
    pub(crate) async fn start(
        agent: AgentBuilder,
        config: AgentConfig,
    ) -> Result<(Self, Addresses), ClusterError> {
        let (keep, released) = oneshot::channel();
        let (ready, is_ready) = oneshot::channel();
        let (life, alive) = watch::channel(());
        let thread = thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            let _life = life;
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.thread_name(THREAD_NAME).enable_all().build();
            runtime.map_err(ClusterError::Threads)?.block_on(run(agent, config, ready, released))
        });
        let thread = Some(thread.map_err(ClusterError::Threads)?);
        let host = Self { keep: Some(keep), alive, thread };
        match is_ready.await {
            Ok(addresses) => Ok((host, addresses)),
            Err(_) => Err(host.shutdown().await.err().unwrap_or(ClusterError::Panicked)),
        }
    }

    pub(crate) async fn ended(&self) {
        let _only_ever_closed = self.alive.clone().changed().await;
    }

    pub(crate) async fn shutdown(mut self) -> Result<(), ClusterError> {
        self.keep = None;
        self.ended().await;
        self.join()
    }

    fn join(&mut self) -> Result<(), ClusterError> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().unwrap_or(Err(ClusterError::Panicked))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.keep = None;
        // A task that holds the last reference to its own cluster would wait for itself.
        if thread::current().name() != Some(THREAD_NAME) {
            let _nobody_to_tell = self.join();
        }
    }
}

async fn run(
    agent: AgentBuilder,
    config: AgentConfig,
    ready: oneshot::Sender<Addresses>,
    released: oneshot::Receiver<()>,
) -> Result<(), ClusterError> {
    let agent = agent.start(config).await?;
    let serve = async {
        until_ready(&agent).await?;
        let socket = agent.socket_url().unwrap_or_default();
        let _caller_may_have_left = ready.send(Addresses { socket, url: agent.url() });
        std::future::pending().await
    };
    // A broken cluster is shut down too, which ends the calls that wait on it.
    let outcome = tokio::select! {
        biased;
        error = agent.failed() => Err(error.into()),
        _ = released => Ok(()),
        outcome = serve => outcome,
    };
    agent.shutdown().await;
    outcome
}

/// Without this, the first job would be told that there is no node.
async fn until_ready(agent: &Agent) -> Result<(), ClusterError> {
    let Some((server, node)) = agent.server().zip(agent.client()) else { return Ok(()) };
    let status = || server.store().snapshot().node(node.id()).map(|node| node.status);
    let waiting = async {
        while !node.is_registered() || status() != Some(NodeStatus::Ready) {
            tokio::time::sleep(READY_POLL).await;
        }
    };
    tokio::time::timeout(READY_TIMEOUT, waiting).await.map_err(|_| ClusterError::NotReady {
        reason: node.refusal().unwrap_or_else(|| format!("no answer within {READY_TIMEOUT:?}")),
    })
}
