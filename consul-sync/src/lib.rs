//! Keeps services and their checks registered in a Consul agent, writing only what changed.
//!
//! ```
//! use drover_consul_sync::{ConsulAgent, ConsulSync, MemoryConsul, Owner};
//! use drover_model::{ServiceInstance, ServiceRegistry, Workload};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let consul = MemoryConsul::default(); // Or `HttpConsul::new("127.0.0.1:8500")?`.
//! let sync = ConsulSync::builder(consul.clone(), Owner::new("host-1", "shop-")).start();
//!
//! let mut web = ServiceInstance::default();
//! (web.id, web.service.name, web.port) = ("shop-web".into(), "web".into(), 8080);
//! let mut workload = Workload::default();
//! (workload.id, workload.services) = ("shop".into(), vec![web]);
//! sync.register(workload).await?;
//! sync.remove_orphans(); // All that this program offers has been registered.
//!
//! sync.flush().await?;
//! assert_eq!(consul.services().await?["shop-web"].port, 8080);
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`ConsulSync`], the loop. Its decisions are made by [`diff`], a pure function that gives
//! each write with its [`Reason`]. It reaches Consul through a [`ConsulAgent`].

mod agent;
mod check;
mod connect;
mod diff;
mod gateway;
mod ledger;
mod owner;
mod service;
mod sync;
mod transport;

pub use agent::{AgentInfo, ConsulAgent, ConsulError, HttpConsul, InvalidAddress, MemoryConsul};
pub use check::{Check, CheckState, Checks};
pub use diff::{Found, Op, Reason, Registration, Wanted, diff};
pub use gateway::{config_entry, gateway_kind};
pub use owner::Owner;
pub use service::{Endpoint, Native, Service, Services, Weights};
pub use sync::{ConsulSync, ConsulSyncBuilder};

// The crates whose types appear in this one's signatures.
pub use {async_trait::async_trait, drover_model, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Consul writes an empty list or map as `null` or leaves it out.
fn or_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Older agents refuse a field that they do not know, so one that is not set is not sent.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The default namespace has two spellings, and a Consul without namespaces takes only the empty one.
fn own_namespace(name: &str) -> &str {
    if name == "default" { "" } else { name }
}

fn namespace<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    or_empty(deserializer).map(|name: String| own_namespace(&name).to_owned())
}
