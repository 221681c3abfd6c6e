//! Services, gateways, logins and agents in a real Consul agent.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;
use crate::node_files::{events_with, fill_secrets, is_skipped_without_root};

/// The process, its address, and what an agent needs to use it.
fn consul(extra: &str) -> (Process, String, String) {
    let [port, server, serf, grpc] = [(); 4].map(|()| free_port());
    let config = format!(
        "disable_update_check = true\n{extra}\nports {{ http = {port} server = {server} serf_lan = {serf} serf_wan = -1 dns = -1 grpc = {grpc} }}"
    );
    let consul = Command::new("consul")
        .args(["agent", "-dev", "-bind", "127.0.0.1", "-hcl", &config])
        .stdout(Stdio::null())
        .spawn();
    let (process, address) =
        (Process(consul.expect("this test needs `consul` in PATH")), format!("127.0.0.1:{port}"));
    until(|| ask(&address, "GET", "catalog/nodes", Value::Null), |nodes| nodes[0].is_object());
    let settings =
        format!("consul {{ address = {address:?}, timeout = \"5s\", token = \"root\" }}");
    (process, address, settings)
}

/// Null unless the answer is JSON.
fn ask(address: &str, method: &str, path: &str, body: Value) -> Value {
    serde_json::from_str(
        &http_with(
            address,
            method,
            &format!("/v1/{path}"),
            &["X-Consul-Token: root"],
            &body.to_string(),
        )
        .1,
    )
    .unwrap_or_default()
}

#[test]
fn a_service_is_registered_its_check_gates_the_deployment_and_it_goes_with_the_job() {
    let (_consul, address, settings) = consul("");
    let agent = Agent::start(&[SERVER, CLIENT, &settings]);
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);

    let hello = include_str!("../../../jobs/hello.nomad.hcl")
        .replace("\"nomad\"", "\"consul\"")
        .replace("\"5s\"", "\"1s\"");
    let output = agent.with_job("job run", &hello);
    let passing = http(&address, "GET", "/v1/agent/checks", "").1.matches("\"passing\"").count();
    agent.cli("job stop hello");
    agent.wait_allocs("hello", 2, "complete");
    assert!(
        output.status.success() && passing == 2,
        "{passing} checks pass after {}",
        said(&output)
    );
    until(|| http(&address, "GET", "/v1/agent/services", "").1, |services| services.trim() == "{}");
}

#[test]
fn agents_find_each_other_through_consul() {
    let (_consul, address, settings) = consul("");
    let present =
        "consul { auto_advertise = true, server_auto_join = true, client_auto_join = true }";
    let client = Agent::start(&[CLIENT, &settings, present]);
    let servers = [(); 2].map(|()| {
        Agent::start(&["server { enabled = true, bootstrap_expect = 2 }", &settings, present])
    });
    until(|| servers[0].column("nodes", "Status"), |statuses| statuses == &["ready"]);
    let clients = || ask(&address, "GET", "catalog/service/nomad-client", Value::Null);
    until(clients, |found| format!("127.0.0.1:{}", found[0]["ServicePort"]) == client.http);
    client.process.as_ref().unwrap().signal(rustix::process::Signal::TERM);
    until(clients, |found| *found == json!([]));
}

pub(crate) fn gateway(kind: &str, script: &str, task: &str) -> String {
    let proxy = format!(
        "sidecar_task {{\ndriver = \"raw_exec\"\nshutdown_delay = \"0s\"\nconfig {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\n}}\n}}"
    );
    job_with(
        "exit",
        IDLE,
        &format!(
            "network {{\nmode = \"host\"\n}}\nservice {{\nname = \"exit\"\nconnect {{\ngateway {{\n{kind}\n}}\n{proxy}\n}}\n}}"
        ),
        task,
    )
}

#[test]
fn an_entry_that_consul_refuses_fails_the_submission() {
    let (_consul, _, settings) = consul("");
    let agent = Agent::start(&[SERVER, &settings]);
    let output = agent.with_job(
        "job run -detach",
        &gateway("ingress {\nlistener {\nport = 80\nservice {\nname = \"*\"\n}\n}\n}", IDLE, ""),
    );
    assert!(
        said(&output).contains("Consul refused to write the ingress-gateway entry"),
        "{}",
        said(&output)
    );
    assert_eq!(agent.get("jobs"), json!([]));
}

#[test]
fn a_gateway_and_a_template_log_in_with_their_identities_and_log_out_at_the_end() {
    let (_consul, address, settings) = consul(
        "primary_datacenter = \"dc1\"\nacl { enabled = true default_policy = \"deny\" tokens { master = \"root\" } }",
    );
    let mut agent = Agent::start(&[
        SERVER,
        CLIENT,
        &settings,
        "consul { service_identity { aud = [\"consul.io\"] }, task_identity { aud = [\"consul.io\"] } }",
    ]);
    let put = |path: &str, body: Value| {
        until(|| ask(&address, "PUT", path, body.clone()), |answer| !answer.is_null())
    };
    for (method, kind, name) in
        [("nomad-workloads", "service", "${value.service}"), ("nomad-tasks", "role", "reader")]
    {
        let config = json!({
            "JWKSURL": format!("http://{}/.well-known/jwks.json", agent.http),
            "BoundAudiences": ["consul.io"], "ClaimMappings": { "nomad_service": "service" },
        });
        put("acl/auth-method", json!({ "Name": method, "Type": "jwt", "Config": config }));
        put(
            "acl/binding-rule",
            json!({ "AuthMethod": method, "BindType": kind, "BindName": name }),
        );
    }
    put("acl/policy", json!({ "Name": "reader", "Rules": "key \"open\" { policy = \"read\" }" }));
    put("acl/role", json!({ "Name": "reader", "Policies": [{ "Name": "reader" }] }));
    put("kv/open", json!(1));
    put("kv/closed", json!(2));
    let template = "template {\ndata = \"{{ key \\\"open\\\" }} {{ range tree \\\"c\\\" }}{{ .Value }}{{ end }}\"\ndestination = \"local/out\"\n}";
    agent.run(&gateway("terminating {}", IDLE, template));
    let alloc = agent.wait_allocs("exit", 1, "running");
    assert_eq!(agent.file(&alloc, "main/local/out"), "1 ");
    let [token, bootstrap] = ["si_token", "envoy_bootstrap.json"]
        .map(|name| agent.file(&alloc, &format!("connect-terminating-exit/secrets/{name}")));
    assert!(bootstrap.contains(&token) && !bootstrap.contains("\"root\""), "{bootstrap}");

    let logins = || {
        ask(&address, "GET", "acl/tokens", Value::Null)
            .as_array()
            .unwrap()
            .iter()
            .filter(|token| token["AuthMethod"].is_string())
            .count()
    };
    agent.restart();
    assert_eq!(logins(), 2);

    if !is_skipped_without_root("a gateway with a full `secrets` is adopted") {
        let proxy = "connect-terminating-exit";
        let state =
            |agent: &Agent| agent.get(&format!("allocation/{alloc}"))["TaskStates"][proxy].clone();
        until(|| state(&agent), |state| state["State"] == "running");
        agent.kill();
        let junk = fill_secrets(&agent, &alloc, proxy, &["si_token"]);
        agent.restart();
        events_with(&agent, &alloc, "cannot write secrets/si_token: no room in secrets/");
        std::fs::remove_file(junk).unwrap();
        assert_eq!(agent.file(&alloc, &format!("{proxy}/secrets/si_token")), token);
        let state = state(&agent);
        assert!(state["State"] == "running" && state["Restarts"] == 0, "{state}");
    }
    agent.cli("job stop -detach exit");
    until(logins, |count| *count == 0);
    assert_eq!(ask(&address, "GET", "agent/services", Value::Null), json!({}));
}

#[test]
fn a_name_with_references_is_resolved_in_an_identity_an_entry_and_a_proxys_name() {
    let (_consul, address, settings) = consul(
        "primary_datacenter = \"dc1\"\nacl { enabled = true default_policy = \"deny\" tokens { master = \"root\" } }",
    );
    let identity = "consul { service_identity { aud = [\"consul.io\"] } }";
    let agent = Agent::start(&[SERVER, CLIENT, &settings, identity]);
    let config = json!({
        "JWKSURL": format!("http://{}/.well-known/jwks.json", agent.http),
        "BoundAudiences": ["consul.io"], "ClaimMappings": { "nomad_service": "service" },
    });
    let method = "nomad-workloads";
    for (path, body) in [
        ("acl/auth-method", json!({ "Name": method, "Type": "jwt", "Config": config })),
        (
            "acl/binding-rule",
            json!({ "AuthMethod": method, "BindType": "service", "BindName": "${value.service}" }),
        ),
    ] {
        until(|| ask(&address, "PUT", path, body.clone()), |answer| !answer.is_null());
    }
    let own = r#"meta { tier = "gold" }
        env { PLACE = "${node.datacenter}" }
        service { name = "${NOMAD_TASK_NAME}-${NOMAD_META_TIER}-${NOMAD_ALLOC_INDEX}-${PLACE}" }"#;
    let named = |name: &str| {
        gateway("terminating {}", IDLE, own).replace("name = \"exit\"", &format!("name = {name:?}"))
    };
    agent.run(&named("${NOMAD_JOB_NAME}-door"));
    let alloc = agent.wait_allocs("exit", 1, "running");

    // Each token is good for one name only.
    let names = || {
        let services = ask(&address, "GET", "agent/services", Value::Null);
        Vec::from_iter(services.as_object().unwrap().values().map(|one| one["Service"].clone()))
    };
    until(names, |names| *names == ["exit-door", "main-gold-0-dc1"]);
    assert!(ask(&address, "GET", "config/terminating-gateway/exit-door", Value::Null).is_object());
    agent.file(&alloc, "connect-terminating-exit-door/secrets/envoy_bootstrap.json");

    let refused = said(&agent.with_job("job run -detach", &named("door-${NOMAD_ALLOC_INDEX}")));
    assert!(refused.contains("its name cannot depend on its allocation"), "{refused}");
}

#[test]
fn a_template_gets_a_keys_very_bytes_however_many_slashes_it_writes() {
    let (_consul, address, settings) = consul("");
    let write = json!([{ "KV": { "Verb": "set", "Key": "app/store", "Value": "AP+A" } }]);
    until(|| ask(&address, "PUT", "txn", write.clone()), |answer| answer["Results"].is_array());
    let agent = Agent::start(&[SERVER, CLIENT, &settings]);
    let text =
        r#"{{ key "/app//store" | base64Encode }} {{ range ls "app//" }}{{ .Key }}{{ end }}"#;
    let template = format!("template {{\ndata = {text:?}\ndestination = \"local/out\"\n}}");
    agent.run(&job_with("web", IDLE, "", &template));
    let alloc = agent.wait_allocs("web", 1, "running");
    assert_eq!(agent.file(&alloc, "main/local/out"), "AP+A store");
}

#[test]
fn a_template_gets_instances_by_name_or_by_distance_with_their_tags_in_order_and_their_checks() {
    let (_consul, address, settings) = consul("");
    for node in ["a", "b"] {
        let check = json!({ "Name": "up", "Status": "passing", "ServiceID": "db", "Definition": { "Interval": "90s" } });
        let service = json!({ "Service": "db", "Tags": ["z", node] });
        let entry =
            json!({ "Node": node, "Address": "10.0.0.1", "Service": service, "Check": check });
        until(|| ask(&address, "PUT", "catalog/register", entry.clone()), |done| *done == true);
    }
    // A node without a coordinate is the farthest.
    let place = json!({ "Node": "b", "Coord": { "Vec": vec![0; 8], "Error": 1, "Height": 1 } });
    ask(&address, "PUT", "coordinate/update", place);
    until(|| ask(&address, "GET", "coordinate/node/b", Value::Null), |all| all[0].is_object());
    let agent = Agent::start(&[SERVER, CLIENT, &settings]);
    let text = concat!(
        r#"{{ range service "db~b" }}{{ .Node }}{{ end }} {{ range service "db" }}{{ .Tags }}"#,
        "{{ range .Checks }}{{ .Node }},{{ .ServiceTags }},{{ .Definition.IntervalDuration }};{{ end }}{{ end }}",
    );
    let template = format!("template {{\ndata = {text:?}\ndestination = \"local/out\"\n}}");
    agent.run(&job_with("web", IDLE, "", &template));
    let alloc = agent.wait_allocs("web", 1, "running");
    assert_eq!(agent.file(&alloc, "main/local/out"), "ba [a z]a,[z a],1m30s;[b z]b,[z b],1m30s;");
}

#[test]
fn a_template_reads_with_the_agents_token_only_if_that_is_lent() {
    let (_consul, address, settings) = consul(
        "primary_datacenter = \"dc1\"\nacl { enabled = true default_policy = \"deny\" tokens { master = \"root\" } }",
    );
    until(|| ask(&address, "PUT", "kv/ops/password", json!(4711)), |answer| *answer == true);
    let reading = |name: &str, text: &str| {
        let template = format!("template {{\ndata = {text:?}\ndestination = \"local/out\"\n}}");
        job_with(name, IDLE, "", &template)
    };
    let says = |agent: &Agent, alloc: &str| {
        let status = || agent.cli(&format!("alloc status {alloc}"));
        until(status, |text| text.contains("use_client_consul_token"));
    };
    let lent = "client { template { use_client_consul_token = true } }";
    let mut agent = Agent::start(&[SERVER, CLIENT, &settings, lent]);
    agent.run(&reading("old", r#"[{{ range tree "ops" }}{{ .Value }}{{ end }}]"#));
    let old = agent.wait_allocs("old", 1, "running");
    assert_eq!(agent.file(&old, "main/local/out"), "[4711]");

    // As after an upgrade from the release that always lent it.
    agent.kill();
    let config = std::fs::read_to_string(agent.path("agent.hcl")).unwrap();
    std::fs::write(agent.path("agent.hcl"), config.replace(lent, "")).unwrap();
    std::fs::remove_file(agent.path(&format!("data/alloc/{old}/.private/consul-own-rights")))
        .unwrap();
    agent.restart();
    says(&agent, &old);
    assert_eq!(agent.file(&old, "main/local/out"), "[4711]");

    agent.run(&reading("list", r#"[{{ range tree "ops" }}{{ .Value }}{{ end }}]"#));
    assert_eq!(agent.file(&agent.wait_allocs("list", 1, "running"), "main/local/out"), "[]");
    agent.run(&reading("key", r#"{{ key "ops/password" }}"#));
    says(&agent, &agent.wait_allocs("key", 1, "pending"));
}
