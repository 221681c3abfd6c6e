//! The Docker driver against set answers, for what the one engine that can be had never says.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use drover_alloc_runner::{AllocRunner, Docker, DriverSetup};
use drover_model::ClientStatus;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::machine::*;

/// The head of each request so far.
type Heard = Arc<Mutex<Vec<String>>>;
/// From a request's first line and all heads so far to a status and a body.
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
    socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
    let (status, body) = {
        let (line, mut heard) = (head.lines().next().unwrap_or_default(), heard.lock().unwrap());
        heard.push(head.clone());
        answers(line, &heard).unwrap_or_else(|| usual(line))
    };
    socket.write_all(format!("HTTP/1.0 {status} -\r\n\r\n{body}").as_bytes()).await
}

/// Runs a task that may be restarted once.
fn run(machine: &Machine, image: &str, logins: Value, answers: Answers) -> (AllocRunner, Heard) {
    let (socket, file) = (machine.0.path().join("engine"), machine.0.path().join("logins"));
    let (listener, heard) = (UnixListener::bind(&socket).unwrap(), Heard::default());
    let shared = Arc::clone(&heard);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, Arc::clone(&shared), answers));
        }
    });
    std::fs::write(&file, json!({ "auths": logins }).to_string()).unwrap();
    let (mut setup, endpoint) =
        (DriverSetup::new(machine.0.path().join("docker")), format!("unix://{}", socket.display()));
    setup.config =
        serde_json::from_value(json!({ "endpoint": endpoint, "auth": { "config": file } }))
            .unwrap();
    let job = restarts(batch(""), 1).task(|task| {
        (task.driver, task.config) = ("docker".into(), [("image".into(), image.into())].into())
    });
    let builder = machine.builder().driver("docker", Docker::configured(setup).unwrap());
    (builder.build().unwrap().run(job.alloc(ID)), heard)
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
