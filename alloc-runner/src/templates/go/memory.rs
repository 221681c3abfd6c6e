//! The memory that the values of one rendering take together. Each rendering has a thread of its own.

use std::cell::Cell;

/// What any value counts for, besides its text.
pub(crate) const VALUE_BYTES: usize = 32;

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// The bytes of all strings, lists and maps that exist on this thread.
pub(crate) fn held_bytes() -> usize {
    HELD.get()
}

/// Counts towards [`held_bytes`] for as long as it lives.
pub(super) struct Charge(Cell<usize>);

impl Charge {
    pub(super) fn new(bytes: usize) -> Self {
        let charge = Self(Cell::new(0));
        charge.add(VALUE_BYTES + bytes);
        charge
    }

    pub(super) fn add(&self, bytes: usize) {
        self.0.set(self.0.get() + bytes);
        HELD.set(HELD.get() + bytes);
    }

    pub(super) fn subtract(&self, bytes: usize) {
        self.0.set(self.0.get() - bytes);
        HELD.set(HELD.get() - bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.subtract(self.0.get());
    }
}
