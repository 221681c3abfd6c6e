//! Where the log and its snapshots are kept.

mod backend;
mod files;
mod folder;
mod mark;
mod memory;
mod migration;
mod segment;
#[cfg(feature = "sled")]
mod sled;

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;

pub use self::backend::{BackendError, LogBackend};
pub use self::files::FileStore;
pub use self::memory::MemoryStore;
pub use self::migration::migrate;
#[cfg(feature = "sled")]
pub use self::sled::SledStore;

/// Writes a snapshot's bytes to the place that a store gives it.
pub type WriteSnapshot<'a> = dyn FnMut(&mut dyn Write) -> io::Result<()> + 'a;

/// Keeps numbered records and snapshots. Both are opaque, and carry their own version and checksum.
///
/// A write that returns `Ok` must survive a power cut, and one that is cut short must leave no
/// trace. Snapshots are read and written on other threads while records are appended.
pub trait LogStore: Send + Sync + 'static {
    /// Returns every record, in order of number.
    fn load(&self) -> io::Result<Vec<Bytes>>;

    /// Adds the record after the last and deletes those numbered below `keep_from`, all or nothing.
    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()>;

    /// Keeps what `write` writes as the snapshot at `index`, unless it fails.
    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()>;

    /// Opens the snapshot at `index`. The reader must outlast the snapshot's removal.
    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>>;

    /// Deletes the snapshots below `index`. This need not be durable.
    fn remove_snapshots_before(&self, index: u64) -> io::Result<()>;
}

impl<S: LogStore + ?Sized> LogStore for Arc<S> {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        S::load(self)
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        S::append(self, number, record, keep_from)
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        S::write_snapshot(self, index, write)
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        S::read_snapshot(self, index)
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        S::remove_snapshots_before(self, index)
    }
}
