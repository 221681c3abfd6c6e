//! The API on a Unix socket in each task's `secrets` folder, for callers with a token or an identity.

use std::io;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use drover_alloc_runner::{BackgroundTask, HookError, TaskContext, TaskHook};
use drover_rpc::threads;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::agent::Parts;
use crate::http::{self, ConnectionSlot, Entrance};

const CONNECTIONS: usize = 100;

pub(crate) struct TaskApi {
    /// Restored tasks have their hooks before the agent has all its parts.
    parts: watch::Receiver<Weak<Parts>>,
    serving: Option<BackgroundTask>,
}

impl TaskApi {
    pub(crate) fn new(parts: watch::Receiver<Weak<Parts>>) -> Self {
        Self { parts, serving: None }
    }
}

#[async_trait]
impl TaskHook for TaskApi {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        // Most tasks never call the API, so they run without it if need be.
        match listen(task) {
            Ok(listener) => {
                self.serving = Some(BackgroundTask::start(serve(self.parts.clone(), listener)))
            }
            Err(error) => task.say("Task API", format!("cannot open secrets/api.sock: {error}")),
        }
        task.set_variable(
            "NOMAD_UNIX_ADDR",
            &task.environment().interpolate("unix://${NOMAD_SECRETS_DIR}/api.sock"),
        );
        Ok(())
    }

    async fn postrun(&mut self, _: &TaskContext) -> Result<(), HookError> {
        self.serving = None;
        Ok(())
    }
}

fn listen(task: &TaskContext) -> io::Result<UnixListener> {
    UnixListener::from_std(task.place("secrets/api.sock")?.listen()?)
}

async fn serve(mut parts: watch::Receiver<Weak<Parts>>, listener: UnixListener) {
    let mut connections = JoinSet::new();
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(http::ACCEPT_PAUSE).await;
            continue;
        };
        let Some(parts) = parts
            .wait_for(|parts| parts.strong_count() > 0)
            .await
            .ok()
            .and_then(|parts| parts.upgrade())
        else {
            return;
        };
        while connections.try_join_next().is_some() {}
        if let Ok(place) = Arc::clone(&places).try_acquire_owned() {
            let Ok(socket) = socket.into_std() else { continue };
            let watched = parts.watched.clone();
            let conversing = async move {
                if let Ok(socket) = UnixStream::from_std(socket) {
                    http::converse(parts, Entrance::Task, ConnectionSlot::new(place), socket).await;
                }
            };
            connections.spawn_on(watched.watch("a task's API", conversing), &threads::requests());
        }
    }
}
