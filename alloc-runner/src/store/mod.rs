//! Where runners keep their records, so that a restarted agent knows what it ran.

mod files;
pub(crate) mod format;
mod journal;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_model::AllocId;
use tokio::sync::Mutex;

pub use self::files::FileStore;

/// Keeps one record for each allocation. The bytes carry their own version and checksum.
#[async_trait]
pub trait RunnerStore: Send + Sync {
    /// Replaces the record of `alloc`, and returns once it would survive a crash. Writes take
    /// effect in the order of the calls. No task waits for one before its first start.
    async fn put(&self, alloc: AllocId, record: Vec<u8>) -> Result<(), StoreError>;

    /// Removes the record of `alloc`, if there is one.
    async fn remove(&self, alloc: AllocId) -> Result<(), StoreError>;

    /// All records.
    async fn load(&self) -> Result<Vec<(AllocId, Vec<u8>)>, StoreError>;
}

/// Why records cannot be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The storage has failed.
    #[error("cannot use the allocation records in {place}: {cause}")]
    Storage {
        /// Where the records are.
        place: String,
        /// What went wrong.
        cause: String,
    },
    /// A newer release wrote a record.
    #[error(
        "the record of allocation {alloc} has format {found} and this release reads {}; \
         run the release that wrote it",
        format::VERSION
    )]
    NewerFormat {
        /// The allocation.
        alloc: AllocId,
        /// The record's format.
        found: u8,
    },
}

impl StoreError {
    /// The storage at `place` has failed.
    pub fn storage(place: impl ToString, cause: impl ToString) -> Self {
        Self::Storage { place: place.to_string(), cause: cause.to_string() }
    }
}

/// Keeps records for as long as it or a clone of it lives.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<AllocId, Vec<u8>>>>);

#[async_trait]
impl RunnerStore for MemoryStore {
    async fn put(&self, alloc: AllocId, record: Vec<u8>) -> Result<(), StoreError> {
        self.0.lock().await.insert(alloc, record);
        Ok(())
    }

    async fn remove(&self, alloc: AllocId) -> Result<(), StoreError> {
        self.0.lock().await.remove(&alloc);
        Ok(())
    }

    async fn load(&self) -> Result<Vec<(AllocId, Vec<u8>)>, StoreError> {
        Ok(self.0.lock().await.clone().into_iter().collect())
    }
}
