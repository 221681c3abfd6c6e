//! `node pool`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::{done, job, node};
use crate::api::Client;
use crate::job_file;
use crate::records::Scope;
use crate::show::{self, Format, Page, row, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Pool {
    /// List the pools
    List {
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
    },
    /// Add or replace a pool, from a file that holds `node_pool "NAME" { description = "..." }`
    Apply {
        /// The file is JSON, which is also recognised without this
        #[arg(long = "json")]
        _json: bool,
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Show a pool
    Info(OfPool),
    /// List a pool's nodes
    Nodes(Members),
    /// List a pool's jobs
    Jobs(Members),
    /// Remove a pool that has no nodes and no live jobs
    Delete {
        /// The pool
        name: String,
    },
}

#[derive(Args)]
pub(super) struct OfPool {
    #[command(flatten)]
    format: Format,
    /// The pool
    name: String,
}

#[derive(Args)]
pub(super) struct Members {
    #[command(flatten)]
    page: Page,
    #[command(flatten)]
    of: OfPool,
}

impl Pool {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List { page, format } => {
                format
                    .list(
                        page.of(api.get("node/pools")),
                        "node pools",
                        "Name|Description",
                        |pool: &Scope| row![pool.name, pool.description],
                    )
                    .await
            }
            Self::Apply { file, .. } => {
                let pool =
                    drover_jobspec::node_pool(&file.display().to_string(), job_file::read(&file)?)?;
                api.put("node/pools", pool.clone()).send().await?;
                done(format_args!("Successfully applied node pool {}!", pool["Name"]))
            }
            Self::Info(OfPool { format, name }) => {
                format
                    .print(api.get(&format!("node/pool/{name}")), async |pool: Scope| {
                        show::fields(&[("Name", &pool.name), ("Description", &pool.description)]);
                        if !pool.meta.is_empty() {
                            say!("\nMetadata");
                            show::labels(&pool.meta);
                        }
                        Ok(())
                    })
                    .await
            }
            Self::Nodes(Members { page, of: OfPool { format, name } }) => {
                format
                    .list(
                        page.of(api.get(&format!("node/pool/{name}/nodes"))),
                        "nodes",
                        node::TITLES,
                        |found| node::node_row(found, &format),
                    )
                    .await
            }
            Self::Jobs(Members { page, of: OfPool { format, name } }) => {
                job::list(page.of(api.get(&format!("node/pool/{name}/jobs"))), &format).await
            }
            Self::Delete { name } => {
                api.delete(&format!("node/pool/{name}")).send().await?;
                done(format_args!("Successfully deleted node pool {name:?}!"))
            }
        }
    }
}
