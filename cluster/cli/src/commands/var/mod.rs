//! `var`.

mod lock;
mod output;
mod put;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use http::StatusCode;
use serde_json::Value;

use super::done;
use crate::api::{Api, Refused};
use crate::show::{self, cell};
use output::Output;

const EXAMPLE: &str = "# Store this with: cluster var put @FILE\npath = \"nomad/jobs/example\"\n\nitems {\n  user     = \"app\"\n  password = \"change me\"\n}\n";

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Var {
    /// Add or replace a variable
    Put(put::Put),
    /// Show a variable
    Get {
        /// Print only this item's value
        #[arg(long)]
        item: Option<String>,
        #[command(flatten)]
        output: Output,
        /// Its path
        path: String,
    },
    /// List variables, without their items
    List {
        #[command(flatten)]
        output: Output,
        /// Only those for which this expression holds
        #[arg(long)]
        filter: Option<String>,
        /// At most this many
        #[arg(long)]
        per_page: Option<u32>,
        /// From where an earlier page ended
        #[arg(long)]
        page_token: Option<String>,
        /// What their paths begin with
        prefix: Option<String>,
    },
    /// Remove a variable
    Purge {
        /// Only if this is its modify index
        #[arg(long)]
        check_index: Option<u64>,
        /// Its path
        path: String,
    },
    /// Run a command while holding a variable's lock
    Lock(lock::Lock),
    /// Write an example of a variable's file
    Init {
        /// The file
        #[arg(default_value = "spec.nv.hcl")]
        file: std::path::PathBuf,
    },
}

/// The variable as it is, if that is why a change was refused.
fn conflict(error: &anyhow::Error) -> Option<Value> {
    serde_json::from_str(
        &error
            .downcast_ref::<Refused>()
            .filter(|refused| refused.status == StatusCode::CONFLICT)?
            .message,
    )
    .ok()
}

/// In place of the answer, which holds the variable's values.
fn explain(error: anyhow::Error, expected: Option<u64>) -> anyhow::Error {
    match conflict(&error).map(|current| current["ModifyIndex"].as_u64().unwrap_or(0)) {
        None => error,
        Some(index) if expected.is_none_or(|expected| expected == index) => {
            anyhow!("the variable is locked")
        }
        Some(0) => anyhow!("Check-and-Set conflict: the variable does not exist"),
        Some(index) => anyhow!(
            "Check-and-Set conflict: the variable exists, and has modify index {index}. To replace it, give -check-index={index} or -force"
        ),
    }
}

impl Var {
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        match self {
            Self::Put(command) => command.run(api).await,
            Self::Lock(command) => command.run(api).await,
            Self::Get { item, output, path } => {
                let variable = api.get(&format!("var/{}", path.trim_matches('/'))).json().await?;
                let Some(item) = item else { return output.variable(&variable) };
                let value = variable["Items"]
                    .get(&item)
                    .with_context(|| format!("the variable has no item {item:?}"))?;
                // Exactly the value, unless a person reads it.
                show::bytes(
                    format!("{}{}", cell(value), if output::is_for_a_person() { "\n" } else { "" })
                        .as_bytes(),
                );
                Ok(0)
            }
            Self::List { output, filter, per_page, page_token, prefix } => {
                let response = api
                    .get("vars")
                    .maybe("prefix", prefix)
                    .maybe("filter", filter)
                    .maybe("per_page", per_page)
                    .maybe("next_token", page_token)
                    .send()
                    .await?;
                if let Some(token) = response.headers().get("x-nomad-nexttoken") {
                    show::complain(format_args!("There are more: -page-token={token:?}"));
                }
                output.list(
                    &crate::api::json_of(response).await?,
                    api.target.namespace().as_deref() == Some("*"),
                )
            }
            Self::Purge { check_index, path } => {
                api.delete(&format!("var/{}", path.trim_matches('/')))
                    .maybe("cas", check_index)
                    .send()
                    .await
                    .map_err(|error| explain(error, check_index))?;
                done(format_args!("Successfully purged variable {path:?}!"))
            }
            Self::Init { file } => {
                let created = std::fs::File::create_new(&file)
                    .and_then(|mut new| std::io::Write::write_all(&mut new, EXAMPLE.as_bytes()));
                created.with_context(|| format!("cannot write {}", file.display()))?;
                done(format_args!("Example variable specification written to {}", file.display()))
            }
        }
    }
}
