//! Who can read a node's files, and what becomes of `secrets`.

mod owners;
mod rewriting;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub(crate) use self::rewriting::{events_with, fill_secrets, restarts};
use crate::harness::*;

const NOBODY: u32 = 65_534;
const STRANGER: u32 = 54_321;
const SECRET: &str = "template {\ndata = \"sesame\"\ndestination = \"secrets/key\"\n}";
const SMALL: &str = "resources {\ncpu = 50\nmemory = 64\n}";

pub(crate) fn is_skipped_without_root(test: &str) -> bool {
    let is_skipped = !rustix::process::geteuid().is_root();
    if is_skipped {
        eprintln!("skipped without root: {test}");
    }
    is_skipped
}

fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// One whose data folder any user can get to.
fn reachable_agent() -> Agent {
    let agent = Agent::alone();
    set_mode(agent.dir(), 0o755);
    agent
}

fn succeeds_as(user: u32, program: &str, path: &Path) -> bool {
    assert!(path.exists(), "{path:?}");
    Command::new(program).arg(path).uid(user).gid(user).output().unwrap().status.success()
}

/// A task that uses each of its folders, says so, and then idles.
fn task(name: &str, driver: &str, more: &str) -> String {
    let script = format!(
        "cat $NOMAD_SECRETS_DIR/key > $NOMAD_TASK_DIR/copy && cp $NOMAD_TASK_DIR/copy $NOMAD_SECRETS_DIR/own \
         && cp $NOMAD_TASK_DIR/copy $NOMAD_ALLOC_DIR/data/{name} && echo up; \
         while [ -e $NOMAD_TASK_DIR/copy ]; do sleep 0.2; done"
    );
    let config = format!("config {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\n}}");
    format!("task {name:?} {{\ndriver = {driver:?}\n{config}\n{SECRET}\n{SMALL}\n{more}\n}}")
}

/// Gives the allocation once each task has used its folders.
fn start(agent: &Agent, name: &str, tasks: &[String]) -> String {
    agent.run(&format!("job {name:?} {{\ngroup \"g\" {{\n{}\n}}\n}}", tasks.join("\n")));
    let alloc = agent.wait_allocs(name, 1, "running");
    for task in tasks.iter().map(|task| task.split('"').nth(1).unwrap()) {
        assert_eq!(agent.file(&alloc, &format!("alloc/logs/{task}.stdout.0")), "up\n");
    }
    alloc
}

/// So that no cgroup is left.
fn stop(agent: &Agent, name: &str) {
    agent.cli(&format!("job stop -detach {name}"));
    agent.wait_allocs(name, 1, "complete");
}

fn mounts(agent: &Agent) -> Vec<String> {
    let all = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let folder = agent.dir().to_str().unwrap();
    all.lines().filter(|line| line.contains(folder)).map(str::to_owned).collect()
}

#[test]
fn no_other_user_reads_a_tasks_files_and_each_task_uses_its_own() {
    if is_skipped_without_root("no_other_user_reads_a_tasks_files") {
        return;
    }
    let agent = reachable_agent();
    let named = "meta { who = \"daemon\" }\nuser = \"${NOMAD_META_who}\"";
    let groups = [
        ("alone", vec![task("boxed", "exec", ""), task("plain", "raw_exec", "")]),
        ("mixed", vec![task("boxed", "exec", ""), task("named", "raw_exec", named)]),
        ("same", vec![task("boxed", "exec", ""), task("named", "raw_exec", "user = \"nobody\"")]),
    ];
    for (name, tasks) in groups {
        let root = agent.path(&format!("data/alloc/{}", start(&agent, name, &tasks)));
        for user in [STRANGER, NOBODY, 1] {
            let is_in_group = [("mixed", 1), ("same", NOBODY)].contains(&(name, user));
            for own in ["boxed/local/copy", "boxed/secrets/key"] {
                assert!(!succeeds_as(user, "cat", &root.join(own)), "{name}: {user} reads {own}");
            }
            for shared in ["alloc/data/boxed", "alloc/logs/boxed.stdout.0"] {
                let reads = succeeds_as(user, "cat", &root.join(shared));
                assert_eq!(reads, is_in_group, "{name}: {user} and {shared}");
            }
        }
        stop(&agent, name);
        assert!(!succeeds_as(NOBODY, "cat", &root.join("alloc/data/boxed")), "{name}");
    }
}

#[test]
fn open_folders_are_tightened_at_the_start_and_their_tasks_go_on() {
    if is_skipped_without_root("open_folders_are_tightened_at_the_start") {
        return;
    }
    let mut agent = reachable_agent();
    let alloc = start(&agent, "web", &[task("main", "raw_exec", "user = \"nobody\"")]);
    agent.kill();
    let root = agent.path(&format!("data/alloc/{alloc}"));
    let folders = ["data/alloc", "data/client", "data/client/drivers"].map(|name| agent.path(name));
    folders.iter().chain([&root]).for_each(|folder| set_mode(folder, 0o755));
    let copy = root.join("main/local/copy");
    assert!(succeeds_as(STRANGER, "cat", &copy));

    agent.restart();

    until(|| succeeds_as(STRANGER, "cat", &copy), |reads| !reads);
    assert!(folders.iter().all(|folder| !succeeds_as(STRANGER, "ls", folder)));
    assert!(succeeds_as(NOBODY, "cat", &root.join("main/secrets/own")));
    let state = || agent.get(&format!("allocation/{alloc}"))["TaskStates"]["main"].clone();
    assert_eq!(until(state, |state| state["State"] == "running")["Restarts"], 0);
}

#[test]
fn secrets_is_a_tmpfs_of_the_size_asked_for_from_start_to_end() {
    if is_skipped_without_root("secrets_is_a_tmpfs_of_the_size_asked_for") {
        return;
    }
    let mut agent = Agent::alone();
    let large = task("large", "raw_exec", "").replace("memory = 64", "memory = 64\nsecrets = 7");
    let alloc = start(&agent, "web", &[large, task("usual", "raw_exec", "")]);
    let mounted = mounts(&agent);
    for (line, (task, size)) in mounted.iter().zip([("large", 7168), ("usual", 1024)]) {
        assert!(line.contains(&format!("{task}/secrets tmpfs rw,nosuid,nodev")), "{line}");
        assert!(line.contains(&format!("size={size}k")), "{line}");
    }
    assert_eq!(mounted.len(), 2);

    agent.restart();
    assert_eq!(agent.file(&alloc, "usual/secrets/own"), "sesame");
    assert_eq!(mounts(&agent), mounted);

    // A reboot takes the mounts.
    agent.kill();
    drover_alloc_runner::unmount_secrets(&agent.path("data/alloc")).unwrap();
    agent.restart();
    assert_eq!(agent.file(&alloc, "usual/secrets/key"), "sesame");
    assert_eq!(mounts(&agent), mounted);

    stop(&agent, "web");
    assert_eq!(mounts(&agent), [""; 0]);
}

#[test]
fn no_secret_or_mount_is_left_of_an_allocation_that_has_ended_or_never_started() {
    let agent = Agent::alone();
    let once = "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";
    let blocks = format!("{SECRET}\nidentity {{ file = true }}");
    let script = "mkdir secrets/d; cp secrets/key secrets/d; chmod 500 secrets/d; exit 1";
    agent.run(&job_with("ends", script, once, &blocks));
    agent.run(&job_with("fails", script, once, &blocks).replace("/bin/sh", "/absent"));
    for name in ["ends", "fails"] {
        let root = agent.path(&format!("data/alloc/{}", agent.wait_allocs(name, 1, "failed")));
        assert_eq!(root.join("main/secrets").read_dir().unwrap().count(), 0);
        // Every JWT begins so.
        let found = Command::new("grep").args(["-rlE", "sesame|eyJ"]).arg(&root).output().unwrap();
        assert_eq!(said(&found), "");
    }
    assert_eq!(mounts(&agent), [""; 0]);
}
