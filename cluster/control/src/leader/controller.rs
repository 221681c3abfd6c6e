//! The one form that all of the leader's decisions have.

use std::collections::BTreeSet;
use std::fmt::Debug;

use drover_model::{Change, Period, Timestamp};
use drover_state::raft::ServerId;
use drover_state::{Applied, Command, State};

use super::Time;

/// How soon a proposal that has failed is made again.
pub(super) const RETRY: Period = Period::from_secs(1);

/// Something that the leader keeps in order: changes and the time in, commands and a wake-up out.
///
/// A controller does no I/O and reads no clock, so the same code runs in a server and in a
/// simulation. It looks after things by their key, and has one proposal in flight for each at most.
/// Each new leader makes a new controller, whose first change is [`Change::Reset`].
pub trait Controller: Send + 'static {
    /// What it looks after one by one, such as a node's id. With `()` it takes one step at a time.
    type Key: Ord + Clone + Debug + Send;

    /// Whether its steps wait while stored deadlines are out of step with the wall clock.
    const WAITS_FOR_CLOCK: bool = true;

    /// Adds to `due` the keys that `change` concerns; after a reset, all that need looking after.
    ///
    /// `state` has the change, and may have later ones.
    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<Self::Key>);

    /// Decides about a key that is due, or whose wait is over. It may also be called early.
    fn step(&mut self, key: &Self::Key, context: Context<'_>) -> Step;

    /// Hears what has become of the proposal for `key`. By then its changes have been observed.
    ///
    /// By default the key is looked at again a second after a failure.
    fn settle(&mut self, key: &Self::Key, outcome: &Outcome, context: Context<'_>) -> Step {
        let _ = (key, context);
        Step::after(outcome)
    }
}

/// What a step is decided on.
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
    /// This is to be done. The key is not looked at until the outcome is known.
    Propose(Proposal),
    /// Nothing now. The key is looked at again after this long, or when a change concerns it.
    Wait(Period),
    /// Nothing, until a change concerns it.
    Idle,
}

impl Step {
    /// Proposes `command`.
    pub fn write(command: impl Into<Command>) -> Self {
        Self::Propose(Proposal::Write(command.into()))
    }

    /// What usually follows `outcome`: nothing after a success, and another look after a failure.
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

/// What is done about one server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MembershipChange {
    /// It joins without a vote, and is reached at this address.
    Add(String),
    /// It gets a vote.
    Promote,
    /// It leaves, if a quorum of the rest is alive.
    Remove,
}

/// What has become of a proposal.
pub type Outcome = Result<Applied, ProposalError>;

/// Why a proposal was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProposalError {
    /// Admission has refused the job, or the server belongs to another cluster.
    #[error("{0}")]
    Refused(String),
    /// Some server of the region is too old for it.
    #[error("{0}")]
    Unsupported(String),
    /// It no longer suits the state, or the log did not take it.
    #[error("{0}")]
    Failed(String),
}
