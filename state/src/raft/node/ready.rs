//! Turns what raft-rs has ready into actions, in the order that keeps them safe.

use std::mem;
use std::sync::Arc;

use protobuf::Message as _;
use raft::eraftpb::{ConfChange, Entry, EntryType, Message, MessageType, Snapshot};

use super::{Action, Node, log};
use crate::raft::applier::Task;
use crate::raft::membership::{self, is_sole_voter};
use crate::raft::records::{self, Checkpoint};
use crate::raft::{Failure, Position, ServerId, wire};

impl<P, R> Node<P, R> {
    /// Returns what the events since the last poll call for.
    pub(in crate::raft) fn poll(&mut self) -> Result<Vec<Action<P, R>>, Failure> {
        loop {
            if !self.leads() && is_sole_voter(&self.members, self.id) && self.is_settled() {
                self.raw.campaign().map_err(internal)?;
            }
            // At a start, replaying the log may yet show this server to be the sole voter.
            if self.leads() || !self.raw.has_ready() {
                self.append_commands();
                self.ask_for_reads();
            }
            if !self.raw.has_ready() {
                break;
            }
            self.take_ready()?;
        }
        self.release_proposers();
        self.answer_reads();
        self.compact();
        let record = self.saves.start(self.id, self.raw.raft.hard_state());
        self.actions.extend(record.map(Action::Save));
        Ok(mem::take(&mut self.actions))
    }

    pub(in crate::raft) fn on_saved(&mut self) {
        let Some(save) = self.saves.finish() else { return };
        if let Some(number) = save.ready {
            self.raw.on_persist_ready(number);
        }
        if let Some(Checkpoint { at, .. }) = save.record.checkpoint {
            self.compaction.supersedes = Some(at.index);
            if save.replaces_log {
                self.handed_out = at;
                self.raw.advance_apply_to(at.index);
                self.actions.push(Action::Apply(vec![Task::Restore(at)]));
            }
        }
        save.messages.into_iter().for_each(|message| self.send(message));
    }

    fn take_ready(&mut self) -> Result<(), Failure> {
        let mut ready = self.raw.ready();
        if !ready.snapshot().is_empty() {
            self.install(ready.snapshot())?;
        }
        // A new commit index alone is not worth a sync: it rides with the next record.
        if ready.must_sync() {
            let hard_state = self.raw.raft.hard_state();
            let vote = (hard_state.term, hard_state.vote);
            self.raw.mut_store().append(ready.entries());
            let save = self.saves.next();
            save.changes_vote |= mem::replace(&mut self.vote, vote) != vote;
            records::overwrite(&mut save.record.entries, ready.take_entries());
        }
        ready.read_states().iter().for_each(|state| self.reads.confirm(state));

        // A leader's entries may leave before it has saved them, but never before its term is
        // saved: a sole voter could crash, win that term again and write other entries in it.
        // A heartbeat's answer promises nothing about the log, so a slow disk does not delay it.
        let vote_is_durable = self.saves.vote_is_durable();
        let early = ready.take_messages().into_iter().map(|message| (message, true));
        let late = ready.take_persisted_messages().into_iter().map(|message| (message, false));
        for (message, early) in early.chain(late) {
            let early = early || message.msg_type == MessageType::MsgHeartbeatResponse;
            match self.saves.last() {
                Some(save) if !(early && vote_is_durable) => save.messages.push(message),
                _ => self.send(message),
            }
        }

        let number = ready.number();
        let committed = ready.take_committed_entries();
        self.raw.advance_append_async(ready);
        match self.saves.last() {
            Some(save) => save.ready = Some(number),
            None => self.raw.on_persist_ready(number),
        }
        self.hand_out(committed)
    }

    fn install(&mut self, snapshot: &Snapshot) -> Result<(), Failure> {
        let checkpoint = wire::checkpoint_of(snapshot).map_err(internal)?;
        self.members = checkpoint.members.clone();
        self.compaction.log_bytes = 0;
        self.raw.mut_store().replace(checkpoint.clone());
        let save = self.saves.next();
        save.replaces_log = true;
        save.record.entries.clear();
        save.record.checkpoint = Some(checkpoint);
        Ok(())
    }

    fn send(&mut self, message: Message) {
        let Some(to) = ServerId::new(message.to) else { return };
        if !self.resends.admit(&message, self.election_ticks.end) {
            return;
        }
        self.actions.push(match message.msg_type {
            MessageType::MsgSnapshot => Action::SendSnapshot(to, message),
            _ => Action::Send(to, message),
        });
    }

    fn hand_out(&mut self, committed: Vec<Entry>) -> Result<(), Failure> {
        let mut tasks = Vec::with_capacity(committed.len());
        for entry in committed {
            let at = Position { index: entry.index, term: entry.term };
            if entry.entry_type == EntryType::EntryConfChange {
                self.change_members(&entry)?;
            }
            self.compaction.log_bytes += log::weight(&entry);
            self.handed_out = at;
            let proposer = self.proposers.pop_front_if(|(proposed, _)| *proposed == at);
            let command = records::command_in(entry);
            tasks.push(Task::Entry { at, command, proposer: proposer.map(|(_, p)| p) });
        }
        if !tasks.is_empty() {
            // Membership is all that raft-rs needs applied, so a slow machine delays no election.
            self.raw.advance_apply_to(self.handed_out.index);
            self.actions.push(Action::Apply(tasks));
        }
        Ok(())
    }

    fn change_members(&mut self, entry: &Entry) -> Result<(), Failure> {
        let change = ConfChange::parse_from_bytes(&entry.data).map_err(internal)?;
        self.raw.apply_conf_change(&change).map_err(internal)?;
        membership::apply(Arc::make_mut(&mut self.members), &change);
        // A server can be elected before it learns that its predecessor removed it.
        if !self.members.contains_key(&self.id) {
            let term = self.raw.raft.term;
            self.raw.raft.become_follower(term, raft::INVALID_ID);
        }
        Ok(())
    }

    fn compact(&mut self) {
        let state = &mut self.compaction;
        let log = self.raw.store();
        // Until the machine is past a snapshot, it may still have to read an older one.
        if let Some(index) = state.supersedes.take_if(|index| *index <= self.applied.index) {
            self.actions.push(Action::RemoveSnapshotsBefore(index));
        }
        let grown = state.log_bytes >= state.after_bytes.max(state.snapshot_bytes / 2);
        let due = grown || log.snapshot_wanted.get();
        if due && !state.under_way && self.handed_out.index > log.checkpoint.at.index {
            state.under_way = true;
            state.log_bytes = 0;
            let checkpoint = Checkpoint { at: self.handed_out, members: self.members.clone() };
            self.actions.push(Action::Apply(vec![Task::Snapshot(checkpoint)]));
        }
    }
}

fn internal(error: impl ToString) -> Failure {
    Failure::Internal(error.to_string())
}
