//! Records as files, one for each allocation.
//!
//! Not in sled: once one of its flushes has failed, each later one blocks for good, and a node
//! whose disk has been full must be able to go on.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::AllocId;
use tokio::sync::Mutex;

use super::{RunnerStore, StoreError};
use crate::blocking::unblock;

/// How many records can be written at once. The file system shares their syncs.
const LANES: usize = 16;

/// A [`RunnerStore`] in a folder. A failed write leaves the earlier record, and can be tried again.
pub struct FileStore {
    folder: PathBuf,
    /// Each keeps the writes of its allocations in order.
    lanes: [Arc<Mutex<()>>; LANES],
}

impl FileStore {
    /// Keeps the records in `folder`, making it if need be.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, StoreError> {
        let folder = folder.into();
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(failure(&folder))?;
        Ok(Self { folder, lanes: Default::default() })
    }

    async fn change(
        &self,
        alloc: AllocId,
        change: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        let turn = Arc::clone(&self.lanes[alloc.as_u128() as usize % LANES]).lock_owned().await;
        let folder = self.folder.clone();
        let changed = unblock(move || {
            // Held here, so that a caller who gives up does not let the next write overtake.
            let _turn = turn;
            change(&folder.join(alloc.to_string()))?;
            File::open(folder)?.sync_all()
        });
        changed.await.map_err(failure(&self.folder))
    }
}

#[async_trait]
impl RunnerStore for FileStore {
    async fn put(&self, alloc: AllocId, record: Vec<u8>) -> Result<(), StoreError> {
        let replace = move |path: &Path| {
            let draft = path.with_extension("new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&record)?;
            file.sync_data()?;
            fs::rename(draft, path)
        };
        self.change(alloc, replace).await
    }

    async fn remove(&self, alloc: AllocId) -> Result<(), StoreError> {
        let remove = |path: &Path| {
            let mut errors = [path.with_extension("new"), path.to_owned()]
                .into_iter()
                .filter_map(|path| fs::remove_file(path).err());
            errors.find(|error| error.kind() != io::ErrorKind::NotFound).map_or(Ok(()), Err)
        };
        self.change(alloc, remove).await
    }

    async fn load(&self) -> Result<Vec<(AllocId, Vec<u8>)>, StoreError> {
        let folder = self.folder.clone();
        let read = move || {
            let mut records = Vec::new();
            for entry in folder.read_dir()? {
                let entry = entry?;
                if let Some(alloc) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                    records.push((alloc, fs::read(entry.path())?));
                }
            }
            records.sort();
            Ok(records)
        };
        unblock(read).await.map_err(failure(&self.folder))
    }
}

fn failure(folder: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::Storage {
        place: folder.display().to_string(),
        cause: error.to_string(),
    }
}
