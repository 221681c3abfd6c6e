//! The only ways to change the state.
//!
//! Each command tests its conditions when it is applied, and writes nothing unless all hold.

mod alloc;
mod collect;
mod deployment;
mod job;
mod node;
mod plan;

use drover_model::job::JobType;
use drover_model::{
    AllocId, Change, DeploymentId, DeploymentStatus, EvalId, Index, JobKey, NodeId, RequestId,
    Timestamp,
};
use serde::{Deserialize, Serialize};

pub use self::alloc::{ReplaceAlloc, ReportAllocs};
pub use self::collect::Collect;
pub use self::deployment::{DeploymentStep, StepDeployment};
pub use self::job::{EvaluateJob, MarkStable, RegisterJob, RevertJob, StopJob};
pub use self::node::{RegisterNode, SetEligibility, SetNodeStatus};
pub use self::plan::{ApplyPlans, PlanRefusal};
use crate::State;
use crate::txn::Txn;

macro_rules! commands {
    ($($name:ident,)*) => {
        /// A change to the state. Each has a type of its own name that says what it does.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Command {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name(Box<$name>),)*
        }

        $(impl From<$name> for Command {
            fn from(command: $name) -> Self {
                Self::$name(Box::new(command))
            }
        })*

        impl Command {
            fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError> {
                match self { $(Self::$name(command) => command.apply(txn, applied),)* }
            }
        }
    };
}

commands! {
    RegisterJob, StopJob, RevertJob, MarkStable, EvaluateJob,
    RegisterNode, SetNodeStatus, SetEligibility,
    ApplyPlans, ReportAllocs, ReplaceAlloc, StepDeployment, Collect,
}

/// A command with all else that applying it needs, so that every replica does the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Must be random: the ids of any evaluations that the command makes are derived from it.
    pub id: RequestId,
    /// The time that the command's changes are stamped with.
    pub time: Timestamp,
    /// The change.
    pub command: Command,
    /// The only Raft term in which it may be applied, for what a leader decides by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
}

impl Request {
    /// A request that is applied once, however often it is sent with this `id`.
    pub fn new(id: RequestId, time: Timestamp, command: impl Into<Command>) -> Self {
        Self { id, time, command: command.into(), term: None }
    }

    /// Has it refused unless it enters the log in `term`.
    #[must_use]
    pub fn fenced(self, term: u64) -> Self {
        Self { term: Some(term), ..self }
    }

    /// Only what a user asks for is remembered: the rest is never sent twice, or does no harm then.
    fn is_remembered(&self) -> bool {
        self.term.is_none()
            && !matches!(self.command, Command::ReportAllocs(_) | Command::RegisterNode(_))
    }
}

/// What a command did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Applied {
    /// The index of the write.
    pub index: Index,
    /// The index of the job's newest version, after a command about a job.
    pub job_index: Index,
    /// The evaluations that it made.
    pub evals: Vec<EvalId>,
    /// The plans that were refused, by their evaluation. The others were applied.
    #[serde(skip)]
    pub refused_plans: Vec<(EvalId, PlanRefusal)>,
}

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
}

impl State {
    /// Applies `request` as the write `index` of `term`, and adds what it did to `changes`.
    pub(crate) fn apply(
        &mut self,
        index: Index,
        term: u64,
        request: Request,
        changes: &mut Vec<Change>,
    ) -> Result<Applied, ApplyError> {
        self.index = index;
        if let Some(decided) = request.term.filter(|&decided| decided != term) {
            return Err(ApplyError::StaleTerm { decided, logged: term });
        }
        let is_remembered = request.is_remembered();
        if is_remembered && let Some(earlier) = self.requests.outcome(request.id) {
            return Ok(earlier.clone());
        }
        let mut applied = Applied { index, ..Applied::default() };
        let mut txn = Txn::new(self, request.id, request.time, changes);
        request.command.apply(&mut txn, &mut applied)?;
        applied.evals = txn.commit();
        if is_remembered {
            self.requests.remember(request.id, applied.clone());
        }
        Ok(applied)
    }
}
