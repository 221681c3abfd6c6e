//! The types that Drover's libraries share: jobs, nodes, allocations, evaluations and plans.
//!
//! ```
//! use drover_model::job::Job;
//!
//! let json = serde_json::json!({
//!     "ID": "shop",
//!     "TaskGroups": [{"Name": "web", "Count": 3, "Tasks": [{"Name": "server", "Driver": "raw_exec"}]}],
//! });
//! let job = Job::from_json(&json)?.job;
//! assert_eq!(job.groups[0].demand().memory_mb, 300);
//! # Ok::<(), drover_model::job::InvalidJob>(())
//! ```
//!
//! A user asks for a [`job::Job`]. An [`Evaluation`] has the scheduler look at it, and yields a
//! [`Plan`] that puts [`Allocation`]s on [`Node`]s, at the pace of a [`Deployment`]. Each write
//! shows as [`Change`]s, and each mistake as a [`Diagnostic`].
//!
//! Records may gain fields, so start from `Default` or a constructor and set the ones you need.

pub mod acl;
mod address;
mod alloc;
mod alloc_report;
mod backoff;
mod block;
mod capacity;
#[cfg(feature = "cbor")]
pub mod cbor;
mod change;
mod claim;
mod client_tls;
mod counts;
mod dependency_state;
mod deployment;
mod device;
mod diagnostic;
mod discovery;
mod drain;
mod eval;
mod explanation;
mod fence;
mod history;
mod id;
pub mod job;
mod job_health;
mod job_record;
mod json;
mod lineage;
mod node;
mod past_run;
mod plan;
mod pool_explanation;
mod port;
mod progress;
mod quota_usage;
mod root_key;
mod rules;
mod scheduling;
mod secret;
mod snapshot;
mod tables;
mod task_state;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod variable;
mod wildcard;
pub mod write;

pub use address::is_private;
pub use alloc::{Allocation, ClientStatus, DesiredStatus, ReservedCores};
pub use alloc_report::{AllocReport, Health, NetworkStatus};
pub use backoff::Backoff;
pub use block::Fields;
pub use capacity::{Capacity, Dimension};
pub use change::{Change, Delta};
pub use claim::{
    AssignedInstance, Claim, Conflict, HostPort, Instance, Ledger, LocalAllocs, NamedInstance,
    ReleasedClaims, Resource, SlotWait, Wait,
};
pub use client_tls::{ClientTls, root_cause};
pub use counts::{Counts, CountsError, check_counts};
pub use dependency_state::{DependencyPhase, DependencyState};
pub use deployment::{
    Deployment, DeploymentStatus, DeploymentStep, GroupRollout, NextStep, RegionStage,
};
pub use device::{
    AssignedDevice, DeviceAttribute, DeviceError, DeviceGroup, DeviceGroupStats, DeviceId,
    DeviceInstance, DeviceStats, Share, StatValue, Statistic, check_devices,
};
pub use diagnostic::{Diagnostic, FieldPath, Location, Severity, Step, nearest};
pub use discovery::{
    CheckInstance, CheckResult, CheckStatus, RegistryError, ServiceInstance, ServiceRegistration,
    ServiceRegistry, Workload,
};
pub use drain::{Drain, DrainStatus, LastDrain};
pub use eval::{EvalStatus, Evaluation, GroupChanges, Trigger};
pub use explanation::{Explanation, NearMiss, PlacementFailure, Scores, Shortfall};
pub use fence::FenceWait;
pub use history::{History, Reschedule};
pub use id::{
    AccessorId, AllocId, ClusterId, DeploymentId, EvalId, FieldName, Index, JobId, JobKey, KeyId,
    Namespace, NodeId, ParseIdError, RequestId, RoleId,
};
pub use job::{Job, Lint};
pub use job_health::{HealthLevel, JobHealth};
pub use job_record::{
    Children, GroupSummary, JobRecord, JobStatus, JobVersion, ScaleEvent, Submission,
    VersionRecord, VersionTag,
};
pub use json::drop_nulls;
pub use lineage::{Lineage, Membership};
pub use node::{DriverStatus, Eligibility, HostNetwork, HostVolume, Node, NodeEvent, NodeStatus};
pub use past_run::{PastRun, RunOutcome};
pub use plan::{
    Delay, DeploymentUpdate, InPlaceUpdate, Plan, PlanTarget, Reservation, Stop, StopReason,
};
pub use pool_explanation::{NodeAdvice, PoolExplanation, ResourceUse, WaitingGroup};
pub use port::{AssignedPort, ParsePortsError, PortRanges};
pub use progress::{GroupProgress, JobProgress, RunState};
pub use quota_usage::{QuotaDimension, QuotaExcess, QuotaUsage};
pub use root_key::{KeyState, RootKey, Sealed, Signer};
pub use rules::Rules;
pub use scheduling::{Algorithm, PreemptionConfig, SchedulerConfig};
pub use secret::Secret;
pub use snapshot::Snapshot;
pub use tables::*;
pub use task_state::{TaskEvent, TaskEventKind, TaskPhase, TaskState};
pub use time::{ParsePeriodError, Period, Timestamp};
pub use variable::{Variable, VariableKey, VariableLock};
pub use wildcard::fits_wildcards;

// The crates whose types appear in this one's signatures.
pub use {async_trait::async_trait, rand, serde, serde_json, smallvec, smol_str};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
