//! Every way to a new version of a job passes admission.

use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job, said, text, until};

const BANNED: &str = "does not allow the driver \"raw_exec\"";

/// Registers a job of one group, `main`, with the further `fields`.
fn register(agent: &Agent, id: &str, driver: &str, count: u32, fields: Value) {
    agent.put("jobs", submission(id, driver, count, fields));
}

fn submission(id: &str, driver: &str, count: u32, mut job: Value) -> Value {
    let task = json!({ "Name": "work", "Driver": driver, "Config": { "command": "/bin/true" } });
    job["ID"] = json!(id);
    job["TaskGroups"] = json!([{ "Name": "main", "Count": count, "Tasks": [task] }]);
    json!({ "Job": job })
}

fn periodic(cron: &str) -> Value {
    json!({ "Type": "batch", "Periodic": { "Enabled": true, "Spec": cron, "SpecType": "cron" } })
}

fn to_count(count: u32) -> Value {
    json!({ "Count": count, "Target": { "Group": "main" } })
}

fn ban(agent: &Agent, drivers: &[&str]) {
    agent.put("namespace/default", json!({ "Capabilities": { "DisabledTaskDrivers": drivers } }));
}

/// Registers jobs that use `raw_exec`, and gives each request that would run more of them.
fn ways(agent: &Agent) -> Vec<(&'static str, Value)> {
    register(agent, "reverted", "raw_exec", 1, json!({}));
    register(agent, "reverted", "exec", 1, json!({}));
    register(agent, "stopped", "raw_exec", 1, json!({}));
    agent.cli("job stop -detach stopped");
    register(agent, "scaled", "raw_exec", 2, json!({ "Type": "batch" }));
    register(agent, "called", "raw_exec", 1, json!({ "Type": "batch", "ParameterizedJob": {} }));
    register(agent, "timed", "raw_exec", 1, periodic("0 0 1 1 *"));
    vec![
        ("jobs", submission("new", "raw_exec", 1, json!({}))),
        ("job/reverted/revert", json!({ "JobVersion": 0 })),
        ("job/stopped/revert", json!({ "JobVersion": 0 })),
        ("job/scaled/scale", to_count(3)),
        ("job/called/dispatch", json!({})),
        ("job/timed/periodic/force", json!({})),
    ]
}

#[track_caller]
fn assert_refused(agent: &Agent, token: &str, ways: &[(&str, Value)], status: u16, cause: &str) {
    let answers = ways.iter().map(|(path, body)| (path, agent.ask(token, "PUT", path, body)));
    let wrong: Vec<_> =
        answers.filter(|(_, answer)| answer.0 != status || !answer.1.contains(cause)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[track_caller]
fn assert_shrinks_and_stops(agent: &Agent, token: &str) {
    assert_eq!(agent.ask(token, "PUT", "job/scaled/scale", &to_count(1)).0, 200);
    assert_eq!(agent.get("job/scaled")["TaskGroups"][0]["Count"], 1);
    assert_eq!(agent.ask(token, "DELETE", "job/scaled", &Value::Null).0, 200);
}

#[test]
fn a_banned_driver_is_refused_every_way_and_its_jobs_still_shrink_and_stop() {
    let agent = Agent::start(&[SERVER]);
    let ways = ways(&agent);
    ban(&agent, &["raw_exec"]);
    assert_refused(&agent, "", &ways, 400, BANNED);
    assert!(said(&agent.try_cli("job start -detach stopped")).contains(BANNED));
    assert_shrinks_and_stops(&agent, "");

    ban(&agent, &[]);
    for (path, body) in ways {
        agent.put(path, body);
    }
}

#[test]
fn reject_job_registration_holds_without_access_control() {
    let agent = Agent::start(&[SERVER]);
    let ways = ways(&agent);
    agent.cli("operator scheduler set-config -reject-job-registration=true");
    assert_refused(&agent, "", &ways, 403, "RejectJobRegistration");
    assert_shrinks_and_stops(&agent, "");
}

#[test]
fn reject_job_registration_exempts_only_a_management_token() {
    let agent = Agent::guarded(&[SERVER]);
    let writer = agent.token_with("writer", "namespace \"default\" { policy = \"write\" }");
    let ways = ways(&agent);
    agent.cli("operator scheduler set-config -reject-job-registration=true");
    assert_refused(&agent, &writer, &ways, 403, "RejectJobRegistration");
    assert_shrinks_and_stops(&agent, &writer);
    for (path, body) in ways {
        agent.put(path, body);
    }
}

#[test]
fn a_refusal_quotes_a_stored_job_only_to_who_may_read_it() {
    let agent = Agent::guarded(&[SERVER]);
    let rules = "namespace \"default\" { capabilities = [\"submit-job\", \"dispatch-job\"] }";
    let blind = agent.token_with("blind", rules);
    let ways = ways(&agent);
    ban(&agent, &["raw_exec"]);
    for (path, body) in &ways[1..] {
        let (status, answer) = agent.ask(&blind, "PUT", path, body);
        assert!(status == 400 && !answer.contains("raw_exec"), "{path}: {status} {answer}");
    }
    assert!(agent.log().contains(BANNED));
}

#[test]
fn job_max_count_holds_for_preserved_counts_and_for_groups_scaled_at_once() {
    let agent = Agent::start(&[SERVER, "server { job_max_count = 10 }"]);
    let groups = |counts: &[u32]| {
        let mut body = submission("wide", "exec", 0, json!({ "Type": "batch" }));
        let tasks = body["Job"]["TaskGroups"][0]["Tasks"].clone();
        let group = |(name, count): (usize, &u32)| json!({ "Name": format!("g{name}"), "Count": count, "Tasks": tasks });
        body["Job"]["TaskGroups"] = counts.iter().enumerate().map(group).collect();
        body
    };
    agent.put("jobs", groups(&[8]));
    let mut preserving = groups(&[1, 8]);
    preserving["PreserveCounts"] = json!(true);
    assert_refused(&agent, "", &[("jobs", preserving)], 400, "job_max_count");

    agent.put("jobs", groups(&[0; 8]));
    let mut statuses = std::thread::scope(|scope| {
        let agent = &agent;
        let scaling = [0, 1, 2, 3, 4, 5, 6, 7].map(|group| {
            let body = json!({ "Count": 5, "Target": { "Group": format!("g{group}") } });
            scope.spawn(move || agent.ask("", "PUT", "job/wide/scale", &body).0)
        });
        scaling.map(|thread| thread.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [200, 200, 400, 400, 400, 400, 400, 400]);
}

#[test]
fn a_refused_timed_launch_is_passed_over_and_shown_in_the_jobs_status() {
    let agent = Agent::start(&[SERVER]);
    register(&agent, "tick", "raw_exec", 1, periodic("* * * * * * *"));
    ban(&agent, &["raw_exec"]);
    let description = || text(&agent.get("job/tick")["StatusDescription"]);
    until(description, |text| text.contains(BANNED));
    let launched = agent.column("jobs", "ID");
    let runs = until(
        || agent.get("job/tick/standing")["PastRuns"].as_array().unwrap().clone(),
        |runs| runs.len() >= 3,
    );
    assert!(runs.windows(2).all(|pair| pair[0]["Start"] != pair[1]["Start"]), "{runs:?}");
    assert_eq!(agent.column("jobs", "ID"), launched);
    assert!(agent.cli("job status tick").contains(BANNED) && agent.log().contains(BANNED));

    ban(&agent, &[]);
    until(|| agent.column("jobs", "ID").len(), |jobs| *jobs > launched.len());
    assert_eq!(description(), "");
}

#[test]
fn an_automatic_revert_goes_only_to_a_version_that_passes() {
    let agent = Agent::start(&[SERVER, CLIENT]);
    let update =
        "update {\nauto_revert = true\nmin_healthy_time = \"4m\"\nprogress_deadline = \"0s\"\n}";
    agent.put("node/pool/gone", json!({}));
    for (id, pool) in [("watched", "gone"), ("by-hand", "gone"), ("allowed", "default")] {
        agent.run(&job(
            id,
            IDLE,
            &format!("node_pool = {pool:?}"),
            &format!("count = 0\n{update}"),
        ));
        agent.put(&format!("job/{id}/stable"), json!({ "JobVersion": 0, "Stable": true }));
        agent.run(&job(id, IDLE, "", update));
    }
    agent.cli("node pool delete gone");

    let fail = |id: &str| {
        let alloc = agent.wait_allocs(id, 1, "running");
        let deployment = text(&agent.get(&format!("allocation/{alloc}"))["DeploymentID"]);
        let action = if id == "by-hand" { "fail" } else { "allocation-health" };
        let verdict = json!({ "UnhealthyAllocationIDs": [alloc] });
        agent.put(&format!("deployment/{action}/{deployment}"), verdict);
        let ended = until(
            || agent.get(&format!("deployment/{deployment}")),
            |found| found["Status"] == "failed",
        );
        (text(&ended["StatusDescription"]), agent.get(&format!("job/{id}"))["Version"].clone())
    };
    for id in ["watched", "by-hand"] {
        let (description, version) = fail(id);
        let why = "not rolling back to job version 0: NodePool: node pool \"gone\" not found";
        assert!(description.ends_with(why) && agent.log().contains(why), "{description}");
        assert_eq!(version, 1);
    }
    let (description, version) = fail("allowed");
    assert!(description.ends_with(" - rolling back to job version 0"), "{description}");
    assert_eq!(version, 2);
}

#[test]
fn going_back_to_a_host_volume_takes_the_right_to_mount_it() {
    let agent = Agent::guarded(&[SERVER]);
    let writer = agent.token_with("writer", "namespace \"default\" { policy = \"write\" }");
    agent.run(&job("db", IDLE, "", "volume \"v\" {\ntype = \"host\"\nsource = \"etc\"\n}"));
    agent.run(&job("db", IDLE, "", ""));
    let back = json!({ "JobVersion": 0, "Stable": true });
    let ways = [("job/db/revert", back.clone()), ("job/db/stable", back)];
    assert_refused(&agent, &writer, &ways, 403, "mount");
}
