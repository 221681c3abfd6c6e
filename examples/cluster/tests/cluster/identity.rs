//! Workload identities, and the API on a task's socket.

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job_with, until};

fn claims(token: &str) -> Value {
    serde_json::from_slice(
        &base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap(),
    )
    .unwrap()
}

#[test]
fn an_identity_for_another_audience_is_renewed_signalled_and_no_good_here() {
    let agent =
        Agent::guarded(&[SERVER, CLIENT, "server { oidc_issuer = \"https://drover.example\" }"]);
    let blocks = "identity { file = true }\nidentity {\nname = \"cloud\"\naud = [\"sts\"]\nttl = \"2s\"\nfile = true\nchange_mode = \"signal\"\nchange_signal = \"SIGWINCH\"\n}";
    agent.run(&job_with(
        "web",
        &format!("trap 'echo renewed > local/seen' WINCH; {IDLE}"),
        "",
        blocks,
    ));
    let alloc = agent.wait_allocs("web", 1, "running");
    let (own, first) = (
        agent.file(&alloc, "main/secrets/nomad_token"),
        agent.file(&alloc, "main/secrets/nomad_cloud.jwt"),
    );
    let said = claims(&first);
    assert_eq!(
        [&said["aud"], &said["sub"], &said["iss"]],
        ["sts", "global:default:web:web:main:cloud", "https://drover.example"]
    );
    assert_eq!(
        agent.get("/.well-known/openid-configuration")["jwks_uri"],
        "https://drover.example/.well-known/jwks.json"
    );
    let next =
        until(|| agent.file(&alloc, "main/secrets/nomad_cloud.jwt"), |token| *token != first);
    assert_eq!(agent.file(&alloc, "main/local/seen"), "renewed\n");
    assert!(agent.ask(&next, "GET", "services", &Value::Null).1.contains("Audience"));

    agent.cli("operator root keyring rotate -now");
    assert_eq!(agent.status(&own, "services"), 200);
    let forged =
        format!("{}.{}", next.rsplit_once('.').unwrap().0, own.rsplit_once('.').unwrap().1);
    assert!(agent.ask(&forged, "GET", "services", &Value::Null).1.contains("Signature"));
    assert_eq!(
        agent.status(
            &agent.token,
            &format!("client/fs/cat/{alloc}?path=.private/main.identity-default")
        ),
        403
    );
}

#[test]
fn a_task_reads_its_variables_through_its_socket_even_after_the_agent_restarts() {
    let mut agent = Agent::alone();
    let ask = format!("{} var get -item=word nomad/jobs/web", env!("CARGO_BIN_EXE_cluster"));
    let script = format!(
        "while [ -d $NOMAD_ALLOC_DIR ]; do {ask} > local/new && mv local/new local/word; NOMAD_TOKEN= {ask} 2> local/new; mv local/new local/refusal; sleep 0.2; done"
    );
    agent.put("var/nomad/jobs/web", json!({ "Items": { "word": "first" } }));
    agent.run(&job_with("web", &script, "", "identity { env = true }"));
    let alloc = agent.wait_allocs("web", 1, "running");
    assert_eq!(agent.file(&alloc, "main/local/word"), "first");
    assert!(agent.file(&alloc, "main/local/refusal").contains("401"));
    agent.restart();
    agent.put("var/nomad/jobs/web", json!({ "Items": { "word": "second" } }));
    until(|| agent.file(&alloc, "main/local/word"), |word| word == "second");
}
