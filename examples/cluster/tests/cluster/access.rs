//! Access control, the audit log and the rate limit.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::harness::{ACL, Agent, IDLE, JOIN_SECRET, SERVER, job, said, text, until};

#[test]
fn a_refusal_names_what_is_lacking_and_a_wrong_policy_its_line() {
    let agent = Agent::guarded(&[SERVER]);
    let reader = agent.token_with("reader", "namespace \"default\" { policy = \"read\" }");
    assert_eq!(
        agent.ask(&reader, "DELETE", "job/web", &Value::Null),
        (403, "Permission denied: the request needs deregister-job for job \"web\"".into())
    );
    let (status, problem) = agent.ask(
        &agent.token,
        "PUT",
        "acl/policy/typo",
        &json!({ "Rules": "\nnamespace \"a\" { capabilities = [\"read-jobs\"] }\nnod {}" }),
    );
    assert!(
        status == 400
            && ["policy:2:", "did you mean \"read-job\"", "policy:3:"]
                .iter()
                .all(|part| problem.contains(part)),
        "{problem}"
    );
}

#[test]
fn a_policy_in_json_grants_host_volumes_by_name_and_mode() {
    let mut agent = Agent::guarded(&[SERVER]);
    agent.token = agent.token_with("mounts", r#"{"namespace": {"default": {"policy": "write"}}, "host_volume": {"data-*": {"policy": "read"}}}"#);
    let mounts = |source: &str, read_only: bool| {
        agent.with_job("job run -detach", &job("db", IDLE, "", &format!("volume \"v\" {{\ntype = \"host\"\nsource = {source:?}\nread_only = {read_only}\n}}")))
    };
    assert!(mounts("data-1", true).status.success());
    assert!(said(&mounts("data-1", false)).contains("mount-readwrite on host_volume \"data-1\""));
    assert!(said(&mounts("etc", true)).contains("mount-readonly"));
}

#[test]
fn whoever_can_write_the_reset_file_bootstraps_once_more() {
    let agent = Agent::guarded(&[SERVER]);
    let (_, refusal) = agent.ask("", "PUT", "acl/bootstrap", &Value::Null);
    std::fs::write(
        agent.path("data/server/acl-bootstrap-reset"),
        refusal.trim_matches(|letter: char| !letter.is_ascii_digit()),
    )
    .unwrap();
    assert_eq!([(); 2].map(|()| agent.ask("", "PUT", "acl/bootstrap", &Value::Null).0), [200, 400]);
}

#[test]
fn a_stream_and_a_blocking_query_end_with_their_token() {
    let agent = Agent::guarded(&[SERVER]);
    let token = agent.put("acl/token", json!({ "Type": "management" }));
    let open = |path: &str| {
        let mut socket = std::net::TcpStream::connect(&agent.http).unwrap();
        write!(
            socket,
            "GET /v1/{path} HTTP/1.0\r\nX-Nomad-Token: {}\r\n\r\n",
            text(&token["SecretID"])
        )
        .unwrap();
        socket
    };
    let (query, mut stream) =
        (open(&format!("var/late?index={}", token["CreateIndex"])), open("event/stream"));
    stream.read_exact(&mut [0; 12]).unwrap();
    agent.ask(
        &agent.token,
        "DELETE",
        &format!("acl/token/{}", text(&token["AccessorID"])),
        &Value::Null,
    );
    agent.put("var/late", json!({ "Items": { "key": "unseen" } }));
    for answer in [query, stream].map(|socket| std::io::read_to_string(socket).unwrap()) {
        assert!(answer.contains("ACL token not found") && !answer.contains("unseen"), "{answer}");
    }
}

#[test]
fn a_client_that_was_not_told_of_access_control_asks_its_servers_anyway() {
    let server = Agent::guarded(&[SERVER, JOIN_SECRET]);
    let client = Agent::start(&[&server.served(), JOIN_SECRET]);
    server.run(&job("web", IDLE, "", ""));
    let files = format!("client/fs/ls/{}", server.wait_allocs("web", 1, "running"));
    assert_eq!(
        [
            client.status("", &files),
            client.status("", "agent/self"),
            client.status(&server.token, &files)
        ],
        [403, 403, 200]
    );
}

#[test]
fn a_follower_knows_a_token_as_soon_as_it_is_made() {
    let three = "server {\nenabled = true\nbootstrap_expect = 3\n}";
    let mut first = Agent::start(&[three, ACL, JOIN_SECRET]);
    let others = [(); 2].map(|()| Agent::start(&[three, ACL, JOIN_SECRET, &first.joined()]));
    until(|| first.get("status/leader"), Value::is_string);
    first.token = text(&first.put("acl/bootstrap", Value::Null)["SecretID"]);
    for server in others.iter().cycle().take(20) {
        assert_eq!(
            server.status(
                &text(&first.put("acl/token", json!({ "Type": "management" }))["SecretID"]),
                "agent/members"
            ),
            200
        );
    }
}

#[test]
fn what_is_global_is_written_in_the_authoritative_region_from_anywhere() {
    let authority = "server { authoritative_region = \"east\" }";
    let east = Agent::guarded(&[SERVER, JOIN_SECRET, authority, "region = \"east\""]);
    let mut west = Agent::start(&[
        SERVER,
        ACL,
        JOIN_SECRET,
        authority,
        "region = \"west\"",
        &east.joined(),
        &format!("acl {{ replication_token = {:?} }}", east.token),
    ]);
    west.token = east.token.clone();
    until(|| west.status(&west.token, "jobs"), |status| *status == 200);
    west.put("namespace/shared", json!({}));
    let token = west.put("acl/token", json!({ "Type": "management", "Global": true }));
    let secret = text(&token["SecretID"]);
    assert_eq!(east.status(&secret, "namespace/shared"), 200);
    until(|| west.status(&secret, "namespace/shared"), |status| *status == 200);
    west.cli(&format!("acl token delete {}", text(&token["AccessorID"])));
    assert_eq!(east.status(&secret, "jobs"), 403);
    until(|| west.status(&secret, "jobs"), |status| *status == 403);
}

#[test]
fn the_audit_log_has_each_write_and_refusal_and_no_read() {
    let agent = Agent::guarded(&[SERVER, "audit { enabled = true }"]);
    let ada = agent.token_with("ada", "namespace \"default\" { policy = \"write\" }");
    agent.ask(&ada, "DELETE", "job/web", &Value::Null);
    assert_eq!([agent.status(&ada, "jobs"), agent.status(&ada, "nodes")], [200, 403]);
    let log = std::fs::read_to_string(agent.path("data/audit/audit.log")).unwrap();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["name"] == "ada");
    let seen: Vec<String> = lines
        .map(|line| ["address", "request", "verdict"].map(|field| text(&line[field])).join(" "))
        .collect();
    assert_eq!(seen, ["127.0.0.1 DELETE /v1/job/web done", "127.0.0.1 GET /v1/nodes refused"]);
}

#[test]
fn a_caller_past_its_rate_is_told_to_wait_and_slows_no_other() {
    let agent = Agent::guarded(&[SERVER, "limits { requests_per_second = 1, request_burst = 5 }"]);
    let greedy = text(&agent.put("acl/token", json!({ "Type": "management" }))["SecretID"]);
    let ask = || {
        let mut socket = std::net::TcpStream::connect(&agent.http).unwrap();
        write!(socket, "GET /v1/jobs HTTP/1.0\r\nX-Nomad-Token: {greedy}\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    };
    assert!(until(ask, |answer| answer.contains(" 429 ")).contains("Retry-After: 1"));
    assert_eq!(agent.status(&agent.token, "jobs"), 200);
    until(ask, |answer| answer.contains(" 200 "));
}

#[test]
fn the_commands_manage_policies_roles_and_tokens() {
    let agent = Agent::guarded(&[SERVER]);
    std::fs::write(agent.path("nodes.hcl"), "node { policy = \"read\" }").unwrap();
    agent.cli("acl policy apply nodes nodes.hcl");
    agent.cli("acl role create -name=ops -policy=nodes");
    let token: Value =
        serde_json::from_str(&agent.cli("acl token create -json -name=ada -role-name=ops -ttl=1h"))
            .unwrap();
    assert!(
        agent
            .cli(&format!("acl token update -name=grace {}", text(&token["AccessorID"])))
            .contains("= grace")
    );
    assert!(
        agent
            .cli(&format!("acl policy self -token={}", text(&token["SecretID"])))
            .contains("nodes")
    );
    assert_eq!(
        agent.get(&format!("acl/token/{}", text(&token["AccessorID"])))["ExpirationTime"],
        token["ExpirationTime"]
    );
}

#[test]
fn a_command_needs_no_more_rights_than_its_call_and_shows_the_reason_for_a_refusal() {
    let mut agent = Agent::guarded(&[SERVER]);
    agent.run(&job("report", "true", "type = \"batch\"\nparameterized {}", ""));
    let [dispatcher, submitter] = ["dispatch-job", "submit-job"].map(|capability| {
        agent.token_with(
            capability,
            &format!("namespace \"default\" {{ capabilities = [{capability:?}] }}"),
        )
    });
    agent.token = dispatcher;
    assert!(agent.cli("job dispatch -detach report").contains("report/dispatch-"));
    agent.token = submitter;
    let refusal = said(&agent.with_job("job run", &job("web", IDLE, "node_pool = \"absent\"", "")));
    assert!(refusal.contains("absent") && !refusal.contains("Permission denied"), "{refusal}");
}
