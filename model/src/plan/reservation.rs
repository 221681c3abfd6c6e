//! Telling a scheduler that a plan of its own was dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A plan's hold on its room in the scheduler, which ends when the plan and all its copies are dropped.
///
/// A plan that is serialized or [detached](super::Plan::detached) is on its way to a log, and so is
/// [kept](Self::keep).
#[derive(Clone, Debug, Default)]
pub struct Reservation(Option<Arc<AtomicBool>>);

impl Reservation {
    /// A new one, of which a scheduler keeps a clone. The default holds nothing.
    pub fn new() -> Self {
        Self(Some(Arc::default()))
    }

    /// Holds the room even after the plan is dropped, until it is committed or rolled back.
    pub fn keep(&self) {
        self.0.iter().for_each(|is_kept| is_kept.store(true, Ordering::SeqCst));
    }

    /// Whether [`Self::keep`] was called.
    pub fn is_kept(&self) -> bool {
        self.0.as_ref().is_some_and(|is_kept| is_kept.load(Ordering::SeqCst))
    }

    /// Whether all other clones were dropped without being kept.
    pub fn is_dropped(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| Arc::strong_count(shared) == 1) && !self.is_kept()
    }

    /// For serde: it is never written, but what is written may be committed later.
    pub(super) fn keep_unwritten(&self) -> bool {
        self.keep();
        true
    }
}

/// It is no part of what a plan says.
impl PartialEq for Reservation {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl serde::Serialize for Reservation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit()
    }
}
