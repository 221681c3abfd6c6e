//! The API on a Unix socket in each task's `secrets` folder, for callers with a token or an identity.

use std::fs::Permissions;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use drover_alloc_runner::{Companion, HookError, TaskContext, TaskHook};
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::agent::Parts;
use crate::http::{self, Door, Place};

const CONNECTIONS: usize = 100;

pub(crate) struct TaskApi {
    /// Restored tasks have their hooks before the agent has all its parts.
    parts: watch::Receiver<Weak<Parts>>,
    serving: Option<Companion>,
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
                self.serving = Some(Companion::start(serve(self.parts.clone(), listener)))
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

/// It is made where the task cannot swap it for a link, and moved once it has its permissions.
fn listen(task: &TaskContext) -> io::Result<UnixListener> {
    let (private, secrets) =
        (task.private_place("api").parent()?.0, task.place("secrets")?.folder()?);
    // By its folder's descriptor, since a socket's path holds only 108 bytes.
    let name = format!("{:x}.sock", rand::random::<u64>());
    let draft = format!("/proc/self/fd/{}/{name}", private.as_raw_fd());
    let listener = UnixListener::bind(&draft)?;
    std::fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
    rustix::fs::renameat(&private, name, &secrets, "api.sock")?;
    Ok(listener)
}

async fn serve(mut parts: watch::Receiver<Weak<Parts>>, listener: UnixListener) {
    let (mut connections, places) = (JoinSet::new(), Arc::new(Semaphore::new(CONNECTIONS)));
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
            connections.spawn(http::converse(parts, Door::Task, Place::new(place), socket));
        }
    }
}
