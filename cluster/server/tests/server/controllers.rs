//! An embedder's own controllers.

use std::collections::BTreeSet;
use std::sync::mpsc;

use drover_control::{Context, Controller, Outcome, Step};
use drover_model::testing::service_job;
use drover_model::{Change, Diagnostic, Job};
use drover_server::{Admission, Server};
use drover_state::State;
use drover_state::command::RegisterJob;

use crate::harness::{start_with, until};

/// Registers two jobs, and tells what has become of each.
struct Installer(mpsc::Sender<(&'static str, Outcome)>);

impl Controller for Installer {
    type Key = &'static str;

    fn observe(&mut self, _: &State, change: &Change, due: &mut BTreeSet<&'static str>) {
        if matches!(change, Change::Reset) {
            due.extend(["wanted", "unwanted"]);
        }
    }

    fn step(&mut self, id: &&'static str, _: Context<'_>) -> Step {
        Step::write(RegisterJob::new(service_job(id).build()))
    }

    fn settle(&mut self, id: &&'static str, outcome: &Outcome, _: Context<'_>) -> Step {
        self.0.send((id, outcome.clone())).unwrap();
        Step::Idle
    }
}

struct Picky;

impl Admission for Picky {
    fn admit(&self, job: &mut Job, _: &State) -> Vec<Diagnostic> {
        job.meta.insert("seen".into(), "yes".into());
        Vec::from_iter((job.id.as_str() == "unwanted").then(|| Diagnostic::error("not that one")))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_jobs_that_a_controller_registers_pass_admission() {
    let (sender, outcomes) = mpsc::channel();
    let builder = Server::builder().admission(Picky).controller(move || Installer(sender.clone()));
    let server = start_with(builder, "own", |_| {}).await;

    let waiting = tokio::task::spawn_blocking(move || Vec::from_iter(outcomes.iter().take(2)));
    let mut outcomes = waiting.await.unwrap();
    outcomes.sort_by_key(|(id, _)| *id);
    assert!(outcomes[0].1.as_ref().unwrap_err().to_string().contains("not that one"));
    assert!(outcomes[1].1.is_ok());
    let state = server.store().snapshot();
    let stored: Vec<_> = state.jobs(..).map(|record| record.job()).collect();
    assert_eq!(stored.len(), 1);
    assert_eq!(stored[0].meta["seen"], "yes");
}

struct Broken;

impl Controller for Broken {
    type Key = ();

    fn observe(&mut self, _: &State, _: &Change, due: &mut BTreeSet<()>) {
        due.insert(());
    }

    fn step(&mut self, (): &(), _: Context<'_>) -> Step {
        panic!("a broken controller")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_controller_fails_the_server_with_its_message() {
    let server = start_with(Server::builder().controller(|| Broken), "broken", |_| {}).await;
    until(async || server.has_leader(), true).await;
    let failure = server.failed().await.to_string();
    assert!(failure.contains("a broken controller"), "{failure}");
}
