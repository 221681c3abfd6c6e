//! Where a node makes its tasks' cgroups.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::ROOT;

/// The cgroup that holds those of the tasks, unless the operator names another.
const SLICE: &str = "drover.slice";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::driver) enum Controller {
    Memory,
    Cpu,
    Cpuacct,
    Cpuset,
    Pids,
    Devices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V1,
    V2,
}

/// The cgroup in which tasks get theirs for one controller.
#[derive(Debug)]
pub(super) struct Parent {
    pub(super) version: Version,
    /// Where the tree is mounted.
    pub(super) top: PathBuf,
    pub(super) dir: PathBuf,
}

#[derive(Debug)]
pub(in crate::driver) struct Hierarchy {
    /// What the operator has set as `cgroup_parent`.
    named_parent: Option<String>,
    layout: Layout,
}

#[derive(Debug)]
enum Layout {
    /// One tree, with this `cgroup.controllers`.
    Unified(String),
    /// A tree for each controller, and the agent's `/proc/self/cgroup`.
    Separate(String),
}

impl Controller {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Cpuacct => "cpuacct",
            Self::Cpuset => "cpuset",
            Self::Pids => "pids",
            Self::Devices => "devices",
        }
    }
}

impl Hierarchy {
    pub(in crate::driver) fn find(parent: Option<&str>) -> Self {
        let layout = match fs::read_to_string(Path::new(ROOT).join("cgroup.controllers")) {
            Ok(controllers) => Layout::Unified(controllers),
            Err(_) => Layout::Separate(fs::read_to_string("/proc/self/cgroup").unwrap_or_default()),
        };
        Self { named_parent: parent.map(|name| name.trim_matches('/').to_owned()), layout }
    }

    /// Says which of `controllers` is missing, or in a tree that the agent may not write.
    pub(in crate::driver) fn require(&self, controllers: &[Controller]) -> Result<(), String> {
        controllers.iter().try_for_each(|&controller| {
            let parent = self.parent(controller)?;
            let nearest = parent.dir.ancestors().find(|dir| dir.is_dir()).unwrap_or(&parent.top);
            access(nearest, Access::WRITE_OK).map_err(|error| {
                format!("the agent cannot make cgroups in {}: {error}", nearest.display())
            })
        })
    }

    pub(super) fn parent(&self, controller: Controller) -> Result<Parent, String> {
        let name = controller.name();
        let found = match &self.layout {
            // Devices have no controller here, since any cgroup takes a program.
            Layout::Unified(present) => (controller == Controller::Devices
                || present.split_whitespace().any(|one| one == name))
            .then(|| self.unified(ROOT.into())),
            Layout::Separate(membership) => self.separate(controller, membership).or_else(|| {
                let top = Path::new(ROOT).join("unified");
                (controller == Controller::Devices && is_cgroup(&top)).then(|| self.unified(top))
            }),
        };
        found.ok_or_else(|| format!("{ROOT} lacks the {name} controller"))
    }

    /// Not below the agent's own, since one with processes cannot hand controllers down.
    fn unified(&self, top: PathBuf) -> Parent {
        let dir = top.join(self.named_parent.as_deref().unwrap_or(SLICE));
        Parent { version: Version::V2, top, dir }
    }

    /// Below the agent's own, so that what limits the agent limits its tasks.
    fn separate(&self, controller: Controller, membership: &str) -> Option<Parent> {
        let name = controller.name();
        let mut lines =
            membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) = lines.find(|(names, _)| names.split(',').any(|one| one == name))?;
        let top = Some(Path::new(ROOT).join(name)).filter(|top| is_cgroup(top))?;
        let own = Some(top.join(path.trim_start_matches('/'))).filter(|own| own.is_dir());
        // In a container, the tree's top is the agent's own.
        let own = own.unwrap_or_else(|| top.clone());
        let dir = match &self.named_parent {
            Some(parent) => top.join(parent),
            // Shares weigh siblings. Tasks are to be weighed against each other, not against the agent.
            // `cpuacct` is often the same tree, and must then name the same cgroup.
            None if matches!(controller, Controller::Cpu | Controller::Cpuacct) => own.join(SLICE),
            None => own,
        };
        Some(Parent { version: Version::V1, top, dir })
    }
}

impl Parent {
    /// The cgroups from the tree's top down to this one.
    pub(super) fn lineage(&self) -> Vec<&Path> {
        let mut all: Vec<_> =
            self.dir.ancestors().take_while(|dir| dir.starts_with(&self.top)).collect();
        all.reverse();
        all
    }
}

fn is_cgroup(dir: &Path) -> bool {
    dir.join("cgroup.procs").exists()
}
