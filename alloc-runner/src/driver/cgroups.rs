//! A task's limits on memory and its share of the processors, under either version of cgroups.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::TaskSpec;

const ROOT: &str = "/sys/fs/cgroup";

/// Where a node makes its tasks' cgroups.
#[derive(Clone, Debug)]
pub(super) enum Hierarchy {
    /// Below the agent's own, in the trees of the `memory` and `cpu` controllers.
    V1([PathBuf; 2]),
    /// Not below the agent's own, since one with processes cannot hand controllers down.
    V2(PathBuf),
}

/// The folders of one task's cgroups.
pub(super) struct Cgroups(pub(super) Vec<PathBuf>);

fn set(dir: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    fs::write(dir.join(file), value.to_string()).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", dir.join(file).display()))
    })
}

impl Hierarchy {
    pub(super) fn find(parent: Option<&str>) -> Result<Self, String> {
        let (root, parent) = (Path::new(ROOT), parent.map(|name| name.trim_matches('/')));
        if let Ok(controllers) = fs::read_to_string(root.join("cgroup.controllers")) {
            let has_both = ["cpu", "memory"]
                .iter()
                .all(|needed| controllers.split_whitespace().any(|name| name == *needed));
            return has_both
                .then(|| Self::V2(root.join(parent.unwrap_or("drover.slice"))))
                .ok_or(format!("{ROOT} lacks the cpu or the memory controller"));
        }
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let tree = |controller: &str| {
            let mut lines = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (_, path) =
                lines.find(|(names, _)| names.split(',').any(|name| name == controller))?;
            // In a container, the tree's top is the agent's own.
            let (top, own) =
                (root.join(controller), root.join(controller).join(path.trim_start_matches('/')));
            top.is_dir().then(|| {
                parent.map_or_else(
                    || if own.is_dir() { own } else { top.clone() },
                    |parent| top.join(parent),
                )
            })
        };
        tree("memory")
            .zip(tree("cpu"))
            .map(|trees| Self::V1(trees.into()))
            .ok_or(format!("{ROOT} has no memory and cpu cgroups"))
    }

    pub(super) fn folders(&self, name: &str) -> Cgroups {
        Cgroups(match self {
            Self::V1(trees) => trees.iter().map(|tree| tree.join(name)).collect(),
            Self::V2(slice) => vec![slice.join(name)],
        })
    }

    pub(super) fn create(&self, Cgroups(folders): &Cgroups, spec: &TaskSpec) -> io::Result<()> {
        let ((reserved, limit), shares) = (spec.memory_bytes(), spec.cpu_shares());
        folders.iter().try_for_each(fs::create_dir_all)?;
        match (self, &folders[..]) {
            (Self::V1(_), [memory, cpu]) => {
                let _may_lack_swap = set(memory, "memory.swappiness", 0);
                set(memory, "memory.soft_limit_in_bytes", reserved)?;
                limit.map_or(Ok(()), |limit| set(memory, "memory.limit_in_bytes", limit))?;
                set(cpu, "cpu.shares", shares)
            }
            (_, [own, ..]) => {
                let above: Vec<&Path> =
                    own.ancestors().skip(1).take_while(|dir| dir.starts_with(ROOT)).collect();
                above
                    .into_iter()
                    .rev()
                    .try_for_each(|dir| set(dir, "cgroup.subtree_control", "+cpu +memory"))?;
                let _may_lack_swap = set(own, "memory.swap.max", 0);
                set(own, "memory.low", if limit == Some(reserved) { 0 } else { reserved })?;
                limit.map_or(Ok(()), |limit| set(own, "memory.max", limit))?;
                set(own, "cpu.weight", 1 + (shares - 2) * 9999 / 262_142)
            }
            _ => Ok(()),
        }
    }
}

impl Cgroups {
    /// They are written down before they are made, since the agent's own may differ after a restart.
    pub(super) fn note(&self, file: &Path) -> io::Result<()> {
        fs::create_dir_all(file.parent().unwrap_or(file))?;
        fs::write(
            file,
            self.0
                .iter()
                .map(|folder| folder.as_os_str().as_bytes())
                .collect::<Vec<_>>()
                .join(&b'\n'),
        )
    }

    pub(super) fn noted(file: &Path) -> Self {
        Self(
            fs::read_to_string(file)
                .unwrap_or_default()
                .lines()
                .map(PathBuf::from)
                .filter(|folder| folder.starts_with(ROOT))
                .collect(),
        )
    }

    pub(super) fn has_run_out_of_memory(&self) -> bool {
        let reports = self.0.iter().flat_map(|folder| {
            ["memory.events", "memory.oom_control"]
                .map(|file| fs::read_to_string(folder.join(file)).unwrap_or_default())
        });
        reports.into_iter().any(|report| {
            report
                .lines()
                .any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
        })
    }

    /// Ends what is still in them, such as a visitor's leftovers. This blocks.
    pub(super) fn remove(&self) -> io::Result<()> {
        for folder in &self.0 {
            for tries_left in (0..200).rev() {
                match fs::remove_dir(folder) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy && tries_left > 0 => {
                    }
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => break,
                }
                let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
                for pid in members
                    .lines()
                    .filter_map(|pid| rustix::process::Pid::from_raw(pid.parse().ok()?))
                {
                    let _may_have_ended =
                        rustix::process::kill_process(pid, rustix::process::Signal::KILL);
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }
}
