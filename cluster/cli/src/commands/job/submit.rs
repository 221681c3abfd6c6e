//! The commands that take a job file.

use anyhow::{Result, ensure};
use clap::Args;
use drover_jobspec::{JobSpec, Parser, Validated};
use drover_model::{Diagnostic, Index, Job, Lint};
use serde_json::json;

use super::wait;
use crate::api::{Client, Error, Registration};
use crate::commands::done;
use crate::job_file::JobFile;
use crate::monitor::Monitor;
use crate::records::Validation;
use crate::show::{self, records, say};
use crate::target::Target;

#[derive(Args)]
pub(in crate::commands) struct Run {
    /// Print the job's JSON, and neither validate nor run it
    #[arg(long)]
    output: bool,
    /// Run it only if the job has this modify index; 0 if it must be new
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// The evaluation's priority, if not the job's
    #[arg(long)]
    eval_priority: Option<u16>,
    /// Keep the counts of groups that exist
    #[arg(long)]
    preserve_counts: bool,
    /// Keep the resources of tasks that exist
    #[arg(long)]
    preserve_resources: bool,
    /// Wait until the job is complete or healthy. Exits 2 if it fails
    #[arg(long, conflicts_with_all = ["detach", "output"])]
    wait: bool,
    #[command(flatten)]
    monitor: Monitor,
    #[command(flatten)]
    file: JobFile,
}

#[derive(Args)]
pub(in crate::commands) struct Plan {
    /// Whether to show the differences
    #[arg(long, require_equals = true, num_args = 0..=1, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    diff: bool,
    /// Also show the fields of what is new or gone
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    file: JobFile,
}

#[derive(Args)]
pub(in crate::commands) struct Validate {
    #[command(flatten)]
    file: JobFile,
}

/// What the servers have found, for the parser to put into its place in the file.
struct Found(Vec<Diagnostic>);

impl Lint for Found {
    fn check(&self, _: &Job) -> Vec<Diagnostic> {
        self.0.clone()
    }
}

/// A job file that is right as far as can be told here, and a client of where it belongs.
struct Checked {
    api: Client,
    spec: JobSpec,
    valid: Validated,
}

impl Checked {
    /// As on Nomad, what the file says wins over flags and variables.
    fn new(api: &Client, file: &JobFile, parser: Parser) -> Result<Self> {
        let (spec, valid) = file.check(parser)?;
        let is_written =
            spec.json()["Namespace"].is_string() || valid.job.namespace.as_str() != "default";
        let namespace =
            api.chosen_namespace().filter(|_| !is_written).unwrap_or(valid.job.namespace.as_str());
        let region = Some(valid.job.region.as_str())
            .filter(|region| *region != "global" && valid.job.multiregion.is_none());
        let api = region.into_iter().fold(api.clone().namespace(namespace), Client::region);
        Ok(Self { api, spec, valid })
    }

    fn is_new(&self, message: &str) -> bool {
        !self.valid.warnings.iter().any(|shown| message.contains(&shown.message))
    }

    /// Asks the servers, and shows what they add at its line.
    async fn validate(&self) -> Result<()> {
        let Validation { mut diagnostics } =
            self.api.put("validate/job", json!({ "Job": self.spec.json() })).read().await?;
        diagnostics.retain(|found| found.is_error() || self.is_new(&found.message));
        if !diagnostics.is_empty() {
            show::diagnostics(
                &Parser::new().lint(Found(diagnostics)).validate(&self.spec)?.warnings,
            );
        }
        Ok(())
    }

    /// The servers' `answer`. If they have refused the job, their reasons are shown at their lines.
    async fn explained<T>(&self, answer: Result<T, Error>) -> Result<T> {
        if answer.as_ref().is_err_and(|error| error.status() == Some(400)) {
            match self.validate().await {
                // Validating takes `read-job`, and the refusal itself has the reasons too.
                Err(error) if error.downcast_ref().and_then(Error::status) == Some(403) => {}
                validated => validated?,
            }
        }
        Ok(answer?)
    }

    fn warn(&self, warnings: &str) {
        let added = warnings
            .lines()
            .filter_map(|line| line.strip_prefix("* "))
            .filter(|warning| self.is_new(warning));
        added.for_each(|warning| show::complain(format_args!("warning: {warning}")));
    }
}

impl Run {
    pub(super) async fn run(self, api: &Client, parser: Parser) -> Result<u8> {
        if self.output {
            return done(format_args!("{:#}", json!({ "Job": self.file.parse()?.json() })));
        }
        let job = Checked::new(api, &self.file, parser)?;
        ensure!(
            !self.wait || !job.valid.job.is_template(),
            "-wait cannot wait for a periodic or parameterized job, which only launches others"
        );
        let mut registration = Registration::from(&job.spec);
        registration.expected_index = self.check_index.map(Index);
        registration.eval_priority = self.eval_priority;
        registration.preserve_counts = self.preserve_counts;
        registration.preserve_resources = self.preserve_resources;
        let written = job.explained(job.api.register(registration).await).await?;
        job.warn(&written.warnings);
        let id = job.valid.job.id.as_str();
        if self.wait {
            return wait::until_done(&job.api, id).await;
        } else if written.eval_id.is_some() && job.valid.job.all_dependencies().next().is_some() {
            say!("The job has dependencies; `cluster job status {id}` shows what still waits");
        }
        if self.monitor.detach || written.eval_id.is_none() {
            say!("Job registration successful");
        }
        self.monitor.follow(&job.api, &written).await
    }
}

impl Validate {
    pub(super) async fn run(self, api: &Client, parser: Parser) -> Result<u8> {
        match Checked::new(api, &self.file, parser)?.validate().await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Unreachable { .. })) => {
                say!(
                    "Not checked, as there is no agent to ask ({error}): that the namespace and the node pool exist and allow the job, that the cluster can do all that the job asks for, and the servers' own rules."
                );
            }
            asked => asked?,
        }
        done(format_args!("Job validation successful"))
    }
}

/// `word` as a shell must be given it.
fn quoted(word: String) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_=.,/:@+%".contains(letter);
    if word.chars().all(is_plain) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Plan {
    pub(super) async fn run(self, api: &Client, target: &Target, parser: Parser) -> Result<u8> {
        let job = Checked::new(api, &self.file, parser)?;
        let plan = job.explained(job.api.plan(job.spec.json()).await).await?;
        job.warn(&plan.warnings);
        if self.diff {
            show::diff::job(&plan.diff, self.verbose);
            say!("");
        }
        say!("Scheduler dry-run:");
        say!(
            "- {}",
            if plan.failures.is_empty() {
                "All tasks successfully allocated."
            } else {
                "WARNING: Failed to place all allocations."
            }
        );
        records::failures(&plan.failures, "  ");
        plan.annotations.preempted_allocs.iter().for_each(|alloc| {
            say!("- It would evict {} ({}) from {}.", alloc.name, alloc.id, alloc.node_name)
        });
        plan.next_periodic_launch.iter().for_each(|launch| {
            say!(
                "- If submitted now, next periodic launch would be at {}.",
                show::date(Some(launch))
            )
        });
        say!("\nJob Modify Index: {}", plan.job_modify_index);
        let words = target.words().into_iter().chain(self.file.words());
        say!(
            "To run it only if nobody has changed the job since:\n\ncluster job run -check-index {} {}",
            plan.job_modify_index,
            Vec::from_iter(words.map(quoted)).join(" ")
        );
        let mut fates = plan.annotations.updates.values().flatten();
        Ok(fates
            .any(|(fate, &count)| count > 0 && !matches!(fate.as_str(), "Ignore" | "InPlaceUpdate"))
            .into())
    }
}
