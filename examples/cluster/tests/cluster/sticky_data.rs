//! Collection keeps the data that a replacement may want, and no other.

use serde_json::{Value, json};

use crate::harness::*;

/// Collects whatever it may, at once.
const CROWDED: &str = "client { gc_max_allocs = 0, gc_interval = \"50ms\" }";
const ONCE: &str = "restart {\nattempts = 0\nmode = \"fail\"\n}";

/// It prints a line for each of its runs, and fails on finding `fail`.
fn database(group: &str) -> String {
    let script = "cd $NOMAD_ALLOC_DIR/data; echo run >> runs; cat runs; \
        while [ -d $PWD -a ! -e ../fail ]; do sleep 0.1; done; exit 1";
    job("db", script, "", &format!("{ONCE}\n{group}"))
}

fn has_files(node: &Agent, alloc: &str) -> bool {
    node.path(&format!("data/alloc/{alloc}")).exists()
}

/// Has the servers and `node`, the only one, collect. Another job's end shows that both have.
fn collect(server: &Agent, node: &Agent) {
    server.run(&job("witness", "true", "type = \"batch\"", ""));
    let witness = server.wait_allocs("witness", 1, "complete");
    let collect = || {
        server.put("system/gc", Value::Null);
        node.put("client/gc", Value::Null);
        has_files(node, &witness) || server.status("", "job/witness") != 404
    };
    until(collect, |is_left| !is_left);
}

#[test]
fn data_outlasts_a_reschedule_delay_and_a_restart_and_goes_once_it_is_taken_over() {
    let mut agent = Agent::start(&[SERVER, CLIENT, CROWDED]);
    let later = "reschedule {\ndelay = \"1h\"\ndelay_function = \"constant\"\nunlimited = true\n}";
    agent.run(&database(&format!("ephemeral_disk {{\nsticky = true\n}}\n{later}")));
    let old = agent.wait_allocs("db", 1, "running");
    agent.file(&old, "alloc/logs/main.stdout.0");
    std::fs::write(agent.path(&format!("data/alloc/{old}/alloc/fail")), "").unwrap();
    agent.wait_allocs("db", 1, "failed");

    collect(&agent, &agent);
    agent.restart();
    collect(&agent, &agent);
    let (_, refusal) = agent.ask("", "PUT", &format!("client/allocation/{old}/gc"), &Value::Null);
    assert!(refusal.contains("a replacement may still want"), "{refusal}");

    agent.put(
        "job/db/evaluate",
        json!({ "JobID": "db", "EvalOptions": { "ForceReschedule": true } }),
    );
    let new = agent.wait_allocs("db", 1, "running");
    assert_eq!(agent.file(&new, "alloc/logs/main.stdout.0"), "run\nrun\n");
    until(|| has_files(&agent, &old), |is_left| !is_left);
    agent.cli("job stop -detach db");
    until(|| has_files(&agent, &new), |is_left| !is_left);
}

#[test]
fn data_waits_for_a_blocked_replacement_and_follows_it_to_another_node() {
    let server = Agent::start(&[SERVER]);
    let joining = format!("client {{ enabled = true, servers = [{:?}] }}", server.rpc);
    let first = Agent::start(&[&joining, CROWDED]);
    server.run(&database("ephemeral_disk {\nmigrate = true\n}"));
    let old = server.wait_allocs("db", 1, "running");
    first.file(&old, "alloc/logs/main.stdout.0");
    let drained = server.column("nodes", "ID").remove(0);
    server.put(&format!("node/{drained}/drain"), json!({ "DrainSpec": { "Deadline": -1 } }));
    server.wait_allocs("db", 1, "complete");

    server.put("system/gc", Value::Null);
    first.put("client/gc", Value::Null);
    assert_eq!(server.column("job/db/allocations", "ID"), [old.as_str()]);
    assert!(has_files(&first, &old));

    let second = Agent::start(&[&joining]);
    let new = server.wait_allocs("db", 1, "running");
    assert_eq!(second.file(&new, "alloc/logs/main.stdout.0"), "run\nrun\n");
    until(|| has_files(&first, &old), |is_left| !is_left);
    server.put("system/gc", Value::Null);
    assert_eq!(server.column("job/db/allocations", "ID"), [new]);
}

#[test]
fn data_passes_through_a_replacement_that_is_replaced_before_it_starts() {
    let agent = Agent::start(&[SERVER, CLIENT, CROWDED]);
    let version = |number: u32| {
        let group = "ephemeral_disk {\nsticky = true\n}\nupdate {\nmax_parallel = 0\n}";
        let task =
            format!("task \"main\" {{\nkill_timeout = \"30s\"\nenv {{ VERSION = {number} }}");
        database(group).replace("task \"main\" {", &task).replace("cd ", "trap '' INT; cd ")
    };
    agent.run(&version(1));
    let first = agent.wait_allocs("db", 1, "running");
    agent.file(&first, "alloc/logs/main.stdout.0");
    for number in [2, 3] {
        agent.run(&version(number));
        until(|| agent.column("job/db/allocations", "ID"), |ids| ids.len() == number as usize);
    }

    std::fs::write(agent.path(&format!("data/alloc/{first}/alloc/fail")), "").unwrap();

    let last = until(|| agent.wait_allocs("db", 1, "running"), |id| *id != first);
    assert_eq!(agent.file(&last, "alloc/logs/main.stdout.0"), "run\nrun\n");
}
