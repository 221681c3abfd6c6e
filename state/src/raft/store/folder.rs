//! A store's folder: where its log is, and its snapshots as files.

use std::fs::{self, File};
use std::io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::WriteSnapshot;
use crate::raft::encoding::{FORMAT, check_format};

const PARTIAL: &str = "partial";
const SNAPSHOT: &str = "snapshot";

#[derive(Debug)]
pub(super) struct Folder {
    pub log: PathBuf,
    snapshots: PathBuf,
    partials: AtomicU64,
    _lock: Option<Lock>,
}

/// Keeps other processes out of a folder.
#[derive(Debug)]
pub(super) struct Lock(File);

impl Lock {
    pub(super) fn take(path: &Path) -> io::Result<Self> {
        let folder = File::open(path)?;
        folder.try_lock()?;
        Ok(Self(folder))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned still has a copy.
        let _closed_next = self.0.unlock();
    }
}

/// The kind and the format are in the log's name, so that both are seen before it is touched.
pub(super) fn log_name(kind: &str) -> String {
    format!("{kind}-v{FORMAT}")
}

/// The kind of each log in `path`. One of a newer format is an error.
pub(super) fn kinds_in(path: &Path) -> io::Result<Vec<String>> {
    let mut kinds = Vec::new();
    for entry in fs::read_dir(path)? {
        if let Some((kind, format)) = entry?.file_name().to_string_lossy().split_once("-v")
            && let Ok(format) = format.parse()
        {
            check_format("the Raft log", format)?;
            kinds.push(kind.to_owned());
        }
    }
    Ok(kinds)
}

pub(super) fn of_another_kind(kind: &str) -> io::Error {
    io::Error::other(format!("the log in {} was written by another kind of store", log_name(kind)))
}

impl Folder {
    /// Takes `path` for a store of this `kind`, making it if need be.
    pub(super) fn open(path: &Path, kind: &str) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let lock = Lock::take(path)?;
        // The log holds whatever its machine does, secrets too.
        lock.0.set_permissions(fs::Permissions::from_mode(0o700))?;
        if let Some(other) = kinds_in(path)?.iter().find(|found| *found != kind) {
            return Err(of_another_kind(other));
        }
        Ok(Self { _lock: Some(lock), ..Self::open_unlocked(path, kind)? })
    }

    /// For a caller that holds the [`Lock`]. It does not mind a log of another kind beside its own.
    pub(super) fn open_unlocked(path: &Path, kind: &str) -> io::Result<Self> {
        let snapshots = path.join("snapshots");
        fs::create_dir_all(&snapshots)?;
        let log = path.join(log_name(kind));
        fs::create_dir_all(&log)?;
        // Each time, since a server that was killed may have made any of them and not synced it.
        for folder in [log.as_path(), path] {
            File::open(folder)?.sync_all()?;
        }
        for above in fs::canonicalize(path)?.ancestors().skip(1) {
            // One that this user cannot read, or that cannot be synced, was not made by this store.
            match File::open(above).and_then(|above| above.sync_all()).map_err(|e| (e.kind(), e)) {
                Err((PermissionDenied | InvalidInput | ReadOnlyFilesystem | Unsupported, _)) => {}
                synced => synced.map_err(|(_, error)| error)?,
            }
        }
        let folder = Self { log, snapshots, partials: 0.into(), _lock: None };
        folder.remove_files(|path| path.extension().is_some_and(|kind| kind == PARTIAL))?;
        Ok(folder)
    }

    fn snapshot_path(&self, index: u64) -> PathBuf {
        self.snapshots.join(format!("{index:020}.{SNAPSHOT}"))
    }

    fn remove_files(&self, doomed: impl Fn(&Path) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.snapshots)? {
            let path = entry?.path();
            if doomed(&path) {
                remove_gently(&path)?;
            }
        }
        Ok(())
    }

    pub(super) fn write_snapshot(
        &self,
        index: u64,
        write: &mut WriteSnapshot<'_>,
    ) -> io::Result<()> {
        let path = self.snapshot_path(index);
        let serial = self.partials.fetch_add(1, Ordering::Relaxed);
        let partial = path.with_extension(format!("{serial}.{PARTIAL}"));
        let written = File::create(&partial).and_then(|file| {
            write(&mut Paced { file: &file, unsynced: 0 })?;
            file.sync_all()?;
            fs::rename(&partial, &path)?;
            File::open(&self.snapshots)?.sync_all()
        });
        if written.is_err() {
            let _ = fs::remove_file(&partial); // Failing that, the next start removes it.
        }
        written.map_err(at(&path))
    }

    pub(super) fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        let path = self.snapshot_path(index);
        let file = File::open(&path).map_err(at(&path))?;
        // So that it stays whole if it is removed meanwhile.
        file.lock_shared().map_err(at(&path))?;
        Ok(Box::new(file))
    }

    pub(super) fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        let kept = self.snapshot_path(index);
        self.remove_files(|path| path.extension() == kept.extension() && path < kept.as_path())
            .map_err(at(&self.snapshots))
    }
}

/// Frees a file's blocks a few at a time. Freeing a large one at once holds up the log's syncs.
pub(super) fn remove_gently(path: &Path) -> io::Result<()> {
    const STEP_BYTES: u64 = 4 << 20;
    let file = File::options().write(true).open(path);
    fs::remove_file(path)?;
    let Ok(file) = file else { return Ok(()) };
    let found = file.metadata()?;
    let is_unread = file.try_lock().is_ok();
    if is_unread && found.nlink() == 0 {
        for steps in (1..=found.len() / STEP_BYTES).rev() {
            file.set_len(steps * STEP_BYTES)?;
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(())
}

/// Syncs as it goes. One sync of a large file at its end would hold up the log's for as long as it takes.
struct Paced<'a> {
    file: &'a File,
    unsynced: usize,
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= 2 << 20 {
            self.flush()?;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.sync_data()
    }
}

/// Adds the path to an error, and the remedy where there is a plain one.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull => "; free some space and restart the server",
            io::ErrorKind::WouldBlock => "; another server may be using this folder",
            _ => "",
        };
        // sled puts the places in its own source in front of the cause.
        let text = error.to_string();
        let cause = text.rsplit(" -> ").next().unwrap_or_default();
        io::Error::new(error.kind(), format!("{}: {cause}{remedy}", path.display()))
    }
}
