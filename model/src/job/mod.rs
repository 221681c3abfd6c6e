//! What a user asks to have run: a [`Job`], its [`Group`]s, their [`Task`]s and all their blocks.
//!
//! The types are resolved: [`Job::from_json`] has filled in defaults and inherited blocks.

mod artifact;
mod check;
mod connect;
mod constraint;
mod datacenter;
mod decode;
mod dependency;
mod device;
mod feature;
mod gateway;
mod group;
mod health_check;
mod identity;
mod job_affinity;
mod launch;
mod multiregion;
mod network;
mod read;
mod reschedule;
mod resources;
mod restart;
mod scaling;
mod service;
mod spec;
mod task;
mod template;
mod update;
mod update_kind;
mod volume;

pub use artifact::*;
pub use connect::*;
pub use constraint::*;
pub use dependency::*;
pub use device::*;
pub use feature::Feature;
pub use gateway::*;
pub use group::*;
pub use health_check::*;
pub use identity::*;
pub use job_affinity::*;
pub use launch::*;
pub use multiregion::*;
pub use network::*;
pub use read::*;
pub use reschedule::*;
pub use resources::*;
pub use restart::*;
pub use scaling::*;
pub use service::*;
pub use spec::*;
pub use task::*;
pub use template::*;
pub use update::*;
pub use update_kind::*;
pub use volume::*;

/// Keys and values of text, such as `meta` or `env`.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Settings that only their receiver understands, such as a driver's `config`.
pub type Opaque = std::collections::BTreeMap<String, serde_json::Value>;
