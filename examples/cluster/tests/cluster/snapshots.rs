//! Snapshots, and the key in them.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job_with, said, until};

fn key_file(agent: &Agent) -> PathBuf {
    agent.path("data/server/keystore").read_dir().unwrap().next().unwrap().unwrap().path()
}

fn holds_key(agent: &Agent, snapshot: &str) -> bool {
    let line = std::fs::read_to_string(key_file(agent)).unwrap();
    let key = line.split_whitespace().last().unwrap();
    String::from_utf8_lossy(&std::fs::read(agent.path(snapshot)).unwrap()).contains(key)
}

#[test]
fn a_snapshot_alone_restores_variables_and_identities_on_every_server_for_good() {
    let old = Agent::start(&[SERVER]);
    old.cli("var put app/db password=before");
    old.cli("operator root keyring rotate -now");
    let public_keys = old.get("/.well-known/jwks.json");
    std::fs::write(old.path("backup.snap.tmp"), "left over").unwrap();
    std::fs::set_permissions(old.path("backup.snap.tmp"), Permissions::from_mode(0o644)).unwrap();
    old.cli("operator snapshot save backup.snap");
    let backup = old.path("backup.snap");
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(old.cli("operator snapshot inspect backup.snap").contains("= included"));

    let three = "server {\nenabled = true\nbootstrap_expect = 3\n}";
    let first = Agent::start(&[three, CLIENT]);
    let [second, third] = [(); 2].map(|()| Agent::start(&[three, &first.joined()]));
    until(|| first.get("status/leader"), Value::is_string);
    second.cli(&format!("operator snapshot restore {}", backup.display()));
    let mut servers = [first, second, third];
    let copy = PathBuf::from("data/server/keystore").join(key_file(&old).file_name().unwrap());
    until(|| servers.iter().all(|server| server.dir().join(&copy).exists()), |all| *all);
    servers.iter_mut().for_each(Agent::kill);
    servers.iter_mut().for_each(Agent::restart);
    for server in &servers {
        let variable = until(|| server.get("var/app/db?stale"), Value::is_object);
        assert_eq!(variable["Items"]["password"], "before");
    }

    let [first, ..] = &servers;
    assert_eq!(until(|| first.get("/.well-known/jwks.json"), Value::is_object), public_keys);
    let script = format!("echo $NOMAD_TOKEN > $NOMAD_ALLOC_DIR/jwt; {IDLE}");
    first.run(&job_with("web", &script, "", "identity { env = true }"));
    let identity = first.file(&first.wait_allocs("web", 1, "running"), "alloc/jwt");
    assert_eq!(identity.split('.').count(), 3);
}

#[test]
fn a_snapshot_without_its_key_is_refused_until_the_key_is_there_or_given_up() {
    let old = Agent::start(&[SERVER]);
    old.cli("var put app/db password=before");
    old.cli("operator snapshot save -redact backup.snap");
    assert!(!holds_key(&old, "backup.snap"));
    let key = key_file(&old);
    let name = key.file_name().unwrap().to_str().unwrap();
    let inspection = old.cli("operator snapshot inspect backup.snap");
    assert!(inspection.contains("not included") && inspection.contains(name), "{inspection}");
    let restore = format!("operator snapshot restore {}", old.path("backup.snap").display());
    old.cli(&restore);

    let new = Agent::start(&[SERVER]);
    new.cli("var put app/own key=value");
    let refused = new.try_cli(&restore);
    assert!(!refused.status.success() && said(&refused).contains(&format!("Copy {name} from")));
    assert_eq!(new.cli("var get -item=key app/own"), "value");
    std::fs::copy(&key, new.path("data/server/keystore").join(name)).unwrap();
    new.cli(&restore);
    assert_eq!(new.cli("var get -item=password app/db"), "before");

    let keyless = Agent::start(&[SERVER]);
    assert!(keyless.cli(&restore.replace("restore", "restore -allow-missing-key")).contains(name));
    assert!(said(&keyless.try_cli("var get app/db")).contains(name));
    keyless.cli("operator root keyring rotate -now");
    keyless.cli("var put app/new key=value");
    keyless.cli("operator snapshot save mixed.snap");
    let inspection = keyless.cli("operator snapshot inspect mixed.snap");
    assert!(inspection.contains("= included, but") && inspection.contains(name), "{inspection}");
}

#[test]
fn only_a_management_token_gets_the_key() {
    let mut agent = Agent::guarded(&[SERVER]);
    agent.cli("var put app/db password=before");
    assert!(!agent.cli("operator snapshot save whole.snap").contains("warning"));
    assert!(holds_key(&agent, "whole.snap"));

    let rules = "operator {\npolicy = \"write\"\ncapabilities = [\"snapshot-save\"]\n}";
    agent.token = agent.token_with("backup", rules);
    assert!(agent.cli("operator snapshot save part.snap").contains("lacks a key"));
    assert!(!holds_key(&agent, "part.snap"));
}
