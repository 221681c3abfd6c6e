//! What callers ask of a leader: commands, changes of membership, and handing over.

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};

use super::{Action, Node};
use crate::raft::membership::Change;
use crate::raft::{Position, ProposeError, ServerId, records};

/// A learner further behind than this many entries would stall commits if it were made a voter.
const PROMOTION_LAG: u64 = 1024;

impl<P, R> Node<P, R> {
    pub(in crate::raft) fn propose(&mut self, command: Bytes, proposer: P) {
        self.commands.push((command, proposer));
    }

    /// Puts the waiting commands in the log at once, so that they share a message to each peer.
    pub(super) fn append_commands(&mut self) {
        if self.commands.is_empty() {
            return;
        }
        let (entries, proposers): (Vec<_>, Vec<_>) = self
            .commands
            .drain(..)
            .map(|(data, proposer)| (records::entry_of(data), proposer))
            .unzip();
        let message = Message {
            msg_type: MessageType::MsgPropose,
            from: self.id.get(),
            entries: entries.into(),
            ..Default::default()
        };
        let first = self.next_position();
        let outcome =
            self.check_leads().and_then(|()| self.raw.step(message).or(Err(ProposeError::Busy)));
        for (proposer, index) in proposers.into_iter().zip(first.index..) {
            self.enlist(proposer, outcome.clone().map(|()| Position { index, ..first }));
        }
    }

    pub(in crate::raft) fn change(&mut self, server: ServerId, change: &Change, proposer: P) {
        let at = self.next_position();
        let outcome = self.check_change(server, change).and_then(|()| {
            let proposed = self.raw.propose_conf_change(Vec::new(), change.to_proto(server));
            proposed.or(Err(ProposeError::Busy))
        });
        self.enlist(proposer, outcome.map(|()| at));
    }

    /// Starts handing over to `to`, or else to the voter that has the most of the log.
    pub(in crate::raft) fn transfer(&mut self, to: Option<ServerId>) -> Result<(), ProposeError> {
        self.check_leads()?;
        let mut voters = self.members.iter().filter(|(id, m)| m.voter && **id != self.id);
        let (server, reason) = match to {
            Some(to) => (to, "is not another voter, so cannot take over"),
            None => (self.id, "is the only voter, so nobody can take over"),
        };
        let successor = match to {
            Some(to) => voters.find(|(id, _)| **id == to),
            None => voters.max_by_key(|(id, _)| self.matched(**id)),
        };
        let (successor, _) = successor.ok_or(ProposeError::Refused { server, reason })?;
        self.raw.transfer_leader(successor.get());
        Ok(())
    }

    fn check_leads(&self) -> Result<(), ProposeError> {
        match (self.leads(), self.raw.raft.lead_transferee) {
            (true, None) => Ok(()),
            (true, Some(successor)) => {
                Err(ProposeError::NotLeader { leader: ServerId::new(successor) })
            }
            (false, _) => Err(ProposeError::NotLeader { leader: self.leader() }),
        }
    }

    fn check_change(&self, server: ServerId, change: &Change) -> Result<(), ProposeError> {
        self.check_leads()?;
        let raft = &self.raw.raft;
        if raft.has_pending_conf() || !raft.commit_to_current_term() {
            return Err(ProposeError::Busy);
        }
        let matched = self.matched(server);
        let lags = matched == 0 || matched + PROMOTION_LAG < raft.raft_log.committed;
        let reason = match (change, self.members.get(&server)) {
            (Change::AddLearner { .. }, Some(_)) => "is already a member",
            (Change::Promote | Change::Remove, None) => "is not a member",
            (Change::Promote, Some(member)) if member.voter => "is already a voter",
            (Change::Promote, _) if lags => "has not caught up with the log; try again shortly",
            (Change::Remove, _) if server == self.id => "is the leader; transfer leadership first",
            _ => return Ok(()),
        };
        Err(ProposeError::Refused { server, reason })
    }

    /// Whether this leader has nothing left to tell `server`, whose node is `follower`.
    #[cfg(any(test, feature = "simulation"))]
    pub(in crate::raft) fn has_brought_level(&self, server: ServerId, follower: &Self) -> bool {
        let last_index = self.raw.raft.raft_log.last_index();
        self.raw.raft.lead_transferee.is_none()
            && self.matched(server) == last_index
            && follower.raw.raft.raft_log.committed == last_index
    }

    pub(super) fn matched(&self, server: ServerId) -> u64 {
        self.raw.raft.prs().get(server.get()).map_or(0, |progress| progress.matched)
    }

    fn next_position(&self) -> Position {
        Position { index: self.raw.raft.raft_log.last_index() + 1, term: self.raw.raft.term }
    }

    fn enlist(&mut self, proposer: P, outcome: Result<Position, ProposeError>) {
        match outcome {
            Ok(at) => self.proposers.push_back((at, proposer)),
            Err(error) => self.actions.push(Action::Refuse(proposer, error)),
        }
    }

    /// Answers those whose entries were proposed in a term that this server no longer leads.
    pub(super) fn release_proposers(&mut self) {
        let led = self.leads().then_some(self.raw.raft.term);
        while let Some((_, proposer)) = self.proposers.pop_front_if(|(at, _)| Some(at.term) != led)
        {
            self.actions.push(Action::Refuse(proposer, ProposeError::OutcomeUnknown));
        }
    }
}
