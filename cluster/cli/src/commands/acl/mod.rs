//! `acl`.

mod policy;
mod role;
mod token;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::api::Client;
use crate::job_file;
use crate::show::Format;

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Acl {
    /// Make the first management token
    Bootstrap {
        #[command(flatten)]
        format: Format,
        /// A file with the secret that it is to have, or - for standard input
        file: Option<PathBuf>,
    },
    /// Manage policies
    #[command(subcommand)]
    Policy(policy::Policy),
    /// Manage roles
    #[command(subcommand)]
    Role(role::Role),
    /// Manage tokens
    #[command(subcommand)]
    Token(token::Token),
}

impl Acl {
    pub(super) async fn run(self, api: &Client, namespace_flag: Option<&str>) -> Result<u8> {
        match self {
            Self::Bootstrap { format, file } => {
                let secret =
                    file.map(|file| job_file::text(&file)).transpose()?.unwrap_or_default();
                token::show(
                    &format,
                    api.put("acl/bootstrap", json!({ "BootstrapSecret": secret.trim() })),
                )
                .await
            }
            Self::Policy(command) => command.run(api, namespace_flag).await,
            Self::Role(command) => command.run(api).await,
            Self::Token(command) => command.run(api).await,
        }
    }
}
