//! Runs a program on the node as it is, under a supervisor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::Opaque;
use drover_model::{AllocId, DriverStatus, Timestamp};
use rustix::thread::CpuSet;
use serde_json::Value;

use super::{Driver, DriverError, Exit, RunId, TaskHandle, TaskSpec, Usage};
use crate::blocking::unblock;
use crate::dirs::remove_tree;
use crate::supervisor::{Ending, Launch, LogFiles, Supervised, Supervisor, SupervisorError};
use crate::{Account, Signal};

/// The `raw_exec` driver: no isolation and no limits, with or without root.
///
/// Its `config` has `command`, `args` and `work_dir`.
#[derive(Clone, Debug)]
pub struct RawExec {
    dir: PathBuf,
    supervisor: Supervisor,
}

impl RawExec {
    /// Keeps what it knows of its tasks in `dir`, which is its alone.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), supervisor: Supervisor::default() }
    }

    /// Uses another supervisor than this binary.
    #[must_use]
    pub fn supervisor(self, supervisor: Supervisor) -> Self {
        Self { supervisor, ..self }
    }

    /// Says what is wrong with a task's `config`, before any node has to.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        Config::read(config).map(drop)
    }

    fn run_dir(&self, run: &RunId) -> PathBuf {
        self.dir.join(run.alloc.to_string()).join(format!("{}.{}", run.task, run.number))
    }
}

#[async_trait]
impl Driver for RawExec {
    async fn fingerprint(&self) -> DriverStatus {
        let problem = match self.supervisor.program() {
            Ok(program) if program.is_file() => None,
            Ok(program) => Some(format!("the supervisor {} is not there", program.display())),
            Err(error) => Some(error.to_string()),
        };
        let mut status = DriverStatus::default();
        (status.detected, status.healthy) = (true, problem.is_none());
        if status.healthy {
            status.attributes.insert("driver.raw_exec".into(), "true".into());
        }
        status.description = problem.unwrap_or_else(|| "Healthy".into());
        status.update_time = Timestamp::now();
        status
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let Config { command, args, work_dir } = Config::read(spec.config())?;
        // What the task has brought along comes before the node's programs.
        let own = [&spec.dirs.local, &spec.dirs.root].map(|dir| dir.join(&command));
        let command = own.into_iter().find(|path| path.is_file()).unwrap_or(command.into());
        let mut launch = Launch::new(command, work_dir.unwrap_or_else(|| spec.dirs.root.clone()));
        if !launch.work_dir.is_dir() {
            let dir = launch.work_dir.display();
            return Err(DriverError::Fatal(format!("the working folder {dir} does not exist")));
        }
        launch.args = args.into_iter().map(Into::into).collect();
        launch.env = spec.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        launch.account = account(&spec.task.user).await?;
        launch.processors = processors(spec);
        launch.logs = (!spec.task.logs.disabled).then(|| LogFiles {
            dir: spec.alloc_dirs.logs.clone(),
            task: spec.task.name.clone(),
            max_files: spec.task.logs.max_files.into(),
            max_file_bytes: u64::from(spec.task.logs.max_file_size_mb) << 20,
        });
        Ok(Arc::new(self.supervisor.start(&self.run_dir(&spec.run), launch).await?))
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(self.supervisor.adopt(&self.run_dir(run)).await?.map(|found| Arc::new(found) as _))
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        remove(self.run_dir(run)).await
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        let dir = self.dir.join(alloc.to_string());
        let runs: Vec<_> = dir.read_dir().into_iter().flatten().flatten().collect();
        for run in runs {
            if let Some(run) = self.supervisor.adopt(&run.path()).await? {
                TaskHandle::signal(&run, Signal::KILL).await?;
                run.wait().await;
            }
        }
        remove(dir).await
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

async fn remove(dir: PathBuf) -> Result<(), DriverError> {
    unblock(move || {
        remove_tree(&dir).map_err(|cause| SupervisorError::Folder { dir, cause }.into())
    })
    .await
}

/// The task's own cores. A node numbers those that the agent may use, which need not be all.
fn processors(spec: &TaskSpec) -> Vec<usize> {
    let earlier = spec.alloc.group().tasks.iter().take_while(|task| task.name != spec.task.name);
    let taken: usize = earlier.map(|task| usize::from(task.resources.cores)).sum();
    let own = spec
        .alloc
        .cores
        .iter()
        .flat_map(|cores| &cores.ids)
        .skip(taken)
        .take(spec.task.resources.cores.into());
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    own.filter_map(|&core| {
        (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number)).nth(core.into())
    })
    .collect()
}

/// The account to change to, if `user` is not the agent's own.
async fn account(user: &str) -> Result<Option<Account>, DriverError> {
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

struct Config {
    command: String,
    args: Vec<String>,
    work_dir: Option<PathBuf>,
}

impl Config {
    fn read(config: &Opaque) -> Result<Self, DriverError> {
        let wrong = |problem: &str| DriverError::Config(format!("raw_exec: {problem}"));
        let mut read = Self { command: String::new(), args: Vec::new(), work_dir: None };
        for (key, value) in config.iter().filter(|(_, value)| !value.is_null()) {
            match key.as_str() {
                "command" => {
                    read.command =
                        text(value).ok_or_else(|| wrong("`command` must be a string"))?;
                }
                "args" => {
                    let args = value.as_array().and_then(|args| args.iter().map(text).collect());
                    read.args = args.ok_or_else(|| wrong("`args` must be a list of strings"))?;
                }
                "work_dir" => {
                    // Before a node has resolved it, a reference may stand for an absolute path.
                    let usable = |dir: &&str| Path::new(dir).is_absolute() || dir.starts_with("${");
                    let dir = value.as_str().filter(usable).map(PathBuf::from);
                    read.work_dir = Some(dir.ok_or_else(|| wrong("`work_dir` must be absolute"))?);
                }
                _ => {
                    let hint = drover_model::nearest(key, ["command", "args", "work_dir"])
                        .map_or_else(
                            || "the settings are `command`, `args` and `work_dir`".to_owned(),
                            |meant| format!("did you mean `{meant}`?"),
                        );
                    return Err(wrong(&format!("`{key}` is not supported; {hint}")));
                }
            }
        }
        if read.command.is_empty() {
            return Err(wrong("the `config` block needs a `command`"));
        }
        Ok(read)
    }
}

/// HCL lets a number or a Boolean stand for a string.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
