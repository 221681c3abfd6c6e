//! The client against a stand-in for a later server, whose words it does not know.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use drover_api::jobspec::Change;
use drover_api::serde_json::{Value, json};
use drover_api::{Client, Error};

fn answer(path: &str) -> Value {
    let job = |kind, status| json!({ "ID": "web", "Type": kind, "Status": status });
    match path.trim_start_matches("/v1/") {
        "jobs" => json!([job("new", "new"), job("batch", "dead")]),
        "job/web" => job("new", "new"),
        "job/ended" => job("batch", "dead"),
        "job/web/plan" => json!({ "Diff": { "Type": "New", "Fields": [{ "Type": "New" }] } }),
        "nodes" => json!([{ "Status": "new", "SchedulingEligibility": "new" }]),
        route if route.ends_with("/allocations") => json!([{
            "Name": "web[0]", "ClientStatus": "new", "DesiredStatus": "new",
            "TaskStates": { "main": { "State": "new" } },
        }]),
        _evaluations_or_deployments => json!([{ "Status": "new" }]),
    }
}

fn later_server() -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::new(format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let lines = socket.by_ref().lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            socket.read_exact(&mut vec![0; length.map_or(0, |it| it.parse().unwrap())]).unwrap();
            let body = answer(head[0].split([' ', '?']).nth(1).unwrap());
            write!(socket.get_mut(), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    client
}

#[tokio::test]
async fn every_unknown_word_is_kept_and_fails_no_call() {
    let client = later_server();
    let jobs = client.jobs().await.unwrap();
    let node = client.nodes().await.unwrap().remove(0);
    let stored = client.job("web").await.unwrap();
    let state = client.watch("web").next().await.unwrap();
    let alloc = &state.allocations[0];
    let words = [
        jobs[0].kind.as_str(),
        jobs[0].status.as_str(),
        node.status.as_str(),
        node.eligibility.as_str(),
        stored.status.as_str(),
        state.kind.as_str(),
        state.status.as_str(),
        state.evaluations[0].status.as_str(),
        state.deployments[0].status.as_str(),
        alloc.client_status.as_str(),
        alloc.desired_status.as_str(),
        alloc.task_states["main"].state.as_str(),
    ];
    assert_eq!(words, ["new"; 12]);
    assert!(jobs[0].status.known().is_none() && jobs[1].status.known().is_some());
    assert!(state.deployments[0].status.is_active());
    assert_eq!(stored.unreadable.len(), 1, "{:?}", stored.unreadable);

    let diff = client.plan(&json!({ "ID": "web" })).await.unwrap().diff;
    assert_eq!((diff.change, diff.fields[0].change), (Change::Edited, Change::Edited));
}

#[tokio::test]
async fn a_batch_job_that_ends_in_an_unknown_way_is_no_success() {
    let failure = later_server().wait("ended").await.unwrap_err();
    assert!(matches!(&failure, Error::JobFailed { reason, .. } if reason == "web[0] is new"));
}
