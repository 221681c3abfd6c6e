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
}

impl Guard {
    /// It is on unless the servers have last said otherwise.
    pub(crate) fn open(state_dir: &Path) -> Self {
        let path = state_dir.join("access.json");
        let stored = state_file::read::<Stored>(&path).ok().flatten();
        Self { is_on: stored.is_none_or(|stored| stored.is_guarded).into(), path }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, is_guarded: bool) {
        if self.is_on.swap(is_guarded, Ordering::Relaxed) == is_guarded {
            return;
        }
        // Removing the file works on a full disk too.
        let stored = match is_guarded {
            true => std::fs::remove_file(&self.path),
            false => state_file::write(&self.path, &Stored { is_guarded }),
        };
        if let Err(error) = stored {
            tracing::warn!("cannot change {}: {error}", self.path.display());
        }
    }
}
