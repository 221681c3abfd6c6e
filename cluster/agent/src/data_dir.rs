//! The agent's folder, which one agent holds at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub(crate) struct DataDir {
    pub(crate) path: PathBuf,
    /// The kernel lets go of it however the agent ends.
    _lock: File,
    temporary: Option<TempDir>,
}

impl DataDir {
    /// With `None`, a temporary folder that goes when this is dropped.
    pub(crate) fn hold(path: Option<&Path>) -> io::Result<Self> {
        // Tasks of other users must be able to pass through it. One that exists keeps its mode, since
        // it may be shared; all that the agent puts into it has a mode of its own.
        let passable = Permissions::from_mode(0o711);
        let temporary = path
            .is_none()
            .then(|| {
                tempfile::Builder::new().prefix("drover-").permissions(passable.clone()).tempdir()
            })
            .transpose()?;
        let path = std::path::absolute(
            path.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")),
        )?;
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o755).create(&path)?;
            fs::set_permissions(&path, passable)?;
        }
        if ["server/raft/raft.db", "client/state.db"].iter().any(|file| path.join(file).exists()) {
            return Err(io::Error::other(
                "it holds Nomad's data, which Drover cannot read; give Drover a folder of its own",
            ));
        }
        let lock_path = path.join("agent.lock");
        let mut lock = File::options().append(true).create(true).open(&lock_path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&lock_path).unwrap_or_default();
                return Err(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    format!("it is in use by another agent (process {})", holder.trim()),
                ));
            }
            locked => locked?,
        }
        // Whoever can open it can hold it, and so keep the agent from starting.
        lock.set_permissions(Permissions::from_mode(0o600))?;
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;
        Ok(Self { path, _lock: lock, temporary })
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }
}

impl Drop for DataDir {
    /// Tasks that still run have their secrets mounted, which would keep a temporary folder from going.
    fn drop(&mut self) {
        if self.is_temporary() {
            let _nobody_to_tell = drover_alloc_runner::unmount_secrets(&self.path.join("alloc"));
        }
    }
}
