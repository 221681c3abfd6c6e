//! Feeds the machine what the node has found committed.

use bytes::Bytes;

use super::records::Checkpoint;
use super::{Failure, LogStore, Machine, Position, snapshot};

/// Work for the machine, to be done in order. `P` stands for a proposer.
pub(super) enum Task<P> {
    Entry { at: Position, command: Option<Bytes>, proposer: Option<P> },
    Restore(Position),
    Snapshot(Checkpoint),
}

/// What a published batch leaves to do.
pub(super) struct Applied<M: Machine, P> {
    pub progress: Progress,
    pub answers: Vec<(P, u64, Option<M::Output>)>,
    pub snapshot: Option<(Checkpoint, M::View)>,
}

/// How far the machine has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub at: Position,
    /// The size of the snapshot that it restored on the way, if any.
    pub restored_bytes: Option<u64>,
}

/// Does `tasks` as one batch, and publishes it.
pub(super) fn run<M: Machine, P>(
    machine: &mut M,
    store: &dyn LogStore,
    tasks: impl IntoIterator<Item = Task<P>>,
) -> Result<Applied<M, P>, Failure> {
    let mut done = Applied { progress: Progress::default(), answers: Vec::new(), snapshot: None };
    for task in tasks {
        done.progress.at = match task {
            Task::Entry { at, command, proposer } => {
                let output = command.map(|command| machine.apply(at, &command)).transpose();
                let output = output.map_err(|cause| Failure::Machine { index: at.index, cause })?;
                if output.is_none() {
                    machine.skip(at);
                }
                done.answers.extend(proposer.map(|proposer| (proposer, at.index, output)));
                at
            }
            Task::Restore(at) => {
                done.progress.restored_bytes = Some(restore(machine, store, at)?);
                at
            }
            Task::Snapshot(checkpoint) => done.snapshot.insert((checkpoint, machine.view())).0.at,
        };
    }
    machine.publish();
    Ok(done)
}

fn restore(machine: &mut impl Machine, store: &dyn LogStore, at: Position) -> Result<u64, Failure> {
    let failed = Failure::store("read the Raft snapshot");
    let file = store.read_snapshot(at.index).map_err(&failed)?;
    let mut contents = snapshot::Reader::new(file, at.index).map_err(&failed)?;
    let restored = machine.restore(at, &mut contents);
    restored.map_err(|cause| Failure::Machine { index: at.index, cause })?;
    contents.finish().map_err(failed)
}
