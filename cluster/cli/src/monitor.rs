//! Following an evaluation, and then its deployment, to their end.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use drover_model::{DeploymentStatus, EvalStatus, Timestamp};
use serde::de::DeserializeOwned;

use crate::api::{Allocation, Client, Deployment, Evaluation, Written};
use crate::show::{self, Format, records, say};

/// How often in a row an agent may fail to answer, as during an election or its own restart.
const ATTEMPTS: u32 = 15;
/// How much of a failed task's standard error is shown, and how long its node has to send that.
const LAST_LINES: usize = 5;
const LAST_BYTES: usize = 2048;
const LOG_PATIENCE: Duration = Duration::from_secs(2);
const ALLOCS_PAUSE: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(crate) struct Monitor {
    /// Return at once, and do not follow the evaluation
    #[arg(long)]
    pub(crate) detach: bool,
    /// Show whole ids
    #[arg(long)]
    pub(crate) verbose: bool,
}

fn note(lead: &str, text: std::fmt::Arguments<'_>) {
    say!("{lead:3} {}: {text}", show::time(Timestamp::now()));
}

async fn watch<T: DeserializeOwned>(api: &Client, path: &str, index: &mut u64) -> Result<T> {
    let mut attempts = 1;
    loop {
        match api.get(path).watch(index).await {
            Err(error)
                if attempts < ATTEMPTS
                    && !error.is_timeout()
                    && error.status().is_none_or(|status| status >= 500) =>
            {
                attempts += 1
            }
            answer => return Ok(answer?),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Monitor {
    fn format(&self) -> Format {
        Format { verbose: self.verbose, ..Format::default() }
    }

    /// The exit code is 2 if something cannot be placed, and 1 if the deployment fails.
    pub(crate) async fn follow(&self, api: &Client, written: &Written) -> Result<u8> {
        let Some(id) = written.eval_id else { return Ok(0) };
        if self.detach {
            say!("Evaluation ID: {id}");
            return Ok(0);
        }
        let eval = self.evaluation(api, &id.to_string()).await?;
        let format = self.format();
        let finished = format!(
            "Evaluation {:?} finished with status {:?}",
            format.id(&eval.id),
            eval.status.as_str()
        );
        if !eval.failures.is_empty() {
            note("==>", format_args!("{finished} but failed to place all allocations:"));
            records::failures(&eval.failures, "    ");
            if !eval.blocked_eval.is_empty() {
                note(
                    "",
                    format_args!(
                        "Evaluation {:?} waiting for additional capacity to place remainder",
                        format.id(&eval.blocked_eval)
                    ),
                );
            }
            return Ok(2);
        }
        note("==>", format_args!("{finished}"));
        match eval.deployment_id.filter(|_| eval.triggered_by != "job-deregister") {
            Some(id) => self.deployment(api, &id.to_string()).await,
            None => Ok(0),
        }
    }

    async fn evaluation(&self, api: &Client, id: &str) -> Result<Evaluation> {
        let (format, path, mut index) = (self.format(), format!("evaluation/{id}"), 0);
        note("==>", format_args!("Monitoring evaluation {:?}", format.id(&id)));
        let mut eval: Evaluation = watch(api, &path, &mut index).await?;
        note("", format_args!("Evaluation triggered by job {:?}", eval.job_id.as_str()));
        while eval.status == EvalStatus::Pending {
            eval = watch(api, &path, &mut index).await?;
        }
        if let Some(id) = eval.deployment_id {
            note("", format_args!("Evaluation within deployment: {:?}", format.id(&id)));
        }
        for alloc in api
            .get(&format!("{path}/allocations"))
            .with("task_states", false)
            .read::<Vec<Allocation>>()
            .await?
        {
            let verb = if alloc.create_index < eval.create_index { "modified" } else { "created" };
            note(
                "",
                format_args!(
                    "Allocation {:?} {verb}: node {:?}, group {:?}",
                    format.id(&alloc.id),
                    format.id(&alloc.node_id),
                    alloc.group
                ),
            );
        }
        note(
            "",
            format_args!("Evaluation status changed: \"pending\" -> {:?}", eval.status.as_str()),
        );
        Ok(eval)
    }

    /// Shows each way in which a task has failed once, however many copies of it fail how often.
    async fn failures(
        &self,
        api: &Client,
        allocs: &[Allocation],
        since: Timestamp,
        told: &mut BTreeSet<String>,
    ) {
        for (alloc, (task, state)) in
            allocs.iter().flat_map(|alloc| std::iter::repeat(alloc).zip(&alloc.task_states))
        {
            let Some(event) = state.last_failure.as_ref().filter(|event| event.time >= since)
            else {
                continue;
            };
            let what = format!(
                "Task {task:?} of group {:?}: {}: {}",
                alloc.group, event.kind, event.message
            );
            if !told.insert(what.clone()) {
                continue;
            }
            note("", format_args!("{what} (allocation {:?})", self.format().id(&alloc.id)));
            let request = api
                .log(&alloc.id.to_string(), task, "stderr")
                .with("origin", "end")
                .with("offset", LAST_BYTES);
            if let Ok(Ok(end)) = tokio::time::timeout(LOG_PATIENCE, request.bytes()).await {
                let text = String::from_utf8_lossy(&end);
                text.lines()
                    .skip(text.lines().count().saturating_sub(LAST_LINES))
                    .for_each(|line| say!("      | {line}"));
            }
        }
    }

    pub(crate) async fn deployment(&self, api: &Client, id: &str) -> Result<u8> {
        let (format, path, mut index, mut said) =
            (self.format(), format!("deployment/{id}"), 0, String::new());
        note("==>", format_args!("Monitoring deployment {:?}", format.id(&id)));
        let mut since = Timestamp::default();
        let mut told = BTreeSet::new();
        let of_allocs = format!("deployment/allocations/{id}");
        let mut allocs_index = 0;
        loop {
            let deployment: Deployment = tokio::select! {
                biased;
                deployment = watch(api, &path, &mut index) => deployment?,
                allocs = async {
                    // A large rollout changes all the time, and each answer lists all of it.
                    tokio::time::sleep(ALLOCS_PAUSE).await;
                    watch::<Vec<Allocation>>(api, &of_allocs, &mut allocs_index).await
                }, if index > 0 => {
                    self.failures(api, &allocs?, since, &mut told).await;
                    continue;
                }
            };
            since = deployment.create_time;
            if deployment.status == DeploymentStatus::Failed {
                self.failures(
                    api,
                    &api.get(&of_allocs).read::<Vec<Allocation>>().await.unwrap_or_default(),
                    since,
                    &mut told,
                )
                .await;
            }
            if !deployment.status.is_active() {
                say!("");
                records::deployment(&deployment, &format);
                return Ok((deployment.status != DeploymentStatus::Successful).into());
            }
            let groups = deployment.groups.iter().map(|(name, it)| {
                format!(
                    "; {name}: {} of {} healthy, {} unhealthy",
                    it.healthy_allocs, it.desired_total, it.unhealthy_allocs
                )
            });
            let progress: String =
                std::iter::once(deployment.status_description.clone()).chain(groups).collect();
            if progress != said {
                note("", format_args!("{progress}"));
                said = progress;
            }
        }
    }
}
