//! Every call that agents make, with its reply.

mod alloc_set;
mod between_servers;
mod duty;
mod events;
mod jobs;
mod listing;
mod membership;
mod nodes;
mod on_node;
mod settings;
mod work;

pub use alloc_set::*;
pub use between_servers::*;
pub use duty::*;
pub use events::*;
pub use jobs::*;
pub use listing::*;
pub use membership::*;
pub use nodes::*;
pub use on_node::*;
pub use settings::*;
pub use work::*;
