//! Runs a program in a root, namespaces and cgroups of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use drover_model::job::{Labels, Opaque};
use drover_model::{AllocId, DriverStatus};
use rustix::thread::CapabilitySet;

use super::capabilities::{self, Changes};
use super::cgroups::{Cgroups, Controller, Device, Limit};
use super::modes::{AllowedModes, Mode};
use super::raw_exec::{Program, make_runnable};
use super::supervised::{self, Runs};
use super::{
    Driver, DriverError, DriverSetup, ExecSession, RunId, Settings, TaskHandle, TaskSpec, java,
    status,
};
use crate::blocking::unblock;
use crate::network::resolver;
use crate::supervisor::{Launch, Mount, Sandbox, Supervisor};
use crate::{Account, DeviceAccess, DeviceReservation, Ownership};

const USUAL_ROOT: [&str; 9] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/run/resolvconf",
    "/run/systemd/resolve",
    "/sbin",
    "/usr",
];
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Threads count too. It is well below the 32,768 ids that a node may have in all.
const USUAL_PIDS_LIMIT: u64 = 4096;
/// The most that the kernel takes.
const MAX_PIDS_LIMIT: u64 = 1 << 22;
const USUAL_USER: &str = "nobody";

/// The `exec` driver, or as [`Exec::java`] the `java` one. It takes root.
///
/// A task's folder is its root, with the node's programs mounted read-only. It runs as `nobody`
/// unless it names another user, and never as root. It has a seccomp filter, a limit on its
/// processes, only harmless devices beside its own, and no capability but `net_bind_service`.
#[derive(Clone, Debug)]
pub struct Exec {
    flavour: Flavour,
    runs: Runs,
    root: Labels,
    agent_dirs: Vec<PathBuf>,
    allowed_caps: CapabilitySet,
    allowed_modes: AllowedModes,
    /// For each of [`NAMESPACES`].
    usual_modes: [&'static str; 2],
    pids_limit: Option<u64>,
    devices: Vec<PathBuf>,
    skips_seccomp: bool,
    has_made_cgroups: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug)]
struct Flavour {
    name: &'static str,
    program: fn(&mut Settings<'_>) -> Program,
}

const EXEC: Flavour = Flavour { name: "exec", program: Program::read };
const JAVA: Flavour = Flavour { name: "java", program: java::program };
const MODES: [&str; 2] = ["private", "host"];
const NAMESPACES: [Mode; 2] = [
    Mode { key: "pid_mode", list: "pid", safe: &["private"], loose: &["host"] },
    Mode { key: "ipc_mode", list: "ipc", safe: &["private"], loose: &["host"] },
];

struct Config {
    program: Program,
    modes: [Option<&'static str>; 2],
    capabilities: Changes,
}

impl Flavour {
    fn read(self, settings: &mut Settings<'_>) -> Config {
        Config {
            program: (self.program)(settings),
            modes: NAMESPACES.map(|mode| settings.choice(mode.key, &MODES)),
            capabilities: Changes::read(settings),
        }
    }
}

/// Zero stands for none.
fn pids_limit(settings: &mut Settings<'_>) -> Option<u64> {
    let limit = settings.parsed("pids_limit", "a whole number, or 0 for no limit");
    if limit > Some(MAX_PIDS_LIMIT) {
        settings.refuse("pids_limit", &format!("must be at most {MAX_PIDS_LIMIT}"));
    }
    Some(limit.unwrap_or(USUAL_PIDS_LIMIT)).filter(|&limit| limit > 0)
}

fn allowed_devices(settings: &mut Settings<'_>) -> Vec<PathBuf> {
    let paths = settings.texts("allow_devices").unwrap_or_default();
    if let Some(other) = paths.iter().find(|path| !path.starts_with("/dev/") || path.contains(".."))
    {
        settings.refuse("allow_devices", &format!("holds {other:?}, which is not in /dev"));
    }
    paths.into_iter().map(PathBuf::from).collect()
}

impl Exec {
    /// The settings are `chroot_env`, `cgroup_parent`, `allow_caps`, `allowed_modes`, `allow_devices`,
    /// `default_pid_mode`, `default_ipc_mode`, `pids_limit` and `disable_seccomp`.
    pub fn configured(setup: DriverSetup) -> Result<Self, DriverError> {
        Self::of(EXEC, setup)
    }

    /// Like [`Self::configured`], but creates the `java` driver, for a `jar_path` or a `class`.
    pub fn java(setup: DriverSetup) -> Result<Self, DriverError> {
        Self::of(JAVA, setup)
    }

    fn of(
        flavour: Flavour,
        DriverSetup { dir, config, node, agent_dirs }: DriverSetup,
    ) -> Result<Self, DriverError> {
        Settings::read(flavour.name, &config, |settings| Self {
            flavour,
            runs: Runs {
                dir,
                supervisor: Supervisor::default(),
                node,
                cgroup_parent: settings.text("cgroup_parent"),
            },
            root: Some(settings.labels("chroot_env"))
                .filter(|given| !given.is_empty())
                .unwrap_or_else(|| USUAL_ROOT.map(|path| (path.into(), path.into())).into()),
            agent_dirs,
            allowed_caps: capabilities::read(settings, "allow_caps")
                .unwrap_or(CapabilitySet::NET_BIND_SERVICE),
            allowed_modes: AllowedModes::read(settings, &NAMESPACES),
            usual_modes: ["default_pid_mode", "default_ipc_mode"]
                .map(|key| settings.choice(key, &MODES).unwrap_or(MODES[0])),
            pids_limit: pids_limit(settings),
            devices: allowed_devices(settings),
            skips_seccomp: settings.flag("disable_seccomp") == Some(true),
            has_made_cgroups: Arc::default(),
        })
    }

    /// Uses another supervisor than this binary.
    #[must_use]
    pub fn supervisor(mut self, supervisor: Supervisor) -> Self {
        self.runs.supervisor = supervisor;
        self
    }

    /// Says what is wrong with the `config` of an `exec` task.
    pub fn validate(config: &Opaque) -> Result<(), DriverError> {
        Settings::check(EXEC.name, config, |settings| EXEC.read(settings))
    }

    /// Validates the `config` of a `java` task.
    pub fn validate_java(config: &Opaque) -> Result<(), DriverError> {
        Settings::check(JAVA.name, config, |settings| JAVA.read(settings))
    }

    /// Says what this node lacks.
    fn check_node(&self) -> Result<(), String> {
        if !rustix::process::geteuid().is_root() {
            return Err(format!(
                "the {} driver needs an agent that runs as root",
                self.flavour.name
            ));
        }
        capabilities::require_of_agent(CapabilitySet::SYS_ADMIN)?;
        let mut needed = vec![Controller::Memory, Controller::Cpu, Controller::Devices];
        needed.extend(self.pids_limit.map(|_| Controller::Pids));
        self.runs.hierarchy().require(&needed)
    }

    /// Makes cgroups as for a task, until that has worked once. A tree that may be written can still
    /// refuse, as when a cgroup of version 2 above the tasks' has processes of its own.
    async fn try_cgroups(&self) -> Result<(), String> {
        if self.has_made_cgroups.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut limits =
            vec![Limit::Memory { reserved: 1 << 30, most: None }, Limit::CpuShares(100)];
        limits.extend(self.pids_limit.map(Limit::Processes));
        limits.push(Limit::Devices(Device::USUAL.into()));
        let hierarchy = self.runs.hierarchy();
        let tried = unblock(move || Cgroups::try_out(&hierarchy, &limits)).await;
        self.has_made_cgroups.store(tried.is_ok(), Ordering::Relaxed);
        tried.map_err(|error| format!("the agent cannot make cgroups for its tasks: {error}"))
    }

    fn config(&self, spec: &TaskSpec) -> Result<Config, DriverError> {
        Settings::read(self.flavour.name, spec.config(), |settings| self.flavour.read(settings))
    }

    /// Refuses what the operator has not allowed. A mode that is the node's default is allowed.
    fn permit(&self, config: &Config) -> Result<(), DriverError> {
        for ((mode, wanted), usual) in
            NAMESPACES.into_iter().zip(config.modes).zip(self.usual_modes)
        {
            if let Some(wanted) = wanted.filter(|&wanted| wanted != usual) {
                self.allowed_modes.check(self.flavour.name, mode, wanted)?;
            }
        }
        config.capabilities.check(self.flavour.name, self.allowed_caps)
    }

    fn limits(&self, spec: &TaskSpec) -> Result<Vec<Limit>, DriverError> {
        let mut devices = Vec::from(Device::USUAL);
        for path in &self.devices {
            devices.push(Device::at(path, DeviceAccess::ALL).map_err(|error| {
                let path = path.display();
                DriverError::Passing(format!("cannot use {path} of `allow_devices`: {error}"))
            })?);
        }
        for file in spec.context.devices().files {
            devices.push(Device::at(&file.host_path, file.access).map_err(|error| {
                let path = file.host_path.display();
                DriverError::Fatal(format!("cannot use the device file {path}: {error}"))
            })?);
        }
        let mut limits = Limit::of_resources(spec);
        limits.extend(self.pids_limit.map(Limit::Processes));
        limits.push(Limit::Devices(devices));
        // A task sees only its own cgroups, and the JVM heeds no limit unless it finds these too.
        limits.push(Limit::Unlimited(Controller::Cpuacct));
        if spec.processors().is_empty() {
            limits.push(Limit::Unlimited(Controller::Cpuset));
        }
        Ok(limits)
    }

    /// The folders that no path of `chroot_env` is to show.
    fn hidden(&self, spec: &TaskSpec) -> Vec<PathBuf> {
        let own = [Some(self.runs.dir.as_path()), spec.alloc_dirs.root.parent()];
        let all = self.agent_dirs.iter().map(PathBuf::as_path).chain(own.into_iter().flatten());
        all.filter_map(|dir| dir.canonicalize().ok()).collect()
    }

    async fn account(&self, spec: &TaskSpec) -> Result<Account, DriverError> {
        let user = if spec.task.user.is_empty() { USUAL_USER } else { &spec.task.user };
        let account = supervised::account(user).await?.ok_or_else(|| {
            DriverError::Fatal(format!("the {} driver runs nothing as root", self.flavour.name))
        })?;
        Ok(if user == USUAL_USER { account.with_own_group(spec.run.alloc) } else { account })
    }

    async fn launch(&self, spec: &TaskSpec, config: Config) -> Result<Launch, DriverError> {
        let Config { program, modes, capabilities } = config;
        let account = self.account(spec).await?;
        let [shares_pids, shares_ipc] =
            [0, 1].map(|kind| modes[kind].unwrap_or(self.usual_modes[kind]) == "host");
        let system = self.root.iter().filter_map(|(source, target)| {
            Some(Mount {
                is_underlay: true,
                ..Mount::new(
                    Path::new(source).canonicalize().ok()?,
                    Path::new("/").join(target),
                    true,
                )
            })
        });
        let DeviceReservation { mounts: libraries, files, env: _ } = spec.context.devices();
        // One that has gone must not keep a command out of a task that still runs.
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let libraries = libraries
            .into_iter()
            .map(|it| Mount::new(real(it.host_path), it.task_path, it.read_only));
        let own_devices = files.into_iter().map(|file| (real(file.host_path), file.task_path));
        let mut mounts: Vec<Mount> = system
            .chain([Mount::new(&spec.alloc_dirs.shared, "/alloc", false)])
            .chain(spec.volumes()?)
            .chain(libraries)
            .collect();
        mounts.sort_by_key(|mount| mount.target.components().count());

        let mut launch = supervised::launch(spec, Some(account));
        let is_own = |path: &PathBuf| {
            spec.dirs
                .root
                .join(path)
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() > 0)
        };
        let own = ["local", ""]
            .map(|dir| Path::new(dir).join(program.command.trim_start_matches('/')))
            .into_iter()
            .find(is_own);
        launch.command = own
            .inspect(|_| make_runnable(spec, &program.command))
            .map_or(program.command.into(), |own| Path::new("/").join(own));
        launch.args = program.args.into_iter().map(Into::into).collect();
        launch.work_dir = program.work_dir.unwrap_or_else(|| "/".into());
        let capabilities =
            capabilities.over(CapabilitySet::NET_BIND_SERVICE, self.allowed_caps).bits();
        launch.sandbox = Some(Sandbox {
            root: spec.dirs.root.clone(),
            mounts,
            hidden: self.hidden(spec),
            shares_pids,
            shares_ipc,
            hostname: spec.context.alloc_context().hostname(),
            capabilities,
            devices: self.devices.clone(),
            own_devices: own_devices.collect(),
            skips_seccomp: self.skips_seccomp,
        });
        Ok(launch)
    }

    /// Gives the task its folders, and its own name resolution if its network has one.
    async fn furnish(spec: &TaskSpec, launch: &Launch) -> std::io::Result<()> {
        if let Some(account) = &launch.account {
            spec.context.give_folders_to(account)?;
        }
        let Some(dns) = spec.context.alloc_context().dns() else { return Ok(()) };
        let usual =
            if launch.network.is_some() { resolver::of_own_network() } else { resolver::of_node() };
        let file = spec.context.place("etc/resolv.conf")?;
        file.write(resolver::amended(&usual, &dns), Ownership::mode(0o644)).await
    }
}

#[async_trait]
impl Driver for Exec {
    async fn base_variables(&self, user: &str) -> drover_model::job::Labels {
        let user = if user.is_empty() { USUAL_USER } else { user };
        let mut variables = crate::account::login_variables(user).await;
        variables.insert("PATH".into(), USUAL_PATH.into());
        variables
    }

    async fn fingerprint(&self) -> DriverStatus {
        let checking = async {
            self.check_node()?;
            let is_java = self.flavour.name == JAVA.name;
            let attributes = if is_java { java::attributes()? } else { Vec::new() };
            self.try_cgroups().await.map(|()| attributes)
        };
        let found = checking.await;
        status(
            self.flavour.name,
            found.is_ok(),
            found.and_then(|attributes| self.runs.problem().map_or(Ok(attributes), Err)),
        )
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        self.check_node().map_err(DriverError::Fatal)?;
        let config = self.config(spec)?;
        self.permit(&config)?;
        let mut launch = self.launch(spec, config).await?;
        let failed = |error| DriverError::Passing(format!("cannot prepare the task: {error}"));
        Self::furnish(spec, &launch).await.map_err(failed)?;
        launch.cgroups = self.runs.limit(&spec.run, self.limits(spec)?).await.map_err(failed)?;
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
        // Not refused, so that the checks of a task go on after its node's settings have tightened.
        let launch = self.launch(spec, self.config(spec)?).await?;
        self.runs.visit(&spec.run, launch, words, terminal).await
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

    fn isolates_files(&self) -> bool {
        true
    }
}
