//! What a write did to the state.

use std::sync::Arc;

use crate::{NodeId, SchedulerConfig, tables};

/// A record before and after a write. At least one side is there.
#[derive(Clone, Debug)]
pub enum Delta<T> {
    /// It is new.
    Added(Arc<T>),
    /// It changed.
    Changed {
        /// As it was.
        before: Arc<T>,
        /// As it is.
        after: Arc<T>,
    },
    /// It is gone.
    Removed(Arc<T>),
}

impl<T> Delta<T> {
    /// `Changed` if there is a `before` record, and otherwise `Added`.
    pub fn put(before: Option<Arc<T>>, after: Arc<T>) -> Self {
        match before {
            Some(before) => Self::Changed { before, after },
            None => Self::Added(after),
        }
    }

    /// The record as it was.
    pub fn before(&self) -> Option<&Arc<T>> {
        match self {
            Self::Added(_) => None,
            Self::Changed { before, .. } | Self::Removed(before) => Some(before),
        }
    }

    /// The record as it is.
    pub fn after(&self) -> Option<&Arc<T>> {
        match self {
            Self::Removed(_) => None,
            Self::Added(after) | Self::Changed { after, .. } => Some(after),
        }
    }

    /// The record as it is, or as it last was.
    pub fn latest(&self) -> &Arc<T> {
        match self {
            Self::Added(record) | Self::Changed { after: record, .. } | Self::Removed(record) => {
                record
            }
        }
    }
}

macro_rules! changes {
    ($($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*) => {
        /// One thing that a write did. Watchers and the scheduler's index all follow these.
        #[derive(Clone, Debug)]
        pub enum Change {
            $(#[doc = concat!("A record of the table `", stringify!($field), "`.")]
            $variant(Delta<$record>),)*
            /// The region's scheduler configuration changed.
            SchedulerConfig(Delta<SchedulerConfig>),
            /// Another server leads, or the leader's wall clock has jumped. Pending deadlines have moved along.
            Clock,
            /// An allocation on this node no longer has to wait for a stopping one, or now waits for another.
            SlotFreed(NodeId),
            /// What counts against some quota has changed.
            QuotaUsage,
            /// A snapshot has replaced everything: whatever was derived from the state must be rebuilt.
            Reset,
        }
    };
}

tables!(all => changes);
