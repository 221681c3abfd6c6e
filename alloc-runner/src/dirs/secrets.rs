//! Each task's `secrets` folder: a tmpfs where the agent may mount one, and empty once the allocation ends.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use rustix::fs::{Mode, OFlags, fstatvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::thread::{CapabilitySet, capabilities};

use super::{AllocDirs, close, remove_tree};
use crate::blocking::unblock;
use crate::files::path_of;
use crate::{Ownership, Place, TaskContext};

/// For a task that asks for no size, as in Nomad.
const USUAL_SIZE_MB: u32 = 1;
const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Whether this process may mount file systems. Root in a container often may not.
pub(crate) fn may_mount() -> bool {
    rustix::process::geteuid().is_root()
        && capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

impl TaskContext {
    /// Writes `bytes` to the file at `place` atomically.
    ///
    /// Unlike [`Place::write`], this can replace a file in `secrets` when there is room for only
    /// one copy, and its error distinguishes a full `secrets` from a full disk.
    pub async fn write_file(
        &self,
        place: &Place,
        bytes: impl Into<Vec<u8>>,
        ownership: Ownership,
    ) -> io::Result<()> {
        if !place.path().starts_with(self.dirs().secrets) {
            return place.write(bytes, ownership).await;
        }
        let task = self.clone();
        let place = place.clone();
        let bytes = bytes.into();
        unblock(move || {
            task.write_secret(&place, &bytes, ownership)
                .map_err(|error| task.explain_full_secrets(error))
        })
        .await
    }

    fn write_secret(&self, place: &Place, bytes: &[u8], ownership: Ownership) -> io::Result<()> {
        // Two writes must not resize it at once.
        let closed =
            self.alloc_context().0.folders_closed.lock().unwrap_or_else(PoisonError::into_inner);
        if *closed {
            return Err(io::Error::other("the allocation has ended"));
        }
        let write = || place.replace_with(ownership, |file| file.write_all(bytes));
        let Some(tmpfs) = self.secrets_tmpfs() else { return write() };
        let size = self.secrets_mb() << 20;
        let mut written = write();
        // The old file and the new one exist together for a moment, so the old one's room is lent.
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull)
            && let Ok(old) = place.open().and_then(|old| old.metadata())
            && resize(&tmpfs, size + size.min(old.blocks() * 512)).is_ok()
        {
            written = write();
        }
        if let Err(error) = shrink(&tmpfs, size) {
            tracing::warn!(task = self.name(), %error, "cannot give `secrets` its size back");
        }
        written
    }

    /// Adds the remedy to the error of a write into `secrets`, if that is a full tmpfs. This blocks.
    pub fn explain_full_secrets(&self, error: io::Error) -> io::Error {
        if error.kind() != ErrorKind::StorageFull || self.secrets_tmpfs().is_none() {
            return error;
        }
        let size = self.secrets_mb();
        let message = format!(
            "no room in secrets/, which holds {size} MiB; raise the task's `resources {{ secrets }}`"
        );
        io::Error::new(error.kind(), message)
    }

    /// A private folder for records of what `secrets` holds. It is removed when that is mounted anew.
    pub fn secrets_records(&self) -> Place {
        self.private_place("in-secrets")
    }

    fn secrets_mb(&self) -> u64 {
        match self.task().resources.secrets_mb {
            0 => USUAL_SIZE_MB.into(),
            asked => asked.into(),
        }
    }

    /// The folder, if the tmpfs is mounted there.
    fn secrets_tmpfs(&self) -> Option<File> {
        let folder = self.place("secrets").ok()?.open_folder().ok()?;
        let is_mounted = folder.metadata().ok()?.dev() != self.dirs().root.metadata().ok()?.dev();
        (is_mounted && self.alloc_context().has_secrets_in_memory()).then_some(folder)
    }

    /// Mounts the tmpfs, unless it is there. This blocks.
    pub(super) fn mount_secrets(&self) -> io::Result<()> {
        let folder = self.place("secrets")?.folder()?;
        let found = folder.metadata()?;
        if found.dev() != self.dirs().root.metadata()?.dev() {
            return Ok(());
        }
        remove_tree(&self.secrets_records().path())?;
        let size_mb = self.secrets_mb();
        let options = format!("size={size_mb}m,mode=700,uid={},gid={}", found.uid(), found.gid());
        without_swap(&options, |options| {
            let options = CString::new(options).map_err(|_| Errno::INVAL)?;
            mount("tmpfs", path_of(&folder), "tmpfs", FLAGS, options.as_c_str())
        })
    }
}

/// Calls `mount` with `options`, and with `noswap` if the kernel takes that.
fn without_swap(options: &str, mount: impl Fn(&str) -> Result<(), Errno>) -> io::Result<()> {
    match mount(&format!("{options},noswap")) {
        // Kernels before 6.4 lack it, and a user namespace may not use it.
        Err(Errno::INVAL) => Ok(mount(options)?),
        mounted => Ok(mounted?),
    }
}

fn resize(tmpfs: &File, bytes: u64) -> io::Result<()> {
    without_swap(&format!("size={bytes}"), |options| mount_remount(path_of(tmpfs), FLAGS, options))
}

/// Goes no lower than what is in use, which includes a replaced file that a task still has open.
/// The next write then takes back the rest.
fn shrink(tmpfs: &File, bytes: u64) -> io::Result<()> {
    let found = fstatvfs(tmpfs)?;
    let wanted = bytes.max(found.f_blocks.saturating_sub(found.f_bfree) * found.f_frsize);
    if found.f_blocks * found.f_frsize > wanted { resize(tmpfs, wanted) } else { Ok(()) }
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

    pub(super) fn empty_secrets(&self) -> io::Result<()> {
        let empty_all = || self.secrets_folders()?.iter().try_for_each(|folder| empty(folder));
        // While it is mounted, since another mount namespace may keep a copy of the tmpfs.
        let emptied = empty_all();
        self.unmount_secrets()?;
        empty_all().and(emptied)
    }
}

/// Removes all that `folder` holds, following no link.
fn empty(folder: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::open(folder, flags, Mode::empty())?;
    let folder = path_of(&opened);
    // A task may have made it read-only.
    close(&folder)?;
    folder.read_dir()?.try_for_each(|entry| {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => remove_tree(&entry.path()),
            false => std::fs::remove_file(entry.path()),
        }
    })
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
