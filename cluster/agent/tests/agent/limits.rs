//! Each limit on what the HTTP API takes, at its edge and past it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_agent::Agent;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{ask, assert_answer, config, connect, start};

fn template(meta: Value) -> Value {
    let group = json!({ "Name": "work", "Tasks": [{ "Name": "main", "Driver": "any" }] });
    let job = json!({
        "ID": "work", "Type": "batch", "ParameterizedJob": {}, "Meta": meta, "TaskGroups": [group],
    });
    json!({ "Job": job })
}

/// The answer, five minutes later, to a request whose body never comes.
async fn stalled(path: &str) -> String {
    let agent = start("").await;
    let mut socket = connect(&agent).await;
    let head =
        format!("PUT /v1/{path} HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    // The agent says this once it waits for the body.
    socket.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(301)).await;
    tokio::time::resume();

    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_body_that_does_not_come_is_given_up() {
    let answer = stalled("jobs").await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.ends_with("within 300 s"), "{answer}");
}

#[tokio::test]
async fn a_snapshot_that_stops_coming_is_given_up() {
    let answer = stalled("operator/snapshot").await;
    assert!(answer.starts_with("HTTP/1.1 400") && answer.ends_with("for 300 s"), "{answer}");
}

#[tokio::test]
async fn a_body_is_limited_to_8_mib() {
    let agent = start("").await;
    let body = |bytes: usize| format!("{{\"Unread\": \"{}\"}}", "x".repeat(bytes - 14));

    assert_answer(ask(&agent, "PUT", "search", body(8 << 20)).await, 200, "Matches");
    let refusal = ask(&agent, "PUT", "search", body((8 << 20) + 1)).await;
    assert_answer(refusal, 413, "8388608 bytes (`limits.http_max_body_bytes`)");
}

#[tokio::test]
async fn json_and_filters_are_limited_to_64_levels() {
    let agent = start("").await;
    let json = |levels: usize| format!("{}1{}", "{\"a\":".repeat(levels), "}".repeat(levels));
    let filtered = |levels: usize| {
        format!(
            "namespaces?filter={}Name==default{}",
            "(".repeat(levels - 1),
            ")".repeat(levels - 1)
        )
    };

    assert_answer(ask(&agent, "PUT", "search", json(64)).await, 200, "Matches");
    assert_answer(ask(&agent, "GET", &filtered(64), "").await, 200, "default");
    for levels in [65, 20_000] {
        assert_answer(ask(&agent, "PUT", "search", json(levels)).await, 400, "64 levels");
        assert_answer(ask(&agent, "GET", &filtered(levels), "").await, 400, "64 levels");
    }
}

#[tokio::test]
async fn a_variable_is_limited_to_64_kib_or_as_configured() {
    for (settings, limit) in [("", 64 << 10), ("limits { variable_max_bytes = 102400 }", 100 << 10)]
    {
        let agent = start(settings).await;
        let variable = |bytes: usize| json!({ "Items": { "k": "x".repeat(bytes - 1) } });

        assert_answer(ask(&agent, "PUT", "var/large", variable(limit)).await, 200, "large");
        let refusal = ask(&agent, "PUT", "var/large", variable(limit + 1)).await;
        assert_answer(refusal, 400, &format!("{} KiB (`limits.variable_max_bytes`)", limit >> 10));
    }
}

#[tokio::test]
async fn a_payload_is_limited_to_16_kib_or_as_configured() {
    for (settings, limit) in [("", 16 << 10), ("limits { dispatch_max_bytes = 20000 }", 20_000)] {
        let agent = start(settings).await;
        assert_answer(ask(&agent, "PUT", "jobs", template(json!({}))).await, 200, "JobModifyIndex");
        let payload = |bytes: usize| json!({ "Payload": BASE64_STANDARD.encode(vec![7; bytes]) });

        let taken = ask(&agent, "PUT", "job/work/dispatch", payload(limit)).await;
        assert_answer(taken, 200, "work/dispatch-");
        let refusal = ask(&agent, "PUT", "job/work/dispatch", payload(limit + 1)).await;
        assert_answer(refusal, 400, &format!("{limit} (`limits.dispatch_max_bytes`)"));
    }
}

#[tokio::test]
async fn a_job_gets_past_job_max_count_neither_at_first_nor_by_scaling() {
    let agent = start("server { job_max_count = 10 }").await;
    let job = |count: u32| {
        let tasks = json!([{ "Name": "main", "Driver": "any" }]);
        let groups = ["a", "b"].map(|name| json!({ "Name": name, "Count": count, "Tasks": tasks }));
        json!({ "Job": { "ID": "web", "Type": "batch", "TaskGroups": groups } })
    };
    let scaled = |count: u32| json!({ "Target": { "Group": "a" }, "Count": count });
    const REFUSAL: &str = "the limit is 10 (`server.job_max_count`)";

    assert_answer(ask(&agent, "PUT", "jobs", job(6)).await, 400, REFUSAL);
    assert_answer(ask(&agent, "PUT", "jobs", job(4)).await, 200, "EvalID");
    assert_answer(ask(&agent, "PUT", "job/web/scale", scaled(7)).await, 400, REFUSAL);
    assert_answer(ask(&agent, "PUT", "job/web/scale", scaled(6)).await, 200, "EvalID");
}

#[tokio::test]
async fn an_address_is_limited_to_100_connections() {
    let (agent, mut idle, mut answer) = (start("").await, Vec::new(), String::new());
    for _ in 0..100 {
        idle.push(connect(&agent).await);
    }

    connect(&agent).await.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains(" 429 ") && answer.contains("http_max_conns_per_client"), "{answer}");

    answer.clear();
    idle[99].write_all(b"GET /v1/regions HTTP/1.0\r\n\r\n").await.unwrap();
    idle[99].read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("[\"global\"]"), "{answer}");
}

#[tokio::test]
async fn pretty_only_indents_and_a_mistake_in_it_stops_a_write() {
    let agent = start("").await;
    let job = template(json!({ "odd": "\"{[,:\\", "long": "é".repeat(70_000) }));
    assert_answer(ask(&agent, "PUT", "jobs?pretty=very", &job).await, 400, "`pretty`");
    assert_eq!(ask(&agent, "GET", "jobs?pretty", "").await.1, "[]\n");

    ask(&agent, "PUT", "jobs", &job).await;
    let plain: Value = ask(&agent, "GET", "jobs?meta", "").await.1.parse().unwrap();
    assert_eq!(ask(&agent, "GET", "jobs?meta&pretty", "").await.1, format!("{plain:#}\n"));
    let stored: Value = ask(&agent, "GET", "job/work", "").await.1.parse().unwrap();
    assert_eq!(stored["Meta"], job["Job"]["Meta"]);
}

#[tokio::test]
async fn https_without_certificates_takes_the_clusters_and_is_not_served_in_the_clear() {
    let mut config = config("");
    config.https = true;
    let agent = Agent::builder().start(config).await.unwrap();
    let address = agent.url().replace("https://", "");
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.write_all(b"GET /v1/regions HTTP/1.0\r\n\r\n").await.unwrap();
    const TLS_ALERT: u8 = 21;
    assert_eq!(socket.read_u8().await.unwrap(), TLS_ALERT);
}
