//! The folders of an allocation.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use drover_model::job::Group;

use crate::Account;

/// The folder, beside those of the tasks, for what the agent keeps about them.
pub(crate) const PRIVATE: &str = ".private";

/// Where an allocation's files are on the node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllocDirs {
    /// Holds all the rest.
    pub root: PathBuf,
    /// `alloc`, which the tasks share, with `data`, `logs` and `tmp`.
    pub shared: PathBuf,
    /// `alloc/logs`.
    pub logs: PathBuf,
}

/// Where a task's files are on the node.
#[derive(Clone, Debug)]
#[non_exhaustive]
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

    /// Makes the folders that are missing.
    pub(crate) fn create(&self, group: &Group) -> io::Result<()> {
        make(&self.root, 0o755, None)?;
        // Tasks of different users share it; the sticky bit keeps them from replacing `logs`.
        make(&self.shared, 0o1777, None)?;
        make(&self.logs, 0o755, None)?;
        make(&self.shared.join("data"), 0o777, None)?;
        make(&self.shared.join("tmp"), 0o1777, None)?;
        for task in &group.tasks {
            if task.name.contains('/')
                || matches!(task.name.as_str(), "" | "." | ".." | "alloc" | PRIVATE)
            {
                return Err(io::Error::other(format!("{:?} cannot name a task", task.name)));
            }
            // A user that is unknown here may exist in an image, so that is the driver's to judge.
            let changes_user = !task.user.is_empty() && rustix::process::geteuid().is_root();
            let owner = changes_user.then(|| Account::named(&task.user)).flatten();
            let dirs = self.task(&task.name);
            make(&dirs.root, 0o755, owner.as_ref())?;
            make(&dirs.local, 0o755, owner.as_ref())?;
            make(&dirs.secrets, 0o700, owner.as_ref())?;
            make(&dirs.root.join("tmp"), 0o1777, owner.as_ref())?;
        }
        Ok(())
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        match remove_tree(&self.root) {
            // Without root, a folder that a task made read-only stands in the way.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                make_writable(&self.root)?;
                remove_tree(&self.root)
            }
            removed => removed,
        }
    }
}

/// Removes a folder with all that it holds, if it exists.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Leaves alone whatever exists, since a task may have put a link there.
fn make(path: &Path, mode: u32, owner: Option<&Account>) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    owner.map_or(Ok(()), |owner| lchown(path, Some(owner.uid), Some(owner.gid)))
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
