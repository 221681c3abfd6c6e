//! The simulated machine, and the checks on what servers apply and answer.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use crate::raft::{Machine, MachineError, Position, View};

/// An entry's command, and the hash of the state that resulted.
type Step = (Vec<u8>, u64);

/// Every entry that any server has applied, by index.
#[derive(Clone, Default)]
pub(super) struct History(Arc<Mutex<BTreeMap<u64, Step>>>);

impl History {
    pub(super) fn command_at(&self, index: u64) -> Vec<u8> {
        self.0.lock().unwrap()[&index].0.clone()
    }
}

/// A machine whose state is a hash of all that it has applied.
#[derive(Clone)]
pub(super) struct Digest {
    history: History,
    index: u64,
    hash: u64,
    pub published: u64,
}

impl Digest {
    pub(super) fn new(history: &History) -> Self {
        Self { history: history.clone(), index: 1, hash: 0, published: 0 }
    }
}

impl Machine for Digest {
    type Output = ();
    type View = Self;

    fn apply(&mut self, at: Position, command: &[u8]) -> Result<(), MachineError> {
        assert_eq!(at.index, self.index + 1, "an entry was skipped or repeated");
        let mut hasher = DefaultHasher::new();
        (self.hash, at.term, command).hash(&mut hasher);
        self.index = at.index;
        self.hash = hasher.finish();
        let mut history = self.history.0.lock().unwrap();
        let (_, first) = history.entry(at.index).or_insert((command.to_vec(), self.hash));
        assert_eq!(*first, self.hash, "replicas differ at index {}", at.index);
        Ok(())
    }

    fn skip(&mut self, at: Position) {
        self.apply(at, &[]).unwrap();
    }

    fn publish(&mut self) {
        self.published = self.index;
    }

    fn view(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, at: Position, snapshot: &mut dyn Read) -> Result<(), MachineError> {
        assert!(at.index >= self.index, "a snapshot took the machine back");
        (self.index, self.hash) = (at.index, io::read_to_string(snapshot)?.parse()?);
        assert_eq!(self.history.0.lock().unwrap()[&at.index].1, self.hash, "a snapshot differs");
        Ok(())
    }
}

impl View for Digest {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{}", self.hash)
    }
}
