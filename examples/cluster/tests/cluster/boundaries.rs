//! Which crate may depend on which.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

const LIBRARIES: [&str; 5] = [
    "drover-jobspec",
    "drover-scheduler",
    "drover-state",
    "drover-alloc-runner",
    "drover-consul-sync",
];

fn metadata() -> Value {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked", "--filter-platform=host-tuple"])
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The names of all that a user of the crate `name` builds with it.
fn needs(metadata: &Value, name: &str) -> BTreeSet<String> {
    let find = |list: &Value, key: &str, value: &Value| {
        list.as_array().unwrap().iter().find(|item| item[key] == *value).unwrap().clone()
    };
    let (mut pending, mut ids) =
        (vec![find(&metadata["packages"], "name", &name.into())["id"].clone()], Vec::new());
    while let Some(id) = pending.pop() {
        for dependency in find(&metadata["resolve"]["nodes"], "id", &id)["deps"].as_array().unwrap()
        {
            if dependency["dep_kinds"].as_array().unwrap().iter().any(|kind| kind["kind"] != "dev")
                && !ids.contains(&dependency["pkg"])
            {
                ids.push(dependency["pkg"].clone());
                pending.push(dependency["pkg"].clone());
            }
        }
    }
    ids.iter()
        .map(|id| find(&metadata["packages"], "id", id)["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn no_crate_has_a_forbidden_dependency() {
    let metadata = metadata();
    let own = |name| {
        needs(&metadata, name)
            .into_iter()
            .filter(|needed| needed.starts_with("drover-"))
            .collect::<Vec<_>>()
    };
    assert_eq!(own("drover-model"), [""; 0]);
    for name in LIBRARIES.into_iter().chain(["drover-rpc"]) {
        assert_eq!(own(name), ["drover-model"], "{name}");
    }
    // It calls Consul and Vault through their crates, and serves no HTTP.
    let server = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "drover-server")
        .unwrap();
    assert!(
        server["dependencies"].as_array().unwrap().iter().all(|needed| needed["name"] != "hyper")
    );
    let forbidden = [
        ("drover-model", "tokio"),
        ("drover-jobspec", "tokio"),
        ("drover-scheduler", "tokio"),
        ("drover-server", "drover-agent"),
        ("drover-server", "drover-client"),
        ("drover-client", "drover-server"),
        ("drover-client", "drover-state"),
    ];
    for (name, other) in forbidden {
        assert!(!needs(&metadata, name).contains(other), "{name} depends on {other}");
    }
}

#[test]
fn an_agent_can_be_built_without_the_heavy_parts() {
    let built = |flags: &[&str]| {
        let tree = ["tree", "--locked", "--edges=normal", "--format={p} {f}", "-p=drover-agent"];
        let output = Command::new(env!("CARGO")).args(tree).args(flags).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let words: BTreeSet<&str> = text.split([' ', ',', '\n']).collect();
        ["askama", "drover-vault", "docker", "sled"].map(|part| words.contains(part))
    };
    assert_eq!(built(&[]), [true, true, false, false]);
    assert_eq!(built(&["--no-default-features"]), [false; 4]);
}
