//! Write requests that serve both as RPC calls and as commands in the Raft log.
//!
//! `drover-rpc` says who may make each, and `drover-state` what it does. Both re-export them.

use std::collections::BTreeMap;

use crate::acl::Policy;
use crate::job::Labels;
use crate::{
    AllocId, AllocReport, Drain, Eligibility, Index, JobKey, NodeId, Record, RoleId, ScaleEvent,
    SchedulerConfig, ServiceRegistration,
};

/// Declares structs that are sent or stored. `new` takes the fields before the `;`. Those after
/// it start out empty, and may be missing from what an earlier version has written.
#[macro_export]
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        $name:ident {
            $($(#[$needed_meta:meta])* $needed:ident: $needed_type:ty),* $(,)?
            $(; $($(#[$extra_meta:meta])* $extra:ident: $extra_type:ty),+ $(,)?)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($(#[$needed_meta])* pub $needed: $needed_type,)*
            $($($(#[$extra_meta])* #[serde(default)] pub $extra: $extra_type,)+)?
        }

        impl $name {
            /// Creates the message with its optional fields empty.
            #[allow(clippy::new_without_default)]
            pub fn new($($needed: $needed_type),*) -> Self {
                Self { $($needed,)* $($($extra: Default::default(),)+)? }
            }
        }
    )*};
}

macro_rules! managed_writes {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        messages! {$(
            #[doc = concat!("Adds or changes a record of the table `", stringify!($field), "`.")]
            $put {
                /// The record.
                $put_field: $record,
            }

            #[doc = concat!("Removes a record of the table `", stringify!($field), "`, unless it is in use.")]
            $delete {
                /// Its name.
                name: <$record as Record>::Key,
            }
        )*}
    };
}

crate::tables!(managed => managed_writes);

messages! {
    /// Evaluates a job as it is.
    EvaluateJob {
        /// The job.
        job: JobKey;
        /// Whether failed allocations are replaced at once, whatever their reschedule policy says.
        replace_failed: bool,
    }

    /// Runs the failed groups of a batch job again, and those that depend on them.
    ///
    /// A replica before version 0.2.0 cannot apply it.
    RestartFailed {
        /// The job.
        job: JobKey,
    }

    /// Registers an earlier version of a job as its newest, unless the two are alike.
    RevertJob {
        /// The job.
        job: JobKey,
        /// The version to go back to.
        version: u64;
        /// The version that must be the newest.
        expected_version: Option<u64>,
    }

    /// Marks a version of a job as stable or not. Auto-revert goes back to a stable version.
    MarkStable {
        /// The job.
        job: JobKey,
        /// The version.
        version: u64,
        /// Whether the version is stable.
        stable: bool,
    }

    /// Tags a version of a job, which keeps it and its job for good, or takes the tag away.
    TagVersion {
        /// The job.
        job: JobKey,
        /// The tag.
        name: String;
        /// What the tag says; `None` takes it away.
        description: Option<String>,
        /// The version; by default the newest.
        version: Option<u64>,
    }

    /// Records a scaling event and, if that has a count, gives the group that count.
    ScaleJob {
        /// The job.
        job: JobKey,
        /// The group, the count and the reason. The rest is filled in.
        event: ScaleEvent;
        /// The index that the job's newest version must have.
        expected_index: Option<Index>,
    }

    /// Launches a child of a parameterized job.
    DispatchJob {
        /// The parameterized job.
        job: JobKey;
        /// The child's `meta`, which overrides its parent's.
        meta: Labels,
        /// Its payload, in Base64.
        payload: Option<String>,
        /// If a child with this token exists, it is returned and no new child is launched.
        idempotency_token: String,
        /// Words to put in the child's id.
        id_prefix: String,
        /// The child's priority, if not its parent's.
        priority: Option<u16>,
    }

    /// Makes every job's summary agree with the allocations and children that there are now.
    ReconcileSummaries {}

    /// Lets a node take new allocations, or stops it from doing so.
    SetEligibility {
        /// The node.
        node: NodeId,
        /// The new eligibility.
        eligibility: Eligibility,
    }

    /// Starts, changes or calls off the drain of a node. A draining node is ineligible.
    DrainNode {
        /// The node.
        node: NodeId,
        /// The deadline and what is spared; `None` calls the drain off.
        drain: Option<Drain>;
        /// Whether the node becomes eligible again as the drain is called off.
        mark_eligible: bool,
        /// Metadata supplied by the operator.
        meta: Labels,
    }

    /// Evaluates the jobs that run on a node, and the system jobs that could.
    EvaluateNode {
        /// The node.
        node: NodeId,
    }

    /// Stores what a node says about its allocations, and evaluates the jobs that must react.
    ///
    /// It is safe to send again. Reports of allocations that are gone or on another node are ignored.
    ReportAllocs {
        /// The node.
        node: NodeId,
        /// The newest report of each allocation that has news.
        reports: Vec<AllocReport>;
        /// All the native services that each of these allocations now offers.
        services: BTreeMap<AllocId, Vec<ServiceRegistration>>,
    }

    /// Has an allocation stopped and another placed for it.
    StopAlloc {
        /// The allocation.
        alloc: AllocId;
        /// Whether it stops without waiting out its `shutdown_delay`.
        skip_shutdown_delay: bool,
    }

    /// Sets how the region schedules.
    SetSchedulerConfig {
        /// The settings.
        config: SchedulerConfig;
        /// The `modify_index` that the current settings must have.
        expected_index: Option<Index>,
    }

    /// Adds or changes a policy.
    PutPolicy {
        /// The policy.
        policy: Policy,
    }

    /// Removes a policy. The tokens and roles that name it get nothing by that name.
    DeletePolicy {
        /// Its name.
        name: String,
    }

    /// Removes a role.
    DeleteRole {
        /// Its id.
        id: RoleId,
    }
}
