//! Applying commands to the tables, and writing and reading a snapshot of them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_model::{
    AllocReport, Allocation, ClientStatus, RequestId, Secret, TaskEvent, TaskEventKind, TaskState,
    Timestamp,
};
use drover_scheduler::Snapshot;
use drover_state::command::{ApplyPlans, RegisterJob, RegisterNode, ReportAllocs};
use drover_state::{Applied, Command, Request, State, Writer};

use super::world::{self, World};
use crate::trial::{Trial, millis, timed};

/// Applies a command and shows it to readers, and adds the time to `spent`.
fn apply(
    writer: &mut Writer,
    trial: &mut Trial<'_>,
    spent: &mut Duration,
    command: impl Into<Command>,
) -> Result<Applied> {
    let request = Request::new(RequestId::random(&mut trial.rng), Timestamp::now(), command);
    let (applied, time) = timed(|| writer.apply(request));
    *spent += time;
    Ok(applied?)
}

fn started(alloc: &Allocation) -> AllocReport {
    let mut report = AllocReport::default();
    let mut task = TaskState::new("main");
    task.events = [TaskEventKind::Received, TaskEventKind::Setup, TaskEventKind::Started]
        .map(|kind| TaskEvent::new(Timestamp::now(), kind))
        .into();
    report.id = alloc.id;
    report.status = ClientStatus::Running;
    report.tasks = vec![task];
    report
}

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut world = World::new(trial);
    let mut writer = Writer::new();
    let jobs = trial.size(200, 2);
    let [mut joining, mut registering, mut placing, mut reporting] = [Duration::ZERO; 4];
    for node in world.state.nodes() {
        apply(
            &mut writer,
            trial,
            &mut joining,
            RegisterNode::new((**node).clone(), Secret::new("secret")),
        )?;
    }
    for number in 0..jobs {
        let job = world::job(number, 1000).build();
        let registered =
            apply(&mut writer, trial, &mut registering, RegisterJob::new(job.clone()))?;
        let state = writer.store().snapshot();
        let (spec, eval) = state
            .job(&job.key())
            .map(|record| &record.current.spec)
            .zip(state.eval(registered.evals[0]))
            .context("the job was not stored")?;
        // The scheduler's own state numbers its writes in its own way.
        let drafted = world.state.register(job);
        let mut plan =
            world.scheduler.plan(&world.state, &drafted, Timestamp::now(), &mut trial.rng);
        plan.eval.id = eval.id;
        plan.job_index = spec.index;
        plan.placements.iter_mut().for_each(|alloc| alloc.spec = spec.clone());
        let mut plans = ApplyPlans::default();
        plans.push(plan, Vec::new());
        drop(state);
        ensure!(
            apply(&mut writer, trial, &mut placing, plans)?.refused_plans.is_empty(),
            "a plan was refused"
        );
        trial.progress("job", number, jobs);
    }
    for node in world.state.nodes() {
        let reports =
            writer.store().snapshot().node_allocs(node.id).map(|alloc| started(alloc)).collect();
        apply(&mut writer, trial, &mut reporting, ReportAllocs::new(node.id, reports))?;
    }
    let state = writer.store().snapshot();
    let allocs = f64::from(jobs * 1000);
    let mut snapshot = Vec::new();
    let (written, writing) = timed(|| state.write_snapshot(&mut snapshot));
    written?;
    let (restored, reading) = timed(|| State::read_snapshot(&snapshot[..]));
    ensure!(restored?.allocs().eq(state.allocs()), "the snapshot has changed an allocation");
    ensure!(
        state.allocs().filter(|alloc| alloc.status == ClientStatus::Running).count() as f64
            == allocs,
        "not all are running"
    );

    trial.figure("Registering a job", millis(registering / jobs), "ms");
    for (name, time) in [
        ("Placing allocations", placing),
        ("Recording them as running", reporting),
        ("Writing them to a snapshot", writing),
        ("Reading them from it", reading),
    ] {
        trial.figure(name, allocs / time.as_secs_f64(), "a second");
    }
    trial.figure("The snapshot, for each", snapshot.len() as f64 / allocs, "bytes");
    Ok(())
}
