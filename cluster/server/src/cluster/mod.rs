//! The servers of a region as a group: finding each other, founding it, and who has a vote.

mod autopilot;
mod directory;
mod feature;
mod forming;
mod identity;
mod joining;
mod transport;

pub(crate) use autopilot::{autopilot, remove_if_safe};
pub(crate) use directory::Directory;
pub use feature::Feature;
pub(crate) use forming::{Forming, found, reopen};
pub use identity::recover_alone;
pub(crate) use identity::{Identity, replace_file};
pub(crate) use joining::{join, remember_members};
pub(crate) use transport::{receive_messages, receive_snapshot};
