//! Who belongs to the group, and which changes to that are allowed.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

/// Names a server for as long as it keeps its log. One that lost its log needs a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(NonZeroU64);

impl ServerId {
    /// Returns `None` for zero, which Raft reserves for "nobody".
    pub fn new(id: u64) -> Option<Self> {
        NonZeroU64::new(id).map(Self)
    }

    /// The id as a number.
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A server of the group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Where to reach it. The log only stores this.
    pub address: String,
    /// Whether it counts towards a quorum. A learner does not.
    pub voter: bool,
}

/// The servers of a group.
pub type Members = BTreeMap<ServerId, Member>;

pub(super) fn conf_state(members: &Members) -> ConfState {
    let ids = |voter| members.iter().filter(move |(_, m)| m.voter == voter).map(|(id, _)| id.get());
    ConfState::from((ids(true), ids(false)))
}

pub(super) fn is_sole_voter(members: &Members, id: ServerId) -> bool {
    members.iter().filter(|(_, member)| member.voter).map(|(id, _)| *id).eq([id])
}

/// What happens to one server.
#[derive(Debug)]
pub(super) enum Change {
    AddLearner { address: String },
    Promote,
    Remove,
}

impl Change {
    pub(super) fn to_proto(&self, server: ServerId) -> ConfChange {
        let (change_type, address) = match self {
            Self::AddLearner { address } => (ConfChangeType::AddLearnerNode, address.as_str()),
            Self::Promote => (ConfChangeType::AddNode, ""),
            Self::Remove => (ConfChangeType::RemoveNode, ""),
        };
        let context = address.to_owned().into();
        ConfChange { change_type, node_id: server.get(), context, ..Default::default() }
    }
}

/// Makes a committed change in `members`.
pub(super) fn apply(members: &mut Members, change: &ConfChange) {
    let Some(server) = ServerId::new(change.node_id) else { return };
    match change.change_type {
        ConfChangeType::AddLearnerNode => {
            let address = String::from_utf8_lossy(&change.context).into_owned();
            members.insert(server, Member { address, voter: false });
        }
        ConfChangeType::AddNode => {
            members.entry(server).and_modify(|member| member.voter = true);
        }
        ConfChangeType::RemoveNode => {
            members.remove(&server);
        }
    }
}
