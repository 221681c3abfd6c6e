//! Consul's ports as sockets in `alloc/tmp`, for an allocation whose network cannot reach the node's loopback.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_alloc_runner::{AllocContext, AllocHook, BackgroundTask, HookError};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::Link;

pub(super) const GRPC: &str = "tmp/consul_grpc.sock";
pub(super) const HTTP: &str = "tmp/consul_http.sock";
const MOST_CONNECTIONS: usize = 256;

pub(super) struct Sockets {
    link: Arc<Link>,
    relays: Vec<BackgroundTask>,
}

impl Sockets {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, relays: Vec::new() }
    }
}

fn listen(context: &AllocContext, name: &str) -> io::Result<UnixListener> {
    UnixListener::from_std(context.task("alloc").place(name)?.listen()?)
}

async fn pass_on(link: Arc<Link>, name: &str, mut inner: UnixStream) -> io::Result<(u64, u64)> {
    let address = if name == GRPC {
        link.grpc_address().await.map_err(io::Error::other)?
    } else {
        link.agent.address().to_owned()
    };
    match address.strip_prefix("unix://") {
        Some(path) => copy_bidirectional(&mut inner, &mut UnixStream::connect(path).await?).await,
        None => copy_bidirectional(&mut inner, &mut TcpStream::connect(&address).await?).await,
    }
}

async fn relay(link: Arc<Link>, name: &'static str, listener: UnixListener) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((inner, _)) => drop(connections.spawn(pass_on(Arc::clone(&link), name, inner))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(ended) = connections.join_next() => match ended {
                Ok(Err(error)) => tracing::debug!("a connection through {name} has ended: {error}"),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                _ => {}
            },
        }
    }
}

#[async_trait]
impl AllocHook for Sockets {
    async fn prerun(&mut self, context: &AllocContext) -> Result<(), HookError> {
        let alloc = context.alloc();
        let is_apart = alloc.group().networks.iter().any(|network| !network.is_host());
        for (name, is_native) in [(GRPC, false), (HTTP, true)] {
            if is_apart
                && alloc.group().services.iter().any(|service| {
                    service.connect.as_ref().is_some_and(|connect| connect.native == is_native)
                })
            {
                let listener = listen(context, name).map_err(|error| {
                    HookError::fatal(format!("cannot open alloc/{name}: {error}"))
                })?;
                self.relays.push(BackgroundTask::start(relay(
                    Arc::clone(&self.link),
                    name,
                    listener,
                )));
            }
        }
        Ok(())
    }

    async fn postrun(&mut self, _: &AllocContext) -> Result<(), HookError> {
        self.relays.clear();
        Ok(())
    }
}
