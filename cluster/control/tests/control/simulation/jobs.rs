//! The jobs of a run.

use drover_model::job::{DelayFunction, Group, JobType, Reconcile};
use drover_model::testing::{JobBuilder, job};
use drover_model::{Job, Period};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

pub(super) const PROGRESS_DEADLINE: Period = Period::from_secs(25);
/// How often the periodic jobs are due.
pub(super) const LAUNCH_PERIOD: Period = Period::from_secs(30);

/// The ids of the jobs that operations choose from.
pub(super) const IDS: [&str; 9] =
    ["web", "api", "single", "pinned", "agent", "crunch", "sweep", "cron", "task"];

/// A service that no operation touches, whose tasks never fail, and that nothing can preempt.
pub(super) fn steady() -> Job {
    let service = job("steady", JobType::Service).count(2).resources(100, 200);
    service.without_deployments().with(|job| job.priority = 100).build()
}

pub(super) fn is_steady(job: &Job) -> bool {
    job.id.as_str() == "steady"
}

/// No node has this many megabytes.
const TOO_MUCH_MEMORY: u32 = 1_000_000;

/// Whether its allocations run, but never turn healthy.
pub(super) fn is_sick(job: &Job) -> bool {
    job.groups[0].tasks[0].env.contains_key("SICK")
}

/// Some version of the job `id`.
pub(super) fn draw(id: &str, rng: &mut SmallRng) -> Job {
    let builder = match id {
        "web" => service(id, rng).static_port("http", 80),
        "api" => service(id, rng).dynamic_port("http"),
        "single" => service(id, rng).count(rng.random_range(1..=2)).group(|group| {
            let disconnect = group.disconnect.insert(Default::default());
            disconnect.stop_on_client_after = Some(Period::from_secs(rng.random_range(2..15)));
        }),
        "pinned" => service(id, rng).count(2).group(two_tasks_with_cores),
        "agent" => job(id, JobType::System),
        "crunch" => job(id, JobType::Batch).count(rng.random_range(1..=3)),
        "sweep" => job(id, JobType::SysBatch),
        "cron" => job(id, JobType::SysBatch)
            .with(|job| job.periodic.get_or_insert_default().cron = "*/30 * * * * * *".into()),
        _ => job(id, JobType::Batch).with(|job| job.parameterized = Some(Default::default())),
    };
    let memory = match id {
        "cron" => 50,
        "api" if rng.random_ratio(1, 8) => TOO_MUCH_MEMORY,
        _ => rng.random_range(1..=3) * 300,
    };
    let time_to_stop = Period::from_secs(*[0, 1, 4, 12, 40].choose(rng).unwrap());
    let builder = builder.env("VERSION", &rng.random_range(0..2).to_string()).task(|task| {
        task.kill_timeout = time_to_stop;
        task.resources.memory_mb = memory;
    });
    let mut job = builder.with(|job| job.priority = rng.random_range(1..=3) * 20).build();
    job.groups.iter_mut().for_each(|group| quicken(group, rng));
    job
}

/// Changes `job` a little, so that some updates are in place.
pub(super) fn touch(job: &mut Job, rng: &mut SmallRng) {
    let group = &mut job.groups[0];
    let fence = group.disconnect.as_mut().and_then(|terms| terms.stop_on_client_after.as_mut());
    if let Some(period) = fence {
        *period = Period::from_secs(rng.random_range(2..40));
    }
    if !group.job_anti_affinities.is_empty() && rng.random() {
        group.job_anti_affinities.pop();
    }
    match rng.random_range(0..3) {
        0 => group.tasks.reverse(),
        1 => group.shutdown_delay = Some(Period::from_millis(rng.random_range(0..1000))),
        _ => group.tasks[0].kill_timeout = Period::from_secs(rng.random_range(0..5)),
    }
}

fn service(id: &str, rng: &mut SmallRng) -> JobBuilder {
    let mut builder = job(id, JobType::Service).count(rng.random_range(1..=3));
    if rng.random_ratio(1, 6) {
        builder = builder.env("SICK", "yes");
    }
    builder.group(|group| {
        let update = group.update.get_or_insert_default();
        update.max_parallel = rng.random_range(0..=2);
        update.auto_revert = rng.random();
        if update.max_parallel > 0 && rng.random_ratio(1, 3) {
            update.canary = 1;
            update.auto_promote = rng.random();
        }
        if rng.random() {
            let disconnect = group.disconnect.get_or_insert_default();
            disconnect.lost_after = Period::from_secs(rng.random_range(5..60));
            disconnect.replace = rng.random_ratio(2, 3);
            let ways = [Reconcile::BestScore, Reconcile::KeepOriginal, Reconcile::KeepReplacement];
            disconnect.reconcile = *ways.choose(rng).unwrap();
        }
    })
}

fn two_tasks_with_cores(group: &mut Group) {
    group.tasks[0].resources.cpu_mhz = 0;
    group.tasks[0].resources.cores = 1;
    let mut second = group.tasks[0].clone();
    second.name = "second".into();
    group.tasks.push(second);
}

/// Shortens the waits to fit a run.
fn quicken(group: &mut Group, rng: &mut SmallRng) {
    if let Some(update) = &mut group.update {
        update.progress_deadline = PROGRESS_DEADLINE;
    }
    if let Some(reschedule) = &mut group.reschedule {
        reschedule.unlimited = true;
        reschedule.attempts = 0;
        reschedule.delay_function = DelayFunction::Constant;
        reschedule.delay = Period::from_secs(rng.random_range(0..8));
    }
}
