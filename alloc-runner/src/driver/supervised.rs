//! What the drivers that run processes under a supervisor share.

use std::path::PathBuf;

use async_trait::async_trait;
use drover_model::AllocId;
use rustix::thread::CpuSet;

use super::{DriverError, ExecSession, Exit, RunId, TaskHandle, TaskSpec, Usage};
use crate::blocking::unblock;
use crate::dirs::remove_tree;
use crate::supervisor::{Ending, Launch, Supervised, Supervisor, SupervisorError};
use crate::{Account, Signal};

/// A folder for each run, within one for each allocation.
#[derive(Clone, Debug)]
pub(super) struct Runs {
    pub(super) dir: PathBuf,
    pub(super) supervisor: Supervisor,
}

impl Runs {
    pub(super) fn problem(&self) -> Option<String> {
        match self.supervisor.program() {
            Ok(program) => (!program.is_file())
                .then(|| format!("the supervisor {} is not there", program.display())),
            Err(error) => Some(error.to_string()),
        }
    }

    pub(super) fn of_alloc(&self, alloc: AllocId) -> PathBuf {
        self.dir.join(alloc.to_string())
    }

    pub(super) fn of(&self, run: &RunId) -> PathBuf {
        self.of_alloc(run.alloc).join(format!("{}.{}", run.task, run.number))
    }

    pub(super) async fn adopt(&self, run: &RunId) -> Result<Option<Supervised>, DriverError> {
        Ok(self.supervisor.adopt(&self.of(run)).await?)
    }

    /// Runs `launch` with its command changed to `words`.
    pub(super) async fn visit(
        &self,
        run: &RunId,
        mut launch: Launch,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        let task = self
            .adopt(run)
            .await?
            .ok_or_else(|| DriverError::Passing("the task has ended".into()))?;
        let (command, args) =
            words.split_first().ok_or_else(|| DriverError::Config("there is no command".into()))?;
        (launch.command, launch.args) = (command.into(), args.iter().map(Into::into).collect());
        task.visit(launch, terminal).await.map_err(|error| DriverError::Passing(error.to_string()))
    }

    pub(super) async fn kill_all(&self, alloc: AllocId) -> Result<(), DriverError> {
        let runs: Vec<PathBuf> = self
            .of_alloc(alloc)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_dir())
            .collect();
        for run in runs {
            if let Some(run) = self.supervisor.adopt(&run).await? {
                TaskHandle::signal(&run, Signal::KILL).await?;
                run.wait().await;
            }
        }
        Ok(())
    }
}

pub(super) async fn remove(dir: PathBuf) -> Result<(), DriverError> {
    unblock(move || {
        remove_tree(&dir).map_err(|cause| SupervisorError::Folder { dir, cause }.into())
    })
    .await
}

/// All of a launch but its command and its folder.
pub(super) fn launch(spec: &TaskSpec, account: Option<Account>) -> Launch {
    Launch {
        env: spec.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        account,
        processors: spec.processors(),
        logs: spec.log_files(),
        network: spec.context.alloc_context().network().map(|network| network.namespace),
        ..Launch::default()
    }
}

impl TaskSpec {
    /// The task's own cores, as the kernel numbers them. A node numbers only those that the agent may use.
    pub fn processors(&self) -> Vec<usize> {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        crate::env::own_cores(&self.alloc, &self.task)
            .filter_map(|core| {
                (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number)).nth(core.into())
            })
            .collect()
    }
}

/// The account to change to, if `user` is not the agent's own.
pub(super) async fn account(user: &str) -> Result<Option<Account>, DriverError> {
    if user.is_empty() {
        return Ok(None);
    }
    let (name, own) = (user.to_owned(), rustix::process::geteuid());
    match unblock(move || Account::named(&name)).await {
        None => Err(DriverError::Fatal(format!("user {user:?} does not exist on this node"))),
        Some(account) if account.uid == own.as_raw() => Ok(None),
        Some(account) if own.is_root() => Ok(Some(account)),
        Some(_) => Err(DriverError::Fatal(format!(
            "only an agent that runs as root can start a task as user {user:?}"
        ))),
    }
}

#[async_trait]
impl TaskHandle for Supervised {
    async fn wait(&self) -> Exit {
        match Supervised::wait(self).await {
            Ending::Exited(code) => Exit::code(code),
            Ending::Signaled(signal) => Exit::signaled(signal),
            Ending::NotStarted(reason) => Exit::unknown(reason),
            Ending::Lost => Exit::unknown("its supervisor was killed, or the machine restarted"),
        }
    }

    async fn usage(&self) -> Option<Usage> {
        Supervised::usage(self).await
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        Supervised::signal(self, signal.number())
            .map_err(|error| DriverError::Passing(format!("cannot send {signal}: {error}")))
    }
}

impl From<SupervisorError> for DriverError {
    fn from(error: SupervisorError) -> Self {
        match error {
            SupervisorError::Spawn { .. } | SupervisorError::Folder { .. } => {
                Self::Passing(error.to_string())
            }
            _ => Self::Fatal(error.to_string()),
        }
    }
}
