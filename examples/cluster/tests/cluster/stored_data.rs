//! What released versions have stored still opens, whole.
//!
//! `tests/stored` has a folder for each format. It holds an agent's data folder, a snapshot, and what
//! the API answered when they were written. None of them may ever change. For a new format, run
//! `DROVER_STORED=format-N scripts/test stored_data -- --ignored`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{ACL, Agent, CLIENT, IDLE, SERVER, job, job_with, text, until};

/// So that nothing changes by the clock, however much later it is opened.
const TIMELESS: &str = r#"server {
    root_key_rotation_threshold = "876000h", root_key_gc_threshold = "876000h"
    acl_token_gc_threshold = "876000h", job_gc_interval = "876000h"
}"#;
const TOKEN: &str = "5b1f6c1e-7a39-4d0b-9c58-0e4f3a2d8b17";

fn stored() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")
}

fn tar(folder: &Path, flags: &str, archive: &Path, members: &[&str]) {
    assert!(
        Command::new("tar")
            .current_dir(folder)
            .args([flags, &archive.to_string_lossy()])
            .args(members)
            .status()
            .unwrap()
            .success()
    );
}

/// Whether `now` has all that `then` had. Later versions may add fields, and fill in or leave out
/// those that were not set.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        _ if [Value::Null, json!(""), json!([])].contains(then) => true,
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| holds(now.get(name).unwrap_or(&Value::Null), then))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

fn assert_answers(agent: &Agent, answers: &Value) {
    for (path, then) in answers.as_object().unwrap() {
        let now = agent.get(path);
        assert!(holds(&now, then), "{path} was\n{then}\nand is\n{now}");
    }
}

fn formats() -> Vec<(PathBuf, Value)> {
    let folders = std::fs::read_dir(stored()).unwrap().map(|entry| entry.unwrap().path());
    let formats: Vec<_> = folders
        .map(|folder| {
            let answers =
                serde_json::from_slice(&std::fs::read(folder.join("answers.json")).unwrap())
                    .unwrap();
            (folder, answers)
        })
        .collect();
    assert!(!formats.is_empty());
    formats
}

#[test]
fn the_folders_of_every_format_open_whole() {
    for (folder, answers) in formats() {
        let mut agent = Agent::start(&[SERVER, ACL, TIMELESS]);
        agent.kill();
        std::fs::remove_dir_all(agent.path("data")).unwrap();
        tar(agent.dir(), "-xzf", &folder.join("data.tar.gz"), &[]);
        agent.amend(&format!("name = {}", answers["nodes"][0]["Name"]));
        agent.token = TOKEN.into();
        agent.restart();
        assert_answers(&agent, &answers);
        for backend in ["sled", "wal"] {
            agent.kill();
            agent.cli(&format!("operator raft migrate-backend -backend {backend} data"));
            agent.restart();
            assert_answers(&agent, &answers);
        }

        // The client is the same node, has its files, and takes up its tasks without repeating a finished one.
        agent.amend(CLIENT);
        agent.restart();
        assert_eq!(
            agent.get("agent/self")["stats"]["client"]["node_id"],
            answers["nodes"][0]["ID"]
        );
        assert_eq!(agent.get("client/metadata")["Dynamic"]["rack"], "late");
        for round in ["early", "late"] {
            let allocs = || agent.get(&format!("job/web/allocations?namespace={round}"));
            until(allocs, |allocs| {
                allocs.as_array().unwrap().iter().any(|it| {
                    it["TaskStates"]["main"]["State"] == "running"
                        && it["TaskStates"]["main"]["Restarts"].as_u64() > Some(0)
                })
            });
            let once =
                text(&agent.get(&format!("job/once/allocations?namespace={round}"))[0]["ID"]);
            assert_eq!(agent.cli(&format!("alloc logs {once}")), "ran\n");
        }
    }
}

#[test]
fn the_snapshot_of_every_format_restores_whole() {
    for (folder, answers) in formats() {
        let mut agent = Agent::guarded(&[SERVER, TIMELESS]);
        tar(agent.dir(), "-xzf", &folder.join("data.tar.gz"), &["data/server/keystore"]);
        agent.cli(&format!("operator snapshot restore {}", folder.join("backup.snap").display()));
        agent.token = TOKEN.into();
        assert_answers(&agent, &answers);
    }
}

/// Puts something in every table, with most kinds of command.
fn fill(agent: &Agent, round: &str) {
    let cli = |arguments: &str| agent.cli(&arguments.replace("ROUND", round));
    let (top, within) =
        (format!("namespace = {round:?}"), |path: &str| format!("{path}?namespace={round}"));
    for name in [round, "gone"] {
        agent.put(
            &format!("namespace/{name}"),
            json!({ "Description": "A namespace", "Meta": { "team": "web" } }),
        );
        agent.put(&format!("node/pool/{name}"), json!({ "Description": "A pool" }));
        let token = agent.token_with(name, "namespace \"*\" { policy = \"read\" }");
        agent.ask(&token, "PUT", "acl/token/onetime", &Value::Null);
        agent.put("acl/role", json!({ "Name": name, "Policies": [{ "Name": round }] }));
        agent.put(
            &format!("var/{name}"),
            json!({ "Items": { "password": "hunter2", "\u{e9}": "\n" } }),
        );
    }
    let role = text(&agent.get("acl/role/name/gone")["ID"]);
    for path in [
        "namespace/gone",
        "node/pool/gone",
        "acl/policy/gone",
        "var/gone",
        &format!("acl/role/{role}"),
    ] {
        assert!(agent.ask(TOKEN, "DELETE", path, &Value::Null).0 < 300, "{path}");
    }
    cli("operator root keyring rotate -now -full");
    cli("operator scheduler set-config -memory-oversubscription=true");
    cli("node meta apply rack=ROUND");

    let web = "network {\nport \"http\" {}\n}\nservice {\nprovider = \"nomad\"\nname = \"web\"\nport = \"http\"\n}\nupdate { min_healthy_time = \"10ms\" }\nrestart { delay = \"10ms\" }\nscaling { max = 3 }";
    for version in 0..2 {
        let task = format!("env {{ VERSION = {version} }}\nidentity {{ env = true }}");
        agent.run(&job_with("web", IDLE, web, &task).replacen('{', &format!("{{\n{top}"), 1));
        until(
            || agent.get(&within("job/web/deployment")),
            |it| it["Status"] == "successful" && it["JobVersion"] == version,
        );
    }
    agent.put(
        &within("job/web/versions/good/tag"),
        json!({ "Version": 0, "Description": "It worked" }),
    );
    agent.put(
        &within("job/web/scale"),
        json!({ "Target": { "Group": "web" }, "Message": "A note" }),
    );
    let batch = |name: &str, script: &str, more: &str| {
        agent.run(&job(
            name,
            script,
            &format!("{top}\ntype = \"batch\"\n{more}"),
            "restart { attempts = 0 }\nreschedule { attempts = 0 }",
        ))
    };
    batch("once", "echo ran", "");
    batch("nightly", "exit 3", "periodic { crons = [\"0 0 1 1 * 2099\"] }");
    batch("asked", "true", "parameterized {}");
    batch("stopped", "true", "constraint {\nattribute = \"${meta.nothing}\"\nvalue = \"x\"\n}");
    agent.put(&within("job/nightly/periodic/force"), Value::Null);
    agent.put(&within("job/asked/dispatch"), json!({ "Payload": "aGk=" }));
    until(
        || agent.column(&within("evaluations"), "Status"),
        |all| all.iter().any(|status| status == "blocked"),
    );
    cli("job stop -namespace ROUND stopped");
    until(
        || agent.column(&within("allocations"), "ClientStatus"),
        |all| {
            all.len() == 5
                && all
                    .iter()
                    .filter(|status| ["complete", "failed"].contains(&status.as_str()))
                    .count()
                    == 4
        },
    );
    cli("node eligibility -self -disable");
    cli("node eligibility -self -enable");
    until(
        || agent.column("evaluations?namespace=*", "Status"),
        |all| all.iter().all(|status| status != "pending"),
    );
}

fn answers(agent: &Agent) -> Value {
    let lists = [
        "namespaces",
        "node/pools",
        "nodes",
        "acl/policies",
        "acl/roles",
        "acl/tokens",
        "operator/keyring/keys",
        "/.well-known/jwks.json",
        "var/early",
        "var/late",
    ];
    let mut paths: Vec<String> = lists.map(str::to_owned).into();
    paths.extend(agent.column("nodes", "ID").iter().map(|id| format!("node/{id}")));
    paths.extend(
        agent.column("allocations?namespace=*", "ID").iter().map(|id| format!("allocation/{id}")),
    );
    for round in ["early", "late"] {
        let own = [
            "jobs",
            "evaluations",
            "deployments",
            "service/web",
            "job/web/versions",
            "job/web/submission",
            "job/web/scale",
        ];
        paths.extend(own.map(|path| format!("{path}?namespace={round}")));
        paths.push(format!("acl/policy/{round}"));
    }
    let mut answers: Value =
        paths.into_iter().map(|path| (path.clone(), agent.get(&path))).collect();
    answers["operator/scheduler/configuration"] = json!({ "SchedulerConfig": agent.get("operator/scheduler/configuration")["SchedulerConfig"] });
    answers["job/nightly/standing?namespace=late"] =
        agent.get("job/nightly/standing?namespace=late");
    assert!(
        answers
            .as_object()
            .unwrap()
            .values()
            .all(|answer| !answer.is_null() && *answer != json!([])),
        "{answers:#}"
    );
    answers
}

#[test]
#[ignore = "it writes the folder of a new format"]
fn write_the_present_format() {
    let folder =
        stored().join(std::env::var("DROVER_STORED").expect("DROVER_STORED names the folder"));
    std::fs::create_dir_all(stored())
        .and_then(|()| std::fs::create_dir(&folder))
        .expect("a format's folder is written once");
    let mut agent = Agent::start(&[SERVER, CLIENT, ACL, TIMELESS]);
    agent.put("acl/bootstrap", json!({ "BootstrapSecret": TOKEN }));
    agent.token = TOKEN.into();
    fill(&agent, "early");
    // This turns all so far into a Raft snapshot, so that both its records and the log's commands are there.
    agent.kill();
    agent.cli("operator raft recover -data-dir data");
    agent.restart();
    fill(&agent, "late");
    std::fs::write(folder.join("answers.json"), format!("{}\n", answers(&agent))).unwrap();
    agent.cli(&format!("operator snapshot save {}", folder.join("backup.snap").display()));
    agent.kill();
    tar(
        agent.dir(),
        "-czf",
        &folder.join("data.tar.gz"),
        &["--owner=0", "--group=0", "--warning=no-file-ignored", "data"],
    );
}
