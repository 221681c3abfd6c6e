//! The commands that look at jobs.

use std::fmt::Display;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use drover_model::{PastRun, Timestamp};
use serde_json::json;

use crate::api::{
    Alloc, Api, Deployment, Eval, Explanation, Job, Standing, Summary, Versions, decode,
};
use crate::commands::done;
use crate::show::{self, Format, records, row, say};

#[derive(Args)]
pub(in crate::commands) struct Status {
    /// Show only the job's own fields
    #[arg(long)]
    short: bool,
    /// Also show its evaluations
    #[arg(long)]
    evals: bool,
    /// Also show the allocations of purged jobs of the same id
    #[arg(long)]
    all_allocs: bool,
    #[command(flatten)]
    pub(in crate::commands) format: Format,
    /// Its id, or the start of it
    pub(in crate::commands) id: Option<String>,
}

#[derive(Args)]
pub(in crate::commands) struct Inspect {
    /// An earlier version
    #[arg(long)]
    version: Option<u64>,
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
    Allocs(OfJob),
    /// List a job's deployments
    Deployments(OfJob),
    /// List a job's versions
    History {
        /// Show how each differs from the one before
        #[arg(short = 'p')]
        differences: bool,
        #[command(flatten)]
        of: OfJob,
    },
}

fn status(job: &Job) -> String {
    format!("{}{}", job.status, if job.stop { " (stopped)" } else { "" })
}

/// A list says `true` where the job itself has a block.
fn has(block: &serde_json::Value) -> bool {
    block.is_object() || block == true
}

fn job_row(job: &Job, with_namespace: bool) -> Vec<String> {
    let launch = [(&job.periodic, "/periodic"), (&job.parameterized_job, "/parameterized")]
        .map(|(block, word)| if has(block) { word } else { "" });
    let mut row = row![
        job.id,
        format!("{}{}", job.kind, launch.concat()),
        job.priority,
        status(job),
        show::time(job.submit_time)
    ];
    row.splice(1..1, with_namespace.then(|| job.namespace.clone()));
    row
}

/// Prints the list of jobs at `path`.
pub(in crate::commands) async fn list(api: &Api, path: &str, format: &Format) -> Result<u8> {
    let is_wide = api.target.namespace().is_some_and(|namespace| namespace == "*");
    let titles =
        format!("ID|{}Type|Priority|Status|Submit Date", if is_wide { "Namespace|" } else { "" });
    format.list(api.get(path), "running jobs", &titles, |job| job_row(job, is_wide)).await
}

impl Status {
    pub(in crate::commands) async fn run(self, api: &Api) -> Result<u8> {
        let Some(prefix) = &self.id else {
            return list(api, "jobs", &self.format).await;
        };
        let (api, path) = api.job(prefix).await?;
        let part =
            |name: &str| api.get(&format!("{path}/{name}")).with("all", self.all_allocs).json();
        let (summary, allocs, deployment, evals) = tokio::try_join!(
            part("summary"),
            part("allocations"),
            part("deployment"),
            part("evaluations")
        )?;
        if self.format.is_raw() {
            return self
                .format
                .print_raw(&json!([{
                    "Summary": summary, "Allocations": allocs, "LatestDeployment": deployment,
                    "Evaluations": evals,
                }]))
                .map(|()| 0);
        }
        let (job, summary): (Job, Summary) = (api.get(&path).read().await?, decode(summary)?);
        let (is_periodic, is_parameterized) =
            (has(&job.periodic), has(&job.parameterized_job) && !job.dispatched);
        let (allocs, evals): (Vec<Alloc>, Vec<Eval>) = (decode(allocs)?, decode(evals)?);
        let standing: Standing = api.get(&format!("{path}/standing")).read().await?;
        let next = standing.next_launch.map(|next| {
            format!("{} ({} from now)", show::time(next), (next - Timestamp::now()).rounded())
        });
        let fields: [(&str, &dyn Display); _] = [
            ("ID", &job.id),
            ("Name", &job.name),
            ("Submit Date", &show::time(job.submit_time)),
            ("Type", &job.kind),
            ("Priority", &job.priority),
            ("Datacenters", &job.datacenters.join(",")),
            ("Namespace", &job.namespace),
            ("Node Pool", &job.node_pool),
            ("Status", &status(&job)),
            ("Periodic", &is_periodic),
            ("Parameterized", &is_parameterized),
        ];
        let health = standing.health.iter().map(|health| ("Health", health as &dyn Display));
        let next = next.iter().map(|next| ("Next Periodic Launch", next as &dyn Display));
        show::fields(&fields.into_iter().chain(health).chain(next).collect::<Vec<_>>());
        if self.short {
            return Ok(0);
        } else if is_periodic || is_parameterized {
            children(&api, &job, &summary).await?;
            past_runs(&standing.past_runs, self.format.verbose);
            return Ok(0);
        }
        say!("\nSummary");
        let rows = summary.summary.iter().map(|(group, of)| {
            row![
                group,
                of.queued,
                of.starting,
                of.running,
                of.failed,
                of.complete,
                of.lost,
                of.unknown
            ]
        });
        show::table("Task Group|Queued|Starting|Running|Failed|Complete|Lost|Unknown", rows);
        self.evaluations(evals);
        if let Some(deployment) = decode::<Option<Deployment>>(deployment)? {
            say!("\nLatest Deployment");
            records::deployment(&deployment, &self.format);
        }
        say!("\nAllocations");
        records::allocs(allocs, &self.format);
        Ok(0)
    }

    fn evaluations(&self, mut evals: Vec<Eval>) {
        evals.sort_by_key(|eval| std::cmp::Reverse(eval.create_index));
        if self.evals || self.format.verbose {
            say!("\nEvaluations");
            show::table(
                records::EVAL_TITLES,
                evals.iter().map(|eval| records::eval_row(eval, &self.format)),
            );
        }
        if let Some(blocked) = evals.iter().find(|eval| eval.status == "blocked") {
            say!("\nPlacement Failure");
            records::failures(&blocked.failures, "");
        }
        let waiting: Vec<&Eval> = evals
            .iter()
            .filter(|eval| {
                eval.status == "pending"
                    && eval.triggered_by == "alloc-failure"
                    && eval.wait_until.is_some()
            })
            .collect();
        if !waiting.is_empty() {
            say!("\nFuture Rescheduling Attempts");
            show::table(
                "Eval ID|Eval Time",
                waiting.iter().map(|eval| {
                    row![self.format.id(&eval.id), show::date(eval.wait_until.as_deref())]
                }),
            );
        }
    }
}

async fn children(api: &Api, parent: &Job, Summary { children, .. }: &Summary) -> Result<()> {
    say!("\nChildren Job Summary");
    show::table("Pending|Running|Dead", [row![children.pending, children.running, children.dead]]);
    let launched: Vec<Job> =
        api.get("jobs").with("prefix", format!("{}/", parent.id)).read().await?;
    say!("\nLaunched Jobs");
    show::table(
        "ID|Status",
        launched
            .iter()
            .filter(|job| job.parent_id == parent.id)
            .map(|job| row![job.id, status(job)]),
    );
    Ok(())
}

fn past_runs(runs: &[PastRun], show_all: bool) {
    const USUALLY_SHOWN: usize = 10;
    if runs.is_empty() {
        return;
    }
    let shown = if show_all { runs } else { &runs[..runs.len().min(USUALLY_SHOWN)] };
    say!("\nPast Runs");
    let rows = shown.iter().map(|run| {
        let exit_code = run.exit_code.map_or("N/A".to_owned(), |code| code.to_string());
        row![
            run.job,
            show::time(run.start),
            run.duration.rounded(),
            run.outcome,
            exit_code,
            run.cause
        ]
    });
    show::table("ID|Started|Duration|Outcome|Exit Code|Cause", rows);
    if shown.len() < runs.len() {
        say!("-verbose shows {} more.", runs.len() - shown.len());
    }
}

impl Inspect {
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let (api, path) = api.job(&self.of.job).await?;
        let versions = api.get(&format!("{path}/versions")).json().await?;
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
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let (Self::Explain(of)
        | Self::Allocs(of)
        | Self::Deployments(of)
        | Self::History { of, .. }) = &self;
        let ((api, path), format) = (api.job(&of.job).await?, &of.format);
        let part = |name: &str| api.get(&format!("{path}/{name}"));
        match self {
            Self::Explain(_) => {
                format
                    .print(part("explain"), async |explanation| {
                        explain(&explanation, format);
                        Ok(())
                    })
                    .await
            }
            Self::Allocs(_) => {
                format
                    .print(part("allocations"), async |allocs: Vec<Alloc>| {
                        records::allocs(allocs, format);
                        Ok(())
                    })
                    .await
            }
            Self::Deployments(_) => {
                format
                    .list(part("deployments"), "deployments", records::DEPLOYMENT_TITLES, |found| {
                        records::deployment_row(found, format)
                    })
                    .await
            }
            Self::History { differences, .. } => {
                let history = part("versions").with("diffs", differences).json().await?;
                if format.is_raw() {
                    format.print_raw(&history["Versions"])
                } else {
                    decode(history).map(|history| versions(&history))
                }
                .map(|()| 0)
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
