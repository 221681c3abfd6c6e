//! One table: shared records in the order of their keys.

use std::borrow::Borrow;
use std::ops::RangeBounds;
use std::sync::Arc;

use drover_model::{Delta, Index, Record};
use imbl::OrdMap;

#[derive(Clone, Debug)]
pub(crate) struct Table<K: Ord, V> {
    rows: OrdMap<K, Arc<V>>,
    /// The last write that added, changed or removed a record.
    pub(crate) index: Index,
}

impl<K: Ord, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), index: Index(0) }
    }
}

impl<K: Ord + Clone, V> Table<K, V> {
    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&Arc<V>>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn range<R: RangeBounds<K>>(
        &self,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = &Arc<V>> + use<'_, K, V, R> {
        self.rows.range(keys).map(|(_, row)| row)
    }

    /// The first record from `key` on, with its key.
    pub(crate) fn first_from(&self, key: &K) -> Option<(&K, &Arc<V>)> {
        self.rows.get_next(key)
    }

    pub(crate) fn put(&mut self, key: K, row: Arc<V>, index: Index) -> Delta<V> {
        self.index = index;
        Delta::put(self.rows.insert(key, Arc::clone(&row)), row)
    }

    pub(crate) fn remove(&mut self, key: &K, index: Index) -> Option<Delta<V>> {
        let row = self.rows.remove(key)?;
        self.index = index;
        Some(Delta::Removed(row))
    }
}

/// A table whose records know their keys. It starts out with the built-in ones.
#[derive(Clone, Debug)]
pub struct RecordTable<R: Record>(pub(crate) Table<R::Key, R>);

impl<R: Record> Default for RecordTable<R> {
    fn default() -> Self {
        const FIRST: Index = Index(1);
        let mut table = Self(Table::default());
        for mut record in R::built_in() {
            record.set_indexes(FIRST, FIRST);
            table.put(Arc::new(record), FIRST);
        }
        table
    }
}

impl<R: Record> RecordTable<R> {
    pub(crate) fn put(&mut self, record: Arc<R>, index: Index) -> Delta<R> {
        self.0.put(record.key(), record, index)
    }
}
