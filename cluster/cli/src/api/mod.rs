//! A client of the HTTP API, for what programs mostly need. Start at [`Client`].

mod client;
mod connection;
mod error;
mod jobs;
mod records;
mod request;
mod tls;
mod variables;

pub use client::Client;
pub use error::Error;
pub use jobs::{Registration, StopOptions, StoredJob};
pub use records::{
    Allocation, Deployment, Evaluation, Event, Failure, ListedJob, Node, Plan, Rollout, TaskState,
    Variable, Written,
};
#[cfg(feature = "commands")]
pub(crate) use {
    records::*,
    request::{Request, decode},
};
