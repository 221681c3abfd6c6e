//! The trait that all of the leader's control loops implement.

use std::collections::BTreeSet;
use std::fmt::Debug;

use drover_model::{Change, Period, Timestamp};
use drover_state::raft::ServerId;
use drover_state::{Applied, Command, State};

use super::Time;

/// How soon a proposal that has failed is made again.
pub(super) const RETRY: Period = Period::from_secs(1);

/// A control loop of the leader: it turns state changes and the time into proposals and timers.
///
/// A controller does no I/O and reads no clock, so the same code runs in a server and in a
/// simulation. It reconciles objects by key, with at most one proposal in flight for each key. Each
/// new leader makes a new controller, whose first change is [`Change::Reset`].
pub trait Controller: Send + 'static {
    /// Identifies one object to reconcile, such as a node. With `()`, steps run one at a time.
    type Key: Ord + Clone + Debug + Send;

    /// Whether its steps wait while stored deadlines are out of step with the wall clock.
    const WAITS_FOR_CLOCK: bool = true;

    /// Adds to `due` the keys that `change` affects; after a reset, every key to reconcile.
    ///
    /// `state` includes `change`, and may include later changes.
    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<Self::Key>);

    /// Decides about a key that is due, or whose wait is over. It may also be called early.
    fn step(&mut self, key: &Self::Key, context: Context<'_>) -> Step;

    /// Handles the outcome of the proposal for `key`, after its changes have been observed.
    ///
    /// By default the key is retried one second after a failure.
    fn settle(&mut self, key: &Self::Key, outcome: &Outcome, context: Context<'_>) -> Step {
        let _ = (key, context);
        Step::after(outcome)
    }
}

/// The inputs to a controller's step.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The state, with exactly the changes that have been observed.
    pub state: &'a State,
    /// The time. Deadlines in the state move when the wall clock is set, so compare them with its date.
    pub time: Time,
}

impl Context<'_> {
    /// Waits for a `deadline` of the state, or for a change if there is none.
    pub fn wait_for(self, deadline: Option<Timestamp>) -> Step {
        deadline.map_or(Step::Idle, |deadline| Step::Wait(deadline - self.time.wall))
    }
}

/// What a controller wants for a key.
#[derive(Clone, Debug)]
#[must_use]
pub enum Step {
    /// Make this proposal. The key is not stepped again until the outcome is known.
    Propose(Proposal),
    /// Step the key again after this long, or sooner if a change affects it.
    Wait(Period),
    /// Do nothing until a change affects the key.
    Idle,
}

impl Step {
    /// Proposes `command`.
    pub fn write(command: impl Into<Command>) -> Self {
        Self::Propose(Proposal::Write(command.into()))
    }

    /// The default step after `outcome`: idle after a success, and a delayed retry after a failure.
    pub fn after(outcome: &Outcome) -> Self {
        if outcome.is_ok() { Self::Idle } else { Self::Wait(RETRY) }
    }
}

/// What the leader is to do.
#[derive(Clone, Debug)]
pub enum Proposal {
    /// Puts a command into the log. One that makes a version of a job passes admission first.
    Write(Command),
    /// Changes who belongs to the Raft group.
    Membership(ServerId, MembershipChange),
}

/// A change to one server's Raft membership.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MembershipChange {
    /// Adds the server at this address as a non-voter.
    Add(String),
    /// Promotes the server to a voter.
    Promote,
    /// Removes the server, if a quorum of the rest is alive.
    Remove,
}

/// The result of a proposal.
pub type Outcome = Result<Applied, ProposalError>;

/// Why a proposal was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProposalError {
    /// Admission has refused the job, or the server belongs to another cluster.
    #[error("{0}")]
    Refused(String),
    /// A server in the region is too old to support the proposal.
    #[error("{0}")]
    Unsupported(String),
    /// The proposal no longer applies to the state, or the Raft log did not accept it.
    #[error("{0}")]
    Failed(String),
}
