//! What the log replicates.

use std::io::{self, Read, Write};

/// Where an entry stands in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The entry's number, the same on every server.
    pub index: u64,
    /// The term of the leader that wrote it.
    pub term: u64,
}

/// Why a machine cannot go on, such as a command in a format newer than it knows.
pub type MachineError = Box<dyn std::error::Error + Send + Sync>;

/// A deterministic state machine. It starts empty and is given each committed entry in order.
pub trait Machine: Send + 'static {
    /// What a command yields to its proposer, a refusal included.
    type Output: Send + 'static;
    /// The state at one moment.
    type View: View;

    /// Applies a command. An error stops the replica, since going on would make it diverge.
    fn apply(&mut self, at: Position, command: &[u8]) -> Result<Self::Output, MachineError>;

    /// Passes an entry with no command: a leader's first, or a change of membership.
    fn skip(&mut self, at: Position);

    /// Ends a batch. Readers must see all that was applied or restored once this returns, because
    /// proposers are answered next.
    fn publish(&mut self);

    /// Returns the present state in constant time. Another thread writes it out.
    fn view(&self) -> Self::View;

    /// Replaces the state with what a [`View`] wrote at `at`. An error stops the replica.
    fn restore(&mut self, at: Position, snapshot: &mut dyn Read) -> Result<(), MachineError>;
}

/// An immutable state that can be streamed.
pub trait View: Send + 'static {
    /// Writes what [`Machine::restore`] reads. The writer is buffered.
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()>;
}
