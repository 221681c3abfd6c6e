//! A leader without a log, which applies its controllers' writes at once.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use drover_model::{NodeId, NodeStatus, Period, RequestId};
use drover_state::command::SetNodeStatus;
use drover_state::{Applied, ApplyError, Command, State, Store, Writer};
use rand::rngs::StdRng;

use super::{BeingMarkedDown, Leader, Outcome, Proposal, ProposalError};
use crate::Now;

/// Keeps a controller that never stops writing from holding the caller's thread for ever.
const ROUNDS_IN_A_RUN: usize = 256;

/// A [`Leader`] together with the state that it leads, in memory.
///
/// [`write`](Self::write) jobs, nodes and their reports, then [`run`](Self::run) the controllers, and
/// read what each node is to do from [`state`](Self::state). Unlike a server, it has no admission
/// rules, and takes each job as it is.
pub struct LocalLeader {
    pub(super) leader: Leader,
    pub(super) writer: Writer,
    pub(super) rng: StdRng,
}

/// Why a heartbeat was not taken.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HeartbeatError {
    /// The node was never registered, or has been removed.
    #[error("node {0} is not registered; write `RegisterNode` first")]
    UnknownNode(NodeId),
    /// It came too late. One after the next [`LocalLeader::run`] is taken.
    #[error(transparent)]
    BeingMarkedDown(#[from] BeingMarkedDown),
    /// The node could not be marked ready again.
    #[error(transparent)]
    Apply(#[from] ApplyError),
}

impl LocalLeader {
    /// The state as it is now.
    pub fn state(&self) -> Arc<State> {
        self.store().snapshot()
    }

    /// The store, through which other threads can read and watch the state.
    pub fn store(&self) -> &Store {
        self.writer.store()
    }

    /// The controllers, for example to renew a lock.
    pub fn leader(&mut self) -> &mut Leader {
        &mut self.leader
    }

    /// Applies `command`. The controllers act on it in the next [`run`](Self::run).
    pub fn write(&mut self, command: impl Into<Command>, now: Now) -> Result<Applied, ApplyError> {
        let id = RequestId::random(&mut self.rng);
        self.writer.apply(self.leader.time(now).request(id, command.into()))
    }

    /// Records that `node` is alive, and returns how soon it must say so again.
    ///
    /// A node that stays silent is marked down, and its work is placed elsewhere. Its next heartbeat
    /// makes it ready again.
    pub fn heartbeat(&mut self, node: NodeId, now: Now) -> Result<Period, HeartbeatError> {
        let status = self.state().node(node).ok_or(HeartbeatError::UnknownNode(node))?.status;
        let ttl = self.leader.renew_node(node, now)?;
        if status != NodeStatus::Ready {
            self.write(SetNodeStatus::new(node, NodeStatus::Ready), now)?;
        }
        Ok(ttl)
    }

    /// Runs the controllers and applies their writes, until they have nothing more to do at `now`.
    ///
    /// Returns when to run them again, unless you write something sooner. That is `now` itself if
    /// there was too much work for one call.
    pub fn run(&mut self, now: Now) -> Instant {
        for _ in 0..ROUNDS_IN_A_RUN {
            let (proposals, wake) = self.leader.poll(now);
            if proposals.is_empty() {
                return wake;
            }
            for (ticket, proposal) in proposals {
                let outcome = self.carry_out(proposal, now);
                self.leader.settle(ticket, outcome);
            }
        }
        now.instant
    }

    fn carry_out(&mut self, proposal: Proposal, now: Now) -> Outcome {
        match proposal {
            Proposal::Write(command) => {
                self.write(command, now).map_err(|error| ProposalError::Failed(error.to_string()))
            }
            Proposal::Membership(..) => {
                Err(ProposalError::Refused("a local leader has no Raft group to change".into()))
            }
        }
    }
}

impl fmt::Debug for LocalLeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalLeader").field("store", self.store()).finish_non_exhaustive()
    }
}
