//! A new task starts only once the one that had its slot or its room has ended.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::*;

/// Tasks that write down their starts and ends, and that end only when the test lets them.
struct Diary(tempfile::TempDir);

impl Diary {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn job(&self, name: &str, group: &str, task: &str) -> String {
        let script = format!(
            "cd {}; trap 'while [ -e diary -a ! -e go ]; do sleep 0.1; done; echo end >> diary; exit' INT; \
            echo start >> diary; {IDLE}",
            self.0.path().display()
        );
        job_with(name, &script, group, &format!("kill_timeout = \"30s\"\n{task}"))
    }

    #[track_caller]
    fn expect(&self, wanted: &str) {
        let read = || std::fs::read_to_string(self.path("diary")).unwrap_or_default();
        let text = until(read, |text| text.lines().count() >= wanted.split(' ').count());
        assert_eq!(text.trim().replace('\n', " "), wanted);
    }

    /// Lets the one task that has started end, and expects the next to start only then.
    #[track_caller]
    fn hand_over(&self) {
        self.expect("start");
        std::fs::write(self.path("go"), "").unwrap();
        self.expect("start end start");
    }
}

/// Waits until an allocation of `job` that is wanted says that it waits for `what`, and gives its id.
#[track_caller]
fn waiting(server: &Agent, job: &str, what: &str) -> String {
    let says_so = |alloc: &&Value| {
        alloc["DesiredStatus"] == "run"
            && alloc["TaskStates"]["main"]["Events"].to_string().contains(what)
    };
    let find = |allocs: &Value| allocs.as_array()?.iter().find(says_so).map(|it| text(&it["ID"]));
    find(&until(|| server.get(&format!("job/{job}/allocations")), |all| find(all).is_some()))
        .unwrap()
}

/// A server and two nodes. The job `db` runs on the first, which takes no other allocation.
fn cluster(diary: &Diary) -> ([Agent; 3], String) {
    let server = Agent::start(&[SERVER]);
    let first = Agent::start(&[&server.served()]);
    server.run(&diary.job("db", "update {\nmax_parallel = 0\n}", ""));
    let old = server.wait_allocs("db", 1, "running");
    diary.expect("start");
    let node = server.column("nodes", "ID").remove(0);
    server.put(&format!("node/{node}/eligibility"), json!({ "Eligibility": "ineligible" }));
    let second = Agent::start(&[&server.served()]);
    until(|| server.column("nodes", "Status"), |all| all == &["ready"; 2]);
    ([server, first, second], old)
}

fn told_to_stop(server: &Agent, alloc: &str) {
    until(|| server.get(&format!("allocation/{alloc}")), |it| it["DesiredStatus"] == "stop");
}

#[test]
fn a_drain_waits_for_the_old_task_even_across_restarts_of_all_agents() {
    let diary = Diary::new();
    let (mut agents, old) = cluster(&diary);
    let node = text(&agents[0].get(&format!("allocation/{old}"))["NodeID"]);
    agents[0].put(&format!("node/{node}/drain"), json!({ "DrainSpec": { "Deadline": -1 } }));
    let said = format!("Waiting for allocation {} to end on node {}", &old[..8], &node[..8]);
    let new = waiting(&agents[0], "db", &said);

    agents.iter_mut().for_each(Agent::restart);
    let [server, ..] = &agents;
    // Another job's end shows that the restarted node has had the time to start what it would.
    server.run(&job("witness", "true", "type = \"batch\"", ""));
    server.wait_allocs("witness", 1, "complete");

    diary.hand_over();
    until(|| server.get(&format!("allocation/{new}")), |it| it["ClientStatus"] == "running");
}

#[test]
fn a_slot_stays_taken_through_replacements_a_stop_a_purge_and_scaling() {
    let diary = Diary::new();
    let ([server, _first, _second], old) = cluster(&diary);
    let version = |number: u32| {
        diary.job("db", "update {\nmax_parallel = 0\n}", &format!("env {{ VERSION = {number} }}"))
    };
    let mut last = old.clone();
    for (number, command) in (1..).zip([
        "job status db",
        "job status db",
        "job stop -detach db",
        "job stop -detach -purge db",
        "job scale -detach db 0",
    ]) {
        server.cli(command);
        if !command.contains("status") {
            told_to_stop(&server, &last);
        }
        server.run(&version(number));
        told_to_stop(&server, &last);
        last = waiting(&server, "db", &old[..8]);
    }
    server.put(&format!("allocation/{last}/stop"), Value::Null);
    told_to_stop(&server, &last);
    waiting(&server, "db", &old[..8]);
    diary.hand_over();
}

#[test]
fn memory_and_cores_are_handed_on_only_once_their_task_has_ended() {
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count();
    for (resources, what) in [
        ("memory = 3000".to_owned(), "for memory"),
        (format!("cores = {cores}"), "to give up core"),
    ] {
        let (diary, agent) = (Diary::new(), Agent::alone());
        let resources = format!("resources {{ {resources} }}");
        agent.run(&diary.job("first", "", &resources));
        diary.expect("start");
        agent.run(&diary.job("second", "", &resources));
        agent.cli("job stop -detach first");
        waiting(&agent, "second", what);
        diary.hand_over();
    }
}

#[test]
fn the_wait_counts_against_no_deadline_of_a_deployment() {
    let (diary, agent) = (Diary::new(), Agent::alone());
    agent.run(&diary.job("db", "", ""));
    diary.expect("start");
    let update = "update {\nmin_healthy_time = \"10ms\"\nhealthy_deadline = \"4s\"\nprogress_deadline = \"5s\"\n}";
    agent.run(&diary.job("db", update, "env { VERSION = 2 }"));
    waiting(&agent, "db", "to end");
    // A deployment that began later and has failed shows that the deadline has passed.
    // On a busy machine even `false` lives for 10 ms.
    agent.run(&job("witness", "false", "", &update.replace("10ms", "3s")));
    until(|| agent.get("job/witness/deployment"), |it| it["Status"] == "failed");

    diary.hand_over();
    let ended = until(|| agent.get("job/db/deployment"), |it| it["Status"] != "running");
    assert_eq!(ended["Status"], "successful");
}
