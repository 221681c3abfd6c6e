//! Every call that agents make, with its reply.

mod alloc_set;
mod duty;
mod membership;
mod on_node;

pub use alloc_set::*;
pub use duty::*;
pub use membership::*;
pub use on_node::*;
