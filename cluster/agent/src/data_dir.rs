//! The agent's folder, which one agent holds at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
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
        // Tasks of other users must be able to pass through it.
        let passable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        let temporary = path
            .is_none()
            .then(|| tempfile::Builder::new().prefix("drover-").permissions(passable).tempdir())
            .transpose()?;
        let path = std::path::absolute(
            path.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")),
        )?;
        fs::create_dir_all(&path)?;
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
                return Err(io::Error::other(format!(
                    "it is in use by another agent (process {})",
                    holder.trim()
                )));
            }
            locked => locked?,
        }
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;
        Ok(Self { path, _lock: lock, temporary })
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }
}
