//! The commands that change a job that is there.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::wait;
use crate::api::{Client, Written};
use crate::commands::done;
use crate::job_file::{self, pair};
use crate::lookup;
use crate::monitor::Monitor;
use crate::records::{Job, Listed, Versions};
use crate::show;

#[derive(Args)]
pub(in crate::commands) struct OnJob {
    #[command(flatten)]
    monitor: Monitor,
    /// The job, or the start of its id
    job: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum More {
    /// Run a stopped job again
    Start(OnJob),
    /// Evaluate a job as it is
    Eval {
        /// Replace failed allocations at once
        #[arg(long)]
        force_reschedule: bool,
        #[command(flatten)]
        on: OnJob,
    },
    /// Go back to an earlier version
    Revert {
        #[command(flatten)]
        on: OnJob,
        /// The version's number or tag
        version: String,
    },
    /// Change a group's count
    Scale {
        /// Only if the job has this modify index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
        #[command(flatten)]
        on: OnJob,
        /// The group, unless the job has only one, and the count
        #[arg(required = true, num_args = 1..=2, value_name = "[GROUP] COUNT")]
        to: Vec<String>,
    },
    /// Promote the canaries of a job's latest deployment
    Promote {
        /// Only those of this group; may be repeated
        #[arg(long)]
        group: Vec<String>,
        #[command(flatten)]
        on: OnJob,
    },
    /// Launch a child of a parameterized job
    Dispatch {
        /// Metadata for the child; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        meta: Vec<(String, String)>,
        /// Launch no second child with this token
        #[arg(long)]
        idempotency_token: Option<String>,
        /// Text to put into the child's id
        #[arg(long)]
        id_prefix_template: Option<String>,
        /// The child's priority
        #[arg(long)]
        priority: Option<u16>,
        /// Wait until the child is complete. Exits 2 if it fails
        #[arg(long, conflicts_with = "detach")]
        wait: bool,
        #[command(flatten)]
        on: OnJob,
        /// A file with the payload, or - for standard input
        payload: Option<PathBuf>,
    },
    /// Launch periodic jobs
    #[command(subcommand)]
    Periodic(Periodic),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum Periodic {
    /// Launch an extra run of a periodic job now
    Force(OnJob),
}

impl More {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let on = match &self {
            Self::Start(on) | Self::Periodic(Periodic::Force(on)) => on,
            Self::Eval { on, .. }
            | Self::Revert { on, .. }
            | Self::Scale { on, .. }
            | Self::Promote { on, .. }
            | Self::Dispatch { on, .. } => on,
        };
        let (api, job) = lookup::job(api, &on.job).await?;
        let path = format!("job/{job}");
        let put = |action: &str, body: Value| api.put(&format!("{path}/{action}"), body);
        let versions = async || {
            api.get(&format!("{path}/versions"))
                .read::<Versions>()
                .await
                .map(|history| history.versions)
        };
        let request = match &self {
            Self::Start(_) => {
                let all = versions().await?;
                match all.iter().position(|job| !job.stop) {
                    Some(0) => return done(format_args!("The job is not stopped")),
                    Some(position) => put(
                        "revert",
                        json!({
                            "JobVersion": all[position].version,
                            "EnforcePriorVersion": all[0].version,
                        }),
                    ),
                    None => bail!("the job has no version that is not stopped"),
                }
            }
            Self::Eval { force_reschedule, .. } => {
                put("evaluate", json!({ "EvalOptions": { "ForceReschedule": force_reschedule } }))
            }
            Self::Revert { version, .. } => {
                let is_meant = |job: &Job| {
                    job.version.to_string() == *version
                        || job.version_tag.as_ref().is_some_and(|tag| tag.name == *version)
                };
                let found = versions()
                    .await?
                    .into_iter()
                    .find(is_meant)
                    .ok_or_else(|| anyhow!("the job has no version or tag {version:?}"))?;
                put("revert", json!({ "JobVersion": found.version }))
            }
            Self::Scale { to, check_index, .. } => {
                let (group, count) =
                    match (&to[..], &api.get(&path).read::<Job>().await?.task_groups[..]) {
                        ([group, count], _) => (group.clone(), count),
                        ([count], [only]) => (only.name.clone(), count),
                        _ => bail!("the job has several groups, so name one before the count"),
                    };
                let count: u32 = count.parse().map_err(|_| anyhow!("{count:?} is not a count"))?;
                put(
                    "scale",
                    json!({
                        "Target": { "Group": group }, "Count": count,
                        "Message": "submitted using the command line", "JobModifyIndex": check_index,
                    }),
                )
            }
            Self::Promote { group, .. } => {
                let latest = api
                    .get(&format!("{path}/deployment"))
                    .read::<Option<Listed>>()
                    .await?
                    .ok_or_else(|| anyhow!("the job has no deployment"))?;
                api.put(
                    &format!("deployment/promote/{}", latest.id),
                    json!({ "All": group.is_empty(), "Groups": group }),
                )
            }
            Self::Dispatch {
                meta,
                idempotency_token,
                id_prefix_template,
                priority,
                payload,
                ..
            } => {
                let payload = payload
                    .as_deref()
                    .map(job_file::read)
                    .transpose()?
                    .map(|bytes| BASE64_STANDARD.encode(bytes));
                let body = json!({
                    "Meta": meta.iter().cloned().collect::<Value>(), "Payload": payload,
                    "IdPrefixTemplate": id_prefix_template, "Priority": priority,
                });
                put("dispatch", body).maybe("idempotency_token", idempotency_token.as_ref())
            }
            Self::Periodic(_) => put("periodic/force", Value::Null),
        };
        let written: Written = request.read().await?;
        if !written.dispatched_job_id.is_empty() {
            show::fields(&[("Dispatched Job ID", &written.dispatched_job_id)]);
        }
        if let Self::Dispatch { wait: true, .. } = self {
            return wait::until_done(&api, &written.dispatched_job_id).await;
        }
        on.monitor.follow(&api, &written).await
    }
}
