//! What nodes ask of servers, answered in the steps that a server's endpoints take.

use std::sync::Arc;

use drover_control::node::{Answer, AskMode, Lease, Refusal};
use drover_model::{AllocReport, ClusterId, Index, Membership, NodeStatus, SlotWait};
use drover_state::command::{NameCluster, RegisterNode, ReportAllocs, SetNodeStatus};
use drover_state::raft::ServerId;
use drover_state::{Command, State, Topic};

use super::servers::{HEARTBEATS, Waiter};
use super::world::{Happening, World};

#[derive(Clone, Debug)]
pub(super) enum Call {
    Register(Option<Membership>),
    Heartbeat,
    Ask { known: Index, mode: AskMode },
    Report(Vec<AllocReport>),
}

#[derive(Clone, Debug)]
pub(super) struct Envelope {
    pub(super) node: usize,
    pub(super) serial: u64,
    pub(super) call: Call,
}

#[derive(Debug)]
pub(super) enum Reply {
    Leased(Lease),
    Refused(Refusal),
    Answered(Answer, Vec<SlotWait>),
    Stored,
}

/// What the leader has just done for a call.
pub(super) enum Stage {
    Named,
    Registered,
    Confirmed(Lease),
    MadeReady(Lease),
    Read(Index),
    Stored,
}

const FAILED: Reply = Reply::Refused(Refusal::Failed);

impl World {
    pub(super) fn receive(&mut self, id: ServerId, envelope: Envelope) {
        let Some((state, status)) = self.servers.state(id).zip(self.servers.group.status(id))
        else {
            return self.reply(&envelope, FAILED);
        };
        let node = self.nodes[envelope.node].spec.id;
        if self.servers.group.is_stalled(id) {
            self.servers.get(id).parked.push(envelope);
        } else if let Call::Ask { known, mode: AskMode::Follow } = envelope.call {
            if state.node(node).is_none() {
                self.reply(&envelope, FAILED);
            } else if state.index_of(&Topic::NodeWork(node)) > known {
                self.tell_work(&state, &envelope, known);
            } else {
                self.servers.get(id).parked.push(envelope);
            }
        } else if self.leading(id).is_some() {
            self.serve(id, &state, envelope);
        } else if let Some(leader) = status.leader.filter(|&leader| leader != id) {
            let delay = self.latency();
            if self.nodes[envelope.node].awaits(envelope.serial) {
                self.after(delay, Happening::Arrive(leader, envelope));
            }
        } else {
            self.reply(&envelope, FAILED);
        }
    }

    /// Looks again at the calls that wait on server `id`.
    pub(super) fn unpark(&mut self, id: ServerId) {
        for envelope in std::mem::take(&mut self.servers.get(id).parked) {
            // A write that lay in a stalled server's socket is carried out, though nobody waits.
            let is_question = matches!(envelope.call, Call::Ask { .. });
            if !is_question || self.nodes[envelope.node].awaits(envelope.serial) {
                self.receive(id, envelope);
            }
        }
    }

    fn serve(&mut self, id: ServerId, state: &State, envelope: Envelope) {
        let node = &self.nodes[envelope.node];
        let (spec, secret) = (node.spec.clone(), node.secret.clone());
        match envelope.call.clone() {
            Call::Register(_) if state.lineage().is_none() => {
                let name = NameCluster::new(ClusterId::random(&mut self.rng));
                self.write_for(id, name, envelope, Stage::Named);
            }
            Call::Register(Some(membership)) if !state.admits(spec.id, &secret, &membership) => {
                self.reply(&envelope, Reply::Refused(Refusal::OtherCluster));
            }
            Call::Register(_) => {
                self.write_for(id, RegisterNode::new(spec, secret), envelope, Stage::Registered);
            }
            _ if state.node(spec.id).is_none() => {
                self.reply(&envelope, Reply::Refused(Refusal::NotRegistered));
            }
            Call::Heartbeat => match self.renew(id, &envelope) {
                Some(lease) => self.read_for(id, envelope, Stage::Confirmed(lease)),
                None => self.reply(&envelope, FAILED),
            },
            Call::Ask { known, .. } => self.read_for(id, envelope, Stage::Read(known)),
            Call::Report(reports) => {
                self.write_for(id, ReportAllocs::new(spec.id, reports), envelope, Stage::Stored);
            }
        }
    }

    /// Goes on with a call once Raft has answered.
    pub(super) fn resume(&mut self, id: ServerId, envelope: Envelope, stage: Stage, is_ok: bool) {
        let Some(state) = self.servers.state(id).filter(|_| is_ok) else {
            return self.reply(&envelope, FAILED);
        };
        let node = self.nodes[envelope.node].spec.id;
        let is_missed = state.node(node).is_some_and(|node| node.status != NodeStatus::Ready);
        match stage {
            Stage::Named => self.receive(id, envelope),
            Stage::Registered => {
                let reply = self.renew(id, &envelope).map_or(FAILED, Reply::Leased);
                self.reply(&envelope, reply);
            }
            Stage::Confirmed(lease) if is_missed => {
                let ready = SetNodeStatus::new(node, NodeStatus::Ready);
                self.write_for(id, ready, envelope, Stage::MadeReady(lease));
            }
            Stage::Confirmed(lease) | Stage::MadeReady(lease) => {
                self.reply(&envelope, Reply::Leased(lease));
            }
            Stage::Read(known) => self.tell_work(&state, &envelope, known),
            Stage::Stored => self.reply(&envelope, Reply::Stored),
        }
    }

    fn renew(&mut self, id: ServerId, envelope: &Envelope) -> Option<Lease> {
        let (node, lineage) =
            (self.nodes[envelope.node].spec.id, self.servers.state(id)?.lineage());
        let (leader, now) = self.leading(id)?;
        let ttl = leader.renew_node(node, now).ok()?;
        self.checker.is_heard(node);
        Some(Lease { ttl, grace: HEARTBEATS.grace, lineage })
    }

    fn tell_work(&mut self, state: &State, envelope: &Envelope, known: Index) {
        let node = self.nodes[envelope.node].spec.id;
        let known = if known < state.rewound_at() { Index(0) } else { known };
        let changed = state.node_allocs(node).filter(|alloc| alloc.desired_index > known);
        let answer = Answer {
            index: state.index_of(&Topic::NodeWork(node)),
            lineage: state.lineage(),
            all: state.node_allocs(node).map(|alloc| alloc.id).collect(),
            changed: changed.map(Arc::clone).collect(),
        };
        self.reply(envelope, Reply::Answered(answer, state.slot_waits(node)));
    }

    fn write_for(
        &mut self,
        id: ServerId,
        command: impl Into<Command>,
        envelope: Envelope,
        stage: Stage,
    ) {
        match self.write(id, command) {
            Some(proposal_id) => {
                drop(self.servers.waiters.insert(proposal_id, Waiter::Node(envelope, stage)))
            }
            None => self.reply(&envelope, FAILED),
        }
    }

    fn read_for(&mut self, id: ServerId, envelope: Envelope, stage: Stage) {
        let proposal_id = self.servers.group.read(id);
        self.servers.waiters.insert(proposal_id, Waiter::Node(envelope, stage));
    }

    fn reply(&mut self, envelope: &Envelope, reply: Reply) {
        let delay = self.latency();
        self.after(delay, Happening::Reply(envelope.node, envelope.serial, reply));
    }
}
