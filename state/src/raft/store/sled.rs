//! Records in sled, and snapshots in files beside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::{LogStore, WriteSnapshot};
use crate::raft::encoding::{FORMAT, check_format, damaged};

/// A flush rewrites the whole leaf that a record lands in, so leaves are small.
const LEAF_FANOUT: usize = 4;
const PARTIAL: &str = "partial";
const SNAPSHOT: &str = "snapshot";

/// A [`LogStore`] in a folder, which one process at a time may open.
pub struct SledStore {
    /// A handle of sled's is not `Sync`. One thread appends, so the lock is never contended.
    /// `None` once a write has failed.
    db: Mutex<Option<sled::Db<LEAF_FANOUT>>>,
    log: PathBuf,
    snapshots: PathBuf,
    /// Every record below this is known to be gone.
    kept_from: AtomicU64,
    partials: AtomicU64,
}

impl SledStore {
    /// Opens the store in `folder`, making it if need be.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref();
        Self::open_in(folder).map_err(at(folder))
    }

    fn open_in(folder: &Path) -> io::Result<Self> {
        // The format is in the folder's name, so that a newer one is seen before sled touches it.
        let log = folder.join(format!("log-v{FORMAT}"));
        let snapshots = folder.join("snapshots");
        fs::create_dir_all(&snapshots)?;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            if let Some(format) = name.to_str().and_then(|n| n.strip_prefix("log-v")?.parse().ok())
            {
                check_format("the Raft log", format)?;
            }
        }
        let is_new = !log.exists();
        let config = sled::Config::new().path(&log).flush_every_ms(None);
        let config = config.cache_capacity_bytes(1 << 20).zstd_compression_level(-1);
        // sled panics on some damaged files.
        let db = std::panic::catch_unwind(|| config.open())
            .map_err(|_| damaged("sled cannot read the log"))??;
        if is_new {
            for made_in in fs::canonicalize(folder)?.ancestors().take(2) {
                File::open(made_in)?.sync_all()?;
            }
        }
        let store =
            Self { db: Some(db).into(), log, snapshots, kept_from: 0.into(), partials: 0.into() };
        store.remove_files(|path| path.extension().is_some_and(|kind| kind == PARTIAL))?;
        Ok(store)
    }

    fn with_db<T>(
        &self,
        work: impl FnOnce(&sled::Db<LEAF_FANOUT>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut db = self.db.lock().unwrap_or_else(PoisonError::into_inner);
        let done =
            work(db.as_ref().ok_or_else(|| io::Error::other("an earlier write has failed"))?);
        if done.is_err() {
            // After a failed flush the next one blocks for good, and dropping the handle flushes.
            std::mem::forget(db.take());
        }
        done.map_err(at(&self.log))
    }

    fn snapshot_path(&self, index: u64) -> PathBuf {
        self.snapshots.join(format!("{index:020}.{SNAPSHOT}"))
    }

    fn remove_files(&self, doomed: impl Fn(&Path) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.snapshots)? {
            let path = entry?.path();
            if doomed(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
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
        db.flush().map(drop)
    }
}

impl LogStore for SledStore {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        self.with_db(|db| {
            db.iter().values().map(|value| Ok(Bytes::copy_from_slice(&value?))).collect()
        })
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        self.with_db(|db| self.write_record(db, number, record, keep_from))
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        let path = self.snapshot_path(index);
        let serial = self.partials.fetch_add(1, Ordering::Relaxed);
        let partial = path.with_extension(format!("{serial}.{PARTIAL}"));
        let written = File::create(&partial).and_then(|mut file| {
            write(&mut file)?;
            file.sync_all()?;
            fs::rename(&partial, &path)?;
            File::open(&self.snapshots)?.sync_all()
        });
        if written.is_err() {
            let _ = fs::remove_file(&partial); // Failing that, the next start removes it.
        }
        written.map_err(at(&path))
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        let path = self.snapshot_path(index);
        Ok(Box::new(File::open(&path).map_err(at(&path))?))
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        let kept = self.snapshot_path(index);
        self.remove_files(|path| path.extension() == kept.extension() && path < kept.as_path())
            .map_err(at(&self.snapshots))
    }
}

/// Adds the path to an error, and the remedy where there is a plain one.
fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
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
