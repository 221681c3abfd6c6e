//! Typed calls between Drover agents, within one process or over TCP.
//!
//! ```
//! use drover_rpc::calls::StatFile;
//! use drover_rpc::{CallError, ErrorKind, Peer, Router};
//!
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! let node = Router::new().on(|call: StatFile, _| async move {
//!     Err(CallError::new(ErrorKind::NotFound, format!("there is no {}", call.path)))
//! });
//! let answer = Peer::new(node).call(StatFile::new(Default::default(), "notes".into())).await;
//! assert_eq!(answer.unwrap_err().to_string(), "there is no notes");
//! # });
//! ```
//!
//! A [`Call`] is a type that declares its reply; they are all in [`calls`]. A [`Peer`] makes them.
//! `drover-server` and `drover-agent` each hand one out, and a [`ServerList`] or a [`Dialer`] gives
//! one for servers in other processes. A [`Router`] answers calls with functions, as above. Within
//! a process nothing is serialised.

mod call;
pub mod calls;
mod codec;
mod error;
#[cfg(test)]
mod fuzz;
mod gossip;
mod join;
mod log_tap;
mod message;
pub mod metric;
mod net;
mod peer;
mod router;
pub mod tasks;
pub mod threads;

pub use call::{Call, Route};
pub use drover_model::acl::Permission;
pub use error::{CallError, ErrorKind};
pub use gossip::{Gossip, Member, MemberStatus, ServerCard};
pub use join::{
    Authority, CertificateRequest, Credentials, Enrolment, Grant, JoinError, JoinSecret,
    MAX_CERTIFICATE_TTL, Refusal, Registrar,
};
pub use log_tap::LogTap;
pub use message::{
    Body, Context, Credential, Meta, Options, Origin, Payload, Request, Response, Role, Upload, Via,
};
pub use metric::{Metric, Reading};
pub use net::{
    Dialer, Listener, MAX_CALL_BYTES, PerAddress, ServerList, Tls, TlsError, TlsSettings,
};
pub use peer::{Answer, Handler, Items, Peer};
pub use router::Router;

// The crates whose types appear in this one's signatures.
pub use {
    async_trait::async_trait, drover_model, futures_util, serde, tokio, tracing, tracing_subscriber,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
