//! Calls over TCP.
//!
//! Each side opens with `DROVER` and its protocol version. The rest is yamux, with a stream for
//! each call, made of the frames in [`frame`].

pub(crate) mod connection;
mod dialer;
pub(crate) mod exchange;
pub(crate) mod frame;
mod listener;
pub(crate) mod movable;
mod names;
mod per_address;
mod server_list;
pub(crate) mod tls;

pub use dialer::Dialer;
pub use exchange::MAX_CALL_BYTES;
pub use listener::Listener;
pub use per_address::PerAddress;
pub use server_list::ServerList;
pub use tls::{Tls, TlsError, TlsSettings};

/// Nothing is left half done under these locks, so one that a panic has poisoned is still sound.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
