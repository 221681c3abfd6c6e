//! `job status`.

use std::fmt::Display;

use anyhow::Result;
use clap::Args;
use drover_model::{EvalStatus, PastRun, Timestamp};
use serde_json::json;

use crate::api::{Allocation, Client, Deployment, Evaluation, Request, decode};
use crate::lookup;
use crate::records::{Job, Standing, Summary};
use crate::show::{self, Format, records, row, say};

#[derive(Args)]
pub(in crate::commands) struct Status {
    /// Show less: of a job, only its own fields
    #[arg(long)]
    pub(in crate::commands) short: bool,
    /// Also show its evaluations
    #[arg(long)]
    evals: bool,
    /// Also show the allocations of purged jobs of the same id
    #[arg(long)]
    all_allocs: bool,
    #[command(flatten)]
    pub(in crate::commands) format: Format,
    /// The id, or the start of it; without one, the jobs are listed
    pub(in crate::commands) id: Option<String>,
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
pub(in crate::commands) async fn list(jobs: Request<'_>, format: &Format) -> Result<u8> {
    let is_wide = jobs.client().chosen_namespace() == Some("*");
    let titles =
        format!("ID|{}Type|Priority|Status|Submit Date", if is_wide { "Namespace|" } else { "" });
    format.list(jobs, "running jobs", &titles, |job| job_row(job, is_wide)).await
}

impl Status {
    pub(in crate::commands) async fn run(self, api: &Client) -> Result<u8> {
        let Some(prefix) = &self.id else {
            return list(api.get("jobs"), &self.format).await;
        };
        let (api, id) = lookup::job(api, prefix).await?;
        let path = format!("job/{id}");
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
        let is_periodic = has(&job.periodic);
        let is_parameterized = has(&job.parameterized_job) && !job.dispatched;
        let (allocs, evals): (Vec<Allocation>, Vec<Evaluation>) = (decode(allocs)?, decode(evals)?);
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
        let steps = standing.progress.map(|progress| progress.groups).unwrap_or_default();
        if steps.iter().any(|step| !step.after.is_empty()) {
            say!("\nPipeline");
            show::steps(&steps, Timestamp::now());
        }
        if !standing.dependencies.is_empty() {
            say!("\nDependencies\n{}", standing.dependencies.join("\n"));
        }
        self.evaluations(evals);
        if let Some(deployment) = decode::<Option<Deployment>>(deployment)? {
            say!("\nLatest Deployment");
            records::deployment(&deployment, &self.format);
        }
        say!("\nAllocations");
        records::allocs(allocs, &self.format);
        Ok(0)
    }

    fn evaluations(&self, mut evals: Vec<Evaluation>) {
        evals.sort_by_key(|eval| std::cmp::Reverse(eval.create_index));
        if self.evals || self.format.verbose {
            say!("\nEvaluations");
            show::table(
                records::EVAL_TITLES,
                evals.iter().map(|eval| records::eval_row(eval, &self.format)),
            );
        }
        if let Some(blocked) = evals.iter().find(|eval| eval.status == EvalStatus::Blocked) {
            say!("\nPlacement Failure");
            records::failures(&blocked.failures, "");
        }
        let waiting: Vec<&Evaluation> = evals
            .iter()
            .filter(|eval| {
                eval.status == EvalStatus::Pending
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

async fn children(api: &Client, parent: &Job, Summary { children, .. }: &Summary) -> Result<()> {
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
