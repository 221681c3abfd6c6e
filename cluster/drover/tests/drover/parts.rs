//! The program's own rules and controllers.

use std::collections::BTreeSet;

use drover::control::{Context, Controller, Step};
use drover::model::{Change, Diagnostic, Job, JobKey};
use drover::scheduler::{Candidate, Filter, Rejection, Scorer};
use drover::server::Admission;
use drover::state::State;
use drover::state::command::StopJob;
use drover::{ClusterError, Error};

use crate::harness::*;

/// Treats each job as its id says.
struct ById;

impl Admission for ById {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        Vec::from_iter((job.id.as_str() == "refused").then(|| Diagnostic::error("not that one")))
    }
}

impl Filter for ById {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        match candidate.ask().job().id.as_str() {
            "filtered" => Err(Rejection::unsuitable("not here")),
            _ => Ok(()),
        }
    }
}

impl Scorer for ById {
    fn score(&self, _: &Candidate<'_>) -> Option<f32> {
        Some(0.5)
    }
}

impl Controller for ById {
    type Key = JobKey;

    fn observe(&mut self, _: &State, change: &Change, due: &mut BTreeSet<JobKey>) {
        if let Change::Job(delta) = change {
            due.insert(delta.latest().job().key());
        }
    }

    fn step(&mut self, key: &JobKey, context: Context<'_>) -> Step {
        let is_live = context.state.job(key).is_some_and(|record| !record.job().stop);
        match key.id.as_str() {
            "stopped" if is_live => Step::write(StopJob::new(key.clone())),
            "fatal" => panic!("a broken controller"),
            _ => Step::Idle,
        }
    }
}

#[tokio::test]
async fn own_rules_and_controllers_take_part() {
    let rules = builder().admission(ById).filter("by-id", ById).scorer("half", ById);
    let cluster = start(rules.controller(|| ById)).await;
    let run =
        async |id, driver| soon(cluster.wait(&cluster.submit(&batch(id, driver, "")).await?)).await;
    assert!(matches!(run("refused", "echo").await, Err(Error::JobRefused { .. })));
    assert!(run("filtered", "echo").await.unwrap_err().to_string().contains("not here"));
    assert!(matches!(run("stopped", "serve").await, Err(Error::JobStopped { .. })));

    let alloc = run("scored", "echo").await.unwrap().allocations[0].id;
    let alloc = cluster.call("GET", &format!("/v1/allocation/{alloc}"), None).await.unwrap();
    assert!(alloc["Metrics"].to_string().contains("half"), "{}", alloc["Metrics"]);
}

#[tokio::test]
async fn a_panic_in_a_controller_ends_the_cluster_and_those_who_wait() {
    let cluster = start(builder().controller(|| ById)).await;
    let endless = cluster.submit(&batch("endless", "serve", "")).await.unwrap();
    let fatal = batch("fatal", "echo", "");
    let (waited, _may_be_cut_off) =
        soon(async { tokio::join!(cluster.wait(&endless), cluster.submit(&fatal)) }).await;
    assert!(waited.is_err());
    soon(cluster.failed()).await;
    let cause = cluster.shutdown().await.unwrap_err();
    let is_named = cause.to_string().contains("a broken controller");
    assert!(is_named && matches!(cause, ClusterError::Agent(_)), "{cause}");
}
