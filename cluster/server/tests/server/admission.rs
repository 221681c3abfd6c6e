//! Jobs on their way in.

use drover_model::{Diagnostic, Job, Timestamp, testing};
use drover_rpc::calls::{GetJob, PlanJob, RegisterJob};
use drover_server::{Admission, Server};
use drover_state::State;

use crate::harness::{start, start_with};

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

#[tokio::test]
async fn schedules_are_read_as_nomad_reads_them() {
    let server = start("only", |_| {}).await;
    let next = async |cron: &str, zone: &str| {
        let job = testing::batch_job("cron").with(|job| {
            let periodic = job.periodic.get_or_insert_default();
            (periodic.cron, periodic.time_zone) = (cron.into(), zone.into())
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
