//! The files that the agent gives a task, when there is no room, the agent restarts or the node reboots.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{is_skipped_without_root, mounts};
use crate::fetching::site;
use crate::harness::*;

const WORD: &str = r#"{{ with nomadVar "nomad/jobs" }}{{ .word }}{{ end }}"#;
const SHORT_IDENTITY: &str =
    "identity {\nname = \"short\"\naud = [\"a\"]\nttl = \"2s\"\nfile = true\n}";
const REMEDY: &str = "holds 1 MiB; raise the task's `resources { secrets }`";
const NO_RESTART: &str =
    "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";

fn set_word(agent: &Agent, word: &str) {
    agent.put("var/nomad/jobs", json!({ "Items": { "word": word } }));
}

fn template(destination: &str, data: &str, more: &str) -> String {
    format!(
        "template {{\ndestination = {destination:?}\ndata = {data:?}\nsplay = \"0s\"\n{more}\n}}\n"
    )
}

fn run(agent: &Agent, blocks: &str) -> String {
    agent.run(&job_with("web", IDLE, NO_RESTART, blocks));
    agent.wait_allocs("web", 1, "running")
}

fn state(agent: &Agent, alloc: &str) -> Value {
    agent.get(&format!("allocation/{alloc}"))["TaskStates"]["main"].clone()
}

/// How often the task, which must be running, has restarted.
#[track_caller]
pub(crate) fn restarts(agent: &Agent, alloc: &str) -> u64 {
    let state = until(|| state(agent, alloc), Value::is_object);
    assert_eq!(state["State"], "running", "{state}");
    state["Restarts"].as_u64().unwrap()
}

/// How many events of any task hold `words`, once there is one.
#[track_caller]
pub(crate) fn events_with(agent: &Agent, alloc: &str, words: &str) -> usize {
    let tasks = || agent.get(&format!("allocation/{alloc}"))["TaskStates"].clone();
    let count = |tasks: &Value| {
        let states = tasks.as_object().into_iter().flat_map(|tasks| tasks.values());
        let events = states.flat_map(|state| state["Events"].as_array().unwrap());
        events.filter(|event| text(&event["DisplayMessage"]).contains(words)).count()
    };
    count(&until(tasks, |tasks| count(tasks) > 0))
}

/// Removes `files` from a task's `secrets`, and fills it. Gives the file that does so.
pub(crate) fn fill_secrets(agent: &Agent, alloc: &str, task: &str, files: &[&str]) -> PathBuf {
    let secrets = agent.path(&format!("data/alloc/{alloc}/{task}/secrets"));
    files.iter().for_each(|name| std::fs::remove_file(secrets.join(name)).unwrap());
    let junk = secrets.join("junk");
    let error = std::fs::write(&junk, vec![1; 2 << 20]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    junk
}

#[track_caller]
fn wait_for_change(agent: &Agent, alloc: &str, path: &str) {
    let before = agent.file(alloc, path);
    until(|| agent.file(alloc, path), |now| *now != before);
}

#[test]
fn what_fits_in_secrets_is_rewritten_whole_and_the_size_stays() {
    if is_skipped_without_root("what_fits_in_secrets_is_rewritten_whole") {
        return;
    }
    let agent = Agent::alone();
    set_word(&agent, "one");
    let data = format!("{WORD}{{{{ range loop 6000 }}}}{}{{{{ end }}}}", "x".repeat(100));
    let alloc = run(&agent, &template("secrets/large", &data, "change_mode = \"noop\""));
    let mounted = mounts(&agent);
    let change_to = |word: &str| {
        set_word(&agent, word);
        let start = || {
            let text = agent.file(&alloc, "main/secrets/large");
            assert_eq!(text.len(), 600_003);
            text[..3].to_owned()
        };
        until(start, |start| start == word);
    };

    let reader = std::fs::File::open(agent.path(&format!("data/alloc/{alloc}/main/secrets/large")));
    change_to("two");
    assert!(std::io::read_to_string(reader.unwrap()).unwrap().starts_with("one"));
    change_to("six");
    until(|| mounts(&agent), |now| *now == mounted);
    fill_secrets(&agent, &alloc, "main", &[]);
    change_to("ten");

    until(|| mounts(&agent), |now| *now == mounted);
    assert_eq!(restarts(&agent, &alloc), 0);
}

#[test]
fn a_template_without_room_keeps_its_file_and_its_change_mode_waits() {
    if is_skipped_without_root("a_template_without_room_keeps_its_file") {
        return;
    }
    let agent = Agent::alone();
    set_word(&agent, "one");
    let alloc = run(&agent, &(template("secrets/word", WORD, "") + SHORT_IDENTITY));
    let junk = fill_secrets(&agent, &alloc, "main", &[]);
    // More than a page of any size that the old file could make room for.
    let data = "x".repeat(60_000);

    set_word(&agent, &data);

    events_with(&agent, &alloc, REMEDY);
    // Renewals mark the time in which it is retried.
    (0..2).for_each(|_| wait_for_change(&agent, &alloc, "main/secrets/nomad_short.jwt"));
    assert_eq!(events_with(&agent, &alloc, "secrets/word"), 1);
    assert_eq!(agent.file(&alloc, "main/secrets/word"), "one");
    assert_eq!(restarts(&agent, &alloc), 0);

    std::fs::remove_file(junk).unwrap();
    until(|| state(&agent, &alloc), |state| state["Restarts"] == 1);
    assert_eq!(agent.file(&alloc, "main/secrets/word"), data);
}

#[test]
fn a_full_disk_ends_no_task_and_its_files_follow_once_there_is_room() {
    let server = Agent::start(&[SERVER]);
    let client = Agent::start(&[&server.served()]);
    set_word(&server, "one");
    let word = template("local/word", WORD, "change_mode = \"noop\"");
    let alloc = run(&server, &(word + SHORT_IDENTITY));

    client.limit_files(Some(0));
    set_word(&server, "two");

    events_with(&server, &alloc, "local/word: cannot write it");
    events_with(&server, &alloc, "cannot write identity");
    assert_eq!(client.file(&alloc, "main/local/word"), "one");
    client.limit_files(None);
    until(|| client.file(&alloc, "main/local/word"), |word| word == "two");
    wait_for_change(&client, &alloc, "main/secrets/nomad_short.jwt");
    assert_eq!(events_with(&server, &alloc, "cannot write"), 2);
    assert_eq!(restarts(&server, &alloc), 0);
}

#[test]
fn a_task_that_has_filled_secrets_is_adopted_and_gets_its_files_later() {
    if is_skipped_without_root("a_task_that_has_filled_secrets_is_adopted") {
        return;
    }
    let mut agent = Agent::alone();
    let key = template("secrets/key", "sesame", "change_mode = \"noop\"");
    let alloc = run(&agent, &format!("{key}identity {{ file = true }}\n{SHORT_IDENTITY}"));
    agent.kill();
    let junk = fill_secrets(&agent, &alloc, "main", &["key", "nomad_short.jwt"]);

    agent.restart();

    events_with(&agent, &alloc, "secrets/key: cannot write it");
    events_with(&agent, &alloc, "cannot write identity \"short\"");
    std::fs::remove_file(junk).unwrap();
    assert_eq!(agent.file(&alloc, "main/secrets/key"), "sesame");
    wait_for_change(&agent, &alloc, "main/secrets/nomad_short.jwt");
    assert_eq!(events_with(&agent, &alloc, REMEDY), 2);
    assert_eq!(restarts(&agent, &alloc), 0);
}

#[test]
fn what_never_fitted_in_secrets_fails_with_the_setting_and_the_size() {
    if is_skipped_without_root("what_never_fitted_in_secrets_fails") {
        return;
    }
    let agent = Agent::alone();
    let (address, _) = site(|_| "200 OK".into());
    let data = format!("{{{{ range loop 11000 }}}}{}{{{{ end }}}}", "x".repeat(100));
    agent.run(&job_with("template", IDLE, NO_RESTART, &template("secrets/large", &data, "")));
    // The first task leaves no room for the artifact of the second.
    let filler = "task \"first\" {\ndriver = \"raw_exec\"\nlifecycle { hook = \"prestart\" }\nconfig {\n\
        command = \"/bin/sh\"\nargs = [\"-c\", \"head -c 2M /dev/zero > ../main/secrets/junk; true\"]\n}\n}";
    let artifact =
        format!("artifact {{\nsource = \"http://{address}/f\"\ndestination = \"secrets\"\n}}");
    agent.run(&job_with("artifact", IDLE, &format!("{NO_RESTART}\n{filler}"), &artifact));
    for name in ["template", "artifact"] {
        events_with(&agent, &agent.wait_allocs(name, 1, "failed"), REMEDY);
    }
}

#[test]
fn what_a_reboot_takes_from_secrets_is_put_there_again_and_nothing_else() {
    if is_skipped_without_root("what_a_reboot_takes_from_secrets") {
        return;
    }
    let mut agent = Agent::alone();
    let (address, requests) = site(|_| "200 OK".into());
    let artifacts = ["secrets", "local"].map(|folder| {
        format!(
            "artifact {{\nsource = \"http://{address}/to-{folder}\"\ndestination = {folder:?}\n}}\n"
        )
    });
    let once = template("secrets/once", "once", "once = true");
    let blocks = format!("{}{once}dispatch_payload {{ file = \"payload\" }}", artifacts.concat());
    let script = "echo $(cat secrets/to-secrets secrets/once local/payload) >> local/seen; \
        while [ -e secrets/once ]; do sleep 0.2; done; exit 1";
    let job = job_with("web", script, "restart {\ndelay = \"10ms\"\nattempts = 5\n}", &blocks);
    agent.run(&job.replacen('{', "{\ntype = \"batch\"\nparameterized {}", 1));
    let child = agent.put("job/web/dispatch", json!({ "Payload": "cGF5" }));
    let alloc = agent.wait_allocs(&text(&child["DispatchedJobID"]), 1, "running");
    let seen = |agent: &Agent, runs| {
        until(|| agent.file(&alloc, "main/local/seen"), |seen| seen.lines().count() == runs)
    };
    seen(&agent, 1);
    agent.cli(&format!("alloc restart {alloc}"));
    seen(&agent, 2);
    assert_eq!(requests.try_iter().count(), 2);

    agent.kill();
    drover_alloc_runner::unmount_secrets(&agent.path("data/alloc")).unwrap();
    let root = agent.path(&format!("data/alloc/{alloc}")).display().to_string();
    let has_task = || {
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes.any(|process| {
            let command = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
            let folder = process.path().join("cwd").read_link().unwrap_or_default();
            command.starts_with(b"/bin/sh") && folder.starts_with(&root)
        })
    };
    until(has_task, |runs| !runs);
    agent.restart();

    assert_eq!(seen(&agent, 3), "fileoncepay\n".repeat(3));
    assert_eq!(requests.try_iter().count(), 1);
}

#[test]
fn a_restart_of_the_agent_leaves_a_template_that_is_rendered_once_alone() {
    let mut agent = Agent::alone();
    set_word(&agent, "one");
    let blocks = [
        template("local/kept", WORD, "once = true"),
        template("local/removed", WORD, "once = true"),
        template("local/followed", WORD, "change_mode = \"signal\"\nchange_signal = \"SIGCONT\""),
    ];
    let alloc = run(&agent, &blocks.concat());
    std::fs::remove_file(agent.path(&format!("data/alloc/{alloc}/main/local/removed"))).unwrap();
    set_word(&agent, "two");
    events_with(&agent, &alloc, "Template re-rendered");

    agent.restart();

    assert_eq!(agent.file(&alloc, "main/local/removed"), "two");
    set_word(&agent, "six");
    until(|| events_with(&agent, &alloc, "re-rendered"), |count| *count > 1);
    assert_eq!(agent.file(&alloc, "main/local/kept"), "one");
    assert_eq!(restarts(&agent, &alloc), 0);
}
