//! Whether the servers want to be asked before the node answers a user. It is kept on disk, since
//! a restarted node serves its tasks' files before it has reached a server.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use crate::state_file;

#[derive(Serialize, Deserialize)]
struct Stored {
    is_guarded: bool,
}

pub(crate) struct Guard {
    path: PathBuf,
    is_on: AtomicBool,
    is_stored: AtomicBool,
}

impl Guard {
    /// If the setting is not on disk, the guard is on whenever there are allocations to protect. A
    /// new node must still let its operator set the servers' addresses.
    pub(crate) fn open(state_dir: &Path, has_allocs: bool) -> Self {
        let path = state_dir.join("access.json");
        let stored = state_file::read::<Stored>(&path).ok().flatten();
        let is_on = stored.as_ref().map_or(has_allocs, |stored| stored.is_guarded);
        Self { path, is_on: is_on.into(), is_stored: stored.is_some().into() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, is_guarded: bool) {
        let has_changed = self.is_on.swap(is_guarded, Ordering::Relaxed) != is_guarded;
        if self.is_stored.swap(true, Ordering::Relaxed) && !has_changed {
            return;
        }
        if let Err(error) = state_file::write(&self.path, &Stored { is_guarded }) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            // A missing file is safer than an outdated one.
            let _may_be_absent = std::fs::remove_file(&self.path);
            self.is_stored.store(false, Ordering::Relaxed);
        }
    }
}
