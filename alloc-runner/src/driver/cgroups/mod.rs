//! A task's cgroups, under either version: making them, finding them again and removing them.

mod devices;
mod hierarchy;
mod limits;

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

pub(super) use self::devices::Device;
pub(super) use self::hierarchy::{Controller, Hierarchy};
pub(super) use self::limits::Limit;
use crate::supervisor::CGROUP_ROOT as ROOT;

/// The folders of one task's cgroups.
pub(super) struct Cgroups(pub(super) Vec<PathBuf>);

fn set(dir: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    fs::write(dir.join(file), value.to_string()).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", dir.join(file).display()))
    })
}

impl Cgroups {
    /// Makes cgroups called `name`, or after an error none. This blocks.
    ///
    /// They are first written down in `note`, since the agent's own may differ after a restart.
    pub(super) fn create(
        hierarchy: &Hierarchy,
        name: &str,
        limits: &[Limit],
        note: &Path,
    ) -> io::Result<Self> {
        let made = Self::make(hierarchy, name, limits, |cgroups| cgroups.note(note));
        made.or_else(|error| Self::release(note).and(Err(error)))
    }

    /// Makes cgroups and removes them again. This blocks.
    pub(super) fn try_out(hierarchy: &Hierarchy, limits: &[Limit]) -> io::Result<()> {
        let name = format!("drover-trial.{:x}", fastrand::u64(..));
        let mut folders = Vec::new();
        let made = Self::make(hierarchy, &name, limits, |cgroups| {
            folders.clone_from(&cgroups.0);
            Ok(())
        });
        let mut left = folders.iter().filter(|folder| folder.exists());
        made.and(left.try_for_each(|folder| remove(folder)))
    }

    /// `first` is shown the folders before any is made. After an error some may be left.
    fn make(
        hierarchy: &Hierarchy,
        name: &str,
        limits: &[Limit],
        first: impl FnOnce(&Self) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut placed = Vec::new();
        for limit in limits {
            match hierarchy.parent(limit.controller()) {
                Ok(parent) => placed.push((limit, parent)),
                // The task's affinity still puts it on its cores.
                Err(_) if limit.controller() == Controller::Cpuset => {}
                Err(_) if matches!(limit, Limit::Unlimited(_)) => {}
                Err(missing) => return Err(io::Error::other(missing)),
            }
        }
        let mut cgroups = Self(placed.iter().map(|(_, parent)| parent.dir.join(name)).collect());
        cgroups.0.dedup();
        first(&cgroups)?;
        for (limit, parent) in placed {
            let cgroup = parent.dir.join(name);
            fs::create_dir_all(&cgroup).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot make {}: {error}", cgroup.display()))
            })?;
            limit.apply(&parent, &cgroup)?;
        }
        Ok(cgroups)
    }

    fn note(&self, file: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
        let lines: Vec<_> = self.0.iter().map(|folder| folder.as_os_str().as_bytes()).collect();
        fs::write(file, lines.join(&b'\n'))
    }

    /// None if there is no such file.
    pub(super) fn noted(file: &Path) -> Self {
        let text = fs::read_to_string(file).unwrap_or_default();
        let folders = text.lines().map(PathBuf::from);
        // A line that was cut short names a cgroup above the task's, with other processes in it.
        let is_of_task = |folder: &PathBuf| {
            folder.starts_with(ROOT)
                && folder.file_name().is_some_and(|name| name.as_bytes().starts_with(b"drover-"))
        };
        Self(folders.filter(is_of_task).collect())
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

    /// Removes those in `note`, if there is one, and then the note. This blocks.
    pub(super) fn release(note: &Path) -> io::Result<()> {
        // On a read-only tree, even removing what is not there fails.
        let Self(folders) = Self::noted(note);
        folders.iter().filter(|folder| folder.exists()).try_for_each(|folder| remove(folder))?;
        match fs::remove_file(note) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

/// Ends what is still in it, such as a visitor's leftovers, and removes the cgroups that a task
/// with root has made in it.
fn remove(cgroup: &Path) -> io::Result<()> {
    for tries_left in (0..200).rev() {
        match fs::remove_dir(cgroup) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && tries_left > 0 => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => break,
        }
        let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            let _may_have_ended = kill_process(pid, Signal::KILL);
        }
        let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
        let mut children = entries.map(|entry| entry.path()).filter(|path| path.is_dir());
        children.try_for_each(|child| remove(&child))?;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
