//! `var`.

mod lock;
mod output;
mod put;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use drover_model::Index;

use super::done;
use crate::api::{Client, Error};
use crate::show::{self, Page, cell};
use crate::streams::Answers;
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
        #[command(flatten)]
        page: Page,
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

/// Says whether a conflict is due to a lock or to the index, and what to do about it.
fn explain(error: Error, expected: Option<u64>) -> anyhow::Error {
    let Error::Conflict { modify_index: Index(index) } = error else { return error.into() };
    match index {
        _ if expected.is_none_or(|expected| expected == index) => {
            anyhow!("the variable is locked")
        }
        0 => anyhow!("Check-and-Set conflict: the variable does not exist"),
        _ => anyhow!(
            "Check-and-Set conflict: the variable exists, and has modify index {index}. To replace it, give -check-index={index} or -force"
        ),
    }
}

impl Var {
    pub(super) async fn run(self, api: &Client, namespace_flag: Option<&str>) -> Result<u8> {
        match self {
            Self::Put(command) => command.run(api, namespace_flag).await,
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
            Self::List { output, page, prefix } => {
                let found = page.of(api.get("vars").maybe("prefix", prefix)).page().await?;
                output.list(&found, api.chosen_namespace() == Some("*"))
            }
            Self::Purge { check_index, path } => {
                api.delete_variable(&path, check_index.map(Index))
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
