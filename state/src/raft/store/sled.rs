//! Records in sled, and snapshots in files beside it.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::folder::{Folder, at};
use super::mark::Mark;
use super::{LogBackend, LogStore, WriteSnapshot};
use crate::raft::encoding::damaged;

/// A flush rewrites the whole leaf that a record lands in, so leaves are small.
const LEAF_FANOUT: usize = 4;
const COOKIE: &str = "durability_cookie";

/// A [`LogStore`] on sled, in a folder which one process at a time may open.
///
/// It syncs three times for each record, where a [`FileStore`](super::FileStore) does so once.
pub struct SledStore {
    /// A handle of sled's is not `Sync`. One thread appends, so the lock is never contended.
    /// `None` once a write has failed.
    db: Mutex<Option<sled::Db<LEAF_FANOUT>>>,
    /// sled drops a damaged end of its log without a word.
    mark: Mark,
    folder: Folder,
    /// Every record below this is known to be gone.
    kept_from: AtomicU64,
}

impl SledStore {
    /// Opens the store in `folder`, making it if need be.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        Self::within(Folder::open(path, LogBackend::Sled.kind()).map_err(at(path))?)
    }

    pub(super) fn within(folder: Folder) -> io::Result<Self> {
        mend_before_open(&folder.log).map_err(at(&folder.log))?;
        let config = sled::Config::new().path(&folder.log).flush_every_ms(None);
        let mut config = config.cache_capacity_bytes(1 << 20).zstd_compression_level(-1);
        // Defragmenting reads during a flush, so a damaged file would block `open` for good. A log
        // needs none, since new records take the slots of old ones.
        config.target_heap_file_fill_ratio = 0.0;
        let mark = Mark::open(&folder.log).map_err(at(&folder.log))?;
        let opened = catching(|| config.open());
        let db = opened.and_then(|db| sync_after_open(&folder.log).map(|()| db));
        Ok(Self {
            db: Some(db.map_err(at(&folder.log))?).into(),
            mark,
            folder,
            kept_from: 0.into(),
        })
    }

    fn with_db<T>(
        &self,
        work: impl FnOnce(&sled::Db<LEAF_FANOUT>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut db = self.db.lock().unwrap_or_else(PoisonError::into_inner);
        let open = db.as_ref().ok_or_else(|| io::Error::other("an earlier write has failed"))?;
        let done = catching(|| work(open));
        if done.is_err() {
            // After a failed flush the next one blocks for good, and dropping the handle flushes.
            std::mem::forget(db.take());
        }
        done.map_err(at(&self.folder.log))
    }

    fn write_record(
        &self,
        db: &sled::Db<LEAF_FANOUT>,
        number: u64,
        record: Vec<u8>,
        keep_from: u64,
    ) -> io::Result<()> {
        let kept_from = self.kept_from.fetch_max(keep_from, Ordering::Relaxed);
        if kept_from < keep_from {
            let mut batch = sled::Batch::default();
            for key in db.range(..keep_from.to_be_bytes()).keys() {
                batch.remove(key?);
            }
            batch.insert(&number.to_be_bytes()[..], record);
            db.apply_batch(batch)?;
        } else {
            db.insert(number.to_be_bytes(), record)?;
        }
        db.flush()?;
        self.mark.write(number + 1)
    }

    fn read_records(&self, db: &sled::Db<LEAF_FANOUT>) -> io::Result<Vec<Bytes>> {
        let mut records = Vec::new();
        let mut next = 0;
        for pair in db.iter() {
            let (key, record) = pair?;
            next = u64::from_be_bytes((*key).try_into().map_err(damaged)?).saturating_add(1);
            records.push(Bytes::copy_from_slice(&record));
        }
        if next < self.mark.read() {
            return Err(damaged(format_args!("log record {next} was synced, and is now missing")));
        }
        Ok(records)
    }
}

impl fmt::Debug for SledStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SledStore").field("log", &self.folder.log).finish_non_exhaustive()
    }
}

/// sled panics on some damaged files.
fn catching<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("sled cannot use the log")))
}

/// Makes good what a power cut can leave while sled opens. The names are those of the pinned release.
fn mend_before_open(folder: &Path) -> io::Result<()> {
    // sled refuses a torn cookie, and writes a missing one again. It only holds `LEAF_FANOUT`.
    let cookie = folder.join(COOKIE);
    if fs::read(&cookie).is_ok_and(|bytes| bytes.len() < 64 || bytes.iter().all(|&byte| byte == 0))
    {
        fs::remove_file(cookie)?;
    }
    // With no log after its latest snapshot, sled deletes that snapshot and with it all its data.
    let metadata = folder.join("metadata");
    let number =
        |name: OsString| u64::from_str_radix(name.to_str()?.strip_prefix("snapshot_")?, 16).ok();
    let entries = metadata.read_dir().into_iter().flatten().flatten();
    if let Some(latest) = entries.filter_map(|entry| number(entry.file_name())).max() {
        let next_log = metadata.join(format!("log_{:016x}", latest.saturating_add(1)));
        File::options().append(true).create(true).open(next_log)?;
    }
    Ok(())
}

/// sled syncs neither its cookie nor the name of its folder `metadata`.
fn sync_after_open(folder: &Path) -> io::Result<()> {
    File::open(folder.join(COOKIE))?.sync_all()?;
    File::open(folder)?.sync_all()
}

impl LogStore for SledStore {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        self.with_db(|db| self.read_records(db))
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        self.with_db(|db| self.write_record(db, number, record, keep_from))
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        self.folder.write_snapshot(index, write)
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        self.folder.read_snapshot(index)
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        self.folder.remove_snapshots_before(index)
    }
}
