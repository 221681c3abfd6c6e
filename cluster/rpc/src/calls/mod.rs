//! The calls that a [`Peer`](crate::Peer) can make, with their replies.
//!
//! Each has a `new` that takes its required fields. Set the optional fields afterwards.

mod acl;
mod alloc_set;
mod between_servers;
mod duty;
mod events;
mod exec;
mod job_reads;
mod job_writes;
mod joining;
mod keyring;
mod listing;
mod managed;
mod membership;
mod nodes;
mod on_node;
mod pools;
mod quotas;
mod settings;
mod standing;
mod variables;
mod work;

pub use acl::*;
pub use alloc_set::*;
pub use between_servers::*;
pub use drover_model::write::*;
pub use duty::*;
pub use events::*;
pub use exec::*;
pub use job_reads::*;
pub use job_writes::*;
pub use joining::*;
pub use keyring::*;
pub use listing::*;
pub use managed::*;
pub use membership::*;
pub use nodes::*;
pub use on_node::*;
pub use pools::*;
pub use quotas::*;
pub use settings::*;
pub use standing::*;
pub use variables::*;
pub use work::*;
