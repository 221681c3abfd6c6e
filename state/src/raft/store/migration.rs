//! Moving a stopped server's log to another backend.
//!
//! The copy is made and checked in a scratch folder, and moved in before the original is moved
//! out. So the folder never lacks a log, which a store would take for a new server's. While it
//! has both, no store opens it, and they stay alike. All backends share the snapshots' files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::folder::{Folder, Lock, log_name};
use super::{BackendError, LogBackend};
use crate::raft::records::Recovered;

const SCRATCH: &str = "migration";

/// Moves the log in `folder` to the backend `to`, and returns the backend that it was in.
///
/// The term, the vote, the snapshot and the entries are kept. The original is deleted only once
/// the copy has been read back and found equal. A folder that is in use is refused. After a crash
/// or an error, call this again, with either backend.
pub fn migrate(folder: &Path, to: LogBackend) -> Result<LogBackend, BackendError> {
    let held = || LogBackend::all_in(folder);
    if held()?.is_empty() {
        return Err(BackendError::NoLog);
    }
    let _lock = Lock::take(folder).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => {
            io::Error::new(error.kind(), "the log is in use; stop the server first")
        }
        _ => error,
    })?;
    // Another migration may have ended just before the lock was taken.
    let held = held()?;
    clear_scratch(folder)?;
    let Some(&from) = held.iter().find(|&&backend| backend != to) else { return Ok(to) };
    let replaced = replace(folder, from.available()?, to.available()?, held.contains(&to));
    let cleared = clear_scratch(folder);
    replaced?;
    cleared?;
    Ok(from)
}

fn replace(
    folder: &Path,
    from: LogBackend,
    to: LogBackend,
    is_moved_in: bool,
) -> Result<(), BackendError> {
    let scratch = folder.join(SCRATCH);
    fs::create_dir(&scratch)?;
    let owner = folder.metadata()?.uid();
    if scratch.metadata()?.uid() != owner {
        return Err(BackendError::OtherOwner(owner));
    }
    let original = read(folder, from)?;
    if !is_moved_in {
        original.copy_to(&to.within(Folder::open_unlocked(&scratch, to.kind())?)?)?;
    }
    if !read(if is_moved_in { folder } else { &scratch }, to)?.is_same_log(&original) {
        return Err(BackendError::Differs { from, to });
    }
    if !is_moved_in {
        let name = log_name(to.kind());
        fs::rename(scratch.join(&name), folder.join(&name))?;
        File::open(folder)?.sync_all()?;
    }
    // Deleted in place, it could be left as half a log.
    let name = log_name(from.kind());
    Ok(fs::rename(folder.join(&name), scratch.join(&name))?)
}

fn read(folder: &Path, backend: LogBackend) -> Result<Recovered, BackendError> {
    let store = backend.within(Folder::open_unlocked(folder, backend.kind())?)?;
    Ok(Recovered::from_records(store.load()?)?)
}

fn clear_scratch(folder: &Path) -> io::Result<()> {
    // Or a power cut could bring back the original's name without its files.
    File::open(folder)?.sync_all()?;
    match fs::remove_dir_all(folder.join(SCRATCH)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
