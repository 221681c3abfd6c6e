//! A client of HashiCorp Vault: logins, tokens and secrets.
//!
//! ```no_run
//! # async fn read() -> Result<(), drover_vault::VaultError> {
//! let vault = drover_vault::Vault::new("https://vault.example:8200", &Default::default())?;
//! let secret = vault.with_token(drover_model::Secret::new("...")).secret("secret/data/db", &[]).await?;
//! # Ok(()) }
//! ```

mod client;
mod secrets;
mod tokens;
mod transport;

pub use client::{Vault, VaultError};
pub use tokens::TokenInfo;
