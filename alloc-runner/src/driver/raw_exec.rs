//! Runs a program on the node as it is, under a supervisor.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::{Dns, Group, Labels, Opaque, Task};
use drover_model::{AllocId, DriverStatus, NodeId};

use super::cgroups::Limit;
use super::supervised::{self, Runs};
use super::{
    Driver, DriverError, DriverSetup, ExecSession, RunId, Settings, TaskHandle, TaskSpec, status,
};
use crate::supervisor::{Launch, Supervisor};

/// The `raw_exec` driver: no isolation, with or without root.
///
/// Its `config` has `command`, `args`, `work_dir` and `denied_envvars`. With root and cgroups that
/// can be written, a task keeps to its `resources`.
#[derive(Clone, Debug)]
pub struct RawExec {
    runs: Runs,
    uses_cgroups: bool,
    denied: DeniedVariables,
}

impl RawExec {
    /// Creates the driver, which keeps its state in `dir`. Nothing else may use that folder.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let runs = Runs {
            dir: dir.into(),
            supervisor: Supervisor::default(),
            node: NodeId::default(),
            cgroup_parent: None,
        };
        Self { runs, uses_cgroups: true, denied: DeniedVariables::default() }
    }

    /// Creates the driver from a node's settings: `no_cgroups`, `cgroup_parent`, `denied_envvars`.
    pub fn configured(
        DriverSetup { dir, config, node, agent_dirs: _ }: DriverSetup,
    ) -> Result<Self, DriverError> {
        Settings::read("raw_exec", &config, |settings| Self {
            runs: Runs {
                dir,
                supervisor: Supervisor::default(),
                node,
                cgroup_parent: settings.text("cgroup_parent"),
            },
            uses_cgroups: settings.flag("no_cgroups") != Some(true),
            denied: DeniedVariables::read(settings),
        })
    }

    /// Uses another supervisor than this binary.
    #[must_use]
    pub fn supervisor(mut self, supervisor: Supervisor) -> Self {
        self.runs.supervisor = supervisor;
        self
    }

    /// Validates a task's `config`, without needing a node.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        Settings::check("raw_exec", config, read_config)
    }

    /// Refuses a `dns` block, since the task reads the node's own `/etc/resolv.conf`.
    pub(crate) fn check_dns(group: &Group, task: &Task) -> Result<(), DriverError> {
        let networks = group.networks.iter().chain(&task.resources.networks);
        if networks.filter_map(|network| network.dns.as_ref()).all(|dns| *dns == Dns::default()) {
            return Ok(());
        }
        Err(DriverError::Config(
            "raw_exec cannot honour the network's `dns`, since its tasks use the node's resolver; \
             remove the block, or use the exec driver"
                .into(),
        ))
    }

    /// The folders of the task's cgroups; none where it has to go without.
    async fn limit(&self, spec: &TaskSpec) -> Vec<PathBuf> {
        if !self.uses_cgroups || !rustix::process::geteuid().is_root() {
            return Vec::new();
        }
        self.runs.limit(&spec.run, Limit::of_resources(spec)).await.unwrap_or_else(|error| {
            let RunId { alloc, task, .. } = &spec.run;
            tracing::warn!(%alloc, %task, %error, "a raw_exec task runs without limits");
            Vec::new()
        })
    }

    async fn launch(&self, spec: &TaskSpec) -> Result<Launch, DriverError> {
        let (Program { command, args, work_dir }, denied) =
            Settings::read("raw_exec", spec.config(), read_config)?;
        let mut launch = supervised::launch(spec, supervised::account(&spec.task.user).await?);
        // Without `CUDA_VISIBLE_DEVICES`, for instance, a task would use every GPU.
        let of_devices = spec.context.device_variables();
        launch.env.retain(|(name, _)| {
            let name = name.to_string_lossy();
            of_devices.contains_key(&*name) || (!self.denied.has(&name) && !denied.has(&name))
        });
        // What the task has brought along comes before the node's programs.
        let own = [&spec.dirs.local, &spec.dirs.root].map(|dir| dir.join(&command));
        launch.command = own
            .into_iter()
            .find(|path| path.is_file())
            .inspect(|_| make_runnable(spec, &command))
            .unwrap_or(command.into());
        launch.args = args.into_iter().map(Into::into).collect();
        launch.work_dir = work_dir.unwrap_or_else(|| spec.dirs.root.clone());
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
        status("raw_exec", true, self.runs.problem().map_or(Ok(Vec::new()), Err))
    }

    async fn base_variables(&self, user: &str) -> Labels {
        if user.is_empty() { Labels::new() } else { crate::account::login_variables(user).await }
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        if !spec.task.volume_mounts.is_empty() {
            return Err(DriverError::Fatal(
                "raw_exec cannot mount a volume; use its path on the node, or the exec driver"
                    .into(),
            ));
        }
        Self::check_dns(spec.alloc.group(), &spec.task)?;
        let mut launch = self.launch(spec).await?;
        launch.cgroups = self.limit(spec).await;
        self.runs.start(&spec.run, launch).await
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        self.runs.adopt(run).await
    }

    async fn exec(
        &self,
        spec: &TaskSpec,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        self.runs.visit(&spec.run, self.launch(spec).await?, words, terminal).await
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        self.runs.destroy(run).await
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        self.runs.sweep(alloc).await
    }

    fn supervisor_program(&self) -> Option<&Path> {
        self.runs.supervisor.separate_program()
    }
}

fn read_config(settings: &mut Settings<'_>) -> (Program, DeniedVariables) {
    (Program::read(settings), DeniedVariables::read(settings))
}

/// The names of the variables that a task goes without. A `*` in one stands for any text.
#[derive(Clone, Debug, Default)]
struct DeniedVariables(Vec<String>);

impl DeniedVariables {
    fn read(settings: &mut Settings<'_>) -> Self {
        Self(settings.texts("denied_envvars").unwrap_or_default())
    }

    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| drover_model::fits_wildcards(pattern, name))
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
        let args = settings.texts("args").unwrap_or_default();
        let work_dir = settings.text("work_dir");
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
