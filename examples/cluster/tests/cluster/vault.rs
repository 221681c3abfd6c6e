//! Tokens that the leader makes from a role, against a real Vault.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;
use crate::node_files::{events_with, fill_secrets, is_skipped_without_root, restarts};

struct Vault {
    address: String,
    _process: Process,
}

impl Vault {
    /// Its role `servers` allows the aliases `app-*`, and its role `team` only `app-shop`.
    fn start() -> Self {
        // Vault also listens on the port after its own, which no other test may get.
        let [port, _] = until(|| [free_port(), free_port()], |[port, next]| port + 1 == *next);
        let address = format!("127.0.0.1:{port}");
        let mut command = Command::new("vault");
        command
            .args([
                "server",
                "-dev",
                "-dev-no-store-token",
                "-dev-root-token-id=root",
                &format!("-dev-listen-address={address}"),
            ])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let vault = Self {
            address,
            _process: Process(command.spawn().expect("this test needs `vault` in PATH")),
        };
        until(
            || vault.ask("root", "GET", "sys/mounts", Value::Null),
            |mounts| mounts["secret/"].is_object(),
        );
        let rules = r#"path "auth/token/create/servers" { capabilities = ["update"] } path "auth/token/roles/*" { capabilities = ["read"] }"#;
        for (path, body) in [
            ("sys/policies/acl/server", json!({ "policy": rules })),
            (
                "sys/policies/acl/app",
                json!({ "policy": r#"path "secret/data/*" { capabilities = ["read"] }"# }),
            ),
            (
                "auth/token/roles/servers",
                json!({
                    "allowed_policies": ["app"], "allowed_entity_aliases": ["app-*"],
                    "orphan": true, "token_period": "1h",
                }),
            ),
            (
                "auth/token/roles/team",
                json!({ "allowed_policies": ["app"], "allowed_entity_aliases": ["app-shop"] }),
            ),
        ] {
            vault.ask("root", "PUT", path, body);
        }
        until(
            || vault.ask("root", "PUT", "secret/data/db", json!({ "data": { "word": "sesame" } })),
            |answer| answer["data"].is_object(),
        );
        vault
    }

    fn ask(&self, token: &str, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(
            &http_with(
                &self.address,
                method,
                &format!("/v1/{path}"),
                &[&format!("X-Vault-Token: {token}")],
                &body.to_string(),
            )
            .1,
        )
        .unwrap_or_default()
    }

    fn token(&self, path: &str, policy: &str) -> String {
        text(
            &self.ask("root", "PUT", path, json!({ "policies": [policy] }))["auth"]["client_token"],
        )
    }

    fn agent(&self, more: &str) -> Agent {
        Agent::start(&[
            SERVER,
            CLIENT,
            &format!(
                "vault {{ enabled = true, address = \"http://{}\", token = {:?}, {more} }}",
                self.address,
                self.token("auth/token/create", "server")
            ),
        ])
    }

    fn alias_of(&self, token: &str) -> Value {
        let entity = text(
            &self.ask(token, "GET", "auth/token/lookup-self", Value::Null)["data"]["entity_id"],
        );
        self.ask("root", "GET", &format!("identity/entity/id/{entity}"), Value::Null)["data"]["aliases"][0]["name"].clone()
    }
}

fn job_as(name: &str, alias: &str) -> String {
    let template = "template {\ndata = \"{{ (secret \\\"secret/db\\\").Data.data.word }}\"\ndestination = \"secrets/word\"\n}";
    job_with(
        name,
        IDLE,
        "",
        &format!("vault {{\npolicies = [\"app\"]\nentity_alias = {alias:?}\n}}\n{template}"),
    )
}

#[test]
fn a_task_gets_the_entity_that_both_roles_allow_and_its_token_ends_with_it() {
    let vault = Vault::start();
    let agent =
        vault.agent("create_from_role = \"servers\", create_with_entity_alias = \"app-usual\"");
    let (team, roleless) =
        (vault.token("auth/token/create/team", "app"), vault.token("auth/token/create", "app"));
    for (token, alias, cause) in [
        ("", "app-shop", "needs its submitter's Vault token"),
        ("wrong", "app-shop", "permission denied"),
        (&roleless, "app-shop", "not of a role that allows"),
        (&team, "app-bank", "not of a role that allows"),
        (&team, "other", "the servers' Vault role \"servers\" does not allow"),
    ] {
        let output = agent
            .with_job(&format!("job run -detach -vault-token={token}"), &job_as("shop", alias));
        assert!(
            !output.status.success() && said(&output).contains(cause),
            "{alias}: {}",
            said(&output)
        );
    }
    assert!(
        agent
            .with_job(&format!("job run -detach -vault-token={team}"), &job_as("shop", "app-shop"))
            .status
            .success()
    );
    agent.run(&job_as("plain", ""));
    let tokens = ["shop", "plain"].map(|job| {
        let alloc = agent.wait_allocs(job, 1, "running");
        assert_eq!(agent.file(&alloc, "main/secrets/word"), "sesame");
        agent.file(&alloc, "main/secrets/vault_token")
    });
    assert_eq!(tokens.each_ref().map(|token| vault.alias_of(token)), ["app-shop", "app-usual"]);
    assert_eq!(
        Command::new("grep").args(["-rqF", &team]).arg(agent.dir()).status().unwrap().code(),
        Some(1)
    );

    agent.run(&job_as("shop", ""));
    until(
        || vault.ask(&tokens[0], "GET", "auth/token/lookup-self", Value::Null),
        |answer| answer["errors"].is_array(),
    );
    assert!(
        said(&agent.try_cli("job revert -detach shop 0"))
            .contains("needs its submitter's Vault token")
    );
    agent.cli(&format!("job revert -detach -vault-token={team} shop 0"));
}

#[test]
fn without_a_role_policies_give_a_warning_and_an_alias_is_refused() {
    let agent = Vault::start().agent("default_identity { aud = [\"vault.io\"] }");
    let output = agent.with_job("job validate", &job_as("shop", ""));
    assert!(
        output.status.success() && said(&output).contains("`policies` are not used"),
        "{}",
        said(&output)
    );
    assert!(
        said(&agent.with_job("job run", &job_as("shop", "app-shop")))
            .contains("servers with `create_from_role`")
    );
}

#[test]
fn a_leased_secret_is_issued_anew_when_the_token_that_holds_it_is_replaced() {
    let vault = Vault::start();
    let policy = r#"path "pki/issue/*" { capabilities = ["update"] }"#;
    for (path, body) in [
        ("sys/policies/acl/app", json!({ "policy": policy })),
        ("auth/token/roles/servers", json!({ "token_explicit_max_ttl": "10s" })),
        ("sys/mounts/pki", json!({ "type": "pki" })),
        ("pki/root/generate/internal", json!({ "common_name": "root", "key_type": "ec" })),
        ("pki/roles/web", json!({ "key_type": "ec", "generate_lease": true, "ttl": "1h" })),
    ] {
        assert!(vault.ask("root", "PUT", path, body)["errors"].is_null(), "{path}");
    }
    let agent = vault.agent("create_from_role = \"servers\"");
    let text = r#"{{ (secret "pki/issue/web" "common_name=localhost").LeaseID }}"#;
    let template = format!("template {{\ndata = {text:?}\ndestination = \"local/lease\"\n}}");
    agent.run(&job_with("web", IDLE, "", &format!("vault {{ policies = [\"app\"] }}\n{template}")));
    let alloc = agent.wait_allocs("web", 1, "running");
    let first = agent.file(&alloc, "main/local/lease");
    assert!(first.starts_with("pki/issue/web/"), "{first}");
    until(|| agent.file(&alloc, "main/local/lease"), |lease| *lease != first);
}

#[test]
fn a_token_that_cannot_be_written_ends_no_task_and_its_change_mode_waits() {
    if is_skipped_without_root("a_token_that_cannot_be_written_ends_no_task") {
        return;
    }
    let vault = Vault::start();
    vault.ask("root", "PUT", "auth/token/roles/servers", json!({ "token_explicit_max_ttl": "4s" }));
    let mut agent = vault.agent("create_from_role = \"servers\"");
    let block =
        "vault {\npolicies = [\"app\"]\nchange_mode = \"signal\"\nchange_signal = \"SIGCONT\"\n}";
    agent.run(&job_with("web", IDLE, "", block));
    let alloc = agent.wait_allocs("web", 1, "running");
    agent.kill();
    let junk = fill_secrets(&agent, &alloc, "main", &["vault_token"]);
    let tokens =
        || vault.ask("root", "LIST", "auth/token/accessors", Value::Null)["data"]["keys"].clone();
    let before = tokens();

    agent.restart();

    events_with(&agent, &alloc, "cannot write secrets/vault_token: no room in secrets/");
    let is_new = |token: &Value| !before.as_array().unwrap().contains(token);
    until(tokens, |now| now.as_array().unwrap().iter().any(is_new));
    let events = agent.get(&format!("allocation/{alloc}"))["TaskStates"]["main"]["Events"].clone();
    assert!(
        text(&events.as_array().unwrap().last().unwrap()["DisplayMessage"]).contains("no room")
    );
    std::fs::remove_file(junk).unwrap();
    let look_up = || {
        let token = agent.file(&alloc, "main/secrets/vault_token");
        vault.ask(&token, "GET", "auth/token/lookup-self", Value::Null)
    };
    until(look_up, |answer| answer["data"].is_object());
    events_with(&agent, &alloc, "new Vault token acquired");
    assert_eq!(events_with(&agent, &alloc, "cannot write"), 1);
    assert_eq!(restarts(&agent, &alloc), 0);
}
