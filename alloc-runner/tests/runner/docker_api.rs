//! The Docker driver against set answers, for what the one engine that can be had never says.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use drover_alloc_runner::{AllocRunner, Docker, DriverSetup};
use drover_model::ClientStatus;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::machine::*;

/// Each request so far.
type Heard = Arc<Mutex<Vec<String>>>;
/// From a request's first line and all requests so far to a status and a body.
type Answers = fn(&str, &[String]) -> Option<(u16, &'static str)>;

fn count(heard: &[String], part: &str) -> usize {
    heard.iter().filter(|head| head.contains(part)).count()
}

/// An engine of a later release, on which a container has ended with success as soon as it starts.
fn usual(line: &str) -> (u16, &'static str) {
    match line {
        _ if line.starts_with("GET /version") => {
            (200, r#"{"ApiVersion": "1.52", "MinAPIVersion": "1.44"}"#)
        }
        _ if !line.contains(" /v1.44/") => (400, r#"{"message": "not that version"}"#),
        _ if line.contains("containers/create") => (201, r#"{"Id": "c"}"#),
        _ if line.contains("containers/c/json") => {
            (200, r#"{"State": {"Running": false, "ExitCode": 0}}"#)
        }
        _ if line.contains("containers/c/start") => (304, ""),
        _ if line.starts_with("GET") => (404, ""),
        _ => (200, ""),
    }
}

async fn serve(socket: UnixStream, heard: Heard, answers: Answers) -> std::io::Result<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut sent = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut sent).await?;
    let (status, body) = {
        let (line, mut heard) = (head.lines().next().unwrap_or_default(), heard.lock().unwrap());
        heard.push(format!("{head}{}", String::from_utf8_lossy(&sent)));
        answers(line, &heard).unwrap_or_else(|| usual(line))
    };
    socket.write_all(format!("HTTP/1.0 {status} -\r\n\r\n{body}").as_bytes()).await
}

/// Runs a task that may be restarted once.
fn run(machine: &Machine, image: &str, logins: Value, answers: Answers) -> (AllocRunner, Heard) {
    let file = machine.0.path().join("logins");
    std::fs::write(&file, json!({ "auths": logins }).to_string()).unwrap();
    run_with(machine, json!({ "auth": { "config": file } }), json!({ "image": image }), answers)
}

/// The same with the plugin's `settings` and the task's `config`. Its group has one more task.
fn run_with(
    machine: &Machine,
    mut settings: Value,
    config: Value,
    answers: Answers,
) -> (AllocRunner, Heard) {
    let socket = machine.0.path().join("engine");
    let (listener, heard) = (UnixListener::bind(&socket).unwrap(), Heard::default());
    let shared = Arc::clone(&heard);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, Arc::clone(&shared), answers));
        }
    });
    let mut setup = DriverSetup::new(machine.0.path().join("docker"));
    settings["endpoint"] = format!("unix://{}", socket.display()).into();
    setup.config = serde_json::from_value(settings).unwrap();
    let job = restarts(batch(""), 1).task(|task| {
        task.driver = "docker".into();
        task.config = serde_json::from_value(config.clone()).unwrap();
    });
    let job = and_task(job, "other", "true", |task| task.driver = "raw_exec".into());
    let builder = machine.builder().driver("docker", Docker::configured(setup).unwrap());
    (builder.build().unwrap().run(job.alloc(ID)), heard)
}

/// Why a task with `key` set to `value` got no container, if it got none.
async fn refusal(settings: &Value, key: &str, value: &Value) -> Option<String> {
    let (machine, config) = (Machine::new(), json!({ "image": "app:1", key: value }));
    let (runner, heard) = run_with(&machine, settings.clone(), config, |_, _| None);
    let report = soon(runner.wait()).await;
    (count(&heard.lock().unwrap(), "containers/create") == 0).then(|| story(&report))
}

#[tokio::test]
async fn giving_up_isolation_is_refused_by_key_and_setting_until_that_setting_allows_it() {
    let mode = |list: &str, entry: &str| ("allowed_modes", json!({ list: [entry] }));
    let volumes = || ("volumes", json!({ "enabled": true }));
    let binding = json!({ "name": "local", "options": { "o": "bind", "device": "/outside" } });
    for (key, value, (setting, permission)) in [
        ("pid_mode", json!("host"), mode("pid", "host")),
        ("pid_mode", json!("container:other"), mode("pid", "container")),
        ("ipc_mode", json!("host"), mode("ipc", "*")),
        ("ipc_mode", json!("container:other"), mode("ipc", "container*")),
        ("uts_mode", json!("host"), mode("uts", "host")),
        ("userns_mode", json!("host"), mode("userns", "host")),
        ("cgroupns", json!("host"), mode("cgroupns", "host")),
        ("network_mode", json!("container:other"), mode("network", "container:o*h*r")),
        ("security_opt", json!(["seccomp=unconfined"]), mode("security_opt", "seccomp=*")),
        ("security_opt", json!(["no-new-privileges", "label:disable"]), mode("security_opt", "*")),
        ("cap_add", json!(["sys_admin"]), ("allow_caps", json!(["sys_admin"]))),
        ("oom_score_adj", json!(-1000), ("allow_privileged", json!(true))),
        ("devices", json!({ "host_path": "/dev/other" }), volumes()),
        ("volume_driver", json!("other"), volumes()),
        (
            "mount",
            json!({ "target": "/x", "volume_options": { "driver_config": binding } }),
            volumes(),
        ),
    ] {
        let said = refusal(&json!({}), key, &value).await.unwrap_or_default();
        assert!(said.contains(key) && said.contains(setting), "{key} = {value}: {said}");
        assert_eq!(refusal(&json!({ setting: permission }), key, &value).await, None, "{key}");
    }
}

#[tokio::test]
async fn a_permission_covers_only_its_own_mode_and_what_is_safe_needs_none() {
    let settings =
        json!({ "allowed_modes": { "pid": ["container*"], "security_opt": ["a*=own"] } });
    for (key, value) in [
        ("pid_mode", json!("host")),
        ("ipc_mode", json!("container:other")),
        ("security_opt", json!(["apparmor=unconfined"])),
    ] {
        assert!(refusal(&settings, key, &value).await.is_some(), "{key}");
    }
    for (key, value) in [
        ("network_mode", json!("host")),
        ("network_mode", json!("container:sidecar-${NOMAD_ALLOC_ID}")),
        ("ipc_mode", json!("private")),
        ("security_opt", json!(["no-new-privileges"])),
    ] {
        assert_eq!(refusal(&json!({}), key, &value).await, None, "{key}");
    }
    let privileged = json!({ "allow_privileged": true });
    assert_eq!(refusal(&privileged, "pid_mode", &json!("host")).await, None);
}

#[tokio::test]
async fn a_rate_limit_an_error_in_the_pull_and_a_pruned_image_or_container_are_each_tried_again() {
    fn is_first(line: &str, heard: &[String], part: &str) -> bool {
        line.contains(part) && count(heard, part) == 1
    }
    let cases: [(Answers, &str); 4] = [
        (
            |line, heard| {
                is_first(line, heard, "images/create")
                    .then_some((429, r#"{"message": "too many"}"#))
            },
            "too many",
        ),
        (
            |line, heard| {
                let stream =
                    "{\"status\": \"Pulling\"}\r\n{\"errorDetail\": {\"message\": \"no room\"}}";
                is_first(line, heard, "images/create").then_some((200, stream))
            },
            "no room",
        ),
        (
            |line, heard| {
                is_first(line, heard, "containers/create")
                    .then_some((404, r#"{"message": "gone"}"#))
            },
            "gone",
        ),
        (
            |line, heard| {
                is_first(line, heard, "c/start").then_some((404, r#"{"message": "pruned"}"#))
            },
            "pruned",
        ),
    ];
    for (answers, cause) in cases {
        let machine = Machine::new();
        let report = soon(run(&machine, "app:1", json!({}), answers).0.wait()).await;
        let (status, events) = (report.status, story(&report));
        assert!(status == ClientStatus::Complete && events.contains(cause), "{events}");
    }
}

#[tokio::test]
async fn a_kill_that_fails_is_sent_again_and_a_removal_under_way_is_waited_for() {
    let machine = Machine::new();
    let (runner, heard) = run(&machine, "app:1", json!({}), |line, heard| match line {
        _ if line.contains("/kill") && count(heard, "signal=9") < 2 => Some((500, "")),
        _ if line.contains("c/json") && count(heard, "signal=9") < 2 => {
            Some((200, r#"{"State": {"Running": true}}"#))
        }
        _ => line.starts_with("DELETE").then_some((409, "")),
    });
    running(&runner, 0).await;
    runner.stop();
    soon(runner.wait()).await;
    assert_eq!(count(&heard.lock().unwrap(), "c/wait?condition=removed"), 1);
}

#[tokio::test]
async fn a_stored_identity_token_goes_to_its_registry() {
    let machine = Machine::new();
    let logins =
        json!({ "https://reg.example/v2/": { "auth": "MDA6", "identitytoken": "secret" } });
    let (runner, heard) = run(&machine, "reg.example/app:1", logins, |_, _| None);
    soon(runner.wait()).await;
    let login = json!({ "identitytoken": "secret", "serveraddress": "reg.example" });
    assert_eq!(count(&heard.lock().unwrap(), &BASE64_URL_SAFE.encode(login.to_string())), 1);
}

#[tokio::test]
async fn a_credential_helper_comes_before_auths_and_one_that_has_no_login_means_anonymous() {
    let helpers = r#"cd /run; PATH=/run:$PATH
        helper() { printf '#!/bin/sh\n%s\n' "$2" > docker-credential-$1; chmod +x docker-credential-$1; }
        for name in own store plugin; do helper $name "echo '{\"Username\": \"$name\", \"Secret\": \"s\"}'"; done
        helper empty 'echo credentials not found in native keychain; exit 1'
        helper broken 'echo the keychain is locked; exit 1'"#;
    if !is_isolated_after(helpers) {
        return;
    }
    let (hub, own) = ("app:1", "reg.example/app:1");
    let auths = json!({
        "reg.example": { "auth": "ZmlsZTpz" }, "docker.io": { "username": "plain", "password": "s" },
    });
    // The image, the rest of the file, the plugin's helper, and whose login is sent or why none is.
    for (image, mut file, helper, wanted) in [
        (own, json!({}), Some("plugin"), Ok(Some("file"))),
        (own, json!({ "credsStore": "store" }), None, Ok(Some("store"))),
        (
            own,
            json!({ "credsStore": "store", "credHelpers": { "reg.example": "own" } }),
            None,
            Ok(Some("own")),
        ),
        (
            own,
            json!({ "credsStore": "store", "credHelpers": { "reg.example": "" } }),
            None,
            Ok(Some("file")),
        ),
        (own, json!({ "credsStore": "empty" }), None, Ok(None)),
        (own, json!({ "credsStore": "empty" }), Some("plugin"), Ok(Some("plugin"))),
        (own, json!({ "credsStore": "broken" }), None, Err("the keychain is locked")),
        (hub, json!({}), None, Ok(Some("plain"))),
        (hub, json!({ "credHelpers": { "index.docker.io": "own" } }), None, Ok(Some("own"))),
        ("other.example/app:1", json!({}), Some("empty"), Ok(None)),
    ] {
        let machine = Machine::new();
        let path = machine.0.path().join("logins");
        file["auths"] = auths.clone();
        std::fs::write(&path, file.to_string()).unwrap();
        let mut settings = json!({ "auth": { "config": path, "helper": helper } });
        drover_model::drop_nulls(&mut settings);
        let (runner, heard) = run_with(&machine, settings, json!({ "image": image }), |_, _| None);
        let events = story(&soon(runner.wait()).await);
        let heard = heard.lock().unwrap();
        let pull = heard.iter().find(|request| request.contains("images/create"));
        let user = pull.map(|request| {
            let sent = request.lines().find_map(|line| line.strip_prefix("x-registry-auth: "))?;
            let login: Value = serde_json::from_slice(&BASE64_URL_SAFE.decode(sent).ok()?).ok()?;
            login["username"].as_str().map(str::to_owned)
        });
        assert_eq!(user, wanted.ok().map(|user| user.map(Into::into)), "{file}: {events}");
        assert!(wanted.err().is_none_or(|cause| events.contains(cause)), "{events}");
    }
}

#[tokio::test]
async fn an_images_name_cannot_lead_to_another_route_or_to_all_its_tags() {
    for name in ["../info?", "app:"] {
        let machine = Machine::new();
        let (runner, heard) = run(&machine, name, json!({}), |_, _| None);
        assert!(story(&soon(runner.wait()).await).contains("cannot name an image"), "{name}");
        assert_eq!(count(&heard.lock().unwrap(), " /v1."), 0);
    }
}

#[tokio::test]
async fn the_engines_own_complaint_is_not_taken_for_the_tasks_output() {
    const LOG: &str = "\x03\0\0\0\0\0\0\x09bad log!\n\x01\0\0\0\0\0\0\x182001-01-01T00:00:00Z hi\n";
    let machine = Machine::new();
    let (runner, _) =
        run(&machine, "app:1", json!({}), |line, _| line.contains("c/logs").then_some((200, LOG)));
    soon(runner.wait()).await;
    assert_eq!(stdout(&runner).await, "hi\n");
}

#[tokio::test]
async fn a_link_that_replaces_a_checked_folder_is_not_what_the_engine_mounts() {
    /// Does what another task could do at the last moment, and then looks as an engine would.
    fn replace_and_look(line: &str, heard: &[String]) -> Option<(u16, &'static str)> {
        let creation = heard.iter().find(|request| request.contains("containers/create"));
        let (_, body) = creation.filter(|_| line.contains("c/start"))?.split_once("\r\n\r\n")?;
        let body: Value = serde_json::from_str(body).ok()?;
        let binds = body["HostConfig"]["Binds"].as_array()?;
        let source = |target: &str| {
            binds.iter().find_map(|bind| bind.as_str()?.strip_suffix(target).map(PathBuf::from))
        };
        let shared = source(":/alloc")?;
        std::fs::write(shared.join("data/checked"), "").ok()?;
        std::fs::rename(shared.join("data"), shared.join("moved")).ok()?;
        std::os::unix::fs::symlink("logs", shared.join("data")).ok()?;
        let is_same = source(":/x")?.join("checked").exists();
        Some((400, if is_same { r#"{"message": "same"}"# } else { r#"{"message": "replaced"}"# }))
    }
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let config = json!({ "image": "app:1", "volumes": ["../alloc/data:/x"] });
    let report = soon(run_with(&machine, json!({}), config, replace_and_look).0.wait()).await;
    assert!(story(&report).contains("same"), "{}", story(&report));
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    assert!(!mounts.contains(machine.0.path().join("docker").to_str().unwrap()), "{mounts}");
}
