//! Records on disk. Pending writes are batched into one write and one sync.
//!
//! Not in sled: once one of its flushes has failed, each later one blocks for good, and a node
//! whose disk has been full must be able to go on.

use std::fmt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use async_trait::async_trait;
use drover_model::AllocId;
use tokio::sync::oneshot;

use super::journal::{Journal, put_entry};
use super::{RunnerStore, StoreError};
use crate::blocking::unblock;

/// A [`RunnerStore`] in a folder. A failed write leaves the earlier record, and can be tried again.
pub struct FileStore(Arc<Shared>);

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileStore").field("folder", &self.0.folder).finish_non_exhaustive()
    }
}

struct Shared {
    folder: PathBuf,
    journal: Mutex<Journal>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    entries: Vec<u8>,
    callers: Vec<oneshot::Sender<Result<(), StoreError>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FileStore {
    /// Keeps the records in `folder`, making it if need be.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, StoreError> {
        let folder = folder.into();
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let journal = made.and_then(|()| Journal::open(&folder)).map_err(failure(&folder))?;
        Ok(Self(Arc::new(Shared { folder, journal: journal.into(), waiting: Mutex::default() })))
    }

    async fn change(&self, alloc: AllocId, record: Option<&[u8]>) -> Result<(), StoreError> {
        let (caller, outcome) = oneshot::channel();
        {
            let mut waiting = lock(&self.0.waiting);
            put_entry(&mut waiting.entries, alloc, record);
            waiting.callers.push(caller);
            if waiting.callers.len() == 1 {
                let shared = Arc::clone(&self.0);
                tokio::task::spawn_blocking(move || shared.write_what_waits());
            }
        }
        outcome.await.unwrap_or_else(|_| {
            Err(failure(&self.0.folder)(io::Error::other("the runtime is shutting down")))
        })
    }
}

impl Shared {
    fn write_what_waits(&self) {
        // More gather while the write before this one holds the journal.
        let mut journal = lock(&self.journal);
        let Waiting { entries, callers } = std::mem::take(&mut *lock(&self.waiting));
        let outcome = journal.append(&entries).map_err(failure(&self.folder));
        for caller in callers {
            let _may_have_given_up = caller.send(outcome.clone());
        }
    }
}

#[async_trait]
impl RunnerStore for FileStore {
    async fn put(&self, alloc: AllocId, record: Vec<u8>) -> Result<(), StoreError> {
        self.change(alloc, Some(&record)).await
    }

    async fn remove(&self, alloc: AllocId) -> Result<(), StoreError> {
        self.change(alloc, None).await
    }

    async fn load(&self) -> Result<Vec<(AllocId, Vec<u8>)>, StoreError> {
        let shared = Arc::clone(&self.0);
        unblock(move || lock(&shared.journal).load().map_err(failure(&shared.folder))).await
    }
}

fn failure(folder: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::storage(folder.display(), error)
}
