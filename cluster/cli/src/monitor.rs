//! Following an evaluation, and then its deployment, to their end.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use drover_model::Timestamp;
use serde::de::DeserializeOwned;

use crate::api::{Alloc, Api, Deployment, Eval, Refused, Written};
use crate::show::{self, Format, records, say};

/// How often in a row an agent may fail to answer, as during an election or its own restart.
const ATTEMPTS: u32 = 15;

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

async fn watch<T: DeserializeOwned>(api: &Api, path: &str, index: &mut u64) -> Result<T> {
    let mut attempts = 1;
    loop {
        match api.get(path).watch(index).await {
            Err(error)
                if attempts < ATTEMPTS
                    && error
                        .downcast_ref::<Refused>()
                        .is_none_or(|refused| refused.status.is_server_error()) =>
            {
                attempts += 1
            }
            answer => return answer,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Monitor {
    fn format(&self) -> Format {
        Format { verbose: self.verbose, ..Format::default() }
    }

    /// The exit code is 2 if something cannot be placed, and 1 if the deployment fails.
    pub(crate) async fn follow(&self, api: &Api, written: &Written) -> Result<u8> {
        if written.eval_id.is_empty() {
            return Ok(0);
        } else if self.detach {
            say!("Evaluation ID: {}", written.eval_id);
            return Ok(0);
        }
        let (eval, format) = (self.evaluation(api, &written.eval_id).await?, self.format());
        let finished =
            format!("Evaluation {:?} finished with status {:?}", format.id(&eval.id), eval.status);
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
        if eval.deployment_id.is_empty() || eval.triggered_by == "job-deregister" {
            Ok(0)
        } else {
            self.deployment(api, &eval.deployment_id).await
        }
    }

    async fn evaluation(&self, api: &Api, id: &str) -> Result<Eval> {
        let (format, path, mut index) = (self.format(), format!("evaluation/{id}"), 0);
        note("==>", format_args!("Monitoring evaluation {:?}", format.id(id)));
        let mut eval: Eval = watch(api, &path, &mut index).await?;
        note("", format_args!("Evaluation triggered by job {:?}", eval.job_id));
        while eval.status == "pending" {
            eval = watch(api, &path, &mut index).await?;
        }
        if !eval.deployment_id.is_empty() {
            note(
                "",
                format_args!("Evaluation within deployment: {:?}", format.id(&eval.deployment_id)),
            );
        }
        for alloc in api
            .get(&format!("{path}/allocations"))
            .with("task_states", false)
            .read::<Vec<Alloc>>()
            .await?
        {
            let verb = if alloc.create_index < eval.create_index { "modified" } else { "created" };
            note(
                "",
                format_args!(
                    "Allocation {:?} {verb}: node {:?}, group {:?}",
                    format.id(&alloc.id),
                    format.id(&alloc.node_id),
                    alloc.task_group
                ),
            );
        }
        note("", format_args!("Evaluation status changed: \"pending\" -> {:?}", eval.status));
        Ok(eval)
    }

    pub(crate) async fn deployment(&self, api: &Api, id: &str) -> Result<u8> {
        let (format, path, mut index, mut said) =
            (self.format(), format!("deployment/{id}"), 0, String::new());
        note("==>", format_args!("Monitoring deployment {:?}", format.id(id)));
        loop {
            let deployment: Deployment = watch(api, &path, &mut index).await?;
            if matches!(deployment.status.as_str(), "successful" | "failed" | "cancelled") {
                say!("");
                records::deployment(&deployment, &format);
                return Ok((deployment.status != "successful").into());
            }
            let groups = deployment.task_groups.iter().map(|(name, it)| {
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
