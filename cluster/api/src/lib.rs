//! A typed client of Drover's HTTP API. It depends on no server code.
//!
//! ```no_run
//! use drover_api::{Client, Registration};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = Client::from_env();
//!     let spec = drover_api::jobspec::Parser::new().parse("web.hcl", std::fs::read("web.hcl")?)?;
//!     if let Some(id) = client.register(Registration::from(&spec)).await?.eval_id {
//!         for (group, failure) in client.wait_for_evaluation(id).await?.failures {
//!             println!("{group} waits: {}", failure.explanation);
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Start at [`Client`], whose [`submit`](Client::submit), [`watch`](Client::watch),
//! [`wait`](Client::wait) and [`stop`](Client::stop) cover the life of a job. A route that it has no
//! method for is called with a [`Request`].

mod client;
mod connection;
mod error;
mod jobs;
mod outcome;
mod pools;
mod records;
mod request;
mod run;
mod tls;
mod variables;
mod watch;
mod word;

pub use client::Client;
pub use error::Error;
pub use jobs::{Registration, StopOptions, StoredJob};
pub use records::*;
pub use request::{Request, Response, decode};
pub use run::Submitted;
pub use watch::{JobRef, JobState, JobWatch};
pub use word::Word;

// What the signatures name of other crates.
pub use bytes::Bytes;
pub use reqwest::Method;
pub use tokio::io::{AsyncRead, AsyncWrite};
pub use {drover_jobspec as jobspec, drover_model as model, serde, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
