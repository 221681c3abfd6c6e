//! Jobs and groups that wait for others.

use std::sync::Arc;

use drover_control::Sweep;
use drover_model::job::{AwaitedStatus, Dependency, JobType};
use drover_model::testing::{JobBuilder, batch_job, job, service_job};
use drover_model::{
    AllocReport, Allocation, ClientStatus, DeploymentStatus, Health, Job, JobKey, JobStatus,
    Period, RunOutcome, RunState,
};
use drover_state::command::{
    DispatchJob, LaunchPeriodic, RegisterJob, ReportAllocs, RestartFailed, StopJob,
};

use crate::alone::{Alone, JUMPS};

use AwaitedStatus::{Ended, Failed};

fn key(id: &str) -> JobKey {
    JobKey::new("default", id)
}

fn once(id: &str) -> JobBuilder {
    batch_job(id).group(|group| group.reschedule = Some(Default::default()))
}

fn after(builder: JobBuilder, id: &str, status: Option<AwaitedStatus>) -> Job {
    let mut dependency = Dependency::on_job(id);
    dependency.status = status;
    builder.with(|job| job.dependencies.push(dependency)).build()
}

/// Each step has its name, and the step and the status that it waits for.
fn pipeline(builder: JobBuilder, steps: &[(&str, &str, Option<AwaitedStatus>)]) -> Job {
    let mut job = builder.build();
    let model = job.groups.remove(0);
    for &(name, earlier, status) in steps {
        let group = job.groups.push_mut(model.clone());
        group.name = name.into();
        if !earlier.is_empty() {
            group.dependencies.push_mut(Dependency::on_group(earlier)).status = status;
        }
    }
    job
}

impl Alone {
    fn register(&mut self, job: Job) {
        self.write(RegisterJob::new(job));
        self.run(0);
    }

    fn not_ended(&self) -> Vec<Arc<Allocation>> {
        self.allocs().into_iter().filter(|alloc| !alloc.is_terminal()).collect()
    }

    fn live_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.not_ended().iter().map(|alloc| alloc.name()));
        names.sort();
        names
    }

    fn end(&mut self, name: &str, status: ClientStatus) {
        let alloc = self.not_ended().into_iter().find(|alloc| alloc.name() == name).expect(name);
        self.report(&alloc, status);
        self.run(0);
    }

    fn make_healthy(&mut self, name: &str) {
        let alloc = self.not_ended().into_iter().find(|alloc| alloc.name() == name).expect(name);
        let mut report = AllocReport::new(&alloc, ClientStatus::Running);
        report.health = Some(Health::new(true, self.now().wall));
        report.deployment_id = alloc.deployment_id;
        self.write(ReportAllocs::new(alloc.node_id, vec![report]));
        self.run(0);
    }

    fn outcome(&self, id: &str) -> (RunState, String) {
        let state = self.state();
        let progress = state.progress(state.job(&key(id)).unwrap());
        (progress.state, progress.cause)
    }

    fn deployment_status(&self, id: &str) -> DeploymentStatus {
        self.state().job_deployments(&key(id)).next().unwrap().status
    }
}

#[test]
fn a_met_dependency_outlasts_an_election_and_the_collection_of_its_job() {
    let mut alone = Alone::with_nodes(1);
    let mut load = after(once("load"), "extract", None);
    load.dependencies.push(Dependency::on_job("late"));
    alone.register(load);
    alone.register(once("extract").count(2).build());
    alone.end("extract.web[0]", ClientStatus::Complete);
    alone.end("extract.web[1]", ClientStatus::Complete);
    let mut sweep = Sweep::everything(alone.time(), true);
    while let Some(command) = sweep.next(&alone.state()) {
        alone.write(command);
    }
    assert!(alone.state().job(&key("extract")).is_none());
    assert_eq!(alone.state().job(&key("load")).unwrap().status, JobStatus::Pending);
    assert_eq!(alone.outcome("load"), (RunState::Waiting, "waits for job \"late\"".into()));

    alone.elect(0);
    alone.register(once("late").build());
    assert_eq!(alone.live_names(), ["late.web[0]"]);
    alone.end("late.web[0]", ClientStatus::Complete);
    assert_eq!(alone.live_names(), ["load.web[0]"]);
}

#[test]
fn only_the_last_attempt_fails_a_chain_and_starts_what_waits_for_failure() {
    let mut alone = Alone::with_nodes(1);
    alone.register(batch_job("risky").build());
    alone.register(after(once("next"), "risky", None));
    alone.register(after(once("last"), "next", None));
    alone.register(after(job("alarm", JobType::SysBatch), "risky", Some(Failed)));
    alone.end("risky.web[0]", ClientStatus::Failed);
    alone.run(6);
    assert_eq!(alone.live_names(), ["risky.web[0]"]);

    alone.end("risky.web[0]", ClientStatus::Failed);
    assert_eq!(alone.live_names(), ["alarm.web[0]"]);
    let cause = "job \"next\" has failed: job \"risky\" has failed: risky.web[0] is failed";
    assert_eq!(alone.outcome("last"), (RunState::Failed, cause.into()));
    assert_eq!(alone.state().job(&key("last")).unwrap().status, JobStatus::Dead);
}

#[test]
fn a_purge_fails_what_needs_success_and_counts_as_an_end() {
    let mut alone = Alone::with_nodes(1);
    alone.register(once("first").build());
    alone.register(after(once("next"), "first", None));
    alone.register(after(once("tidy"), "first", Some(Ended)));
    alone.write(StopJob { purge: true, ..StopJob::new(key("first")) });
    alone.run(0);
    assert_eq!(alone.live_names(), ["tidy.web[0]"]);
    assert_eq!(alone.outcome("next").1, "job \"first\" was stopped: it was purged");
}

#[test]
fn a_timeout_takes_its_time_however_the_date_jumps() {
    for (what, jump) in JUMPS {
        let mut alone = Alone::with_nodes(1);
        let mut job = after(once("patient"), "absent", None);
        job.dependencies[0].timeout = Some(Period::from_secs(100));
        alone.register(job.clone());
        alone.run(40);
        jump(&mut alone);
        alone.run(50);
        assert_eq!(alone.outcome("patient").0, RunState::Waiting, "{what}");
        alone.run(25);
        let (state, cause) = alone.outcome("patient");
        assert!(state == RunState::Failed && cause.contains("gave up"), "{what}: {cause}");

        alone.register(job);
        assert_eq!(alone.outcome("patient").0, RunState::Waiting, "{what}");
    }
}

#[test]
fn a_restart_runs_the_failed_step_and_those_after_it() {
    let mut alone = Alone::with_nodes(1);
    let steps = [
        ("split", "", None),
        ("map", "split", None),
        ("join", "map", None),
        ("alarm", "map", Some(Failed)),
        ("tidy", "map", Some(Ended)),
    ];
    let mut flow = pipeline(once("flow"), &steps);
    flow.groups[1].count = 2;
    alone.register(flow);
    alone.end("flow.split[0]", ClientStatus::Complete);
    alone.end("flow.map[0]", ClientStatus::Complete);
    alone.end("flow.map[1]", ClientStatus::Failed);
    alone.end("flow.alarm[0]", ClientStatus::Complete);
    alone.end("flow.tidy[0]", ClientStatus::Complete);
    assert_eq!(alone.outcome("flow"), (RunState::Failed, "flow.map[1] is failed".into()));

    alone.write(RestartFailed::new(key("flow")));
    alone.run(0);
    assert_eq!(alone.live_names(), ["flow.map[1]"]);
    alone.end("flow.map[1]", ClientStatus::Complete);
    assert_eq!(alone.live_names(), ["flow.join[0]", "flow.tidy[0]"]);
    alone.end("flow.join[0]", ClientStatus::Complete);
    alone.end("flow.tidy[0]", ClientStatus::Complete);
    assert_eq!(alone.outcome("flow").0, RunState::Complete);
}

#[test]
fn a_group_that_waits_keeps_its_whole_progress_deadline() {
    let mut alone = Alone::with_nodes(1);
    let mut shop = pipeline(service_job("shop"), &[("db", "", None), ("web", "db", None)]);
    shop.dependencies.push(Dependency::on_job("migrate"));
    alone.register(shop);
    alone.run(900);
    alone.register(once("migrate").build());
    alone.end("migrate.web[0]", ClientStatus::Complete);
    alone.run(590);
    assert_eq!(alone.live_names(), ["shop.db[0]"]);
    alone.make_healthy("shop.db[0]");
    alone.run(590);
    assert_eq!(alone.deployment_status("shop"), DeploymentStatus::Running);

    alone.register(after(once("probe"), "shop", None));
    assert_eq!(alone.outcome("probe").0, RunState::Waiting);
    alone.make_healthy("shop.web[0]");
    assert_eq!(alone.deployment_status("shop"), DeploymentStatus::Successful);
    assert_eq!(alone.live_names(), ["probe.web[0]", "shop.db[0]", "shop.web[0]"]);
}

#[test]
fn a_version_that_cannot_start_fails_its_deployment_and_leaves_the_old_one_running() {
    let mut alone = Alone::with_nodes(1);
    alone.register(service_job("shop").build());
    alone.make_healthy("shop.web[0]");
    alone.register(after(service_job("shop").env("VERSION", "2"), "migrate", None));
    alone.register(once("migrate").build());
    alone.end("migrate.web[0]", ClientStatus::Failed);
    assert_eq!(alone.deployment_status("shop"), DeploymentStatus::Failed);
    assert_eq!(Vec::from_iter(alone.not_ended().iter().map(|it| it.spec.version)), [0]);
}

#[test]
fn the_newest_run_counts_or_else_the_first_to_come() {
    let mut alone = Alone::with_nodes(1);
    alone.register(once("task").with(|job| job.parameterized = Some(Default::default())).build());
    alone.register(after(once("early"), "task", None));
    let [first, second] =
        [(); 2].map(|()| alone.write(DispatchJob::new(key("task"))).child.unwrap());
    alone.register(after(once("late"), "task", None));
    alone.end(&format!("{second}.web[0]"), ClientStatus::Failed);
    alone.end(&format!("{first}.web[0]"), ClientStatus::Complete);
    assert_eq!(alone.live_names(), ["early.web[0]"]);
    assert_eq!(alone.outcome("late").0, RunState::Failed);
}

#[test]
fn a_periodic_run_that_cannot_start_is_listed_as_failed() {
    let mut alone = Alone::with_nodes(1);
    let yearly =
        once("report").with(|it| it.periodic.get_or_insert_default().cron = "0 0 1 6 *".into());
    alone.register(after(yearly, "extract", None));
    alone.register(once("extract").build());
    alone.write(LaunchPeriodic::forced(key("report")));
    alone.run(0);
    alone.end("extract.web[0]", ClientStatus::Failed);
    let state = alone.state();
    let run = &state.job(&key("report")).unwrap().past_runs[0];
    assert!(run.outcome == RunOutcome::Failed && run.cause.contains("extract"), "{run:?}");
}

#[test]
fn a_run_that_was_purged_before_it_had_room_meets_no_dependency() {
    let mut alone = Alone::with_nodes(0);
    let yearly = |it: &mut Job| it.periodic.get_or_insert_default().cron = "0 0 1 6 *".into();
    alone.register(once("extract").with(yearly).build());
    let run = alone.write(LaunchPeriodic::forced(key("extract"))).child.unwrap();
    alone.run(0);
    alone.write(StopJob { purge: true, ..StopJob::new(key(run.as_str())) });
    alone.register(after(once("load"), "extract", None));
    assert_eq!(alone.outcome("load"), (RunState::Failed, format!("job \"{run}\" was stopped")));
}

#[test]
fn a_circle_is_found_with_its_members() {
    let mut alone = Alone::with_nodes(1);
    alone.register(after(once("a"), "b", None));
    alone.register(after(once("b"), "c", None));
    assert_eq!(
        alone.state().dependency_circle(&after(once("c"), "a", None)).unwrap(),
        ["c", "a", "b"]
    );
    assert_eq!(alone.state().dependency_circle(&after(once("d"), "a", None)), None);

    let steps = [("x", "y", None), ("y", "z", None), ("z", "y", None)];
    let found = pipeline(once("flow"), &steps).validate();
    assert!(found[0].message.ends_with("circle: \"y\" -> \"z\" -> \"y\""), "{found:?}");
}
