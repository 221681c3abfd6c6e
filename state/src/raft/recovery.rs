//! Recovering with a single server after quorum is permanently lost.

use std::sync::Arc;

use raft::eraftpb::HardState;

use super::applier::{self, Task};
use super::records::{Checkpoint, Record, Recovered, command_in};
use super::{Failure, LogStore, Machine, Member, Position, ServerId, View, snapshot};

/// Makes the stopped server whose log is in `store` the only member of its group, at `address`,
/// and returns the index that it goes on from. `machine` must be empty.
///
/// Every entry in its log counts as committed, and entries that only other servers had are lost.
/// Those servers must never reach it with their old logs: they would form a second group.
pub fn recover_alone(
    store: &dyn LogStore,
    mut machine: impl Machine,
    address: &str,
) -> Result<u64, Failure> {
    let log = store.load().and_then(Recovered::from_records);
    let mut log = log.map_err(Failure::store("read the Raft log"))?;
    let id = log.server.and_then(ServerId::new).filter(|_| !log.checkpoint.members.is_empty());
    let id =
        id.ok_or_else(|| Failure::Config("this server has no log to recover from".to_owned()))?;

    let last_index = log.checkpoint.at.index + log.entries.len() as u64;
    let at = Position { index: last_index + 1, term: log.hard_state.term + 1 };
    let end = Task::Entry { at, command: None, proposer: None };
    applier::run(&mut machine, store, replay(&mut log).chain([end]))?;
    let view = machine.view();
    snapshot::save(store, at.index, |out| view.write_to(out))
        .map_err(Failure::store("write a Raft snapshot"))?;

    let members = Arc::new([(id, Member { address: address.to_owned(), voter: true })].into());
    let hard_state = HardState { term: at.term, commit: at.index, ..Default::default() };
    let mut record = Record {
        server: id.get(),
        hard_state,
        checkpoint: Some(Checkpoint { at, members }),
        ..Record::default()
    };
    log.record_log.enter(&mut record, true);
    record.save(store).map_err(Failure::store("append to the Raft log"))?;
    Ok(at.index)
}

/// The state of the stopped server whose log is in `store`, if every entry that it has were
/// committed. `machine` must be empty. Nothing is written.
pub fn read_stopped<M: Machine>(store: &dyn LogStore, mut machine: M) -> Result<M::View, Failure> {
    let log = store.load().and_then(Recovered::from_records);
    let mut log = log.map_err(Failure::store("read the Raft log"))?;
    applier::run(&mut machine, store, replay(&mut log))?;
    Ok(machine.view())
}

fn replay(log: &mut Recovered) -> impl Iterator<Item = Task<()>> {
    let restore = log.checkpoint.has_snapshot().then_some(Task::Restore(log.checkpoint.at));
    let entries = log.entries.drain(..).map(|entry| Task::Entry {
        at: Position { index: entry.index, term: entry.term },
        command: command_in(entry),
        proposer: None,
    });
    restore.into_iter().chain(entries)
}
