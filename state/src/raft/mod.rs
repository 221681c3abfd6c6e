//! A replicated log that feeds a [`Machine`]. One server is a group of one, with the same code
//! and the same durability as five.
//!
//! ```no_run
//! # use drover_state::raft::*;
//! # async fn run(machine: impl Machine) -> Result<(), Box<dyn std::error::Error>> {
//! let id = ServerId::new(1).expect("not zero");
//! let config = Config::new(id).bootstrap([(id, "10.0.0.1:4647")]);
//! let replica = Replica::start(config, machine, FileStore::open("data/raft")?, NoPeers)?;
//! let (index, output) = replica.propose(b"a command".to_vec()).await?;
//! # Ok(()) }
//! ```
//!
//! Every decision is made by a node that does no I/O and reads no clock. [`Replica`] drives it from
//! one thread and gives the disk and the machine a thread each, so a tick waits for neither. A
//! leader without peers needs no ticks, and writes its log on the driving thread.

mod applier;
mod config;
mod encoding;
mod error;
mod logging;
mod machine;
mod membership;
mod node;
mod records;
mod recovery;
mod replica;
mod shell;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod snapshot;
mod status;
mod store;
mod transport;
mod wire;

pub use bytes::Bytes;
pub use config::Config;
pub use error::{Failure, ProposeError, ReadError, ReceiveError};
pub use machine::{Machine, MachineError, Position, View};
pub use membership::{Member, Members, ServerId};
pub use recovery::{read_stopped, recover_alone};
pub use replica::Replica;
pub use status::{Contact, LogProgress, Role, Status};
#[cfg(feature = "sled")]
pub use store::SledStore;
pub use store::{
    BackendError, FileStore, LogBackend, LogStore, MemoryStore, WriteSnapshot, migrate,
};
pub use transport::{MemoryNetwork, NoPeers, Transport};
