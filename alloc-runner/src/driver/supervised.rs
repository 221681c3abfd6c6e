//! What the drivers that run processes under a supervisor share.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::{AllocId, NodeId};
use rustix::thread::CpuSet;

use super::cgroups::{Cgroups, Hierarchy, Limit};
use super::{DriverError, ExecSession, Exit, RunId, TaskHandle, TaskSpec, Usage};
use crate::blocking::unblock;
use crate::dirs::remove_tree;
use crate::supervisor::{Ending, Launch, Supervised, Supervisor, SupervisorError};
use crate::{Account, Signal, Uptime};

/// The extension of the file, beside a run's folder, that names its cgroups.
const NOTE: &str = "cgroups";
/// Keeps a cgroup's name within that of a file.
const TASK_CHARACTERS: usize = 64;

/// A folder and cgroups for each run. The folders are within one for each allocation.
#[derive(Clone, Debug)]
pub(super) struct Runs {
    pub(super) dir: PathBuf,
    pub(super) supervisor: Supervisor,
    pub(super) node: NodeId,
    pub(super) cgroup_parent: Option<String>,
}

impl Runs {
    pub(super) fn problem(&self) -> Option<String> {
        match self.supervisor.program() {
            Ok(program) => (!program.is_file())
                .then(|| format!("the supervisor {} is not there", program.display())),
            Err(error) => Some(error.to_string()),
        }
    }

    fn of_alloc(&self, alloc: AllocId) -> PathBuf {
        self.dir.join(alloc.to_string())
    }

    fn of(&self, run: &RunId) -> PathBuf {
        self.of_alloc(run.alloc).join(format!("{}.{}", run.task, run.number))
    }

    fn note(&self, run: &RunId) -> PathBuf {
        self.of(run).with_added_extension(NOTE)
    }

    pub(super) fn hierarchy(&self) -> Hierarchy {
        Hierarchy::find(self.cgroup_parent.as_deref())
    }

    /// Makes the run's cgroups, and returns their folders.
    pub(super) async fn limit(&self, run: &RunId, limits: Vec<Limit>) -> io::Result<Vec<PathBuf>> {
        let RunId { alloc, task, number } = run;
        let task: String =
            task.chars().filter(char::is_ascii_graphic).take(TASK_CHARACTERS).collect();
        let note = self.note(run);
        // Cgroups are the whole machine's, and runtimes that have no node id share the rest.
        let checksum = crc32fast::hash(note.as_os_str().as_bytes());
        let name = format!("drover-{}.{alloc}.{task}.{number}.{checksum:08x}", self.node.short());
        let runs = self.clone();
        unblock(move || Ok(Cgroups::create(&runs.hierarchy(), &name, &limits, &note)?.0)).await
    }

    pub(super) async fn start(
        &self,
        run: &RunId,
        launch: Launch,
    ) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let cgroups = Cgroups(launch.cgroups.clone());
        let task = self.supervisor.start(&self.of(run), launch).await?;
        Ok(Arc::new(Limited { task, cgroups }))
    }

    pub(super) async fn adopt(
        &self,
        run: &RunId,
    ) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        let found = self.supervisor.adopt(&self.of(run)).await?;
        Ok(found
            .map(|task| Arc::new(Limited { task, cgroups: Cgroups::noted(&self.note(run)) }) as _))
    }

    /// Runs `launch` with its command changed to `words`, in the task's cgroups.
    pub(super) async fn visit(
        &self,
        run: &RunId,
        mut launch: Launch,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        let task = self
            .supervisor
            .adopt(&self.of(run))
            .await?
            .ok_or_else(|| DriverError::Passing("the task has ended".into()))?;
        let (command, args) =
            words.split_first().ok_or_else(|| DriverError::Config("there is no command".into()))?;
        launch.command = command.into();
        launch.args = args.iter().map(Into::into).collect();
        launch.cgroups = Cgroups::noted(&self.note(run)).0;
        task.visit(launch, terminal).await.map_err(|error| DriverError::Passing(error.to_string()))
    }

    pub(super) async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        release(vec![self.note(run)]).await?;
        remove(self.of(run)).await
    }

    pub(super) async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        let entries = self.of_alloc(alloc).read_dir().into_iter().flatten().flatten();
        let (runs, mut notes): (Vec<_>, Vec<_>) =
            entries.map(|entry| entry.path()).partition(|path| path.is_dir());
        for run in runs {
            if let Some(run) = self.supervisor.adopt(&run).await? {
                TaskHandle::signal(&run, Signal::KILL).await?;
                run.wait().await;
            }
        }
        notes.retain(|path| path.extension().is_some_and(|ending| ending == NOTE));
        release(notes).await?;
        remove(self.of_alloc(alloc)).await
    }
}

async fn release(mut notes: Vec<PathBuf>) -> Result<(), DriverError> {
    notes.retain(|note| note.exists());
    if notes.is_empty() {
        return Ok(());
    }
    unblock(move || notes.iter().try_for_each(|note| Cgroups::release(note)))
        .await
        .map_err(|error| DriverError::Passing(format!("cannot remove a cgroup: {error}")))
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
        kill_at: spec.kill_at(),
        ..Launch::default()
    }
}

impl TaskSpec {
    /// The task's own cores, as the kernel numbers them. A node numbers only those that the agent may use.
    pub fn processors(&self) -> Vec<usize> {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        self.alloc
            .cores_of(&self.task.name)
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
    let name = user.to_owned();
    let own = rustix::process::geteuid();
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

    async fn kill_at(&self, time: Option<Uptime>) -> Result<(), DriverError> {
        Supervised::kill_at(self, time)
            .map_err(|error| DriverError::Passing(format!("cannot set a deadline: {error}")))
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        Supervised::signal(self, signal.number())
            .map_err(|error| DriverError::Passing(format!("cannot send {signal}: {error}")))
    }
}

/// A run with its cgroups, which tell whether it was killed for its memory.
struct Limited {
    task: Supervised,
    cgroups: Cgroups,
}

#[async_trait]
impl TaskHandle for Limited {
    async fn wait(&self) -> Exit {
        let exit = TaskHandle::wait(&self.task).await;
        // One that has survived the kill of a child has not run out.
        if !exit.is_success() && self.cgroups.has_run_out_of_memory() {
            exit.out_of_memory()
        } else {
            exit
        }
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        TaskHandle::signal(&self.task, signal).await
    }

    async fn usage(&self) -> Option<Usage> {
        self.task.usage().await
    }

    async fn kill_at(&self, time: Option<Uptime>) -> Result<(), DriverError> {
        TaskHandle::kill_at(&self.task, time).await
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
