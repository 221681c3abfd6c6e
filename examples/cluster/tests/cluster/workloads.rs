//! Commands in tasks, disks that follow their allocations, and an agent without root.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_command_and_an_action_run_through_any_agent_for_those_who_may() {
    let first = Agent::guarded(&[SERVER, JOIN_SECRET]);
    let mut node = Agent::start(&[&first.served(), JOIN_SECRET]);
    first.run(&job_with(
        "web",
        IDLE,
        "",
        "action \"name\" {\ncommand = \"echo\"\nargs = [\"${NOMAD_JOB_NAME}\"]\n}",
    ));
    let alloc = first.wait_allocs("web", 1, "running");
    // The node is linked to the first server alone.
    let mut second =
        Agent::start(&["server { enabled = true }", ACL, JOIN_SECRET, &first.joined()]);
    second.token = first.token.clone();
    node.token = first.token.clone();
    until(|| second.column("allocations", "ID"), |ids| ids.len() == 1);
    let input = "0123456789abcde\n".repeat(20_000);
    for agent in [&node, &first, &second] {
        let mut command = program();
        command.args([
            "alloc",
            "exec",
            "-address",
            &format!("http://{}", agent.http),
            "-token",
            &agent.token,
            &alloc,
            "sh",
            "-c",
            "wc -c; echo aside >&2; exit 3",
        ]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _shows_in_the_output = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        assert_eq!((said(&output).as_str(), output.status.code()), ("320000\naside\n", Some(3)));
    }
    assert!(first.cli("exec -t -job web tty").starts_with("/dev/pts/"));
    assert_eq!(second.cli("job action -job web name"), "web\n");
    let token = first.token_with(
        "exec",
        "namespace \"default\" { capabilities = [\"read-job\", \"alloc-exec\"] }",
    );
    assert!(
        said(&first.try_cli(&format!("exec -token {token} {alloc} true")))
            .contains("alloc-node-exec")
    );
}

#[test]
fn a_disk_follows_its_allocation_to_another_node() {
    let server = Agent::guarded(&[SERVER, JOIN_SECRET]);
    let client = || Agent::start(&[&server.served(), JOIN_SECRET]);
    let script = format!(
        "cd $NOMAD_ALLOC_DIR/data; echo run >> runs; [ -e big ] || seq 200000 > big; ln -sf /etc/passwd link; trap 'echo bye >> runs; exit' INT; cat runs; {IDLE}"
    );
    let old = client();
    server.run(&job("db", &script, "", "ephemeral_disk {\nmigrate = true\n}"));
    let before = server.wait_allocs("db", 1, "running");
    old.file(&before, "alloc/logs/main.stdout.0");
    let (drained, new) = (server.column("nodes", "ID").remove(0), client());
    until(|| server.column("nodes", "Status"), |statuses| statuses == &["ready"; 2]);
    server.put(&format!("node/{drained}/drain"), json!({ "DrainSpec": { "Deadline": -1 } }));
    server.wait_allocs("db", 1, "complete");
    let after = server.wait_allocs("db", 1, "running");
    assert_eq!(new.file(&after, "alloc/logs/main.stdout.0"), "run\nbye\nrun\n");
    assert!(new.file(&after, "alloc/data/big") == old.file(&before, "alloc/data/big"));
}

#[test]
fn without_root_templates_and_discovery_work_and_exec_says_why_it_does_not() {
    let (mut agent, is_root) = (Agent::alone(), rustix::process::geteuid().is_root());
    agent.kill();
    std::fs::remove_dir_all(agent.path("data")).unwrap();
    std::fs::set_permissions(agent.dir(), PermissionsExt::from_mode(0o777)).unwrap();
    // Another user may not reach the build folder. A copy made here could be held open by another test's child.
    assert!(
        Command::new("cp")
            .arg(program().get_program())
            .arg(agent.path("cluster"))
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(agent.path("cluster"));
    command
        .args(["agent", "-config", "agent.hcl"])
        .env_clear()
        .envs(program().get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(agent.dir())
        .stdout(Stdio::null());
    if is_root {
        command.uid(65534).gid(65534);
    }
    agent.process = Some(Process(command.stderr(Stdio::null()).spawn().unwrap()));
    let node = until(|| agent.column("nodes", "ID"), |ids| ids.len() == 1).remove(0);
    let node = agent.get(&format!("node/{node}"));
    assert!(
        text(&node["Drivers"]["exec"]["HealthDescription"]).contains("root")
            && node["Attributes"]["network.bridge"] != "true",
        "{node}"
    );

    let group = "network {\nport \"http\" {}\n}\nservice {\nname = \"web\"\nport = \"http\"\nprovider = \"nomad\"\n}";
    let template = "template {\ndata = \"{{ range nomadService \\\"web\\\" }}{{ .Address }}{{ end }}\"\ndestination = \"local/peers\"\nchange_mode = \"noop\"\n}";
    agent.run(&job_with("web", IDLE, group, template));
    assert_eq!(
        agent.file(&agent.wait_allocs("web", 1, "running"), "main/local/peers"),
        "127.0.0.1"
    );
}

#[test]
fn a_template_waits_for_its_variable_and_a_change_restarts_its_task_across_a_crash() {
    let mut agent = Agent::guarded(&[SERVER, CLIENT]);
    let data = r#"V={{ with nomadVar "nomad/jobs/web" }}{{ .v }}{{ end }}"#;
    let template = format!(
        "template {{\ndata = {data:?}\ndestination = \"local/env\"\nenv = true\nsplay = \"0s\"\n}}"
    );
    agent.run(&job_with("web", &format!("echo $V; {IDLE}"), "", &template));
    let alloc = agent.wait_allocs("web", 1, "pending");
    until(
        || agent.cli(&format!("alloc status {alloc}")),
        |text| text.contains("Missing: nomadVar(nomad/jobs/web)"),
    );
    for (value, output) in [("old", "old\n"), ("new", "old\nnew\n")] {
        agent.put("var/nomad/jobs/web", json!({ "Items": { "v": value } }));
        until(|| agent.file(&alloc, "alloc/logs/main.stdout.0"), |text| text == output);
        agent.restart();
    }
}

#[test]
fn a_failing_native_check_restarts_its_task_every_time() {
    let agent = Agent::alone();
    let check = "check {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\ncheck_restart {\nlimit = 1\ngrace = \"1ms\"\n}\n}";
    let service = format!("service {{\nport = \"http\"\nprovider = \"nomad\"\n{check}\n}}");
    let group =
        format!("network {{\nport \"http\" {{}}\n}}\nrestart {{\ndelay = \"10ms\"\n}}\n{service}");
    agent.run(&job("deaf", &format!("echo up; {IDLE}"), "", &group));
    let alloc =
        until(|| agent.column("job/deaf/allocations", "ID"), |ids| !ids.is_empty()).remove(0);
    until(
        || agent.get(&format!("allocation/{alloc}"))["TaskStates"]["main"]["Restarts"].as_u64(),
        |restarts| *restarts >= Some(2),
    );
}
