//! Records on disk, in sled.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::AllocId;
use tokio::sync::Mutex;

use super::{RunnerStore, StoreError};
use crate::blocking::unblock;

/// A flush rewrites each changed leaf whole, and records hold whole jobs.
const LEAF_FANOUT: usize = 4;
/// Records are read once, at the start.
const CACHE_BYTES: usize = 256 * 1024;

/// Keeps records in a folder, which one process at a time may open. Writers share their syncs.
pub struct SledStore {
    path: PathBuf,
    /// Its fair lock keeps writes in order.
    writer: Mutex<Writer>,
    /// Held for the time of a flush.
    flusher: Arc<Mutex<Flusher>>,
}

struct Writer {
    db: sled::Db<LEAF_FANOUT>,
    written: u64,
}

/// Has a handle of its own, since sled's cannot be shared between threads.
struct Flusher {
    tree: sled::Tree<LEAF_FANOUT>,
    flushed: u64,
}

impl SledStore {
    /// Opens the records in `path`, making the folder if need be. This blocks.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, StoreError> {
        let path = path.into();
        let config = sled::Config::new().path(&path).flush_every_ms(None);
        let db = config.cache_capacity_bytes(CACHE_BYTES).open().map_err(failure(&path))?;
        let flusher = Arc::new(Mutex::new(Flusher { tree: sled::Tree::clone(&db), flushed: 0 }));
        Ok(Self { path, writer: Mutex::new(Writer { db, written: 0 }), flusher })
    }

    async fn write(&self, alloc: AllocId, record: Option<Vec<u8>>) -> io::Result<()> {
        let key = alloc.as_u128().to_be_bytes();
        let own = {
            let mut writer = self.writer.lock().await;
            match record {
                Some(record) => writer.db.insert(key, record)?,
                None => writer.db.remove(key)?,
            };
            writer.written += 1;
            writer.written
        };
        // Those who queue here during one flush are all covered by the next.
        let mut flusher = self.flusher.clone().lock_owned().await;
        if flusher.flushed < own {
            let covered = self.writer.lock().await.written;
            unblock(move || flusher.tree.flush().map(|_| flusher.flushed = covered)).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl RunnerStore for SledStore {
    async fn put(&self, alloc: AllocId, record: Vec<u8>) -> Result<(), StoreError> {
        self.write(alloc, Some(record)).await.map_err(failure(&self.path))
    }

    async fn remove(&self, alloc: AllocId) -> Result<(), StoreError> {
        self.write(alloc, None).await.map_err(failure(&self.path))
    }

    async fn load(&self) -> Result<Vec<(AllocId, Vec<u8>)>, StoreError> {
        let tree = sled::Tree::clone(&self.writer.lock().await.db);
        let record = |entry: io::Result<(sled::InlineArray, sled::InlineArray)>| {
            let (key, record) = entry?;
            let bits = u128::from_be_bytes((*key).try_into().map_err(io::Error::other)?);
            Ok((AllocId::from_u128(bits), record.to_vec()))
        };
        unblock(move || tree.iter().map(record).collect::<io::Result<_>>())
            .await
            .map_err(failure(&self.path))
    }
}

fn failure(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::Storage { place: path.display().to_string(), cause: error.to_string() }
}
