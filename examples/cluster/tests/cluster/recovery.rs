//! Nodes that meet new servers, restored ones, or none.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Agent, IDLE, SERVER, job, job_with, said, until};

const BRISK: &str = "server { min_heartbeat_ttl = \"2s\", heartbeat_grace = \"3s\" }";

/// A job that tells its process's id.
fn telling(name: &str, top: &str, group: &str) -> String {
    job(name, &format!("echo $$ > $NOMAD_ALLOC_DIR/pid; {IDLE}"), top, group)
}

/// The newest running allocation of `job`, and a file that is there while its process is.
fn process_of(server: &Agent, node: &Agent, job: &str) -> (String, PathBuf) {
    let alloc = server.wait_allocs(job, 1, "running");
    let file = format!("/proc/{}/exe", node.file(&alloc, "alloc/pid").trim());
    (alloc, file.into())
}

fn wipe(server: &mut Agent) {
    server.kill();
    std::fs::remove_dir_all(server.path("data")).unwrap();
    server.restart();
}

fn wait_until_refused(node: &Agent) {
    let health = || node.ask("", "GET", "agent/health", &Value::Null);
    until(health, |(status, text)| *status == 500 && text.contains("another cluster"));
    assert!(node.log().contains("cluster node move"));
}

#[test]
fn tasks_outlive_empty_servers_and_go_on_after_the_restore() {
    let mut server = Agent::start(&[SERVER, BRISK]);
    let mut node = Agent::start(&[&server.served()]);
    server.run(&telling("kept", "", "service {\nname = \"kept\"\nprovider = \"nomad\"\n}"));
    let (alloc, process) = process_of(&server, &node, "kept");
    server.cli("operator snapshot save backup.snap");
    server.run(&telling("later", "", ""));
    let (_, later) = process_of(&server, &node, "later");

    wipe(&mut server);
    wait_until_refused(&node);
    node.restart();
    wait_until_refused(&node);
    assert!(process.exists() && later.exists() && server.column("nodes", "ID").is_empty());

    server.cli("operator snapshot restore backup.snap");
    until(|| later.exists(), |runs| !runs);
    server.run(&job("after", "true", "type = \"batch\"", ""));
    server.wait_allocs("after", 1, "complete");
    assert_eq!(server.column("job/kept/allocations", "ID"), [alloc.as_str()]);
    until(|| server.column("service/kept", "AllocID"), |ids| *ids == [alloc.as_str()]);
    assert!(process.exists());
}

#[test]
fn a_node_moves_to_another_cluster_when_its_operator_says_so() {
    let mut server = Agent::start(&[SERVER, BRISK]);
    let node = Agent::start(&[&server.served()]);
    server.run(&telling("old", "", ""));
    let (alloc, process) = process_of(&server, &node, "old");
    wipe(&mut server);
    wait_until_refused(&node);

    assert!(said(&server.try_cli("node move -data-dir data")).contains("cannot find a node"));
    node.cli("node move -data-dir data");
    until(|| process.exists() || node.path(&format!("data/alloc/{alloc}")).exists(), |is| !is);
    server.run(&telling("new", "", ""));
    let (_, process) = process_of(&server, &node, "new");

    wipe(&mut server);
    wait_until_refused(&node);
    assert!(process.exists());
}

#[test]
fn servers_that_come_back_from_an_old_disk_end_nothing() {
    let mut server = Agent::start(&[SERVER, BRISK]);
    let node = Agent::start(&[&server.served()]);
    until(|| server.column("nodes", "Status"), |all| *all == ["ready"]);
    server.kill();
    let mut copy = Command::new("cp");
    assert!(copy.args(["-a", "data", "old"]).current_dir(server.dir()).status().unwrap().success());
    server.restart();
    for number in 0..20 {
        server.cli(&format!("var put filler/{number} a=b"));
    }
    server.run(&telling("kept", "", ""));
    let (_, process) = process_of(&server, &node, "kept");

    server.kill();
    std::fs::remove_dir_all(server.path("data")).unwrap();
    std::fs::rename(server.path("old"), server.path("data")).unwrap();
    server.restart();
    until(|| node.log(), |log| log.contains("the servers have lost writes"));
    assert!(process.exists());
}

#[test]
fn what_a_restore_calls_running_is_replaced_if_it_was_stopped_or_collected() {
    let agent = Agent::alone();
    let kinds = ["service", "batch", "system"];
    for is_collected in [false, true] {
        let names = kinds.map(|kind| format!("{kind}-{is_collected}"));
        for (name, kind) in names.iter().zip(kinds) {
            agent.run(&telling(name, &format!("type = {kind:?}"), ""));
        }
        let before = names.each_ref().map(|name| process_of(&agent, &agent, name).0);
        agent.cli(&format!("operator snapshot save {is_collected}.snap"));
        for name in &names {
            agent.cli(&format!("job stop -detach {name}"));
            agent.wait_allocs(name, 1, "complete");
        }
        for alloc in before.iter().filter(|_| is_collected) {
            let collect = format!("client/allocation/{alloc}/gc");
            until(|| agent.status("", &collect), |status| *status == 200);
        }
        agent.cli(&format!("operator snapshot restore {is_collected}.snap"));
        for (name, old) in names.iter().zip(before) {
            until(|| agent.wait_allocs(name, 1, "running"), |new| *new != old);
            assert!(process_of(&agent, &agent, name).1.exists());
        }
    }
}

/// Runs a job that stops slowly, has `cut_off` act on its node, and looks for two copies at once.
fn no_two_copies_run(slow: &str, cut_off: impl FnOnce(&mut Agent)) {
    let server = Agent::start(&[SERVER, BRISK]);
    let mut node = Agent::start(&[&server.served()]);
    let diary = server.path("diary");
    let script = format!(
        "trap '' INT TERM; while echo $NOMAD_ALLOC_ID >> {}; do sleep 0.1; done",
        diary.display()
    );
    server.run(&job_with("single", &script, "disconnect { stop_on_client_after = \"2s\" }", slow));
    let first = server.wait_allocs("single", 1, "running");
    let _other = Agent::start(&[&server.served()]);
    cut_off(&mut node);

    let since_replaced = |diary: &Path| {
        let text = std::fs::read_to_string(diary).unwrap_or_default();
        text.lines().skip_while(|id| *id == first).map(str::to_owned).collect::<Vec<_>>()
    };
    let ticks = until(|| since_replaced(&diary), |ticks| ticks.len() > 10);
    assert!(!ticks.contains(&first), "{ticks:?}");
}

#[test]
fn stop_on_client_after_holds_when_the_agent_is_dead() {
    no_two_copies_run("", Agent::kill);
}

#[test]
fn stop_on_client_after_holds_when_the_agent_is_frozen() {
    no_two_copies_run("", |node| node.process.as_ref().unwrap().signal(Signal::STOP));
}

#[test]
fn stop_on_client_after_holds_for_a_slow_task_whose_agent_restarts_cut_off() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    no_two_copies_run("shutdown_delay = \"25s\"\nkill_timeout = \"25s\"", |node| {
        let settings = std::fs::read_to_string(node.path("agent.hcl")).unwrap();
        let (kept, _) = settings.split_once("servers = ").unwrap();
        let settings = format!("{kept}servers = [\"{}\"] }}", silent.local_addr().unwrap());
        std::fs::write(node.path("agent.hcl"), settings).unwrap();
        node.restart();
    });
}
