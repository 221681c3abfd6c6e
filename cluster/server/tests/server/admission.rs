//! Jobs on their way in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use drover_model::{
    DeploymentStatus, Diagnostic, Job, JobKey, RequestId, ScaleEvent, Timestamp, testing,
};
use drover_rpc::Options;
use drover_rpc::calls::{
    DeploymentAction, DispatchJob, ForceLaunch, GetJob, MarkStable, PlanJob, RegisterJob,
    RevertJob, ScaleJob, UpdateDeployment,
};
use drover_server::{Admission, Server};
use drover_state::State;

use crate::harness::{start, start_with, until};

struct Billing;

impl Admission for Billing {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        job.meta.insert("billed".into(), "yes".into());
        Vec::from_iter((job.priority > 80).then(|| Diagnostic::error("that priority costs extra")))
    }
}

#[tokio::test]
async fn an_embedders_step_changes_or_refuses_a_job() {
    let server = start_with(Server::builder().admission(Billing), "only", |_| {}).await;
    let (peer, job) = (server.peer(), |priority| {
        testing::service_job("web").with(|job| job.priority = priority).build()
    });
    peer.call(RegisterJob::new(job(50).into())).await.unwrap();
    assert_eq!(
        peer.call(RegisterJob::new(job(90).into())).await.unwrap_err().to_string(),
        "that priority costs extra"
    );
    let stored = peer.call(GetJob::new(job(50).key())).await.unwrap().unwrap();
    assert_eq!((stored.job().priority, stored.job().meta["billed"].as_str()), (50, "yes"));
}

/// Adds a sidecar each time that it runs, caps counts and priorities, and can be told to refuse all.
#[derive(Clone, Default)]
struct Platform {
    is_frozen: Arc<AtomicBool>,
    refusals: Arc<AtomicUsize>,
}

impl Admission for Platform {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        job.priority = job.priority.min(60);
        for group in &mut job.groups {
            let mut sidecar = group.tasks[0].clone();
            sidecar.name = "sidecar".into();
            group.tasks.push(sidecar);
            group.count = group.count.min(5);
        }
        let is_frozen = self.is_frozen.load(Ordering::SeqCst);
        self.refusals.fetch_add(is_frozen.into(), Ordering::SeqCst);
        Vec::from_iter(is_frozen.then(|| Diagnostic::error("changes are frozen")))
    }
}

fn key(id: &str) -> JobKey {
    JobKey::new("default", id)
}

fn scale(id: &str, count: u32) -> ScaleJob {
    let mut event = ScaleEvent::default();
    event.group.clone_from(&testing::batch_job(id).build().groups[0].name);
    event.count = Some(count);
    ScaleJob::new(key(id), event)
}

fn periodic(id: &str, cron: &str) -> Job {
    testing::batch_job(id)
        .with(|job| job.periodic.get_or_insert_default().cron = cron.into())
        .build()
}

#[tokio::test]
async fn an_embedders_step_judges_every_new_version_and_changes_none_twice() {
    let platform = Platform::default();
    let server = start_with(Server::builder().admission(platform.clone()), "only", |_| {}).await;
    let peer = server.peer();
    let called =
        testing::batch_job("called").with(|job| job.parameterized = Some(Default::default()));
    for job in [testing::batch_job("work").build(), called.build(), periodic("timed", "@yearly")] {
        peer.call(RegisterJob::new(job.into())).await.unwrap();
    }
    let each_way = async |count: u32| {
        [
            peer.call(scale("work", count)).await,
            peer.call(RevertJob::new(key("work"), 0)).await,
            peer.call(DispatchJob::new(key("called"))).await,
            peer.call(ForceLaunch::new(key("timed"))).await,
        ]
        .map(|outcome| outcome.err().map(|error| error.to_string()))
    };
    assert_eq!(each_way(3).await, [None, None, None, None]);
    let state = server.store().snapshot();
    let versions = state.jobs(..).flat_map(|record| record.versions());
    let tasks: Vec<_> = versions.map(|version| version.spec.job.groups[0].tasks.len()).collect();
    assert_eq!(tasks, [2; 7]);

    let over_the_cap = peer.call(scale("work", 6)).await.unwrap_err();
    assert!(over_the_cap.to_string().contains("a count of at most 5"), "{over_the_cap}");
    let urgent = DispatchJob { priority: Some(90), ..DispatchJob::new(key("called")) };
    assert!(peer.call(urgent).await.unwrap_err().to_string().contains("a priority of at most 60"));

    // A revert to what the job already is would make no version.
    peer.call(scale("work", 2)).await.unwrap();
    platform.is_frozen.store(true, Ordering::SeqCst);
    assert_eq!(each_way(4).await, [(); 4].map(|()| Some("changes are frozen".to_owned())));
    peer.call(scale("work", 0)).await.unwrap();
}

#[tokio::test]
async fn a_request_that_is_sent_again_gets_its_first_answer() {
    let server = start("only", |_| {}).await;
    let peer = server.peer();
    for count in [1, 2] {
        let job = testing::batch_job("work").count(count).build();
        peer.call(RegisterJob::new(job.into())).await.unwrap();
    }
    let revert = RevertJob { job: key("work"), version: 0, expected_version: Some(1) };
    let mut options = Options::default();
    options.request = Some(RequestId::from_u128(7));
    let first = peer.ask(revert.clone(), options.clone()).await.unwrap().reply;
    assert_eq!(peer.ask(revert, options).await.unwrap().reply.index, first.index);
}

#[tokio::test]
async fn a_refusal_stays_out_of_a_log_that_an_older_server_would_apply_differently() {
    let platform = Platform::default();
    let builder = Server::builder().admission(platform.clone());
    let server = start_with(builder, "old", |config| config.version = "0.1.0".into()).await;
    let peer = server.peer();
    for count in [0, 1] {
        let job = testing::service_job("web").count(count);
        let job = job.group(|group| group.update.get_or_insert_default().auto_revert = true);
        peer.call(RegisterJob::new(job.build().into())).await.unwrap();
    }
    peer.call(MarkStable::new(key("web"), 0, true)).await.unwrap();
    peer.call(RegisterJob::new(periodic("tick", "* * * * * * *").into())).await.unwrap();
    let deployment = || server.store().snapshot().job_deployments(&key("web")).next().cloned();
    until(async || deployment().map(|found| found.job_version), Some(1)).await;
    let fail = UpdateDeployment::new(deployment().unwrap().id, DeploymentAction::Fail);

    platform.is_frozen.store(true, Ordering::SeqCst);
    until(async || platform.refusals.load(Ordering::SeqCst) > 0, true).await;
    let tick = || server.store().snapshot().job(&key("tick")).unwrap().clone();
    let last_launch = tick().last_launch;
    until(async || platform.refusals.load(Ordering::SeqCst) > 1, true).await;
    assert_eq!((tick().last_launch, tick().past_runs.len()), (last_launch, 0));
    let refusal = peer.call(fail.clone()).await.unwrap_err().to_string();
    assert!(
        refusal.contains("changes are frozen") && refusal.ends_with("old has 0.1.0"),
        "{refusal}"
    );
    assert_eq!(deployment().unwrap().status, DeploymentStatus::Running);

    platform.is_frozen.store(false, Ordering::SeqCst);
    assert_eq!(peer.call(fail).await.unwrap().reverted_to, Some(0));
}

#[tokio::test]
async fn schedules_are_read_as_nomad_reads_them() {
    let server = start("only", |_| {}).await;
    let next = async |cron: &str, zone: &str| {
        let job = testing::batch_job("cron").with(|job| {
            let periodic = job.periodic.get_or_insert_default();
            periodic.cron = cron.into();
            periodic.time_zone = zone.into();
        });
        server
            .peer()
            .call(PlanJob::new(job.build().into()))
            .await
            .map(|plan| plan.next_launch.map(Timestamp::as_secs))
            .map_err(|error| error.to_string())
    };
    const NEW_YEAR_2099: i64 = 4_070_908_800;
    assert_eq!(next("30 2 1 1 * 2099", "UTC").await, Ok(Some(NEW_YEAR_2099 + 9000)));
    assert_eq!(
        next("15 0 0 L JAN ? 2099", "UTC").await,
        Ok(Some(NEW_YEAR_2099 + 30 * 86_400 + 15))
    );
    assert_eq!(next("0 0 1 1 * 2099", "Asia/Tokyo").await, Ok(Some(NEW_YEAR_2099 - 9 * 3600)));
    assert_eq!(next("0 0 1 1 * 2001", "UTC").await, Ok(None));
    for cron in [
        "@daily",
        "@hourly",
        "@annually",
        "0/3 * * * * * *",
        "*/5 8-18 * * MON-FRI",
        "0 0 * * 5#3",
        "0 0 15W * *",
        "0 0 * * 7",
    ] {
        assert!(next(cron, "UTC").await.is_ok_and(|time| time.is_some()), "{cron}");
    }
    assert!(next("@daily", "Mars/Olympus").await.unwrap_err().contains("time zone"));
}

#[tokio::test]
async fn a_job_that_could_not_be_sent_to_a_follower_stays_out_of_the_log() {
    let server = start("only", |_| {}).await;
    let job = testing::service_job("web").env("BALLAST", &"x".repeat(31 << 20)).build();

    let refusal = server.peer().call(RegisterJob::new(job.into())).await.unwrap_err();

    assert!(refusal.to_string().contains("the limit is 31457280"), "{refusal}");
    assert_eq!(server.store().snapshot().jobs(..).count(), 0);
}
