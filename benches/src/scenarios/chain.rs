//! Chains of real steps: how soon each begins once the one before has ended.

use std::sync::Arc;

use anyhow::{Result, ensure};
use drover_model::job::Dependency;
use drover_model::{Job, testing};
use drover_rpc::calls::{ListNodes, Listing, RegisterJob};

use super::rig::{Rig, block_on};
use crate::report::Aim;
use crate::trial::{Trial, quantile};

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    block_on(chains(trial))
}

async fn chains(trial: &mut Trial<'_>) -> Result<()> {
    let steps = trial.size(100, 3) as usize;
    let rig = Rig::start(trial, 1, 1, "").await?;
    let servers = rig.leader().peer();
    let _client = rig.start_client()?;
    rig.until("the client", async || {
        let nodes = servers.call(ListNodes::new(Listing::default())).await?;
        Ok(nodes.iter().any(|it| it.datacenter == "real" && it.is_schedulable()).then_some(()))
    })
    .await?;
    for (of, as_jobs) in [("groups", false), ("jobs", true)] {
        // Each task notes the time itself, so a gap has the whole way from one process to the next.
        let diary = rig.folder(of);
        let step = |number: usize| {
            let script = format!("echo {number} $(/bin/date +%s%N) >> {}", diary.display());
            testing::batch_job(&format!("{of}-{number}"))
                .script(&script)
                .with(|job| job.datacenters = vec!["real".into()])
                .group(|group| group.name = format!("{of}-{number}"))
                .build()
        };
        let mut jobs: Vec<Job> = (0..steps).map(step).collect();
        for (job, before) in jobs[1..].iter_mut().zip(0..) {
            let before = format!("{of}-{before}");
            match as_jobs {
                true => job.dependencies.push(Dependency::on_job(before)),
                false => job.groups[0].dependencies.push(Dependency::on_group(before)),
            }
        }
        if !as_jobs {
            let later = jobs.split_off(1);
            jobs[0].groups.extend(later.into_iter().flat_map(|job| job.groups));
        }
        // The first comes last, so that all wait before any runs.
        for job in jobs.into_iter().rev() {
            servers.call(RegisterJob::new(Arc::new(job))).await?;
        }
        let notes = rig
            .until("the last step", async || {
                let notes = std::fs::read_to_string(&diary).unwrap_or_default();
                Ok((notes.matches('\n').count() >= steps).then_some(notes))
            })
            .await?;
        let mut times = Vec::new();
        for (number, line) in notes.lines().enumerate() {
            let (step, time) = line.split_once(' ').unwrap_or_default();
            ensure!(step == number.to_string(), "step {step} has run in place of step {number}");
            times.push(time.parse::<i64>()?);
        }
        let mut gaps = Vec::from_iter(times.windows(2).map(|it| (it[1] - it[0]) as f64 / 1e6));
        trial.figure(format!("From step to step of {of}, median"), quantile(&mut gaps, 0.5), "ms");
        *trial.figure(
            format!("From step to step of {of}, longest"),
            quantile(&mut gaps, 1.0),
            "ms",
        ) = Aim::AtMost(20.0);
    }
    Ok(())
}
