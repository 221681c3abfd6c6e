//! One server's decisions. Events go in through methods, and what to do about them comes out of
//! [`Node::poll`]. Nothing here does I/O, reads a clock or draws a random number.

mod log;
mod reads;
mod ready;
mod requests;
mod resends;
mod saves;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{Entry, HardState, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use self::log::Log;
use self::reads::Reads;
use self::resends::Resends;
use self::saves::Saves;
use super::applier::{self, Progress, Task};
use super::membership::is_sole_voter;
use super::records::{Checkpoint, Record, Recovered};
use super::{
    Config, Failure, LogProgress, LogStore, Machine, Members, Position, ProposeError, ReadError,
    Role, ServerId, Status,
};

/// Something for the caller to do. `P` stands for a proposer and `R` for a reader.
pub(super) enum Action<P, R> {
    Send(ServerId, Message),
    /// Stream the snapshot that is offered, then call [`Node::on_snapshot_sent`].
    SendSnapshot(ServerId, Message),
    /// Make this durable, then call [`Node::on_saved`]. One is under way at a time.
    Save(Record),
    RemoveSnapshotsBefore(u64),
    /// Drop these where it holds nothing up. They may be hundreds of megabytes.
    Free(Vec<Entry>),
    /// Do these after all earlier tasks, then call [`Node::on_applied`].
    Apply(Vec<Task<P>>),
    Refuse(P, ProposeError),
    AnswerRead(R, Result<(), ReadError>),
}

pub(super) struct Node<P, R> {
    id: ServerId,
    raw: RawNode<Log>,
    members: Arc<Members>,
    saves: Saves,
    /// The term and vote that were last given to `saves`.
    vote: (u64, u64),
    reads: Reads<R>,
    resends: Resends,
    /// Commands that enter the log together at the next poll.
    commands: Vec<(Bytes, P)>,
    proposers: VecDeque<(Position, P)>,
    /// The last entry handed out to be applied, and the last that has been.
    handed_out: Position,
    applied: Position,
    compaction: Compaction,
    election_ticks: Range<usize>,
    election_timeout: usize,
    actions: Vec<Action<P, R>>,
}

#[derive(Default)]
struct Compaction {
    after_bytes: u64,
    log_bytes: u64,
    snapshot_bytes: u64,
    under_way: bool,
    /// A saved checkpoint whose predecessors' files are still there.
    supersedes: Option<u64>,
}

impl<P, R> Node<P, R> {
    /// Resumes from what `store` holds, and brings `machine` as far as its snapshot.
    pub(super) fn recover(
        config: &Config,
        store: &dyn LogStore,
        machine: &mut impl Machine,
    ) -> Result<Self, Failure> {
        let log = store.load().and_then(Recovered::from_records);
        let log = log.map_err(Failure::store("read the Raft log"))?;
        let restore =
            log.checkpoint.has_snapshot().then_some(Task::<P>::Restore(log.checkpoint.at));
        let progress = applier::run(machine, store, restore)?.progress;
        Self::new(config, log, progress)
    }

    fn new(config: &Config, log: Recovered, machine: Progress) -> Result<Self, Failure> {
        let Recovered { record_log, server, mut hard_state, mut checkpoint, entries } = log;
        if let Some(owner) = server.filter(|owner| *owner != config.id.get()) {
            let reason = format!("the log belongs to server {owner}, and this is {}", config.id);
            return Err(Failure::Config(reason));
        }
        let mut saves = Saves::new(record_log);
        if server.is_none() && !config.bootstrap.is_empty() {
            let at = Checkpoint::FOUNDING;
            checkpoint = Checkpoint { at, members: Arc::new(config.bootstrap.clone()) };
            hard_state = HardState { term: at.term, commit: at.index, ..Default::default() };
            saves.next().record.checkpoint = Some(checkpoint.clone());
        }
        let Checkpoint { at, members } = checkpoint.clone();
        let log = Log::new(hard_state, checkpoint, entries);
        let raw = RawNode::new(&config.to_raft(at.index)?, log, &super::logging::logger())
            .map_err(|error| Failure::Config(error.to_string()))?;
        Ok(Self {
            id: config.id,
            vote: (raw.raft.term, raw.raft.vote),
            raw,
            members,
            saves,
            reads: Reads::default(),
            resends: Resends::default(),
            commands: Vec::new(),
            proposers: VecDeque::new(),
            handed_out: at,
            applied: at,
            compaction: Compaction {
                after_bytes: config.snapshot_after_bytes,
                snapshot_bytes: machine.restored_bytes.unwrap_or(0),
                supersedes: machine.restored_bytes.map(|_| at.index),
                ..Default::default()
            },
            election_ticks: config.election_ticks(),
            election_timeout: config.election_ticks().start,
            actions: Vec::new(),
        })
    }

    pub(super) fn status(&self) -> Status {
        let raft = &self.raw.raft;
        let role = match raft.state {
            StateRole::Follower => Role::Follower,
            StateRole::PreCandidate | StateRole::Candidate => Role::Candidate,
            StateRole::Leader => Role::Leader,
        };
        let ready = self.leads() && self.applied.term == raft.term;
        let members = self.members.clone();
        Status { role, leader: self.leader(), term: raft.term, ready, members, failure: None }
    }

    /// Brings all of `progress` up to date but its times.
    pub(super) fn describe(&self, progress: &mut LogProgress) {
        let log = &self.raw.raft.raft_log;
        let at = |index| Position { index, term: log.term(index).unwrap_or(0) };
        progress.last = at(log.last_index());
        progress.committed = log.committed;
        progress.applied = self.applied.index;
        progress.snapshot = self.raw.store().checkpoint.at;
        progress.peers.retain(|id, contact| {
            contact.last = if self.leads() { at(self.matched(*id)) } else { Position::default() };
            self.members.contains_key(id)
        });
    }

    /// Such a leader has no use for time, and sends no heartbeats that could be late.
    pub(super) fn leads_nobody(&self) -> bool {
        self.leads() && self.members.len() <= 1
    }

    pub(super) fn tick(&mut self, random: u64) {
        self.resends.tick();
        if !self.leads() && !self.may_campaign() {
            return;
        }
        // raft-rs draws timeouts from the thread's generator, which no seed can replay.
        if self.raw.raft.election_elapsed == 0 {
            let span = self.election_ticks.len() as u64;
            self.election_timeout = self.election_ticks.start + (random % span) as usize;
        }
        self.raw.raft.set_randomized_election_timeout(self.election_timeout);
        self.raw.tick();
    }

    /// Takes a peer's message. A snapshot's offer must follow its contents into the store.
    pub(super) fn receive(&mut self, message: Message) {
        let last_index = self.raw.raft.raft_log.last_index();
        match message.msg_type {
            MessageType::MsgHeartbeat if message.commit > last_index => tracing::warn!(
                "this server has lost entries that it acknowledged; remove it from the cluster \
                 and add it under a new id"
            ),
            MessageType::MsgTimeoutNow if !self.may_campaign() => {}
            _ => {
                if let Err(error) = self.raw.step(message) {
                    tracing::debug!("ignored a Raft message: {error}");
                }
            }
        }
    }

    pub(super) fn on_applied(&mut self, progress: Progress) {
        self.applied = progress.at;
        if let Some(bytes) = progress.restored_bytes {
            self.compaction.snapshot_bytes = bytes;
        }
    }

    /// The snapshot that a [`Task::Snapshot`] asked for is in the store.
    pub(super) fn on_snapshot_taken(&mut self, checkpoint: Checkpoint, bytes: u64) {
        self.compaction.under_way = false;
        let log = self.raw.mut_store();
        log.snapshot_wanted.set(false);
        if checkpoint.at.index > log.checkpoint.at.index {
            self.compaction.snapshot_bytes = bytes;
            let has_peers = self.members.len() > 1;
            let spare_bytes = if has_peers { self.compaction.after_bytes / 2 } else { 0 };
            self.actions.push(Action::Free(log.compact(checkpoint.clone(), spare_bytes)));
            self.saves.next().record.checkpoint = Some(checkpoint);
        }
    }

    pub(super) fn on_snapshot_sent(&mut self, to: ServerId, arrived: bool) {
        let status = if arrived { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
        self.raw.report_snapshot(to.get(), status);
    }

    fn leads(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    fn leader(&self) -> Option<ServerId> {
        ServerId::new(self.raw.raft.leader_id)
    }

    /// raft-rs panics if it campaigns while a snapshot is being saved, or wins while entries are.
    /// Only a sole voter can win before its requests for votes, and so its entries, are saved.
    fn may_campaign(&self) -> bool {
        let log = &self.raw.raft.raft_log;
        let installing = log.applied + 1 < log.first_index();
        !installing && (self.is_settled() || !is_sole_voter(&self.members, self.id))
    }

    /// Every entry is saved, and every committed one is handed out.
    fn is_settled(&self) -> bool {
        let log = &self.raw.raft.raft_log;
        log.persisted == log.last_index() && log.applied == log.committed
    }
}
