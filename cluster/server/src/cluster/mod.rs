//! The servers of a region as a group: finding each other, founding it, and who has a vote.

mod certificates;
mod directory;
mod feature;
mod forming;
pub(crate) mod health;
mod identity;
mod join_secrets;
mod joining;
pub(crate) mod lineage;
mod transport;
mod upgrade;

pub(crate) use certificates::{
    Certificates, Issuer, fetch_cross_certificates, gossip_keys, keep_certified,
};
pub(crate) use directory::Directory;
pub use feature::Feature;
pub(crate) use feature::parse_version;
pub(crate) use forming::{Forming, found, reopen};
pub(crate) use identity::{Identity, replace_file};
pub use identity::{founders_addresses, recover_alone};
pub(crate) use joining::{join, remember_members};
pub(crate) use transport::{receive_messages, receive_snapshot};
