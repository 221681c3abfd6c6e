//! A container that has started, until its end.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use tokio::sync::watch;

use super::answers::{Inspected, State, Stats};
use super::engine::{Engine, Refusal};
use super::output::Copier;
use super::record::Record;
use super::{Docker, watchdog};
use crate::supervisor::Supervisor;
use crate::{BackgroundTask, DriverError, Exit, Signal, TaskHandle, Uptime, Usage};

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Container {
    engine: Engine,
    id: String,
    file: PathBuf,
    supervisor: Supervisor,
    address: Option<IpAddr>,
    exit: watch::Receiver<Option<Exit>>,
    _watcher: BackgroundTask,
}

impl Container {
    pub(super) fn watch(
        docker: &Docker,
        record: Record,
        file: PathBuf,
        inspected: &Inspected,
    ) -> Self {
        let engine = docker.engine.clone();
        let address = inspected.network.networks.values().find_map(|network| {
            if record.advertises_ipv6 { &network.ipv6 } else { &network.ipv4 }.parse().ok()
        });
        let id = record.id.clone();
        let (ended, exit) = watch::channel(None);
        let copier = Copier { engine: engine.clone(), record, file: file.clone() };
        Self {
            engine,
            id,
            file,
            supervisor: docker.supervisor.clone(),
            address,
            exit,
            _watcher: BackgroundTask::start(async move {
                drop(ended.send_replace(Some(until_exit(copier).await)))
            }),
        }
    }
}

async fn exit(engine: &Engine, id: &str) -> Exit {
    loop {
        let _inspecting_tells =
            engine.finish(engine.request(Method::POST, &format!("containers/{id}/wait"))).await;
        match engine.inspect(id).await {
            Ok(None) => return Exit::unknown("its container was removed"),
            Ok(Some(found)) if found.state.running == Some(false) => {
                return exit_of(&found.state);
            }
            _ => tokio::time::sleep(RETRY).await,
        }
    }
}

/// Its exit, once all its output has been copied.
async fn until_exit(mut copier: Copier) -> Exit {
    let engine = copier.engine.clone();
    let id = copier.record.id.clone();
    let following = async {
        // The engine cannot read back from some log drivers.
        let is_unreadable = |refusal: Refusal| refusal.status == Some(StatusCode::NOT_IMPLEMENTED);
        while copier.record.logs.is_some() && !copier.copy(true).await.is_err_and(is_unreadable) {
            tokio::time::sleep(RETRY).await;
        }
        std::future::pending().await
    };
    let exit = tokio::select! {
        exit = exit(&engine, &id) => exit,
        never = following => never,
    };
    // A stream that follows can end ahead of the last lines.
    let _may_have_no_log = copier.copy(false).await;
    exit
}

fn exit_of(state: &State) -> Exit {
    let exit = Exit::code(state.exit_code.unwrap_or(-1));
    if state.oom_killed && !exit.is_success() { exit.out_of_memory() } else { exit }
}

#[async_trait]
impl TaskHandle for Container {
    async fn wait(&self) -> Exit {
        self.exit
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|exit| exit.clone())
            .unwrap_or_else(|| Exit::unknown("its container is no longer watched"))
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        match self
            .engine
            .call(Method::POST, &format!("containers/{}/kill?signal={}", self.id, signal.number()))
            .await
        {
            // It is gone, or does not run.
            Err(refusal)
                if !matches!(
                    refusal.status,
                    Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)
                ) =>
            {
                Err(refusal.while_trying(&format!("send {signal}")))
            }
            _ => Ok(()),
        }
    }

    async fn usage(&self) -> Option<Usage> {
        let path = format!("containers/{}/stats?stream=false&one-shot=true", self.id);
        let Stats { memory, cpu } = self.engine.ask(Method::GET, &path, None).await.ok()?;
        Some(Usage {
            memory_bytes: memory.parts.rss.or(memory.parts.anon).or(memory.usage)?,
            cpu_time: Duration::from_nanos(cpu.usage.total?),
            system_time: Duration::from_nanos(cpu.usage.kernel),
            ..Usage::default()
        })
    }

    async fn kill_at(&self, time: Option<Uptime>) -> Result<(), DriverError> {
        watchdog::kill_at(&self.supervisor, time, &self.file, &self.engine.endpoint, &self.id)
    }

    fn address(&self) -> Option<IpAddr> {
        self.address
    }
}
