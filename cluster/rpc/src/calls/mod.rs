//! Every call that agents make, with its reply.

mod acl;
mod alloc_set;
mod between_servers;
mod duty;
mod events;
mod exec;
mod jobs;
mod keyring;
mod listing;
mod membership;
mod nodes;
mod on_node;
mod settings;
mod standing;
mod variables;
mod work;

pub use acl::*;
pub use alloc_set::*;
pub use between_servers::*;
pub use duty::*;
pub use events::*;
pub use exec::*;
pub use jobs::*;
pub use keyring::*;
pub use listing::*;
pub use membership::*;
pub use nodes::*;
pub use on_node::*;
pub use settings::*;
pub use standing::*;
pub use variables::*;
pub use work::*;
