//! The servers of a region as a group: finding each other, founding it, and who has a vote.

mod certificates;
mod directory;
mod feature;
mod forming;
mod health;
mod identity;
mod join_secrets;
mod joining;
mod lineage;
mod new_fields;
mod storage;
mod transport;
mod upgrade;

pub(crate) use certificates::{Certificates, Issuer, gossip_keys};
pub(crate) use directory::Directory;
pub use feature::Feature;
pub(crate) use feature::parse_version;
pub(crate) use forming::{Forming, Founder};
pub(crate) use health::RaftGroup;
pub(crate) use identity::{Identity, replace_file};
pub use identity::{founders_addresses, recover_alone, recover_alone_with};
pub(crate) use storage::Storage;
pub use storage::migrate_backend;
