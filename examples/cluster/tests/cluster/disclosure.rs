//! A caller learns nothing that it could not read directly.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::harness::{
    Agent, CLIENT, IDLE, JOIN_SECRET, SERVER, free_port, job, job_with, text, until,
};

const TELEMETRY: &str = "telemetry { prometheus_metrics = true, publish_node_metrics = true, publish_allocation_metrics = true }";
const READ_NODES: &str = "node { policy = \"read\" }";

/// A token with these capabilities in the default namespace, and the further rules `more`.
fn token(agent: &Agent, name: &str, capabilities: &[&str], more: &str) -> String {
    let rules = format!("namespace \"default\" {{ capabilities = {capabilities:?} }}\n{more}");
    agent.token_with(name, &rules)
}

fn read(agent: &Agent, token: &str, path: &str) -> (u16, String) {
    agent.ask(token, "GET", path, &Value::Null)
}

fn filtered(path: &str, filter: &str) -> String {
    let escaped = filter.bytes().map(|byte| format!("%{byte:02x}")).collect::<Vec<_>>().concat();
    format!("{path}?namespace=*&filter={escaped}")
}

fn with_password(password: &str) -> String {
    let env = format!("env {{ PASSWORD = {password:?} }}");
    job_with("payroll", IDLE, "", &env).replacen("group", "meta { team = \"red\" }\ngroup", 1)
}

fn plan(agent: &Agent, token: &str, source: &str) -> String {
    let job = agent.put("jobs/parse", json!({ "JobHCL": source }));
    let path = format!("job/{}/plan", text(&job["ID"]));
    let (status, answer) = agent.ask(token, "PUT", &path, &json!({ "Job": job, "Diff": true }));
    assert_eq!(status, 200, "{answer}");
    answer
}

#[test]
fn a_filter_sees_of_a_job_what_its_caller_may_read() {
    let agent = Agent::guarded(&[SERVER]);
    agent.run(&with_password("right"));
    until(|| agent.get("job/payroll/summary"), |found| found["Summary"]["web"]["Queued"] == 1);
    let pool = "node_pool \"default\" { policy = \"read\" }";
    let lister = token(&agent, "lister", &["list-jobs"], pool);
    let reader = token(&agent, "reader", &["list-jobs", "read-job"], pool);
    for path in ["jobs", "node/pool/default/jobs"] {
        let guess = |token: &str, guess: &str| {
            let filter = format!("TaskGroups.0.Tasks.0.Env.PASSWORD == {guess}");
            read(&agent, token, &filtered(path, &filter))
        };
        let (status, refusal) = guess(&lister, "right");
        assert!(status == 400 && refusal.contains("without read-job"), "{status} {refusal}");
        assert_eq!(guess(&lister, "wrong"), (status, refusal));
        assert!(guess(&reader, "right").1.contains("payroll"));
        assert!(!guess(&reader, "wrong").1.contains("payroll"));

        let listed = filtered(path, "Meta.team == red and Type == service") + "&meta=true";
        assert!(read(&agent, &lister, &listed).1.contains("payroll"));
        assert_eq!(read(&agent, &lister, &listed), read(&agent, &reader, &listed));
    }
}

#[test]
fn the_page_of_jobs_shows_a_lister_no_past_runs() {
    let agent = Agent::guarded(&[SERVER, CLIENT]);
    let top = "type = \"batch\"\nperiodic { crons = [\"@yearly\"] }";
    agent.run(&job("nightly", "true", top, ""));
    agent.put("job/nightly/periodic/force", json!({}));
    until(|| read(&agent, &agent.token, "/ui/jobs").1, |page| page.contains("last run"));
    let (_, page) = read(&agent, &token(&agent, "lister", &["list-jobs"], ""), "/ui/jobs");
    assert!(page.contains("nightly") && page.contains("periodic") && !page.contains("last run"));
}

#[test]
fn a_plan_compares_with_the_stored_job_only_for_who_may_read_it() {
    let agent = Agent::guarded(&[SERVER, CLIENT]);
    let planner = token(&agent, "planner", &["plan-job"], "");
    let before_it_exists = plan(&agent, &planner, &with_password("right"));
    agent.run(&with_password("right"));
    agent.wait_allocs("payroll", 1, "running");

    assert_eq!(plan(&agent, &planner, &with_password("right")), before_it_exists);
    let wrong_guess = plan(&agent, &planner, &with_password("wrong"));
    assert_eq!(wrong_guess, before_it_exists.replace("right", "wrong"));
    assert!(wrong_guess.contains("needs read-job"));

    let reader = token(&agent, "reader", &["plan-job", "read-job"], "");
    assert!(plan(&agent, &reader, &with_password("wrong")).contains("right"));
    let submitter = token(&agent, "submitter", &["submit-job"], "");
    let planned: Value =
        serde_json::from_str(&plan(&agent, &submitter, &with_password("next"))).unwrap();
    assert_eq!(planned["JobModifyIndex"], agent.get("job/payroll")["JobModifyIndex"]);
}

#[test]
fn a_failed_placement_names_only_nodes_and_jobs_that_its_reader_may_see() {
    let node = "client {\nnode_class = \"hidden-class\"\nmeta { rack = \"hidden-rack\" }\n}";
    let agent = Agent::guarded(&[SERVER, CLIENT, node]);
    let port = format!("network {{\nport \"http\" {{ static = {} }}\n}}", free_port());
    agent.put("namespace/other", json!({}));
    // One for each address that the loopback device may have.
    let holders = format!("count = 2\n{port}");
    agent.run(&job("hidden-holder", IDLE, "namespace = \"other\"", &holders));
    until(|| agent.column("allocations?namespace=other", "ID"), |allocs| !allocs.is_empty());
    let picky = "constraint {\nattribute = \"${meta.rack}\"\nvalue = \"none\"\n}";
    let jobs = [("clash", job("clash", IDLE, "", &port)), ("picky", job("picky", IDLE, "", picky))];
    for (id, source) in &jobs {
        agent.run(source);
        let statuses = || agent.column(&format!("job/{id}/evaluations"), "Status");
        until(statuses, |all| all.contains(&"blocked".to_owned()));
    }
    let events = |token: &str| {
        let mut socket = std::net::TcpStream::connect(&agent.http).unwrap();
        let path = "/v1/event/stream?index=1&topic=Evaluation";
        write!(socket, "GET {path} HTTP/1.0\r\nX-Nomad-Token: {token}\r\n\r\n").unwrap();
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        lines.filter(|line| line.contains("Explanation")).take(2).collect::<String>()
    };
    // Each place where the reasons show, with those of both jobs.
    let places = |token: &str| {
        let of_both = |show: &dyn Fn(&str, &str) -> String| {
            jobs.iter().map(|(id, source)| show(id, source)).collect::<String>()
        };
        let at = |path: &str| of_both(&|id, _| read(&agent, token, &path.replace("JOB", id)).1);
        let by_id = |id: &str, _: &str| {
            let eval = &agent.column(&format!("job/{id}/evaluations"), "ID")[0];
            read(&agent, token, &format!("evaluation/{eval}?related=true")).1
        };
        [
            of_both(&|_, source| plan(&agent, token, source)),
            of_both(&by_id),
            at("job/JOB/explain"),
            at("job/JOB/evaluations"),
            at("evaluations"),
            at("/ui/jobs/JOB@default"),
            events(token),
        ]
    };
    let node_name = agent.column("nodes", "Name").remove(0);
    let capabilities = ["read-job", "plan-job"];
    for shown in places(&token(&agent, "developer", &capabilities, "")) {
        assert!(shown.contains("cannot be placed"), "{shown}");
        assert!(
            !shown.contains("hidden-") && !shown.contains(&format!("Nearest, {node_name}")),
            "{shown}"
        );
    }
    for shown in places(&token(&agent, "operator", &capabilities, READ_NODES)) {
        assert!(
            shown.contains("hidden-rack") && shown.contains("held by another allocation"),
            "{shown}"
        );
        assert!(!shown.contains("hidden-holder"), "{shown}");
    }
    let all = format!("{READ_NODES}\nnamespace \"other\" {{ policy = \"read\" }}");
    for shown in places(&token(&agent, "neighbour", &capabilities, &all)) {
        assert!(shown.contains("held by hidden-holder"), "{shown}");
    }
}

#[test]
fn a_record_in_another_namespace_answers_like_one_that_is_not_there() {
    const NONE: &str = "7c3e5f0a-0000-4000-8000-000000000000";
    let agent = Agent::guarded(&[SERVER, CLIENT]);
    agent.run(&job("web", IDLE, "", ""));
    let alloc = agent.get(&format!("allocation/{}", agent.wait_allocs("web", 1, "running")));
    agent.put("namespace/other", json!({}));
    let neighbour = agent.token_with("other", "namespace \"other\" { policy = \"write\" }");
    for (method, route, field, status) in [
        ("GET", "allocation/ID", "ID", 404),
        ("GET", "allocation/ID/services", "ID", 404),
        ("GET", "client/allocation/ID/stats", "ID", 404),
        ("GET", "client/fs/ls/ID", "ID", 403),
        ("PUT", "allocation/ID/stop", "ID", 403),
        ("GET", "evaluation/ID", "EvalID", 404),
        ("GET", "evaluation/ID/allocations", "EvalID", 404),
        ("GET", "deployment/ID", "DeploymentID", 404),
        ("PUT", "deployment/fail/ID", "DeploymentID", 403),
    ] {
        let answer = |id: &str| {
            let (status, why) = agent.ask(&neighbour, method, &route.replace("ID", id), &json!({}));
            (status, why.replace(id, "ID"))
        };
        assert_eq!(answer(&text(&alloc[field])), answer(NONE), "{route}");
        assert_eq!(answer(NONE).0, status, "{route}");
    }
}

#[test]
fn an_error_names_no_record_that_its_caller_may_not_see() {
    let agent = Agent::guarded(&[SERVER]);
    agent.put("node/pool/hidden", json!({}));
    agent.put("node/pool/shared", json!({}));
    agent.put("namespace/hidden", json!({}));
    agent.run(&job("hidden", IDLE, "namespace = \"hidden\"\nnode_pool = \"shared\"", ""));
    agent.put("var/hidden", json!({ "Items": { "key": "value" } }));
    let old_key = text(&agent.get("operator/keyring/keys")[0]["KeyID"]);
    agent.cli("operator root keyring rotate -now");
    let rules = r#"
        namespace "default" { policy = "write" }
        namespace "hiddem" { policy = "write" }
        node_pool "shared" { policy = "write" }
        operator { capabilities = ["keyring-delete"] }"#;
    let outsider = agent.token_with("outsider", rules);
    let typo = |top: &str| json!({ "Job": agent.put("jobs/parse", json!({ "JobHCL": job("web", IDLE, top, "") })) });
    for (method, path, body) in [
        ("DELETE", "node/pool/shared".to_owned(), Value::Null),
        ("DELETE", format!("operator/keyring/key/{old_key}"), Value::Null),
        ("PUT", "jobs".to_owned(), typo("node_pool = \"hiddem\"")),
        ("PUT", "jobs".to_owned(), typo("namespace = \"hiddem\"")),
    ] {
        assert!(agent.ask(&agent.token, method, &path, &body).1.contains("hidden"), "{path}");
        let (status, why) = agent.ask(&outsider, method, &path, &body);
        assert!(status == 400 && !why.contains("hidden"), "{path}: {status} {why}");
    }

    let rules = r#"namespace "default" { variables { path "*" { capabilities = ["destroy"] } } }"#;
    let destroyer = agent.token_with("destroyer", rules);
    let (status, conflict) = agent.ask(&destroyer, "DELETE", "var/hidden?cas=1", &Value::Null);
    let conflict: Value = serde_json::from_str(&conflict).unwrap();
    assert_eq!((status, &conflict["ModifyIndex"]), (409, &json!(0)));
}

#[test]
fn metrics_name_only_what_their_reader_may_see_on_a_server_and_on_a_client_without_an_acl_block() {
    let mut server = Agent::guarded(&[SERVER, JOIN_SECRET, TELEMETRY]);
    let mut client = Agent::start(&[&server.served(), JOIN_SECRET, TELEMETRY]);
    server.put("namespace/hidden", json!({}));
    server.run(&job("payroll", IDLE, "namespace = \"hidden\"", ""));
    server.run(&job("shop", IDLE, "", ""));
    let accessor = text(&server.get("acl/token/self")["AccessorID"]);
    let reader = token(&server, "reader", &["read-job"], "");
    let names = ["shop", "payroll", "hidden", &accessor];

    for path in ["metrics", "metrics?format=prometheus"] {
        for (agent, harmless, all) in [(&server, "job.write", 4), (&client, "host.memory", 3)] {
            let named = |token: &str| {
                let (status, metrics) = read(agent, token, path);
                assert!(status == 200 && metrics.replace('_', ".").contains(harmless), "{metrics}");
                names.into_iter().filter(|name| metrics.contains(name)).collect::<Vec<_>>()
            };
            until(|| named(&server.token), |found| *found == names[..all]);
            assert_eq!(named(&reader), ["shop"]);
            assert_eq!(named(""), [""; 0]);
            assert_eq!(named("7c3e5f0a-0000-4000-8000-000000000000"), [""; 0]);
        }
    }
    let scrape = read(&server, "", "metrics?format=prometheus").1;
    let writes = scrape.lines().filter(|line| line.starts_with("nomad_nomad_rpc_job_write{"));
    assert!(matches!(writes.collect::<Vec<_>>()[..], [only] if only.ends_with("} 2")), "{scrape}");

    server.kill();
    client.restart();
    let is_running = |metrics: &String| {
        let mut lines = metrics.lines();
        lines.any(|line| {
            line.starts_with("nomad_client_allocations_running") && line.ends_with(" 2")
        })
    };
    let scrape = until(|| read(&client, "", "metrics?format=prometheus").1, is_running);
    assert!(!scrape.contains("payroll") && !scrape.contains("shop"), "{scrape}");
}

#[test]
fn an_operator_can_make_the_names_in_metrics_public() {
    let agent = Agent::guarded(&[SERVER, "telemetry { public_job_and_token_names = true }"]);
    agent.run(&job("payroll", IDLE, "", ""));
    let (_, metrics) = read(&agent, "", "metrics");
    assert!(metrics.contains("payroll") && metrics.contains("token:"), "{metrics}");
}
