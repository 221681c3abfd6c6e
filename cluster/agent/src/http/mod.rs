//! Nomad's HTTP API, as a translation to and from the servers' calls.

mod body;
mod browsers;
mod calling;
mod field_names;
mod json;
mod listener;
mod paging;
mod reply;
mod request;
mod router;
mod routes;
#[cfg(feature = "ui")]
mod ui;
mod view;

pub(crate) use listener::{ACCEPT_PAUSE, ConnectionSlot, converse, serve};
pub(crate) use request::Entrance;
pub use router::{RouteInfo, routes};
