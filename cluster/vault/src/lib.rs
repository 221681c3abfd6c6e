//! The client of HashiCorp Vault that Drover's server and client are given in their settings.
//!
//! ```
//! use drover_model::{ClientTls, Secret};
//! use drover_vault::Vault;
//!
//! let vault = Vault::new("http://127.0.0.1:8200", &ClientTls::default())?;
//! let for_servers = vault.within("team").with_token(Secret::new("hvs.example"));
//! assert_eq!(for_servers.namespace(), "team");
//! # Ok::<(), drover_vault::VaultError>(())
//! ```
//!
//! Its calls cover only what those two need, and are not for other programs.

mod client;
mod secrets;
mod tokens;

pub use client::{Vault, VaultError};
pub use tokens::TokenInfo;

// The crates whose types appear in this one's signatures.
pub use {drover_model, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
