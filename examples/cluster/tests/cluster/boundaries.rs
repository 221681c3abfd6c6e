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
        .args(["metadata", "--format-version=1", "--locked", "--no-deps"])
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The names of all that a user of the crate `name` alone can build with it.
fn needs(name: &str) -> BTreeSet<String> {
    let tree =
        ["tree", "--locked", "--all-features", "--edges=no-dev", "--prefix=none", "-p", name];
    let output = Command::new(env!("CARGO")).args(tree).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn no_crate_has_a_forbidden_dependency() {
    let metadata = metadata();
    let own = |name| {
        needs(name).into_iter().filter(|needed| needed.starts_with("drover-")).collect::<Vec<_>>()
    };
    assert_eq!(own("drover-model"), [""; 0]);
    for name in LIBRARIES.into_iter().chain(["drover-rpc", "drover-vault"]) {
        assert_eq!(own(name), ["drover-model"], "{name}");
    }
    assert_eq!(own("drover-api"), ["drover-jobspec", "drover-model"]);
    assert_eq!(own("drover-web"), ["drover-jobspec", "drover-model", "drover-rpc"]);
    // The server calls Consul and Vault through their crates, and the state has tokio for its watchers.
    for (name, other) in [("drover-server", "hyper"), ("drover-control", "tokio")] {
        let mut packages = metadata["packages"].as_array().unwrap().iter();
        let direct = &packages.find(|package| package["name"] == name).unwrap()["dependencies"];
        assert!(direct.as_array().unwrap().iter().all(|needed| needed["name"] != other), "{name}");
    }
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
        assert!(!needs(name).contains(other), "{name} depends on {other}");
    }
}

#[test]
fn the_engine_needs_neither_tokio_nor_the_types_of_jobs() {
    let needed = needs("drover-build-farm");
    assert!(needed.contains("drover-scheduler"));
    assert!(!needed.contains("drover-model") && !needed.contains("tokio"), "{needed:?}");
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
