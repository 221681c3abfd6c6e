//! How deployments end and what is collected, with the scheduler and the tables together.

use drover_control::Sweep;
use drover_model::job::{Group, JobType};
use drover_model::testing::{JobBuilder, batch_job, job, node, service_job};
use drover_model::{
    AllocReport, ClientStatus, Deployment, DeploymentStatus, Drain, Eligibility, Health, JobKey,
    Period, Secret,
};
use drover_scheduler::Scheduler;
use drover_state::command::{
    ApplyPlans, DeploymentStep, DrainNode, PlanRefusal, RegisterJob, RegisterNode, ReportAllocs,
    RevertJob, SetEligibility, StepDeployment, StopAlloc, StopJob,
};

use crate::alone::Alone;

fn key() -> JobKey {
    JobKey::new("default", "it")
}

impl Alone {
    fn submit(&mut self, job: JobBuilder) {
        self.write(RegisterJob::new(job.build()));
        self.run(1);
    }

    fn deployment(&self, version: u64) -> Deployment {
        let state = self.state();
        Deployment::clone(state.deployments(..).find(|it| it.job_version == version).unwrap())
    }

    fn steer(&mut self, version: u64, step: DeploymentStep) {
        self.write(StepDeployment::new(self.deployment(version).id, step));
        self.run(1);
    }

    fn pass_health(&mut self, version: u64) {
        let verdicts = self.allocs().iter().map(|alloc| (alloc.id, true)).collect();
        self.steer(version, DeploymentStep::Judge(verdicts));
    }

    fn end_all(&mut self, status: ClientStatus) {
        for alloc in self.allocs().iter().filter(|alloc| !alloc.status.is_terminal()) {
            self.report(alloc, status);
        }
        self.run(1);
    }

    fn collect(&mut self) {
        let mut sweep = Sweep::everything(self.time(), true);
        while let Some(command) = sweep.next(&self.state()) {
            self.write(command);
        }
    }

    /// The version of each allocation that is to run.
    fn live(&self) -> Vec<u64> {
        self.allocs().iter().filter(|it| !it.is_terminal()).map(|it| it.spec.version).collect()
    }
}

#[test]
fn a_deployment_that_can_place_nothing_fails_by_its_deadline_and_reverts() {
    let reverts = |group: &mut Group| group.update.as_mut().unwrap().auto_revert = true;
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("it").group(reverts).build());
    alone.pass_health(0);
    alone.submit(service_job("it").group(reverts).resources(100, 900_000));
    alone.run(590);
    assert_eq!(alone.deployment(1).status, DeploymentStatus::Running);
    alone.run(20);
    let expected = "Failed due to progress deadline - rolling back to job version 0";
    assert_eq!((alone.deployment(1).description.as_str(), alone.live()), (expected, vec![2]));
}

#[test]
fn a_job_starts_when_room_comes_and_has_its_whole_deadline_if_that_is_in_time() {
    for (wait, status) in [(500, DeploymentStatus::Running), (700, DeploymentStatus::Failed)] {
        let mut alone = Alone::with_nodes(0);
        alone.submit(service_job("it"));
        alone.run(wait);
        alone.write(RegisterNode::new(node(1), Secret::new("secret")));
        alone.run(0);
        alone.alive.insert(node(1).id);
        alone.run(500);
        assert_eq!((alone.deployment(0).status, alone.live()), (status, vec![0]));
    }
}

#[test]
fn a_deployment_fails_at_once_when_a_failed_allocation_has_no_attempt_left() {
    let once = |group: &mut Group| {
        let policy = group.reschedule.as_mut().unwrap();
        policy.unlimited = false;
        policy.attempts = 1;
        policy.interval = Period::from_secs(3600);
    };
    for (job, attempts) in [(service_job("it").group(once), 2), (job("it", JobType::System), 1)] {
        let mut alone = Alone::with_nodes(1);
        alone.submit(job);
        for _ in 0..attempts {
            assert_eq!(alone.deployment(0).status, DeploymentStatus::Running);
            alone.end_all(ClientStatus::Failed);
            alone.run(40);
        }
        assert_eq!(alone.deployment(0).description, "Failed due to unhealthy allocations");
    }
}

#[test]
fn a_plan_from_before_a_promotion_does_not_bring_the_old_version_back() {
    let with_canary = |group: &mut Group| group.update.as_mut().unwrap().canary = 1;
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("it").build());
    alone.pass_health(0);
    let old = alone.allocs().remove(0);
    alone.submit(service_job("it").group(with_canary).env("VERSION", "1"));
    let canary = alone.allocs().into_iter().find(|alloc| alloc.canary).unwrap();
    alone.report(&canary, ClientStatus::Running);
    alone.steer(1, DeploymentStep::Judge([(canary.id, true)].into_iter().collect()));

    alone.write(StopAlloc::new(old.id));
    let state = alone.state();
    let eval = state.open_evals(&key()).next().unwrap();
    let plan = Scheduler::new().plan(&*state, eval, alone.now().wall, &mut rand::rng());
    assert_eq!(plan.placements[0].spec.version, 0);
    alone.write(StepDeployment::new(alone.deployment(1).id, DeploymentStep::Promote(Vec::new())));
    let mut plans = ApplyPlans::default();
    plans.push(plan, Vec::new());
    assert_eq!(alone.write(plans).refused_plans, [(eval.id, PlanRefusal::DeploymentChanged)]);
    alone.run(1);
    assert_eq!(alone.live(), [1]);
}

#[test]
fn a_paused_deployment_succeeds_once_all_are_healthy() {
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("it").build());
    alone.steer(0, DeploymentStep::Pause);
    alone.pass_health(0);
    assert_eq!(alone.deployment(0).status, DeploymentStatus::Successful);
}

#[test]
fn only_the_finished_work_of_earlier_versions_is_collected() {
    for kind in [JobType::Batch, JobType::SysBatch] {
        let mut alone = Alone::with_nodes(1);
        alone.submit(job("it", kind).env("RUN", "first"));
        alone.end_all(ClientStatus::Complete);
        // The second group keeps the job alive.
        let second = job("it", kind).with(|job| {
            job.groups.push(job.groups[0].clone());
            job.groups[1].name = "other".into();
        });
        alone.submit(second.clone());
        let done = alone.allocs().into_iter().find(|alloc| !alloc.is_terminal()).unwrap();
        alone.report(&done, ClientStatus::Complete);
        alone.collect();
        alone.submit(second);
        assert_eq!(Vec::from_iter(alone.allocs().iter().map(|it| it.spec.version)), [1, 1]);
        assert_eq!(alone.live(), [1]);
    }
}

#[test]
fn a_sysbatch_job_runs_again_for_other_tasks_or_after_a_stop_but_not_for_a_change_in_place() {
    let sweep = |priority| job("it", JobType::SysBatch).with(|job| job.priority = priority);
    let mut alone = Alone::with_nodes(2);
    alone.submit(sweep(50));
    alone.report(&alone.allocs()[0], ClientStatus::Complete);
    alone.submit(sweep(51));
    alone.collect();
    alone.submit(sweep(51));
    assert_eq!(alone.live(), [1]);

    alone.end_all(ClientStatus::Complete);
    alone.write(StopJob::new(key()));
    alone.run(1);
    alone.submit(sweep(51));
    assert_eq!(alone.live(), [3, 3]);
    alone.end_all(ClientStatus::Complete);
    alone.submit(sweep(51).env("AGAIN", "yes"));
    assert_eq!(alone.live(), [4, 4]);
}

#[test]
fn work_that_was_cut_off_runs_again_once_its_job_is_submitted_again() {
    for (kind, is_drained) in
        [(JobType::Batch, true), (JobType::SysBatch, true), (JobType::SysBatch, false)]
    {
        let mut alone = Alone::with_nodes(1);
        alone.start(job("it", kind).build());
        if is_drained {
            let drain = Drain { deadline: Some(Period::from_secs(1)), ..Drain::default() };
            alone.write(DrainNode::new(node(1).id, Some(drain)));
        } else {
            alone.write(StopAlloc::new(alone.allocs()[0].id));
        }
        alone.run(5);
        alone.end_all(ClientStatus::Complete);
        let back = DrainNode { mark_eligible: true, ..DrainNode::new(node(1).id, None) };
        alone.write(back);
        alone.run(1);
        assert!(alone.live().is_empty());
        alone.submit(job("it", kind));
        assert_eq!(alone.live(), [0]);
    }
}

#[test]
fn a_revert_to_what_the_job_already_is_runs_nothing_again() {
    let mut alone = Alone::with_nodes(1);
    for run in ["first", "second", "first"] {
        alone.submit(batch_job("it").env("RUN", run));
        alone.end_all(ClientStatus::Complete);
    }
    alone.write(RevertJob::new(key(), 0));
    alone.run(1);
    assert_eq!(
        (alone.state().job(&key()).unwrap().current.spec.version, alone.live()),
        (2, vec![])
    );
}

#[test]
fn a_spared_copy_goes_when_it_turns_out_unhealthy_after_all_deployments_have_ended() {
    let mut alone = Alone::with_nodes(1);
    alone.start(service_job("it").count(2).build());
    let spared = alone.allocs().into_iter().find(|alloc| alloc.index == 1).unwrap();
    alone.submit(service_job("it").count(1).env("VERSION", "1"));
    alone.steer(1, DeploymentStep::Fail("by an operator".into()));
    assert!(!alone.state().alloc(spared.id).unwrap().is_terminal());
    let mut report = AllocReport::new(&spared, ClientStatus::Running);
    report.deployment_id = spared.deployment_id;
    report.health = Some(Health::new(false, alone.now().wall));
    alone.write(ReportAllocs::new(spared.node_id, vec![report]));
    alone.run(1);
    assert!(alone.state().alloc(spared.id).unwrap().is_terminal());
}

#[test]
fn a_healthy_canary_that_ends_gives_its_replacement_the_whole_progress_deadline() {
    for has_room in [true, false] {
        let mut alone = Alone::with_nodes(1);
        alone.start(service_job("it").build());
        alone.pass_health(0);
        let with_canary = |group: &mut Group| group.update.as_mut().unwrap().canary = 1;
        alone.submit(service_job("it").env("VERSION", "1").group(with_canary));
        let canary = alone.allocs().into_iter().find(|alloc| alloc.canary).unwrap();
        alone.steer(1, DeploymentStep::Judge(vec![(canary.id, true)]));
        alone.run(3600);

        if !has_room {
            alone.write(SetEligibility::new(canary.node_id, Eligibility::Ineligible));
        }
        alone.write(StopAlloc::new(canary.id));
        alone.run(1);
        alone.report(&canary, ClientStatus::Complete);
        alone.run(590);
        assert_eq!(alone.deployment(1).status, DeploymentStatus::Running);
        alone.run(20);
        assert_eq!(alone.deployment(1).status, DeploymentStatus::Failed);
    }
}
