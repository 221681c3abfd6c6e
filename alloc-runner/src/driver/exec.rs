//! Runs a program in a root, namespaces and cgroups of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::job::{Labels, Opaque};
use drover_model::{AllocId, DriverStatus, NodeId};
use rustix::thread::CapabilitySet;

use super::capabilities::{self, Wishes};
use super::cgroups::{Cgroups, Hierarchy};
use super::raw_exec::{Program, make_runnable};
use super::supervised::{self, Runs};
use super::{
    Driver, DriverError, DriverSetup, ExecSession, Exit, RunId, Settings, TaskHandle, TaskSpec,
    Usage, java, status,
};
use crate::blocking::unblock;
use crate::supervisor::{Launch, Mount, Sandbox, Supervised, Supervisor};
use crate::{Ownership, Signal};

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
const NOTE: &str = "cgroups";

/// The `exec` driver, or as [`Exec::java`] the `java` one. It takes root.
///
/// A task's folder is its root, with the node's programs mounted read-only. It runs as `nobody`
/// unless it names another user, and never as root.
#[derive(Clone, Debug)]
pub struct Exec {
    flavour: Flavour,
    runs: Runs,
    node: NodeId,
    root: Labels,
    cgroup_parent: Option<String>,
    allowed: CapabilitySet,
    usual_modes: [&'static str; 2],
}

#[derive(Clone, Copy, Debug)]
struct Flavour {
    name: &'static str,
    program: fn(&mut Settings<'_>) -> Program,
}

const EXEC: Flavour = Flavour { name: "exec", program: Program::read };
const JAVA: Flavour = Flavour { name: "java", program: java::program };
const MODES: [&str; 2] = ["private", "host"];

struct Config {
    program: Program,
    modes: [Option<&'static str>; 2],
    capabilities: Wishes,
}

impl Flavour {
    fn read(self, settings: &mut Settings<'_>) -> Config {
        Config {
            program: (self.program)(settings),
            modes: ["pid_mode", "ipc_mode"].map(|key| settings.choice(key, &MODES)),
            capabilities: Wishes::read(settings),
        }
    }
}

impl Exec {
    /// The settings are `chroot_env`, `cgroup_parent`, `allow_caps`, `default_pid_mode` and `default_ipc_mode`.
    pub fn configured(setup: DriverSetup) -> Result<Self, DriverError> {
        Self::of(EXEC, setup)
    }

    /// The same for tasks that name a `jar_path` or a `class`.
    pub fn java(setup: DriverSetup) -> Result<Self, DriverError> {
        Self::of(JAVA, setup)
    }

    fn of(
        flavour: Flavour,
        DriverSetup { dir, config, node }: DriverSetup,
    ) -> Result<Self, DriverError> {
        Settings::read(flavour.name, &config, |settings| Self {
            flavour,
            runs: Runs { dir, supervisor: Supervisor::default() },
            node,
            root: Some(settings.labels("chroot_env"))
                .filter(|given| !given.is_empty())
                .unwrap_or_else(|| USUAL_ROOT.map(|path| (path.into(), path.into())).into()),
            cgroup_parent: settings.text("cgroup_parent"),
            allowed: capabilities::read(settings, "allow_caps").unwrap_or_else(capabilities::usual),
            usual_modes: ["default_pid_mode", "default_ipc_mode"]
                .map(|key| settings.choice(key, &MODES).unwrap_or(MODES[0])),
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

    /// The same for a `java` task.
    pub fn validate_java(config: &Opaque) -> Result<(), DriverError> {
        Settings::check(JAVA.name, config, |settings| JAVA.read(settings))
    }

    fn note(&self, run: &RunId) -> PathBuf {
        self.runs.of(run).with_added_extension(NOTE)
    }

    fn hierarchy(&self) -> Result<Hierarchy, String> {
        if !rustix::process::geteuid().is_root() {
            return Err(format!(
                "the {} driver needs an agent that runs as root",
                self.flavour.name
            ));
        }
        Hierarchy::find(self.cgroup_parent.as_deref())
    }

    async fn launch(&self, spec: &TaskSpec) -> Result<Launch, DriverError> {
        let Config { program, modes, capabilities } =
            Settings::read(self.flavour.name, spec.config(), |settings| {
                self.flavour.read(settings)
            })?;
        let account =
            supervised::account(if spec.task.user.is_empty() { "nobody" } else { &spec.task.user })
                .await?;
        let account = account.ok_or_else(|| {
            DriverError::Fatal(format!("the {} driver runs nothing as root", self.flavour.name))
        })?;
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
        let mut mounts: Vec<Mount> = system
            .chain([Mount::new(&spec.alloc_dirs.shared, "/alloc", false)])
            .chain(spec.volumes()?)
            .collect();
        mounts.sort_by_key(|mount| mount.target.components().count());

        let mut launch = supervised::launch(spec, Some(account));
        launch
            .env
            .extend((!spec.env.contains_key("PATH")).then(|| ("PATH".into(), USUAL_PATH.into())));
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
        (launch.args, launch.work_dir) = (
            program.args.into_iter().map(Into::into).collect(),
            program.work_dir.unwrap_or_else(|| "/".into()),
        );
        let capabilities = capabilities.over(CapabilitySet::NET_BIND_SERVICE, self.allowed)?.bits();
        launch.sandbox = Some(Sandbox {
            root: spec.dirs.root.clone(),
            mounts,
            shares_pids,
            shares_ipc,
            hostname: spec.context.alloc_context().hostname(),
            capabilities,
        });
        Ok(launch)
    }

    /// Gives the task its folders, and its own name resolution if its network has one.
    async fn furnish(spec: &TaskSpec, launch: &Launch) -> std::io::Result<()> {
        let (uid, gid) = launch.account.as_ref().map(|account| (account.uid, account.gid)).unzip();
        for (folder, mode) in [(".", 0o755), ("local", 0o755), ("secrets", 0o700)] {
            Ownership { mode, uid, gid }.apply(&spec.context.place(folder)?.folder()?)?;
        }
        match spec.context.alloc_context().dns() {
            Some(dns) => {
                spec.context
                    .place("etc/resolv.conf")?
                    .write(crate::network::resolver_file(&dns), Ownership::mode(0o644))
                    .await
            }
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Driver for Exec {
    async fn fingerprint(&self) -> DriverStatus {
        let found = self.hierarchy().and_then(|_| {
            if self.flavour.name == JAVA.name { java::attributes() } else { Ok(Vec::new()) }
        });
        status(
            self.flavour.name,
            found.is_ok(),
            found.and_then(|attributes| self.runs.problem().map_or(Ok(attributes), Err)),
        )
    }

    async fn start(&self, spec: &TaskSpec) -> Result<Arc<dyn TaskHandle>, DriverError> {
        let (hierarchy, mut launch, note) = (
            self.hierarchy().map_err(DriverError::Fatal)?,
            self.launch(spec).await?,
            self.note(&spec.run),
        );
        let RunId { alloc, task, number } = &spec.run;
        let cgroups =
            hierarchy.folders(&format!("drover-{}.{alloc}.{task}.{number}", self.node.short()));
        let prepared = async {
            Self::furnish(spec, &launch).await?;
            cgroups.note(&note)?;
            hierarchy.create(&cgroups, spec)
        };
        prepared
            .await
            .map_err(|error| DriverError::Passing(format!("cannot prepare the task: {error}")))?;
        launch.cgroups.clone_from(&cgroups.0);
        Ok(Arc::new(Limited(
            self.runs.supervisor.start(&self.runs.of(&spec.run), launch).await?,
            cgroups,
        )))
    }

    async fn adopt(&self, run: &RunId) -> Result<Option<Arc<dyn TaskHandle>>, DriverError> {
        Ok(self
            .runs
            .adopt(run)
            .await?
            .map(|found| Arc::new(Limited(found, Cgroups::noted(&self.note(run)))) as _))
    }

    async fn exec(
        &self,
        spec: &TaskSpec,
        words: &[String],
        terminal: bool,
    ) -> Result<ExecSession, DriverError> {
        let launch =
            Launch { cgroups: Cgroups::noted(&self.note(&spec.run)).0, ..self.launch(spec).await? };
        self.runs.visit(&spec.run, launch, words, terminal).await
    }

    async fn destroy(&self, run: &RunId) -> Result<(), DriverError> {
        release(vec![self.note(run)]).await?;
        supervised::remove(self.runs.of(run)).await
    }

    async fn sweep(&self, alloc: AllocId) -> Result<(), DriverError> {
        self.runs.kill_all(alloc).await?;
        let files = self
            .runs
            .of_alloc(alloc)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        release(
            files.filter(|path| path.extension().is_some_and(|ending| ending == NOTE)).collect(),
        )
        .await?;
        supervised::remove(self.runs.of_alloc(alloc)).await
    }

    fn isolates_files(&self) -> bool {
        true
    }
}

async fn release(notes: Vec<PathBuf>) -> Result<(), DriverError> {
    let removing = move || {
        notes.iter().filter(|note| note.exists()).try_for_each(|note| {
            Cgroups::noted(note).remove().and_then(|()| std::fs::remove_file(note))
        })
    };
    unblock(removing)
        .await
        .map_err(|error| DriverError::Passing(format!("cannot remove a cgroup: {error}")))
}

struct Limited(Supervised, Cgroups);

#[async_trait]
impl TaskHandle for Limited {
    async fn wait(&self) -> Exit {
        let exit = TaskHandle::wait(&self.0).await;
        // One that has survived the kill of a child has not run out.
        if !exit.is_success() && self.1.has_run_out_of_memory() {
            exit.out_of_memory()
        } else {
            exit
        }
    }

    async fn signal(&self, signal: Signal) -> Result<(), DriverError> {
        TaskHandle::signal(&self.0, signal).await
    }

    async fn usage(&self) -> Option<Usage> {
        self.0.usage().await
    }
}
