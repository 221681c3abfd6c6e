//! Why a command changed nothing.

use drover_model::job::JobType;
use drover_model::{
    AllocId, DeploymentId, DeploymentStatus, Index, JobKey, Namespace, NodeId, QuotaExcess,
};

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it all")]
pub enum ApplyError {
    #[error("job {0} not found")]
    NoSuchJob(JobKey),
    #[error("job {job} has no version {version}")]
    NoSuchVersion { job: JobKey, version: u64 },
    #[error("node {0} not found")]
    NoSuchNode(NodeId),
    #[error("allocation {0} not found")]
    NoSuchAlloc(AllocId),
    #[error("deployment {0} not found")]
    NoSuchDeployment(DeploymentId),
    #[error(
        "Enforcing job modify index {expected}: job {job} has index {current} (0 means none); plan again"
    )]
    StaleJobIndex { job: JobKey, expected: Index, current: Index },
    #[error("job {job} is at version {current}, not at version {expected}")]
    StaleJobVersion { job: JobKey, expected: u64, current: u64 },
    #[error("job {job} is already at version {version}")]
    RevertToCurrent { job: JobKey, version: u64 },
    #[error("job {job} cannot change from type {from} to type {to}; purge it first")]
    TypeChange { job: JobKey, from: JobType, to: JobType },
    #[error("job {job} cannot change from {from} to {to}; purge it first")]
    LaunchChange { job: JobKey, from: &'static str, to: &'static str },
    #[error("job {0} only launches other jobs, so there is nothing to evaluate")]
    NothingToEvaluate(JobKey),
    #[error("node {0} is registered with another secret; is its data folder a copy?")]
    WrongNodeSecret(NodeId),
    #[error("deployment {id} is {status} and can no longer be changed")]
    DeploymentEnded { id: DeploymentId, status: DeploymentStatus },
    #[error("deployment {0} has changed since this step was decided")]
    StaleDeployment(DeploymentId),
    #[error("deployment {0} has no canaries to promote")]
    NothingToPromote(DeploymentId),
    #[error(
        "group {group:?} has {healthy} healthy canaries of {desired}, so it cannot be promoted"
    )]
    UnhealthyCanaries { group: String, healthy: u32, desired: u32 },
    #[error("allocation {alloc} is not part of deployment {deployment}")]
    NotInDeployment { alloc: AllocId, deployment: DeploymentId },
    #[error("the leader of term {decided} decided this, but it entered the log in term {logged}")]
    StaleTerm { decided: u64, logged: u64 },
    #[error("namespace {:?} not found", .0.as_str())]
    NoSuchNamespace(Namespace),
    #[error("node pool {0:?} not found")]
    NoSuchNodePool(String),
    #[error("quota {0:?} not found")]
    NoSuchQuota(String),
    #[error("quota {0:?}: {1}")]
    QuotaExhausted(String, QuotaExcess),
    #[error("{name:?} cannot name a {kind}: use 1 to 128 letters, digits, dashes and underscores")]
    InvalidName { kind: &'static str, name: String },
    #[error("the description of a {kind} is limited to {limit} characters")]
    LongDescription { kind: &'static str, limit: usize },
    #[error("{kind} {name:?} is built in, and cannot be changed in that way")]
    BuiltIn { kind: &'static str, name: String },
    #[error("{kind} {name:?} cannot be deleted while {user} uses it")]
    InUse { kind: &'static str, name: String, user: String },
    #[error("the scheduler's settings have index {current}, not {expected}")]
    StaleConfig { expected: Index, current: Index },
    #[error("job {job} has no version with the tag {name:?}")]
    NoSuchTag { job: JobKey, name: String },
    #[error("the tag {name:?} already exists on version {holder} of job {job}")]
    TagTaken { job: JobKey, name: String, holder: u64 },
    #[error("job {job} cannot be scaled: {reason}")]
    CannotScale { job: JobKey, reason: String },
    #[error("job {job} has no failed work to restart: {reason}")]
    CannotRestart { job: JobKey, reason: &'static str },
    #[error("{}", drover_model::job::describe_circle("jobs", .0))]
    DependencyCircle(Vec<String>),
    #[error("job {job} cannot be launched: {reason}")]
    CannotLaunch { job: JobKey, reason: String },
    #[error("node {0} is draining, so it cannot be made eligible; disable the drain")]
    Draining(NodeId),
    #[error(
        "deployment {id} is {status}: it waits for other regions, and cannot be paused or resumed"
    )]
    WaitsForRegions { id: DeploymentId, status: DeploymentStatus },
    #[error("the snapshot was not restored: {0}")]
    CannotRestore(String),
    #[error("{kind} {name:?} not found")]
    Missing { kind: &'static str, name: String },
    #[error("{0}")]
    Invalid(String),
    #[error("ACL bootstrap already done (reset index: {0})")]
    Bootstrapped(Index),
    #[error("the one-time token has been used, or has expired")]
    SpentOneTimeToken,
    #[error("variable {0:?} is at another index, or its lock is not the caller's")]
    VariableConflict(String),
}

impl ApplyError {
    pub(super) fn missing(kind: &'static str, name: &dyn ToString) -> Self {
        Self::Missing { kind, name: name.to_string() }
    }
}
