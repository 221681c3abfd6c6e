//! At most one time for each key.

use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Timers<K, T> {
    by_time: BTreeSet<(T, K)>,
    by_key: BTreeMap<K, T>,
}

impl<K, T> Default for Timers<K, T> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, T: Ord + Copy> Timers<K, T> {
    pub(super) fn set(&mut self, key: &K, time: Option<T>) {
        if let Some(before) = self.by_key.remove(key) {
            self.by_time.remove(&(before, key.clone()));
        }
        if let Some(time) = time {
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key.clone()));
        }
    }

    pub(super) fn first(&self) -> Option<T> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(super) fn take_due(&mut self, now: T) -> Option<K> {
        let key = self.by_time.first().filter(|(time, _)| *time <= now)?.1.clone();
        self.set(&key, None);
        Some(key)
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = K> + use<K, T> {
        std::mem::take(self).by_key.into_keys()
    }
}
