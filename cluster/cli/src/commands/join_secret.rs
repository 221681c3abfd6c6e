//! `operator join-secret`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::api::Client;
use crate::job_file;
use crate::show::{self, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum JoinSecret {
    /// Print the lines with which servers and clients join
    Show {
        /// Print the secrets and the authority's certificate as JSON
        #[arg(long)]
        json: bool,
    },
    /// Replace the join secrets, the gossip key and the authority; agents that have joined stay
    Rotate {
        /// A file with the new secret for servers, or - for standard input [default: a random one]
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
    },
}

impl JoinSecret {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Show { json } => {
                let secrets = api.get("operator/join-secret").json().await?;
                if json { say!("{secrets:#}") } else { show_lines(&secrets) }
            }
            Self::Rotate { secret_file } => {
                let given = secret_file.as_deref().map(job_file::read).transpose()?;
                let given =
                    given.map(String::from_utf8).transpose().context("the secret is not UTF-8")?;
                let secrets = api
                    .put("operator/join-secret/rotate", json!({ "Secret": given }))
                    .json()
                    .await?;
                say!("==> The old secrets admit nobody now.");
                show_lines(&secrets);
            }
        }
        Ok(0)
    }
}

pub(super) fn show_lines(secrets: &Value) {
    let word = |field: &str| quoted(&show::cell(&secrets[field]));
    let region = Some(word("Region")).filter(|region| region != "global");
    let rest =
        region.map(|region| format!("-region {region} ")).unwrap_or_default() + &word("Address");
    say!("\nTo add a server, run this on it. Whoever has this line controls the cluster:\n");
    say!("    cluster join -server -secret {} {rest}", word("ServerSecret"));
    say!("\nTo add a client:\n");
    say!("    cluster join -secret {} {rest}", word("ClientSecret"));
}

/// `text` as one word for a shell.
fn quoted(text: &str) -> String {
    match text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.:/+=".contains(letter)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
