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
//! A [`Call`] is a type that declares its reply, who answers it and the permission it needs; they
//! are all in [`calls`]. A [`Peer`] makes them and a [`Handler`], such as a [`Router`], answers
//! them. Within a process nothing is serialised. Between processes a [`Listener`] takes
//! connections from a [`Dialer`] or a [`ServerList`], and calls go both ways over each.

mod call;
pub mod calls;
mod codec;
mod error;
#[cfg(test)]
mod fuzz;
mod gossip;
mod log_tap;
mod message;
mod metric;
mod net;
mod peer;
mod permission;
mod router;

pub use call::{Call, Route};
pub use error::{CallError, ErrorKind};
pub use gossip::{Gossip, Member, MemberStatus, ServerCard};
pub use log_tap::LogTap;
pub use message::{
    Body, Context, Credential, Meta, Options, Origin, Payload, Request, Response, Role, Upload, Via,
};
pub use metric::{Metric, Reading};
// For the server, whose log entries must fit.
#[doc(hidden)]
pub use net::MAX_CALL_BYTES;
pub use net::{Dialer, Listener, ServerList, Tls, TlsError, TlsSettings};
pub use peer::{Answer, Handler, Items, Peer};
pub use permission::Permission;
pub use router::Router;
