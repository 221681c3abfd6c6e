//! The commands that change a job that is there.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::api::{Api, Job, Listed, Versions, Written};
use crate::commands::done;
use crate::job_file::{self, pair};
use crate::monitor::Monitor;
use crate::show;

#[derive(Args)]
pub(in crate::commands) struct Stop {
    /// Forget the job too
    #[arg(long)]
    purge: bool,
    /// Stop a multiregion job in all its regions
    #[arg(long)]
    global: bool,
    /// Do not wait out any shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// The evaluation's priority, if not the job's
    #[arg(long)]
    eval_priority: Option<u16>,
    /// Stop a job that is named by the start of its id
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    monitor: Monitor,
    /// The jobs
    #[arg(required = true)]
    jobs: Vec<String>,
}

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
        /// Its number or its tag
        version: String,
    },
    /// Change a group's count
    Scale {
        #[command(flatten)]
        on: OnJob,
        /// The group, unless the job has only one, and the count
        #[arg(required = true, num_args = 1..=2, value_name = "[GROUP] COUNT")]
        to: Vec<String>,
    },
    /// Promote the canaries of a job's latest deployment
    Promote {
        /// Only those of this group
        #[arg(long)]
        group: Vec<String>,
        #[command(flatten)]
        on: OnJob,
    },
    /// Launch a child of a parameterized job
    Dispatch {
        /// Metadata for the child
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        meta: Vec<(String, String)>,
        /// Launch no second child with this token
        #[arg(long)]
        idempotency_token: Option<String>,
        /// Words for the child's id
        #[arg(long)]
        id_prefix_template: Option<String>,
        /// The child's priority
        #[arg(long)]
        priority: Option<u16>,
        #[command(flatten)]
        on: OnJob,
        /// A file with the payload, or - for standard input
        payload: Option<PathBuf>,
    },
    /// Periodic jobs
    #[command(subcommand)]
    Periodic(Periodic),
    /// Name versions, which keeps them
    #[command(subcommand)]
    Tag(Tag),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum Periodic {
    /// Launch an extra run now
    Force(OnJob),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum Tag {
    /// Tag a version
    Apply {
        /// The tag
        #[arg(long)]
        name: String,
        /// What it stands for
        #[arg(long)]
        description: Option<String>,
        /// The version; by default the newest
        #[arg(long)]
        version: Option<u64>,
        /// The job
        job: String,
    },
    /// Take a tag away
    Unset {
        /// The tag
        #[arg(long)]
        name: String,
        /// The job
        job: String,
    },
}

/// What disturbs a job takes its whole id, unless `yes` accepts the start of one.
pub(super) fn confirm(given: &str, id: &str, yes: bool) -> Result<()> {
    if id != given && !yes {
        bail!("{given:?} is only the start of the job {id:?}; give its whole id, or -yes");
    }
    Ok(())
}

impl Stop {
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let mut jobs = Vec::new();
        for prefix in &self.jobs {
            let job = api.find("job", "jobs", prefix).await?;
            confirm(prefix, &job.id, self.yes)?;
            jobs.push(job);
        }
        let mut code = 0;
        for job in jobs {
            let api = api.within(&job.namespace, None);
            let request = api
                .delete(&format!("job/{}", job.id))
                .with("purge", self.purge)
                .with("global", self.global);
            let written = request
                .with("no_shutdown_delay", self.no_shutdown_delay)
                .maybe("eval_priority", self.eval_priority)
                .read()
                .await?;
            code = code.max(self.monitor.follow(&api, &written).await?);
        }
        Ok(code)
    }
}

impl More {
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let on = match &self {
            Self::Tag(tag) => return tag.run(api).await,
            Self::Start(on) | Self::Periodic(Periodic::Force(on)) => on,
            Self::Eval { on, .. }
            | Self::Revert { on, .. }
            | Self::Scale { on, .. }
            | Self::Promote { on, .. }
            | Self::Dispatch { on, .. } => on,
        };
        let (api, path) = api.job(&on.job).await?;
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
            Self::Scale { to, .. } => {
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
                        "Message": "submitted using the command line",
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
            Self::Periodic(_) | Self::Tag(_) => put("periodic/force", Value::Null),
        };
        let written: Written = request.read().await?;
        if !written.dispatched_job_id.is_empty() {
            show::fields(&[("Dispatched Job ID", &written.dispatched_job_id)]);
        }
        on.monitor.follow(&api, &written).await
    }
}

impl Tag {
    async fn run(&self, api: &Api) -> Result<u8> {
        let (Self::Apply { job, name, .. } | Self::Unset { job, name }) = self;
        let (api, path) = api.job(job).await?;
        let path = format!("{path}/versions/{name}/tag");
        let (request, outcome) = match self {
            Self::Apply { description, version, .. } => {
                (api.put(&path, json!({ "Description": description, "Version": version })), "set")
            }
            Self::Unset { .. } => (api.delete(&path), "removed"),
        };
        request.send().await?;
        done(format_args!("The tag {name:?} is {outcome}"))
    }
}
