//! Jobs on real nodes.

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job, said, until};

const AT_ONCE: &str = "update { max_parallel = 0 }";

#[test]
fn a_job_and_its_process_survive_a_crash_of_the_server_and_of_the_client() {
    let mut server = Agent::start(&[SERVER]);
    let mut client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    client.run(&job("steady", &format!("trap 'echo $$' USR1; echo $$; {IDLE}"), "", AT_ONCE));
    let alloc = server.wait_allocs("steady", 1, "running");
    let first = until(|| server.cli(&format!("alloc logs {alloc}")), |log| !log.is_empty());
    client.kill();
    server.restart();
    client.restart();
    until(
        || server.try_cli(&format!("alloc signal -s SIGUSR1 {alloc}")).status,
        |status| status.success(),
    );
    until(|| server.cli(&format!("alloc logs {alloc}")), |log| *log == first.repeat(2));
    assert!(server.cli(&format!("alloc status {alloc}")).contains("Total Restarts = 0"));
    server.cli("job stop steady");
    server.wait_allocs("steady", 1, "complete");
}

#[test]
fn run_plan_and_explain_say_why_a_group_waits_and_why_the_rest_is_where_it_is() {
    let agent = Agent::alone();
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);
    let file =
        job("big", IDLE, "", "count = 2").replace("driver", "resources { memory = 3000 }\ndriver");
    let (plan, run) = (agent.with_job("job plan", &file), agent.with_job("job run", &file));
    assert_eq!((plan.status.code(), run.status.code()), (Some(1), Some(2)));
    for text in [said(&plan), said(&run), agent.cli("job status big"), agent.cli("job explain big")]
    {
        for part in [
            "group \"web\": 1 of 2 cannot be placed",
            "memory 3000 MiB wanted, 1096 free",
            "It would fit with memory = 2048.",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }
    assert!(agent.cli("job explain big").contains("best of 1 with"));
    assert_eq!(agent.get("job/big/explain")["Groups"]["web"]["Unplaced"], 1);
}

#[test]
fn a_sticky_disk_goes_to_the_next_version() {
    let agent = Agent::alone();
    for version in ["one", "two"] {
        let script =
            format!("echo {version} | tee -a local/seen >> $NOMAD_ALLOC_DIR/data/seen; {IDLE}");
        agent.run(&job(
            "keeper",
            &script,
            "",
            &format!("{AT_ONCE}\nephemeral_disk {{ sticky = true }}"),
        ));
        until(
            || said(&agent.try_cli("alloc fs -job keeper main/local/seen")),
            |seen| seen.ends_with(&format!("{version}\n")),
        );
    }
    until(|| agent.cli("alloc fs -job keeper alloc/data/seen"), |seen| seen == "one\ntwo\n");
}

#[test]
fn a_task_is_confined_to_its_own_core_and_its_use_is_measured() {
    let agent = Agent::alone();
    agent.run(
        &job("pinned", &format!("nproc; {IDLE}"), "", AT_ONCE)
            .replace("driver", "resources { cores = 1 }\ndriver"),
    );
    let alloc = agent.wait_allocs("pinned", 1, "running");
    until(|| agent.cli(&format!("alloc logs {alloc}")), |log| log == "1\n");
    assert!(agent.get(&format!("client/allocation/{alloc}/stats"))["Tasks"]["main"]["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0));
}

#[test]
fn a_dispatched_job_gets_its_payload_and_the_end_of_its_log_can_be_read() {
    let agent = Agent::alone();
    let file = job("call", "cat local/in/put", "type = \"batch\"\nparameterized {}", "")
        .replace("driver", "dispatch_payload { file = \"in/put\" }\ndriver");
    agent.run(&file);
    std::fs::write(agent.path("payload"), "a\nb\nc\n").unwrap();
    agent.cli("job dispatch -detach call payload");
    let alloc = agent.wait_allocs(&agent.column("jobs?prefix=call/", "ID")[0], 1, "complete");
    assert_eq!(agent.cli(&format!("alloc logs -f -tail -n 2 {alloc}")), "b\nc\n");
}

#[test]
fn a_drain_of_several_nodes_moves_one_allocation_of_a_group_at_a_time() {
    let server = Agent::start(&[SERVER]);
    let node = || Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    let old = [node(), node()];
    until(|| server.column("nodes", "Status"), |statuses| statuses == &["ready"; 2]);
    server.run(&job("moving", IDLE, "", &format!("count = 2\n{AT_ONCE}\nmigrate {{\nhealth_check = \"task_states\"\nmin_healthy_time = \"200ms\"\n}}")));
    server.wait_allocs("moving", 2, "running");
    for command in ["node eligibility -disable -self", "node drain -enable -detach -self"] {
        old.iter().for_each(|agent| drop(agent.cli(command)));
    }
    // With nowhere to go, the first replacement never becomes healthy, so the second one stays.
    server.wait_allocs("moving", 1, "complete");
    until(|| server.column("evaluations?status=pending", "ID"), Vec::is_empty);
    assert_eq!(
        server
            .column("job/moving/allocations", "DesiredStatus")
            .iter()
            .filter(|status| *status == "run")
            .count(),
        1
    );
    let _new = node();
    server.wait_allocs("moving", 2, "complete");
    server.wait_allocs("moving", 2, "running");
    until(|| server.column("nodes", "Drain"), |drains| drains == &["false"; 3]);
}

#[test]
fn a_node_without_servers_stops_only_what_asks_for_that() {
    let mut server = Agent::start(&[SERVER, "server { min_heartbeat_ttl = \"1s\" }"]);
    let client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    server.run(&job("plain", IDLE, "", AT_ONCE));
    server.run(&job(
        "fenced",
        IDLE,
        "",
        &format!("{AT_ONCE}\ndisconnect {{ stop_on_client_after = \"2s\" }}"),
    ));
    let allocs = ["plain", "fenced"].map(|name| server.wait_allocs(name, 1, "running"));
    server.kill();
    let runs = |alloc: &String| {
        client.get(&format!("client/allocation/{alloc}/stats"))["Tasks"]["main"].is_object()
    };
    until(|| allocs.each_ref().map(runs), |running| *running == [true, false]);
    server.restart();
    server.wait_allocs("fenced", 1, "complete");
    server.wait_allocs("fenced", 1, "running");
}

#[test]
fn a_node_goes_on_once_it_can_write_again() {
    let server = Agent::start(&[SERVER]);
    let mut client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    client.limit_files(Some(32 << 10));
    server.run(&job(
        "once",
        "echo ran",
        &format!("type = \"batch\"\nmeta {{ a = {:?} }}", "x".repeat(40_000)),
        "",
    ));
    until(|| client.log(), |log| log.contains("cannot store a record"));
    client.limit_files(None);
    let alloc = server.wait_allocs("once", 1, "complete");
    let records = || std::fs::read_dir(client.path("data/client/allocs")).unwrap().flatten();
    until(
        || records().filter_map(|file| Some(file.metadata().ok()?.len())).max(),
        |bytes| *bytes > Some(40_000),
    );
    client.restart();
    until(|| said(&client.try_cli(&format!("alloc logs {alloc}"))), |log| log == "ran\n");
}

#[test]
fn a_task_gets_a_core_of_its_own_but_never_a_reserved_one() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cores: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&n| allowed.is_set(n)).collect();
    let (last, others) = cores.split_last().unwrap();
    let others = others.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let agent =
        Agent::start(&[SERVER, CLIENT, &format!("client {{ reserved {{ cores = {others:?} }} }}")]);
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);
    let script = format!("grep Cpus_allowed_list /proc/self/status; {IDLE}");
    let file = job("pinned", &script, "", "count = 2")
        .replace("driver", "resources { cores = 1 }\ndriver");
    let text = said(&agent.with_job("job run", &file));
    assert!(text.contains("1 of 2 cannot be placed") && text.contains("cores"), "{text}");
    let alloc = agent.wait_allocs("pinned", 1, "running");
    let log = until(|| agent.cli(&format!("alloc logs {alloc}")), |log| !log.is_empty());
    assert_eq!(log, format!("Cpus_allowed_list:\t{last}\n"));
}

#[test]
fn a_node_that_returns_is_not_judged_by_its_old_lease() {
    let server =
        Agent::start(&[SERVER, "server { min_heartbeat_ttl = \"1s\", heartbeat_grace = \"4s\" }"]);
    let mut client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    server.run(&job("far", IDLE, "", "disconnect {\nlost_after = \"1h\"\nreplace = false\n}"));
    let alloc = server.wait_allocs("far", 1, "running");
    client.kill();
    server.wait_allocs("far", 1, "unknown");
    client.restart();
    assert_eq!(server.wait_allocs("far", 1, "running"), alloc);
    assert_eq!(server.log().matches("has missed its heartbeat").count(), 1);
}

#[test]
fn the_command_that_a_plan_prints_runs_the_job_that_was_planned() {
    let agent = Agent::alone();
    agent.cli("namespace apply team");
    std::fs::write(agent.path("some.vars"), "copies = 0").unwrap();
    let variables = "variable \"copies\" { default = 1 }\nvariable \"note\" { default = \"\" }\n";
    let file = variables.to_owned()
        + &job("tuned", IDLE, "meta { note = var.note }", "count = var.copies");
    let note = "it's\t$HOME;\"*\"";
    let flags =
        format!("-namespace team -var-file some.vars -var note={note} -var x=1 -hcl2-strict=false");
    let printed = said(&agent.with_job(&format!("job plan {flags}"), &file));
    let command = printed.lines().find_map(|line| line.strip_prefix("cluster ")).expect(&printed);

    let ran = std::process::Command::new("/bin/sh")
        .args(["-c", &format!("\"$0\" {command}"), env!("CARGO_BIN_EXE_cluster")])
        .env_clear()
        .env("NOMAD_ADDR", format!("http://{}", agent.http))
        .current_dir(agent.dir())
        .output()
        .unwrap();
    assert!(ran.status.success(), "{command}: {}", said(&ran));
    let stored = agent.get("job/tuned?namespace=team");
    assert_eq!(
        (&stored["Meta"]["note"], &stored["TaskGroups"][0]["Count"]),
        (&note.into(), &0.into())
    );
}

#[test]
fn an_allocation_that_an_operator_marks_as_unhealthy_fails_its_deployment() {
    let agent = Agent::alone();
    agent.run(&job("judged", IDLE, "", "update { health_check = \"manual\" }"));
    let alloc = agent.wait_allocs("judged", 1, "running");
    let path = format!("deployment/allocation-health/{}", agent.column("deployments", "ID")[0]);
    agent.put(&path, serde_json::json!({ "UnhealthyAllocationIDs": [alloc] }));
    assert_eq!(
        agent.column("deployments", "StatusDescription"),
        ["Failed due to unhealthy allocations"]
    );
}
