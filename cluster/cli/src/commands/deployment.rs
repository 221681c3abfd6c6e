//! `deployment`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::done;
use crate::api::{Client, Written};
use crate::lookup;
use crate::monitor::Monitor;
use crate::show::{Format, Page, records, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Deployment {
    /// List deployments, newest first
    List {
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
    },
    /// Show a deployment
    Status {
        /// Follow it to its end
        #[arg(long)]
        monitor: bool,
        #[command(flatten)]
        format: Format,
        /// Its id, or the start of it
        deployment: String,
    },
    /// Promote a deployment's canaries
    Promote {
        /// Only those of this group; may be repeated
        #[arg(long)]
        group: Vec<String>,
        #[command(flatten)]
        step: Step,
    },
    /// End a deployment as failed, and go back if it has auto_revert
    Fail(Step),
    /// Pause a deployment
    Pause(Step),
    /// Let a paused deployment go on
    Resume(Step),
    /// End a multiregion deployment that waits for a failed region, with success
    Unblock(Step),
}

#[derive(Args)]
pub(super) struct Step {
    #[command(flatten)]
    monitor: Monitor,
    /// Its id, or the start of it
    deployment: String,
}

impl Deployment {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let find = async |prefix: &str| {
            lookup::find(api, "deployment", "deployments", prefix).await.map(|found| found.id)
        };
        let (step, action, outcome, body) = match self {
            Self::List { page, format } => {
                return format
                    .list(
                        page.of(api.get("deployments").with("reverse", true)),
                        "deployments",
                        records::DEPLOYMENT_TITLES,
                        |found| records::deployment_row(found, &format),
                    )
                    .await;
            }
            Self::Status { monitor: true, format, deployment } => {
                return Monitor { detach: false, verbose: format.verbose }
                    .deployment(api, &find(&deployment).await?)
                    .await;
            }
            Self::Status { format, deployment, .. } => {
                return format
                    .print(
                        api.get(&format!("deployment/{}", find(&deployment).await?)),
                        async |found| {
                            records::deployment(&found, &format);
                            Ok(())
                        },
                    )
                    .await;
            }
            Self::Promote { group, step } => {
                (step, "promote", "promoted", json!({ "All": group.is_empty(), "Groups": group }))
            }
            Self::Fail(step) => (step, "fail", "failed", Value::Null),
            Self::Pause(step) => (step, "pause", "paused", json!({ "Pause": true })),
            Self::Resume(step) => (step, "pause", "resumed", json!({ "Pause": false })),
            Self::Unblock(step) => (step, "unblock", "unblocked", Value::Null),
        };
        let id = find(&step.deployment).await?;
        let written: Written = api.put(&format!("deployment/{action}/{id}"), body).read().await?;
        written
            .reverted_job_version
            .iter()
            .for_each(|version| say!("Auto-reverted to job version {version}"));
        done(format_args!("Deployment {id:?} {outcome}"))?;
        if matches!(outcome, "promoted" | "resumed") {
            step.monitor.follow(api, &written).await
        } else {
            Ok(0)
        }
    }
}
