//! Telling which pieces of work a rule treats alike.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

/// All that a rule reads of the work to be placed. Work with equal keys shares one ranking of the nodes.
///
/// It stores the full bytes, not a hash, so two different keys never collide.
#[derive(Clone, Debug, Default)]
pub struct Key {
    bytes: Vec<u8>,
    /// Keeps the addresses among the bytes from being given to other values.
    pinned: Vec<Weak<dyn Any + Send + Sync>>,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl Key {
    /// Adds something that the rule's answer depends on.
    pub fn add(&mut self, value: impl Hash) {
        value.hash(&mut Recorder(&mut self.bytes));
    }

    /// Adds that it is this very value. One that is changed in place gets another address.
    pub(crate) fn add_address(&mut self, value: &Arc<impl Any + Send + Sync>) {
        self.add(Arc::as_ptr(value));
        let pin = Arc::downgrade(value);
        self.pinned.push(pin);
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.bytes.extend_from_slice(&other.bytes);
        self.pinned.extend_from_slice(&other.pinned);
    }

    /// Lets `write` add one rule's part, and marks where that ends.
    pub(crate) fn section(&mut self, write: impl FnOnce(&mut Self)) {
        write(self);
        self.add(self.bytes.len());
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.pinned.clear();
    }
}

struct Recorder<'a>(&'a mut Vec<u8>);

impl Hasher for Recorder<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
