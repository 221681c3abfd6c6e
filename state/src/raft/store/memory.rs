//! A store for tests and for servers that keep nothing.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::{LogStore, WriteSnapshot};

/// A [`LogStore`] in memory. Clones share their contents, so a replica can be restarted on one.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    records: BTreeMap<u64, Bytes>,
    snapshots: BTreeMap<u64, Bytes>,
}

impl MemoryStore {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LogStore for MemoryStore {
    fn load(&self) -> io::Result<Vec<Bytes>> {
        Ok(self.contents().records.values().cloned().collect())
    }

    fn append(&self, number: u64, record: Vec<u8>, keep_from: u64) -> io::Result<()> {
        let records = &mut self.contents().records;
        records.extract_if(..keep_from, |_, _| true).for_each(drop);
        records.insert(number, record.into());
        Ok(())
    }

    fn write_snapshot(&self, index: u64, write: &mut WriteSnapshot<'_>) -> io::Result<()> {
        let mut snapshot = Vec::new();
        write(&mut snapshot)?;
        self.contents().snapshots.insert(index, snapshot.into());
        Ok(())
    }

    fn read_snapshot(&self, index: u64) -> io::Result<Box<dyn Read + Send>> {
        let snapshot = self.contents().snapshots.get(&index).cloned();
        Ok(Box::new(Cursor::new(snapshot.ok_or(io::ErrorKind::NotFound)?)))
    }

    fn remove_snapshots_before(&self, index: u64) -> io::Result<()> {
        self.contents().snapshots.retain(|at, _| *at >= index);
        Ok(())
    }
}
