//! `node pool`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use drover_model::NodePool;

use super::{done, job, node};
use crate::api::Client;
use crate::job_file;
use crate::records::{Explanation, Scope};
use crate::show::{self, Format, Page, row, say};

const EXAMPLE: &str = include_str!("pool.nomad.hcl");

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
    /// Write an example of a pool's file
    Init(Init),
    /// Show a pool, with how much of its devices and custom resources is allocated
    #[command(alias = "status")]
    Info(OfPool),
    /// Tell what is stranded in a pool, and how many more nodes would place all that waits
    Explain {
        #[command(flatten)]
        format: Format,
        /// The pool
        #[arg(default_value = NodePool::DEFAULT)]
        name: String,
    },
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

#[derive(Args)]
pub(super) struct Init {
    /// The file's language
    #[arg(long, value_enum, default_value = "hcl")]
    out: Language,
    /// Print nothing
    #[arg(long)]
    quiet: bool,
    /// The file to write, which must not exist [default: pool.nomad.hcl or pool.nomad.json]
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Language {
    Hcl,
    Json,
}

impl Init {
    fn run(self) -> Result<u8> {
        let (usual, text) = match self.out {
            Language::Hcl => ("pool.nomad.hcl", EXAMPLE.to_owned()),
            Language::Json => {
                ("pool.nomad.json", format!("{:#}\n", drover_jobspec::node_pool("", EXAMPLE)?))
            }
        };
        let path = self.file.unwrap_or_else(|| usual.into());
        File::create_new(&path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        if self.quiet {
            return Ok(0);
        }
        done(format_args!("Example node pool file written to {}", path.display()))
    }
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
                        // Its use takes the right to read nodes, and an agent of 0.2 or later.
                        let usage = match api.pool_usage(&name).await {
                            Err(error) if matches!(error.status(), Some(403 | 404 | 501)) => None,
                            usage => Some(usage?),
                        };
                        show::resources::of_pool(&pool.custom_resources, usage.as_ref());
                        Ok(())
                    })
                    .await
            }
            Self::Init(init) => init.run(),
            Self::Explain { format, name } => {
                let request = api.get(&format!("node/pool/{name}/explain"));
                format
                    .print(request, async |explanation: Explanation| {
                        say!("{}", explanation.text.trim_end());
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
