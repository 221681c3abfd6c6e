//! The commands that show one side of a job.

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::api::{Allocation, Client, decode};
use crate::commands::done;
use crate::lookup;
use crate::records::{Explanation, Versions};
use crate::show::{self, Format, records, row, say};

#[derive(Args)]
pub(in crate::commands) struct Inspect {
    /// Print this version, and not the newest
    #[arg(long)]
    version: Option<u64>,
    /// Print the file that it was submitted as
    #[arg(long, conflicts_with_all = ["json", "template"])]
    hcl: bool,
    #[command(flatten)]
    of: OfJob,
}

#[derive(Args)]
pub(in crate::commands) struct OfJob {
    #[command(flatten)]
    format: Format,
    /// The job, or the start of its id
    job: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum More {
    /// Say why a job's allocations wait, and why the others are where they are
    Explain(OfJob),
    /// List a job's allocations
    Allocs {
        /// Also those of purged jobs of the same id
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        of: OfJob,
    },
    /// List a job's deployments
    Deployments {
        /// Also those of purged jobs of the same id
        #[arg(long)]
        all: bool,
        /// Show only the newest, in full
        #[arg(long)]
        latest: bool,
        #[command(flatten)]
        of: OfJob,
    },
    /// List a job's versions
    History {
        /// Show how each differs from the one before
        #[arg(short = 'p')]
        differences: bool,
        #[command(flatten)]
        of: OfJob,
    },
}

impl Inspect {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let (api, job) = lookup::job(api, &self.of.job).await?;
        if self.hcl {
            let request = api.get(&format!("job/{job}/submission")).maybe("version", self.version);
            show::bytes(show::cell(&request.json().await?["Source"]).as_bytes());
            return Ok(0);
        }
        let versions = api.get(&format!("job/{job}/versions")).json().await?;
        let job = versions["Versions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|job| self.version.is_none_or(|version| job["Version"] == version));
        let job =
            job.ok_or_else(|| anyhow!("the job has no version {}", self.version.unwrap_or(0)))?;
        if self.of.format.is_raw() {
            self.of.format.print_raw(job).map(|()| 0)
        } else {
            done(format_args!("{:#}", json!({ "Job": job })))
        }
    }
}

impl More {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let (Self::Explain(of)
        | Self::Allocs { of, .. }
        | Self::Deployments { of, .. }
        | Self::History { of, .. }) = &self;
        let (api, job) = lookup::job(api, &of.job).await?;
        let format = &of.format;
        let part = |name: &str| api.get(&format!("job/{job}/{name}"));
        match self {
            Self::Explain(_) => {
                format
                    .print(part("explain"), async |explanation| {
                        explain(&explanation, format);
                        Ok(())
                    })
                    .await
            }
            Self::Allocs { all, .. } => {
                format
                    .print(part("allocations").with("all", all), async |allocs: Vec<Allocation>| {
                        records::allocs(allocs, format);
                        Ok(())
                    })
                    .await
            }
            Self::Deployments { all, latest: true, .. } => {
                let show = async |found| {
                    match found {
                        Some(deployment) => records::deployment(&deployment, format),
                        None => say!("No deployment found"),
                    }
                    Ok(())
                };
                format.print(part("deployment").with("all", all), show).await
            }
            Self::Deployments { all, .. } => {
                format
                    .list(
                        part("deployments").with("all", all),
                        "deployments",
                        records::DEPLOYMENT_TITLES,
                        |found| records::deployment_row(found, format),
                    )
                    .await
            }
            Self::History { differences, .. } => {
                let history = part("versions").with("diffs", differences).json().await?;
                if format.is_raw() {
                    format.print_raw(&history["Versions"])?;
                } else {
                    versions(&decode(history)?);
                }
                Ok(0)
            }
        }
    }
}

fn explain(explanation: &Explanation, format: &Format) {
    say!(
        "{}",
        if explanation.text.is_empty() {
            "Nothing waits for a place."
        } else {
            explanation.text.trim_end()
        }
    );
    if !explanation.placed.is_empty() {
        say!("\nPlaced");
        show::table(
            "ID|Name|Node|Why there",
            explanation
                .placed
                .iter()
                .map(|it| row![format.id(&it.id), it.name, it.node_name, it.text]),
        );
    }
}

fn versions(history: &Versions) {
    for (position, job) in history.versions.iter().enumerate() {
        show::fields(&[
            ("Version", &job.version),
            ("Stable", &job.stable),
            ("Submit Date", &show::time(job.submit_time)),
        ]);
        job.version_tag.iter().for_each(|tag| {
            show::fields(&[("Tag Name", &tag.name), ("Tag Description", &tag.description)])
        });
        history.diffs.get(position).into_iter().for_each(|diff| show::diff::job(diff, false));
        say!("");
    }
}
