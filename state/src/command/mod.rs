//! The only ways to change the state.
//!
//! Each command tests its conditions when it is applied, and writes nothing unless all hold.

mod alloc;
mod clock;
mod collect;
mod deployment;
mod drain;
mod error;
mod job;
mod launch;
mod lineage;
mod managed;
mod node;
mod plan;
mod policy;
mod preview;
mod restart;
mod restore;
mod root_key;
mod scale;
mod scheduler_config;
mod summary;
mod token;
mod variable;
mod version;

pub use drover_model::DeploymentStep;
pub use drover_model::write::*;
use drover_model::{Change, EvalId, Index, JobId, RequestId, Rules, Timestamp, tables};
use serde::{Deserialize, Serialize};

pub(crate) use self::clock::Clock;
pub use self::clock::{LeaderTime, Tick};
pub use self::collect::Collect;
pub use self::deployment::StepDeployment;
pub use self::drain::AdvanceDrains;
pub use self::error::ApplyError;
pub use self::job::{RegisterJob, StopJob};
pub use self::launch::LaunchPeriodic;
pub(crate) use self::lineage::Cluster;
pub use self::lineage::NameCluster;
pub use self::node::{PurgeNode, RegisterNode, SetNodeStatus};
pub use self::plan::{ApplyPlans, PlanRefusal};
pub use self::policy::PutRole;
pub(crate) use self::restore::Pieces;
pub use self::restore::RestorePiece;
pub use self::root_key::ChangeKeyring;
pub use self::token::{DeleteTokens, IssueOneTimeToken, PutToken, RedeemOneTimeToken};
pub use self::variable::{ChangeVariable, ResealVariables, VariableStep};
use crate::State;
use crate::tables::Outcomes;
use crate::txn::Txn;

/// What a command does.
trait Apply {
    /// Tests its conditions, and writes only if all hold.
    fn apply(self, txn: &mut Txn<'_>, applied: &mut Applied) -> Result<(), ApplyError>;
}

macro_rules! commands {
    ($($(#[$meta:meta])* $name:ident,)*) => {
        /// A change to the state. Each variant holds a type of the same name, which documents it.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Command {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $(#[$meta])* $name(Box<$name>),)*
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

/// A variant's name is stored in the log, so one that is renamed keeps its old name there.
macro_rules! all_commands {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        commands! {
            $($put, $delete,)*
            RegisterJob, StopJob, RevertJob, MarkStable, TagVersion, EvaluateJob, ScaleJob,
            DispatchJob, LaunchPeriodic, ReconcileSummaries, RestartFailed,
            RegisterNode, SetNodeStatus, SetEligibility, EvaluateNode, PurgeNode, AdvanceDrains,
            #[serde(rename = "SetDrain")] DrainNode,
            #[serde(rename = "ReplaceAlloc")] StopAlloc,
            ApplyPlans, ReportAllocs, StepDeployment, Collect, SetSchedulerConfig, RestorePiece,
            PutPolicy, DeletePolicy, PutRole, DeleteRole, PutToken, DeleteTokens,
            #[serde(rename = "IssueTicket")] IssueOneTimeToken,
            #[serde(rename = "RedeemTicket")] RedeemOneTimeToken,
            ChangeVariable, ResealVariables, ChangeKeyring, NameCluster, Tick,
        }

        impl Command {
            /// Whether it can add a version of a job, or a child, that may run something.
            ///
            /// A server lets such a command into its log only through admission.
            pub fn needs_admission(&self) -> bool {
                use Command::*;
                match self {
                    RegisterJob(_) | RevertJob(_) | ScaleJob(_) | DispatchJob(_) => true,
                    LaunchPeriodic(launch) => launch.may_launch(),
                    StepDeployment(command) => command.step.may_revert(),
                    // The version that it adds runs nothing.
                    StopJob(_) => false,
                    $($put(_) | $delete(_) => false,)*
                    MarkStable(_) | TagVersion(_) | EvaluateJob(_) | ReconcileSummaries(_)
                    | RegisterNode(_) | SetNodeStatus(_) | SetEligibility(_) | EvaluateNode(_)
                    | RestartFailed(_)
                    | PurgeNode(_) | AdvanceDrains(_) | DrainNode(_) | StopAlloc(_) | ApplyPlans(_)
                    | ReportAllocs(_) | Collect(_) | SetSchedulerConfig(_) | RestorePiece(_)
                    | PutPolicy(_) | DeletePolicy(_) | PutRole(_) | DeleteRole(_) | PutToken(_)
                    | DeleteTokens(_) | IssueOneTimeToken(_) | RedeemOneTimeToken(_) | ChangeVariable(_)
                    | ResealVariables(_) | ChangeKeyring(_) | NameCluster(_) | Tick(_) => false,
                }
            }
        }
    };
}

tables!(managed => all_commands);

fn unstated_rules() -> Rules {
    Rules::V0_1
}

/// A command with all else that applying it needs, so that every replica does the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// Which release's behaviour the command gets. The oldest replica must know these rules.
    #[serde(default = "unstated_rules")]
    pub rules: Rules,
    /// The leader's monotonic clock at `time`, used to tell a wall-clock jump from elapsed time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_time: Option<LeaderTime>,
}

impl Request {
    /// A request that is applied once, however often it is sent with this `id`.
    pub fn new(id: RequestId, time: Timestamp, command: impl Into<Command>) -> Self {
        Self {
            id,
            time,
            command: command.into(),
            term: None,
            rules: Rules::LATEST,
            leader_time: None,
        }
    }

    /// Makes the request fail unless it enters the log in `term`.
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
pub struct Applied {
    /// The index of the write.
    pub index: Index,
    /// The index of the job's newest version, after a command about a job.
    pub job_index: Index,
    /// The evaluations that it made.
    pub evals: Vec<EvalId>,
    /// The job that it launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<JobId>,
    /// The plans that were refused, by their evaluation. The others were applied.
    #[serde(skip)]
    pub refused_plans: Vec<(EvalId, PlanRefusal)>,
}

impl State {
    /// Applies `request` as the write `index` of `term`, and adds what it did to `changes`.
    pub(crate) fn apply(
        &mut self,
        index: Index,
        term: u64,
        request: Request,
        outcomes: &mut Outcomes,
        changes: &mut Vec<Change>,
    ) -> Result<Applied, ApplyError> {
        self.index = index;
        if let Some(decided) = request.term.filter(|&decided| decided != term) {
            return Err(ApplyError::StaleTerm { decided, logged: term });
        }
        let is_remembered = request.is_remembered();
        if is_remembered && let Some(earlier) = outcomes.get(request.id) {
            return Ok(earlier.clone());
        }
        let Request { id, time, rules, .. } = request;
        let leader_time = request.leader_time.filter(|_| rules >= Rules::V0_2 || self.has_clock());
        let follow_clock = |state: &mut Self, changes: &mut Vec<Change>| {
            if let Some(leader_time) = leader_time {
                let mut txn = Txn::new(state, id, time, rules, changes);
                clock::follow(&mut txn, leader_time);
                txn.commit();
            }
        };
        follow_clock(self, changes);
        let mut applied = Applied { index, ..Applied::default() };
        let mut txn = Txn::new(self, request.id, request.time, request.rules, changes);
        request.command.apply(&mut txn, &mut applied)?;
        applied.evals = txn.commit();
        if self.rewound_at == self.index {
            *outcomes = Outcomes::of(&self.requests);
            self.clock = self.clock.map(Clock::of_no_term);
            follow_clock(self, changes);
        }
        if is_remembered {
            outcomes.remember(&mut self.requests, request.id, applied.clone());
        }
        Ok(applied)
    }
}
