//! The tables, as an immutable value that is cloned in O(1).

mod access;
mod allocs;
mod anti_affinities;
mod by_age;
mod dependents;
mod deployments;
mod evals;
mod for_scheduler;
mod jobs;
mod nodes;
mod pool_counts;
mod quotas;
mod requests;
mod scopes;
mod services;
mod slots;
mod table;
mod variables;

use std::sync::Arc;

use drover_model::{
    AllocId, DeploymentId, EvalId, Index, JobKey, NodeId, Record, SchedulerConfig, Secret,
    Timestamp, tables,
};
use imbl::{OrdMap, OrdSet};

pub(crate) use self::access::{Access, Fingerprint, fingerprint};
pub(crate) use self::allocs::Serial;
pub(crate) use self::anti_affinities::{AntiAffinities, hard_anti_affinities};
pub(crate) use self::dependents::Dependents;
pub(crate) use self::jobs::JobMembers;
use self::nodes::NodeLoad;
pub(crate) use self::pool_counts::{PoolCounts, PoolResource, Waiters};
use self::quotas::QuotaUsages;
pub(crate) use self::requests::Outcomes;
use self::requests::Requests;
pub(crate) use self::services::ServiceKey;
pub(crate) use self::slots::{Handovers, Stage};
use self::table::{RecordTable, Table};
use crate::command::{Clock, Cluster, Pieces};

/// A record whose table in the [`State`] needs no other index.
pub trait Stored: Record + sealed::InState {}

pub(crate) mod sealed {
    use super::{Record, RecordTable, State};

    /// Finds a record's table by its type.
    pub trait InState: Record {
        /// Its table.
        fn table(state: &State) -> &RecordTable<Self>;
        /// Its table, to be changed.
        fn table_mut(state: &mut State) -> &mut RecordTable<Self>;
    }
}

macro_rules! state {
    (
        { $($indexed_variant:ident($indexed:ty) $indexed_field:ident $indexed_topic:ident { $key:ty })* }
        $($variant:ident($record:ty) $field:ident $topic:ident $details:tt)*
    ) => {
        /// Everything that a region knows, as of one index. Cloning is O(1), and a clone never changes.
        #[derive(Clone, Debug, Default)]
        pub struct State {
            pub(crate) index: Index,
            $(pub(crate) $indexed_field: Table<$key, $indexed>,)*
            $(pub(crate) $field: RecordTable<$record>,)*
            pub(crate) scheduler_config: Arc<SchedulerConfig>,
            pub(crate) access: Access,
            pub(crate) node_secrets: OrdMap<NodeId, Secret>,
            /// Purged nodes: until when a certificate of theirs could be valid, and their secret.
            pub(crate) revoked_nodes: OrdMap<NodeId, (Timestamp, Secret)>,
            pub(crate) cluster: Option<Cluster>,
            pub(crate) requests: Requests,
            pub(crate) clock: Option<Clock>,
            pub(crate) restoring: Pieces,
            /// How far the index is ahead of the log's, after a longer history was restored.
            pub(crate) ahead_of_log: u64,

            // What follows is derived from the tables above, and rebuilt when a snapshot is read.
            pub(crate) serials: OrdMap<AllocId, Serial>,
            pub(crate) next_serial: Serial,
            pub(crate) by_job: OrdMap<JobKey, Arc<JobMembers>>,
            pub(crate) by_node: OrdMap<NodeId, NodeLoad>,
            pub(crate) pool_counts: PoolCounts,
            pub(crate) quota_usages: QuotaUsages,
            pub(crate) anti_affinities: AntiAffinities,
            pub(crate) services_by_alloc: OrdMap<AllocId, Vec<ServiceKey>>,
            pub(crate) evals_by_age: OrdSet<(Index, EvalId)>,
            pub(crate) deployments_by_age: OrdSet<(Index, DeploymentId)>,
            pub(crate) system_jobs: OrdSet<JobKey>,
            pub(crate) dependents: Dependents,
            /// The index of the snapshot that this was read from. It stands in for the indexes of
            /// removals, which a snapshot does not hold, so that no answer's index falls.
            pub(crate) restored_at: Index,
            pub(crate) rewound_at: Index,
            /// How many changes to nodes and allocations this replica has announced.
            pub(crate) revision: u64,
        }

        impl State {
            /// The number of records in every table, by the table's name in [`tables!`].
            pub fn counts(&self) -> impl Iterator<Item = (&'static str, usize)> + use<> {
                [
                    $((stringify!($indexed_field), self.$indexed_field.len()),)*
                    $((stringify!($field), self.$field.0.len()),)*
                ]
                .into_iter()
            }
        }

        $(impl Stored for $record {}

        impl sealed::InState for $record {
            fn table(state: &State) -> &RecordTable<Self> {
                &state.$field
            }

            fn table_mut(state: &mut State) -> &mut RecordTable<Self> {
                &mut state.$field
            }
        })*
    };
}

tables!(groups => state);

/// The number of records in each table that can grow large.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named for its table")]
pub struct Sizes {
    pub jobs: usize,
    pub nodes: usize,
    pub allocs: usize,
    pub evals: usize,
    pub deployments: usize,
    pub services: usize,
    pub variables: usize,
}

impl State {
    /// The record of type `R` with this key.
    pub fn get<R: Stored>(&self, key: &R::Key) -> Option<&Arc<R>> {
        R::table(self).0.get(key)
    }

    /// All records of type `R`, by key.
    pub fn list<R: Stored>(&self) -> impl DoubleEndedIterator<Item = &Arc<R>> {
        R::table(self).0.range(..)
    }

    /// Counts the records without iterating over them.
    pub fn sizes(&self) -> Sizes {
        Sizes {
            jobs: self.jobs.len(),
            nodes: self.nodes.len(),
            allocs: self.allocs.len(),
            evals: self.evals.len(),
            deployments: self.deployments.len(),
            services: self.services.len(),
            variables: self.variables.0.len(),
        }
    }

    /// The index of the last write that this state includes.
    pub fn index(&self) -> Index {
        self.index
    }

    /// The index of the last snapshot restore. A reader at an earlier index must start over.
    pub fn rewound_at(&self) -> Index {
        self.rewound_at
    }
}
