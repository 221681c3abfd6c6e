//! Variables, their locks and their keys.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Agent, SERVER, said, text, until};

fn key_files(agent: &Agent) -> Vec<PathBuf> {
    agent
        .path("data/server/keystore")
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "key")
        .collect()
}

#[test]
fn a_wrapping_key_that_is_copied_in_after_a_restore_is_used_at_once() {
    let (old, new) = (Agent::start(&[SERVER]), Agent::start(&[SERVER]));
    old.cli("var put app/db password=before");
    old.cli("operator root keyring rotate -now");
    old.cli("operator snapshot save -redact backup.snap");
    let [key] = &key_files(&old)[..] else { panic!("one wrapping key lasts through rotations") };
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    new.cli("var put app/own key=value");
    new.cli(&format!(
        "operator snapshot restore -allow-missing-key {}",
        old.path("backup.snap").display()
    ));
    let name = key.file_name().unwrap().to_str().unwrap();
    assert!(
        said(&new.try_cli("var get app/db")).contains(&format!("copy {name} from your backup"))
    );
    std::fs::copy(key, new.path("data/server/keystore").join(name)).unwrap();
    assert_eq!(new.cli("var get -item=password app/db"), "before");
}

#[test]
fn a_quorum_has_the_wrapping_key_before_its_first_use_and_a_later_server_fetches_it() {
    let three = "server {\nenabled = true\nbootstrap_expect = 3\n}";
    let first = Agent::start(&[three]);
    let others = [(); 2].map(|()| Agent::start(&[three, &first.joined()]));
    until(|| first.get("status/leader"), Value::is_string);
    first.cli("var put app/db password=shared");
    assert!(
        others.iter().chain([&first]).filter(|server| !key_files(server).is_empty()).count() >= 2
    );
    let late = Agent::start(&["server { enabled = true }", &first.joined()]);
    until(|| key_files(&late), |files| !files.is_empty());
    assert_eq!(
        until(|| late.get("var/app/db?stale"), Value::is_object)["Items"]["password"],
        "shared"
    );
}

#[test]
fn a_key_is_removed_only_once_no_variable_needs_it() {
    let agent = Agent::start(&[SERVER]);
    let before = agent.put("var/app", json!({ "Items": { "key": "value" } }));
    let remove = format!(
        "operator root keyring remove -force {}",
        agent.column("operator/keyring/keys", "KeyID")[0]
    );
    agent.cli("operator root keyring rotate -now");
    assert!(said(&agent.try_cli(&remove)).contains("variable \"app\""));
    agent.cli("operator root keyring rotate -now -full");
    agent.cli(&remove);
    assert_eq!(agent.get("var/app"), before);
}

#[test]
fn keys_rotate_by_themselves_and_are_published_first() {
    let agent = Agent::start(&[SERVER, "server { root_key_rotation_threshold = \"4s\" }"]);
    let is_next = |key: &&Value| key["PublishTime"] != 0;
    let keys = until(
        || agent.get("operator/keyring/keys"),
        |keys| {
            keys.as_array()
                .is_some_and(|keys| keys.iter().filter(is_next).any(|key| key["State"] == "active"))
        },
    );
    assert_eq!(keys[0]["State"], "inactive");
    assert!(agent.get("/.well-known/jwks.json").to_string().contains(&text(&keys[1]["KeyID"])));
}

#[test]
fn a_lock_that_is_not_renewed_ends_and_the_next_holder_runs_its_command() {
    let agent = Agent::start(&[SERVER]);
    let held = agent.put(
        "var/leader?lock-acquire",
        json!({ "Items": { "key": "kept" }, "Lock": { "TTL": "10s", "LockDelay": "1ms" } }),
    );
    assert!(said(&agent.try_cli("var lock -early-return leader true")).contains("somebody else"));
    assert_eq!(agent.try_cli("var lock leader exit 7").status.code(), Some(7));
    assert_eq!(
        agent.ask("", "PUT", "var/leader?lock-renew", &json!({ "Lock": held["Lock"] })).0,
        409
    );
    let after = agent.get("var/leader");
    assert_eq!((&after["Items"]["key"], &after["Lock"]), (&json!("kept"), &Value::Null));
}

#[test]
fn a_variable_goes_through_its_own_file_and_back() {
    let agent = Agent::start(&[SERVER]);
    agent.cli("var init");
    assert!(agent.cli("var put @spec.nv.hcl odd-key=${x}\"y").contains("index . \"odd-key\""));
    let before = agent.get("var/nomad/jobs/example");
    std::fs::write(agent.path("copy.hcl"), agent.cli("var get -out=hcl nomad/jobs/example"))
        .unwrap();
    agent.cli("var put @copy.hcl");
    assert_eq!(agent.get("var/nomad/jobs/example")["Items"], before["Items"]);
    let stale = said(&agent.try_cli("var put @copy.hcl"));
    assert!(stale.contains("Check-and-Set conflict") && !stale.contains("change me"), "{stale}");
}
