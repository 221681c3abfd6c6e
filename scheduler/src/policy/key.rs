//! Telling which groups a rule treats alike.

use std::hash::{Hash, Hasher};

use super::Ask;

/// All that a rule reads of an [`Ask`]. Groups with equal keys share one ranking of the nodes.
///
/// It stores the full bytes, not a hash, so two different groups never collide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(Vec<u8>);

impl Key {
    /// Adds something that the rule's answer depends on.
    pub fn add(&mut self, value: impl Hash) {
        value.hash(&mut Recorder(&mut self.0));
    }

    /// Adds the group's and job version's identity, so that no other group shares its ranking.
    pub fn add_identity(&mut self, ask: &Ask<'_>) {
        self.add((&ask.job().namespace, &ask.job().id, ask.spec.index, ask.position, ask.index()));
    }

    /// Lets `write` add one rule's part, and marks where that ends.
    pub(crate) fn section(&mut self, write: impl FnOnce(&mut Self)) {
        write(self);
        self.add(self.0.len());
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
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
