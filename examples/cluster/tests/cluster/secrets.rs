//! Where secrets must never be.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job_with, text};

fn all_bytes(path: &Path) -> Vec<u8> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| all_bytes(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read(path).unwrap_or_default(),
    }
}

#[track_caller]
fn assert_lacks(place: &str, bytes: &[u8], secrets: &[&str]) {
    assert!(!bytes.is_empty(), "{place} is empty");
    let content = String::from_utf8_lossy(bytes);
    for secret in secrets {
        let encoded =
            (0..3).map(|shift| base64::prelude::BASE64_STANDARD.encode(&secret[shift..shift + 24]));
        assert!(
            !encoded.chain([secret.to_string()]).any(|form| content.contains(&form)),
            "{place} holds {secret}"
        );
    }
}

#[test]
fn no_secret_reaches_a_log_an_event_a_metric_or_the_disk() {
    let telemetry = "telemetry { prometheus_metrics = true, publish_node_metrics = true, publish_allocation_metrics = true }";
    let agent = Agent::guarded(&[
        SERVER,
        CLIENT,
        "audit { enabled = true }",
        "log_level = \"trace\"",
        telemetry,
    ]);
    let (value, guess) =
        ("a-value-that-nobody-may-find-anywhere", "0f0e0d0c-0b0a-4908-8706-050403020100");
    let token = agent.token_with("deployer", "namespace \"default\" { policy = \"write\" }");
    let one_time_token = text(
        &serde_json::from_str::<Value>(
            &agent.ask(&token, "PUT", "acl/token/onetime", &Value::Null).1,
        )
        .unwrap()["OneTimeToken"]["OneTimeSecretID"],
    );
    agent.put("acl/token/onetime/exchange", json!({ "OneTimeSecretID": one_time_token }));
    agent.put("var/nomad/jobs/web", json!({ "Items": { "password": value } }));
    let lock = text(
        &agent.put("var/held?lock-acquire", json!({ "Items": { "password": value } }))["Lock"]["ID"],
    );
    assert_eq!(agent.ask(&agent.token, "PUT", "var/wrong", &json!({ "Items": value })).0, 400);
    assert_eq!(agent.status(guess, "jobs"), 403);
    agent.run(&job_with("web", IDLE, "", "identity { file = true }"));
    let identity = agent.file(&agent.wait_allocs("web", 1, "running"), "main/secrets/nomad_token");
    assert!(agent.ask(&identity, "GET", "var/nomad/jobs/web", &Value::Null).1.contains(value));
    agent.cli("operator root keyring rotate -now -full");
    agent.cli("operator snapshot save -redact backup.snap");
    agent.put("node/pool/last", json!({}));

    let mut socket = std::net::TcpStream::connect(&agent.http).unwrap();
    write!(
        socket,
        "GET /v1/event/stream?index=1 HTTP/1.0\r\nX-Nomad-Token: {}\r\n\r\n",
        agent.token
    )
    .unwrap();
    let events: String = BufReader::new(socket)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.contains("\"last\""))
        .collect();
    assert!(
        ["ACLTokenUpserted", "NodeRegistration", "AllocationUpdated"]
            .iter()
            .all(|kind| events.contains(kind))
    );
    let metrics = agent.cli("operator metrics -format=prometheus");
    assert!(
        [
            "nomad_client_allocs_memory_rss{",
            "nomad_client_host_memory_used{",
            "nomad_raft_commitTime_count{",
            "identity=\"alloc:"
        ]
        .iter()
        .all(|part| metrics.contains(part)),
        "{metrics}"
    );

    let node: Value =
        serde_json::from_slice(&all_bytes(&agent.path("data/client/identity.json"))).unwrap();
    let key_file = String::from_utf8(all_bytes(&agent.path("data/server/keystore"))).unwrap();
    let wrapping_key = key_file.split_whitespace().last().unwrap();
    let secrets = [
        value,
        guess,
        &token,
        &agent.token,
        &one_time_token,
        &lock,
        identity.rsplit('.').next().unwrap(),
        node["secret"].as_str().unwrap(),
        wrapping_key,
    ];
    assert_lacks("the log", agent.log().as_bytes(), &secrets);
    assert_lacks("the events", events.as_bytes(), &secrets);
    assert_lacks("the metrics", metrics.as_bytes(), &secrets);
    assert_lacks("the audit log", &all_bytes(&agent.path("data/audit")), &secrets);
    assert_lacks("the data folder", &all_bytes(&agent.path("data")), &[value]);
    assert_lacks("the Raft log", &all_bytes(&agent.path("data/server/raft")), &[wrapping_key]);
    assert_lacks("the snapshot", &all_bytes(&agent.path("backup.snap")), &[value, wrapping_key]);
}
