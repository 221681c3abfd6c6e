//! Submitting, watching, waiting and stopping, and the mistakes that can be made with them.

use drover::Error;
use drover::api::serde_json::json;
use drover::model::{ClientStatus, EvalStatus, JobStatus};

use crate::harness::*;

#[tokio::test]
async fn a_batch_job_runs_to_its_end_in_the_namespace_of_its_file() {
    let cluster = start(builder()).await;
    cluster.call("PUT", "/v1/namespace", Some(&json!({ "Name": "shop" }))).await.unwrap();
    let file = batch("hello", "echo", "config { text = \"hi\" }");
    let job =
        cluster.submit(&file.replace("type =", "namespace = \"shop\"\ntype =")).await.unwrap();
    let state = soon(cluster.wait(&job)).await.unwrap();
    assert_eq!(state.status, JobStatus::Dead);
    let alloc = state.allocations[0].id.to_string();
    assert_eq!(cluster.log(&alloc, "main", "stdout").bytes().await.unwrap(), "hi\n");
}

#[tokio::test]
async fn a_service_is_watched_until_it_is_up_and_then_stopped() {
    let cluster = start(builder()).await;
    let web = cluster.submit(&service("web", "serve")).await.unwrap();
    let mut watch = cluster.watch(&web);
    let is_running = |alloc: &drover::api::Allocation| alloc.client_status == ClientStatus::Running;
    while !soon(watch.next()).await.unwrap().allocations.iter().any(is_running) {}
    soon(cluster.wait(&web)).await.unwrap();

    let stopped = soon(cluster.stop(&web)).await.unwrap();
    assert_eq!(stopped.allocations[0].client_status, ClientStatus::Complete);
    assert!(matches!(soon(cluster.wait(&web)).await, Err(Error::JobStopped { .. })));

    // Also before the node has heard of it.
    cluster.submit(&service("brief", "serve")).await.unwrap();
    soon(cluster.stop("brief")).await.unwrap();
}

#[tokio::test]
async fn a_wrong_job_is_refused_with_its_mistake() {
    let cluster = start(builder()).await;
    assert!(matches!(cluster.submit("job {").await, Err(Error::InvalidJob(_))));
    for (file, word) in [
        (batch("typo", "ecko", ""), "no driver \"ecko\""),
        (batch("absent", "raw_exec", "config { command = \"true\" }"), "no driver \"raw_exec\""),
        (batch("config", "echo", "config { txet = \"hi\" }"), "txet"),
    ] {
        let error = cluster.submit(&file).await.unwrap_err();
        let is_named = error.to_string().contains(word);
        assert!(is_named && matches!(error, Error::JobRefused { .. }), "{error}");
    }
    assert!(matches!(soon(cluster.wait("typo")).await, Err(Error::NoSuchJob { .. })));
    assert!(matches!(soon(cluster.stop("typo")).await, Err(Error::NoSuchJob { .. })));
}

#[tokio::test]
async fn waiting_for_a_job_that_fails_gives_the_cause() {
    let cluster = start(builder()).await;
    for file in [batch("once", "fail", ""), service("always", "fail")] {
        let job = cluster.submit(&file).await.unwrap();
        let error = soon(cluster.wait(&job)).await.unwrap_err();
        let is_named = error.to_string().contains("out of luck");
        assert!(is_named && matches!(error, Error::JobFailed { .. }), "{error}");
    }
    // The failure of an earlier version does not count against the next.
    for file in [batch("once", "echo", ""), service("always", "serve")] {
        let job = cluster.submit(&file).await.unwrap();
        soon(cluster.wait(&job)).await.unwrap();
    }
}

#[tokio::test]
async fn an_update_that_is_reverted_has_failed() {
    let cluster = start(builder()).await;
    soon(cluster.wait(&cluster.submit(&service("web", "serve")).await.unwrap())).await.unwrap();
    let update = cluster.submit(&service("web", "fail")).await.unwrap();
    for _before_and_after_the_revert in 0..2 {
        let outcome = soon(cluster.wait(&update)).await;
        assert!(matches!(outcome, Err(Error::JobFailed { .. })), "{outcome:?}");
        let mut watch = cluster.watch(&update);
        while soon(watch.next()).await.unwrap().version < 2 {}
    }
    assert_eq!(soon(cluster.wait("web")).await.unwrap().version, 2);
}

#[tokio::test]
async fn a_batch_job_queues_for_room_unless_it_can_never_fit() {
    let cluster = start(builder().configure_node(|it| it.node.capacity.memory_mb = 400)).await;
    for (id, task) in [
        ("huge", "resources { memory = 401 }"),
        ("picky", "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"r1\"\n}"),
    ] {
        cluster.submit(&batch(id, "echo", task)).await.unwrap();
        let outcome = soon(cluster.wait(id)).await;
        assert!(matches!(outcome, Err(Error::JobUnplaced { .. })), "{outcome:?}");
    }

    let holder = cluster.submit(&service("holder", "serve")).await.unwrap();
    soon(cluster.wait(&holder)).await.unwrap();
    let queued = cluster.submit(&batch("queued", "echo", "")).await.unwrap();
    let make_room = async {
        let mut watch = cluster.watch(&queued);
        let is_blocked = |eval: &drover::api::Evaluation| eval.status == EvalStatus::Blocked;
        while !watch.next().await?.evaluations.iter().any(is_blocked) {}
        cluster.stop(&holder).await
    };
    soon(async { tokio::try_join!(cluster.wait(&queued), make_room) }).await.unwrap();
}
