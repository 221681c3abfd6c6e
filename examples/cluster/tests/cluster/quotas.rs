//! Quotas, as the API, the commands and the web page show them.

use serde_json::{Value, json};

use crate::harness::{
    ACL, Agent, CLIENT, IDLE, JOIN_SECRET, SERVER, http, job_with, said, text, until,
};

fn limit(allowed: &Value) -> Value {
    json!({ "Limits": [{ "Region": "global", "RegionLimit": allowed }] })
}

#[track_caller]
fn assert_says(output: &str, part: &str) {
    let words = Vec::from_iter(output.split_whitespace()).join(" ");
    assert!(words.contains(part), "no {part:?} in:\n{output}");
}

#[test]
fn a_quota_from_a_file_bounds_a_job_and_all_say_so() {
    let agent = Agent::start(&[SERVER, CLIENT]);
    agent.cli("quota init -out json");
    agent.cli("quota apply -json spec.json");
    let from_json = agent.get("quota/default-quota");
    agent.cli("quota init");
    agent.cli("quota apply spec.hcl");
    agent.put("quota", agent.get("quota/default-quota"));
    assert_eq!(agent.get("quotas")[0]["Hash"], from_json["Hash"]);
    agent.cli("namespace apply -quota default-quota default");

    let greedy = job_with("greedy", IDLE, "count = 3", "resources { memory = 400 }");
    let excess = "memory exhausted (1200 needed > 1000 limit)";
    assert_says(
        &said(&agent.with_job("job plan", &greedy)),
        &format!("Quota limit hit {excess:?}"),
    );
    agent.with_job("job run -detach", &greedy);
    agent.wait_allocs("greedy", 2, "running");
    assert_says(&agent.cli("job explain greedy"), &format!("quota \"default-quota\": {excess}"));
    let evals = agent.get("job/greedy/evaluations");
    let blocked = evals.as_array().unwrap().iter().find(|it| it["Status"] == "blocked").unwrap();
    assert_eq!(blocked["QuotaLimitReached"], "default-quota");
    let failure = blocked["FailedTGAllocs"].as_object().unwrap().values().next().unwrap();
    assert_eq!(failure["QuotaExhausted"], json!([excess, excess.replace("memory", "memory_max")]));

    let used = &agent.get("quota-usages")[0]["Used"][text(&from_json["Limits"][0]["Hash"])];
    assert_eq!(used["RegionLimit"]["MemoryMB"], 800);
    for command in ["quota status default-quota", "namespace status default"] {
        let output = agent.cli(command);
        assert_says(&output, "global 200 / 2500 0 / inf 800 / 1000 800 / 1000 0 / 1000");
        assert_says(&output, "global device nvidia/gpu 0 / 1 global custom licence 0 / 2");
    }
    assert_says(&agent.cli("quota inspect default-quota"), "\"MemoryMB\": 800");
    assert_says(&agent.cli("quota list"), "default-quota");
    assert_says(&http(&agent.http, "GET", "/ui/quotas", "").1, "800 of 1000");
    let metrics = agent.get("metrics");
    let is_it = |it: &&Value| {
        it["Name"] == "nomad.nomad.quota.used" && it["Labels"]["dimension"] == "memory"
    };
    assert_eq!(metrics["Gauges"].as_array().unwrap().iter().find(is_it).unwrap()["Value"], 800.0);

    assert_says(
        &said(&agent.try_cli("quota delete default-quota")),
        "namespace \"default\" uses it",
    );
    agent.cli("namespace apply -quota= default");
    agent.wait_allocs("greedy", 3, "running");
    agent.cli("quota delete default-quota");
}

#[test]
fn a_limit_that_cannot_be_enforced_is_refused_by_name() {
    let agent = Agent::start(&[SERVER]);
    for (allowed, status, name) in [
        (json!({ "Storage": { "HostVolumesMB": 10 } }), 501, "HostVolumesMB"),
        (json!({ "DiskMB": 10 }), 501, "DiskMB"),
        (json!({ "Networks": [{ "MBits": 50 }] }), 501, "Networks"),
        (json!({ "Devices": [{ "Name": "gpu", "Count": -1 }] }), 400, "Count"),
        (json!({ "MemoryMB": "much" }), 400, "MemoryMB"),
        (json!(5), 400, "object"),
    ] {
        let answer = agent.ask("", "PUT", "quota/q", &limit(&allowed));
        assert!(answer.0 == status && answer.1.contains(name), "{answer:?}");
    }
    let file = "name = \"q\"\nlimit {\nregion = \"global\"\nregion_limit {\nstorage { host_volumes = \"1 GiB\" }\n}\n}";
    std::fs::write(agent.path("q.hcl"), file).unwrap();
    assert_says(&said(&agent.try_cli("quota apply q.hcl")), "HostVolumesMB");
    agent.put("quota/q", limit(&json!({ "cpu": 5, "DiskMB": 0, "Devices": null, "NUMA": null })));
    assert_eq!(agent.get("quota/q")["Limits"][0]["RegionLimit"]["CPU"], 5);
}

#[test]
fn variables_are_refused_beyond_the_quota_and_may_always_shrink() {
    let agent = Agent::start(&[SERVER]);
    let allow =
        |size: i64| agent.put("quota/q", limit(&json!({ "Storage": { "VariablesMB": size } })));
    let write = |number: usize, bytes: usize| {
        let items = json!({ "Items": { "key": "x".repeat(bytes) } });
        agent.ask("", "PUT", &format!("var/v{number}"), &items)
    };
    allow(1);
    agent.put("namespace/default", json!({ "Quota": "q" }));
    assert_eq!((0..30).find(|&number| write(number, 60_000).0 != 200), Some(17));
    assert_says(&write(17, 60_000).1, "quota \"q\": variables exhausted");
    assert_eq!(agent.ask("", "DELETE", "var/v0", &Value::Null).0 / 100, 2);
    assert_eq!(write(17, 60_000).0, 200);
    allow(-1);
    assert_eq!([write(1, 10).0, write(1, 11).0], [200, 400]);
}

#[test]
fn a_quota_is_read_by_its_namespaces_and_written_by_the_quota_rule() {
    let agent = Agent::guarded(&[SERVER]);
    for name in ["ours", "theirs"] {
        agent.put(&format!("quota/{name}"), limit(&json!({ "CPU": 100 })));
        agent.put(&format!("namespace/{name}"), json!({ "Quota": name }));
    }
    let member = agent.token_with("member", "namespace \"ours\" { policy = \"write\" }");
    let reader = agent.token_with("reader", "quota { policy = \"read\" }");
    let writer = agent.token_with("writer", "quota { policy = \"write\" }");
    let tries = |token: &str| {
        let write = agent.ask(token, "PUT", "quota/ours", &limit(&json!({ "CPU": 200 }))).0;
        [agent.status(token, "quota/usage/ours"), agent.status(token, "quota/theirs"), write]
    };
    assert_eq!(tries(&member), [200, 403, 403]);
    assert_eq!(tries(&reader), [200, 200, 403]);
    assert_eq!(tries(&writer), [200, 200, 200]);
    for path in ["quotas", "quota-usages", "metrics"] {
        let shown = agent.ask(&member, "GET", path, &Value::Null).1;
        assert!(shown.contains("\"ours\"") && !shown.contains("theirs"), "{shown}");
    }
}

#[test]
fn each_region_gets_a_copy_of_a_quota_and_keeps_to_its_own_limit() {
    let authority = "server { authoritative_region = \"east\" }";
    let east = Agent::guarded(&[SERVER, JOIN_SECRET, authority, "region = \"east\""]);
    let none = json!({ "MemoryMB": -1, "Storage": { "VariablesMB": -1 } });
    let limits = json!([{ "Region": "east" }, { "Region": "west", "RegionLimit": none }]);
    east.put("quota/q", json!({ "Limits": limits }));
    east.put("namespace/default", json!({ "Quota": "q" }));
    let copying = format!("acl {{ replication_token = {:?} }}", east.token);
    let own = "region = \"west\"";
    let mut west =
        Agent::start(&[SERVER, ACL, JOIN_SECRET, authority, own, &east.joined(), &copying]);
    west.token = east.token.clone();
    until(|| west.get("namespace/default")["Quota"].take(), |quota| quota == "q");

    let items = json!({ "Items": { "key": "value" } });
    east.put("var/settings", items.clone());
    assert_says(&west.ask(&west.token, "PUT", "var/settings", &items).1, "variables exhausted");
    let plan = |agent: &Agent| said(&agent.with_job("job plan", &job_with("web", IDLE, "", "")));
    assert_eq!([&east, &west].map(|agent| plan(agent).contains("Quota limit hit")), [false, true]);
    assert_says(&west.cli("quota status q"), "1 / inf west 0 / inf 0 / inf 0 / 0 0 / inf 0 / 0");

    east.put("namespace/default", json!({}));
    west.cli("quota delete q");
    until(|| west.status(&west.token, "quota/q"), |status| *status == 404);
}
