//! A program that was built without the feature `vault`. `scripts/release-check` runs these.

use drover_agent::ConfigLoader;
use serde_json::json;

use crate::harness::{ask, assert_answer, start};

#[test]
fn a_vault_block_is_refused_unless_it_is_off() {
    let load = |block: &str| ConfigLoader::dev().text("test", block).load();

    assert!(load("vault { enabled = false, address = \"http://127.0.0.1:1\" }").is_ok());
    let refusal = load("vault { enabled = true }").err().unwrap().to_string();
    assert!(refusal.contains("the feature `vault`"), "{refusal}");
}

#[tokio::test]
async fn a_job_that_asks_for_vault_is_refused() {
    let agent = start("").await;
    let job = |vault| {
        let tasks = json!([{ "Name": "main", "Driver": "any", "Vault": vault }]);
        json!({ "Job": { "ID": "web", "TaskGroups": [{ "Name": "web", "Tasks": tasks }] } })
    };

    assert_answer(ask(&agent, "PUT", "jobs", job(json!(null))).await, 200, "EvalID");
    assert_answer(ask(&agent, "PUT", "jobs", job(json!({}))).await, 400, "the feature `vault`");
}
