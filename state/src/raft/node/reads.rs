//! Linearizable reads. One round of heartbeats confirms every read that came before it began.

use std::collections::VecDeque;
use std::mem;

use raft::ReadState;

use super::{Action, Node};
use crate::raft::ReadError;

pub(super) struct Reads<R> {
    waiting: Vec<R>,
    /// The readers of the round under way, which `term` and `round` name.
    asking: Vec<R>,
    term: u64,
    round: u64,
    /// Readers that need only the machine to reach an index.
    confirmed: VecDeque<(u64, Vec<R>)>,
}

impl<R> Default for Reads<R> {
    fn default() -> Self {
        Self { waiting: vec![], asking: vec![], term: 0, round: 0, confirmed: VecDeque::new() }
    }
}

impl<R> Reads<R> {
    fn context(&self) -> Vec<u8> {
        [self.term, self.round].map(u64::to_be_bytes).concat()
    }

    pub(super) fn confirm(&mut self, state: &ReadState) {
        if state.request_ctx == self.context() {
            self.confirmed.push_back((state.index, mem::take(&mut self.asking)));
        }
    }
}

impl<P, R> Node<P, R> {
    pub(in crate::raft) fn read(&mut self, reader: R) {
        self.reads.waiting.push(reader);
    }

    /// Starts a round if one is due. raft-rs repeats it with each heartbeat until a quorum answers.
    pub(super) fn ask_for_reads(&mut self) {
        let leads = self.leads();
        let leader = self.leader();
        let raft = &self.raw.raft;
        let reads = &mut self.reads;
        if !leads || reads.term != raft.term {
            reads.waiting.append(&mut reads.asking);
        }
        if !leads {
            let refuse = |reader| Action::AnswerRead(reader, Err(ReadError::NotLeader { leader }));
            self.actions.extend(reads.waiting.drain(..).map(refuse));
        }
        // raft-rs drops a request that comes before the term's first commit.
        if reads.asking.is_empty() && !reads.waiting.is_empty() && raft.commit_to_current_term() {
            reads.asking = mem::take(&mut reads.waiting);
            reads.term = raft.term;
            reads.round += 1;
            self.raw.read_index(reads.context());
        }
    }

    pub(super) fn answer_reads(&mut self) {
        let reached = |(index, _): &mut (u64, Vec<R>)| *index <= self.applied.index;
        while let Some((_, readers)) = self.reads.confirmed.pop_front_if(reached) {
            self.actions.extend(readers.into_iter().map(|r| Action::AnswerRead(r, Ok(()))));
        }
    }
}
