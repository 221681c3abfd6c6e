//! The folders of an allocation.

mod access;
mod lifecycle;
mod secrets;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use drover_model::job::Group;
use rustix::fs::{Mode, OFlags, fchmod};

#[cfg(any(feature = "artifacts", feature = "docker"))]
pub(crate) use self::secrets::may_mount;
pub use self::secrets::unmount_secrets;

/// The folder, beside those of the tasks, for what the agent keeps about them.
pub(crate) const PRIVATE: &str = ".private";

/// Where an allocation's files are on the node.
#[derive(Clone, Debug)]
pub struct AllocDirs {
    /// The allocation's folder, which contains all the others.
    pub root: PathBuf,
    /// `alloc`, which the tasks share, with `data`, `logs` and `tmp`.
    pub shared: PathBuf,
    /// `alloc/logs`.
    pub logs: PathBuf,
}

/// Where a task's files are on the node.
#[derive(Clone, Debug)]
pub struct TaskDirs {
    /// The folder with the task's name, which holds `local`, `secrets` and `tmp`.
    pub root: PathBuf,
    /// `local`.
    pub local: PathBuf,
    /// `secrets`, which is never served.
    pub secrets: PathBuf,
}

impl AllocDirs {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { shared: root.join("alloc"), logs: root.join("alloc/logs"), root }
    }

    /// The folders of the task `name`.
    pub fn task(&self, name: &str) -> TaskDirs {
        let root = self.root.join(name);
        TaskDirs { local: root.join("local"), secrets: root.join("secrets"), root }
    }

    /// Makes the folders that are missing below the root, which keeps the node's users out of them.
    fn create(&self, group: &Group) -> io::Result<()> {
        // Tasks of different users share it; the sticky bit keeps them from replacing `logs`.
        make(&self.shared, 0o1777)?;
        make(&self.logs, 0o755)?;
        make(&self.shared.join("data"), 0o777)?;
        make(&self.shared.join("tmp"), 0o1777)?;
        for task in &group.tasks {
            if task.name.contains('/')
                || matches!(task.name.as_str(), "" | "." | ".." | "alloc" | PRIVATE)
            {
                return Err(io::Error::other(format!("{:?} cannot name a task", task.name)));
            }
            let dirs = self.task(&task.name);
            make(&dirs.root, 0o755)?;
            make(&dirs.local, 0o755)?;
            make(&dirs.secrets, 0o700)?;
            make(&dirs.root.join("tmp"), 0o1777)?;
        }
        Ok(())
    }

    /// For an allocation without a runner: makes its folder private if it is open to everyone.
    pub(crate) fn close_if_open(&self) -> io::Result<()> {
        let is_open = self.root.metadata().is_ok_and(|found| found.permissions().mode() & 0o7 != 0);
        if is_open { close(&self.root) } else { Ok(()) }
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        self.unmount_secrets()?;
        remove_tree(&self.root)
    }
}

/// Makes the folder for all allocations, or tightens it. Other users may pass through it, as tasks
/// may run as them, and cannot list it.
pub(crate) fn prepare_parent(dir: &Path) -> io::Result<PathBuf> {
    let mode = if rustix::process::geteuid().is_root() { 0o711 } else { 0o700 };
    fs::DirBuilder::new().recursive(true).mode(0o711).create(dir)?;
    match fs::set_permissions(dir, Permissions::from_mode(mode)) {
        // It is another user's. Each allocation's own folder is closed all the same.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        changed => changed?,
    }
    dir.canonicalize()
}

/// Removes a folder with all that it holds, if it exists.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Without root, a folder that a task made read-only stands in the way.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }
        removed => removed,
    }
}

/// Leaves alone whatever exists, since a task may have put a link there.
fn make(path: &Path, mode: u32) -> io::Result<()> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fchmod(rustix::fs::open(path, flags, Mode::empty())?, Mode::from_raw_mode(mode))?)
}

/// Leaves a folder to its owner. This also voids the entries of its ACL.
fn close(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

fn make_writable(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(())
}
