//! The tables as the state machine of a Raft log.

use std::io::{self, Read, Write};
use std::time::Instant;

use drover_model::{Index, cbor};
use metrics::histogram;

use crate::raft::{Machine, MachineError, Position, View};
use crate::snapshot::{FORMAT_VERSION, encode, read_version};
use crate::{Applied, ApplyError, Command, FormatError, Request, State, Writer};

impl Request {
    /// The log entry to propose to a [`Replica`](crate::raft::Replica) whose machine is a [`Writer`].
    pub fn to_entry(&self) -> Result<Vec<u8>, FormatError> {
        let mut entry = Vec::with_capacity(4096);
        entry.push(FORMAT_VERSION);
        encode(self, &mut entry)?;
        // It stays in memory until the next snapshot.
        entry.shrink_to_fit();
        Ok(entry)
    }

    fn from_entry(mut entry: &[u8]) -> Result<Self, FormatError> {
        read_version(&mut entry)?;
        cbor::decode_own(entry).map_err(FormatError::damaged)
    }
}

impl Machine for Writer {
    type Output = Result<Applied, ApplyError>;
    type View = State;

    fn apply(&mut self, at: Position, entry: &[u8]) -> Result<Self::Output, MachineError> {
        let started = Instant::now();
        let request = Request::from_entry(entry)?;
        let has_plans = matches!(request.command, Command::ApplyPlans(_));
        let outcome = self.stage(Index(at.index + self.draft.ahead_of_log), at.term, request);
        histogram!("nomad.raft.fsm.apply").record(started.elapsed());
        if has_plans {
            histogram!("nomad.nomad.plan.evaluate").record(started.elapsed());
        }
        Ok(outcome)
    }

    fn skip(&mut self, at: Position) {
        self.draft.index = Index(at.index + self.draft.ahead_of_log);
    }

    fn publish(&mut self) {
        Writer::publish(self);
    }

    fn view(&self) -> State {
        self.draft.clone()
    }

    fn restore(&mut self, _: Position, snapshot: &mut dyn Read) -> Result<(), MachineError> {
        Writer::restore(self, State::read_snapshot(snapshot)?);
        Ok(())
    }
}

impl View for State {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_snapshot(out).map_err(io::Error::other)
    }
}
