//! Requests that are long, and one that panics.

use std::time::Duration;

use drover_agent::Agent;
use drover_server::{Admission, Server};
use serde_json::{Value, json};

use crate::harness::{ask, assert_answer, config, connect, start};

fn job(id: &str, meta: Value) -> Value {
    let group = json!({ "Name": "work", "Tasks": [{ "Name": "main", "Driver": "any" }] });
    json!({ "Job": {
        "ID": id, "Type": "batch", "ParameterizedJob": {}, "Meta": meta, "TaskGroups": [group],
    } })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filtered_page_reaches_past_the_records_that_are_tried_first() {
    let agent = start("").await;
    for number in 0..300 {
        let job = job(&format!("job-{number:03}"), json!({ "last": (number % 100).to_string() }));
        assert_answer(ask(&agent, "PUT", "jobs", job).await, 200, "JobModifyIndex");
    }
    for (per_page, wanted) in [(1, &["job-099"][..]), (5, &["job-099", "job-199", "job-299"])] {
        let path = format!("jobs?per_page={per_page}&filter=Meta.last==%2299%22");
        let page: Vec<Value> =
            serde_json::from_str(&ask(&agent, "GET", &path, "").await.1).unwrap();
        assert_eq!(page.iter().map(|job| &job["ID"]).collect::<Vec<_>>(), wanted);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_large_submissions_than_there_are_turns_are_all_answered() {
    let agent = start("").await;
    let large = |number| job(&format!("job-{number}"), json!({ "ballast": "x".repeat(300 << 10) }));
    let count = std::thread::available_parallelism().unwrap().get() + 3;
    let submissions = (0..count).map(|number| ask(&agent, "PUT", "jobs", large(number)));
    for answer in futures_util::future::join_all(submissions).await {
        assert_answer(answer, 200, "JobModifyIndex");
    }
}

struct Broken;

impl Admission for Broken {
    fn admit(
        &self,
        _: &mut drover_model::Job,
        _: &drover_state::State,
    ) -> Vec<drover_model::Diagnostic> {
        panic!("the admission step is broken")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_request_stops_the_agent_with_its_message() {
    let builder = Agent::builder().server(Server::builder().admission(Broken));
    let agent = builder.start(config("")).await.unwrap();
    let body = job("web", json!({})).to_string();
    let request = format!("PUT /v1/jobs HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut socket = connect(&agent).await;
    tokio::io::AsyncWriteExt::write_all(&mut socket, request.as_bytes()).await.unwrap();

    let failure = tokio::time::timeout(Duration::from_secs(60), agent.failed()).await.unwrap();
    let message = failure.to_string();
    assert!(
        message.contains("the HTTP API has panicked: the admission step is broken"),
        "{message}"
    );
}
