//! Each task's `secrets` folder: a tmpfs where the agent may mount one, and empty once the allocation ends.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::thread::{CapabilitySet, capabilities};

use super::{AllocDirs, make, remove_tree};
use crate::TaskContext;
use crate::files::path_of;

/// For a task that asks for no size, as in Nomad.
const USUAL_SIZE_MB: u32 = 1;

/// Root in a container often may not.
pub(crate) fn may_mount() -> bool {
    rustix::process::geteuid().is_root()
        && capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

impl TaskContext {
    /// Mounts the tmpfs, unless it is there. This blocks.
    pub(super) fn mount_secrets(&self) -> io::Result<()> {
        let folder = self.place("secrets")?.folder()?;
        let found = folder.metadata()?;
        if found.dev() != self.dirs().root.metadata()?.dev() {
            return Ok(());
        }
        let size_mb = match self.task().resources.secrets_mb {
            0 => USUAL_SIZE_MB,
            asked => asked,
        };
        let options = format!("size={size_mb}m,mode=700,uid={},gid={}", found.uid(), found.gid());
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        let mount_with = |options: String| {
            let options = CString::new(options).map_err(|_| Errno::INVAL)?;
            mount("tmpfs", path_of(&folder), "tmpfs", flags, options.as_c_str())
        };
        match mount_with(format!("{options},noswap")) {
            // Kernels before 6.4 lack it, and a user namespace may not use it.
            Err(Errno::INVAL) => Ok(mount_with(options)?),
            mounted => Ok(mounted?),
        }
    }
}

impl AllocDirs {
    /// Found by looking, since an allocation may have lost its record.
    fn secrets_folders(&self) -> io::Result<Vec<PathBuf>> {
        let folders = subfolders(&self.root)?.into_iter().filter(|folder| *folder != self.shared);
        let paths = folders.map(|task| task.join("secrets"));
        Ok(paths.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())).collect())
    }

    pub(super) fn unmount_secrets(&self) -> io::Result<()> {
        for folder in self.secrets_folders()?.into_iter().filter(|_| may_mount()) {
            // It fails once nothing is mounted there. Whatever is left makes the removal fail.
            while unmount(&folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
        }
        Ok(())
    }

    /// Removing the folder also takes the tmpfs out of every mount namespace that has copied it.
    pub(super) fn empty_secrets(&self) -> io::Result<()> {
        self.unmount_secrets()?;
        for folder in self.secrets_folders()? {
            remove_tree(&folder)?;
            make(&folder, 0o700)?;
        }
        Ok(())
    }
}

fn subfolders(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.flatten(),
    };
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.path()).collect())
}

/// Unmounts the `secrets` folder of every task in `alloc_dir`, whose content is then lost.
///
/// Those mounts outlive their agent, as the tasks do. Call this before deleting the folder of a
/// [`Runtime`](crate::Runtime) whose allocations have not ended, as a test may. This blocks.
pub fn unmount_secrets(alloc_dir: &Path) -> io::Result<()> {
    subfolders(alloc_dir)?.into_iter().try_for_each(|root| AllocDirs::new(root).unmount_secrets())
}
