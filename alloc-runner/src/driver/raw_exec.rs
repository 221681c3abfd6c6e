//! Runs a program on the node as it is, under a supervisor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::Opaque;
use drover_model::{AllocId, DriverStatus};

use super::supervised::{self, Runs};
use super::{
    Driver, DriverError, DriverSetup, ExecSession, RunId, Settings, TaskHandle, TaskSpec, status,
};
use crate::supervisor::{Launch, Supervisor};

/// The `raw_exec` driver: no isolation and no limits, with or without root.
///
/// Its `config` has `command`, `args` and `work_dir`.
#[derive(Clone, Debug)]
pub struct RawExec(Runs);

impl RawExec {
    /// Keeps what it knows of its tasks in `dir`, which is its alone.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self(Runs { dir: dir.into(), supervisor: Supervisor::default() })
    }

    /// The same for a node. It has no settings.
    pub fn configured(setup: DriverSetup) -> Result<Self, DriverError> {
        Settings::read("raw_exec", &setup.config, |settings| {
            settings.without_effect(&["no_cgroups"])
        })
        .map(|()| Self::new(setup.dir))
    }

    /// Uses another supervisor than this binary.
    #[must_use]
    pub fn supervisor(self, supervisor: Supervisor) -> Self {
        Self(Runs { supervisor, ..self.0 })
    }

    /// Says what is wrong with a task's `config`, before any node has to.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        Settings::check("raw_exec", config, Program::read)
    }

    async fn launch(spec: &TaskSpec) -> Result<Launch, DriverError> {
        let Program { command, args, work_dir } =
            Settings::read("raw_exec", spec.config(), Program::read)?;
        let mut launch = supervised::launch(spec, supervised::account(&spec.task.user).await?);
        // What the task has brought along comes before the node's programs.
        let own = [&spec.dirs.local, &spec.dirs.root].map(|dir| dir.join(&command));
        launch.command = own
            .into_iter()
            .find(|path| path.is_file())
            .inspect(|_| make_runnable(spec, &command))
            .unwrap_or(command.into());
        (launch.args, launch.work_dir) = (
            args.into_iter().map(Into::into).collect(),
            work_dir.unwrap_or_else(|| spec.dirs.root.clone()),
        );
        if !launch.work_dir.is_dir() {
            return Err(DriverError::Fatal(format!(
                "the working folder {} does not exist",
                launch.work_dir.display()
            )));
        }
        Ok(launch)
    }
}

#[async_trait]
impl Driver for RawExec {
    async fn fingerprint(&self) -> DriverStatus {
        status("raw_exec", true, self.0.problem().map_or(Ok(Vec::new()), Err))
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        if !spec.task.volume_mounts.is_empty() {
            return Err(DriverError::Fatal(
                "raw_exec cannot mount a volume; use its path on the node, or the exec driver"
                    .into(),
            ));
        }
        Ok(Arc::new(
            self.0.supervisor.start(&self.0.of(&spec.run), Self::launch(spec).await?).await?,
        ))
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(self.0.adopt(run).await?.map(|found| Arc::new(found) as _))
    }

    async fn exec(
        &self,
        spec: &TaskSpec,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        self.0.visit(&spec.run, Self::launch(spec).await?, words, terminal).await
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        supervised::remove(self.0.of(run)).await
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        self.0.kill_all(alloc).await?;
        supervised::remove(self.0.of_alloc(alloc)).await
    }
}

/// A downloaded or rendered program has no `x` bit, and jobs count on getting it.
pub(super) fn make_runnable(spec: &TaskSpec, command: &str) {
    let places =
        [format!("local/{command}"), command.to_owned()].map(|path| spec.context.place(&path));
    let _spawning_will_tell =
        places.into_iter().flatten().any(|place| place.make_executable().is_ok());
}

pub(super) struct Program {
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) work_dir: Option<PathBuf>,
}

impl Program {
    pub(super) fn read(settings: &mut Settings<'_>) -> Self {
        Self::called(settings.required("command"), settings)
    }

    pub(super) fn called(command: String, settings: &mut Settings<'_>) -> Self {
        let (args, work_dir) =
            (settings.texts("args").unwrap_or_default(), settings.text("work_dir"));
        // Before a node has resolved it, a reference may stand for an absolute path.
        if work_dir
            .as_ref()
            .is_some_and(|dir| !Path::new(dir).is_absolute() && !dir.starts_with("${"))
        {
            settings.refuse("work_dir", "must be absolute");
        }
        Self { command, args, work_dir: work_dir.map(Into::into) }
    }
}
