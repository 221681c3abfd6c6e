//! The commands with which an operator looks after a running cluster.

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job, said, until};

#[track_caller]
fn refusal(agent: &Agent, arguments: &str) -> String {
    let output = agent.try_cli(arguments);
    assert_eq!(output.status.code(), Some(1), "{arguments}: {}", said(&output));
    said(&output)
}

#[test]
fn the_example_job_runs_and_status_finds_each_of_its_records() {
    let agent = Agent::alone();
    agent.cli("job init");
    assert!(refusal(&agent, "job init -short").contains("exists"));
    agent.cli("job init -short short.hcl");
    assert!(!std::fs::read_to_string(agent.path("short.hcl")).unwrap().contains('#'));
    assert_eq!(agent.cli("run -output short.hcl"), agent.cli("run -output example.nomad.hcl"));
    agent.cli("fmt -check example.nomad.hcl");
    agent.cli("run -detach example.nomad.hcl");
    agent.wait_allocs("example", 1, "running");
    assert!(agent.cli("status exam").contains("Node Pool"));
    for list in ["allocations", "nodes", "evaluations", "deployments"] {
        let id = agent.column(list, "ID").remove(0);
        let shown: serde_json::Value =
            serde_json::from_str(&agent.cli(&format!("status -json {}", &id[..8]))).unwrap();
        assert_eq!(shown["ID"], id, "{list}");
    }
    assert!(refusal(&agent, "status nothing").contains("no id begins with"));
}

#[test]
fn job_restart_restarts_in_place_or_replaces() {
    let agent = Agent::alone();
    agent.run(&job(
        "cycle",
        &format!("echo up; {IDLE}"),
        "",
        "count = 3\nupdate { max_parallel = 0 }",
    ));
    agent.wait_allocs("cycle", 3, "running");
    let first = agent.column("job/cycle/allocations", "ID");
    let all_say = |wanted: &str| {
        for alloc in &first {
            until(|| agent.cli(&format!("logs {alloc}")), |log| log == wanted);
        }
    };
    all_say("up\n");
    assert!(refusal(&agent, "job restart cyc").contains("-yes"));
    assert!(refusal(&agent, "job restart -group db cycle").contains("no group \"db\""));
    assert!(refusal(&agent, "job restart -task side cycle").contains("a task \"side\""));
    assert!(refusal(&agent, "job restart -batch-size 0 cycle").contains("above 0"));
    agent.cli("job restart -batch-size 50% -task main cycle");
    all_say("up\nup\n");
    agent.wait_allocs("cycle", 3, "running");
    agent.cli("job restart -reschedule -batch-size 2 cycle");
    let now = agent.get("job/cycle/allocations");
    let running = now.as_array().unwrap().iter().filter(|alloc| {
        alloc["ClientStatus"] == "running" && !first.iter().any(|id| alloc["ID"] == *id)
    });
    assert_eq!(running.count(), 3);
}

#[test]
fn job_restart_stops_no_more_once_a_replacement_has_no_room() {
    let agent = Agent::alone();
    agent.run(&job("tight", IDLE, "", "count = 2\nupdate { max_parallel = 0 }"));
    agent.wait_allocs("tight", 2, "running");
    agent.cli("node eligibility -disable -self");
    assert!(refusal(&agent, "job restart -reschedule tight").contains("waits for room"));
    let wanted = agent.column("job/tight/allocations", "DesiredStatus");
    assert_eq!(wanted.iter().filter(|status| *status == "run").count(), 1);
}

#[test]
fn a_node_pool_is_applied_from_a_file_and_read_by_any_route() {
    let agent = Agent::alone();
    let apply = |file: &str| said(&agent.with_job("node pool apply", file));
    assert!(apply("node_pool \"gpu\" {\n  descripton = \"x\"\n}").contains("job.hcl:2:3"));
    assert!(apply("job \"gpu\" {}").contains("job.hcl:1:1"));
    assert!(apply("").contains("no `node_pool` block"));
    assert!(
        apply("node_pool \"gpu\" {\nscheduler_config { a = 1 }\n}")
            .contains("SchedulerConfiguration")
    );
    assert!(
        apply("node_pool \"gpu\" {\ndescription = \"fast\"\nmeta { row = 7 }\n}")
            .contains("\"gpu\"!")
    );
    assert!(apply(r#"{"Name": "arm"}"#).contains("\"arm\"!"));
    let info = agent.cli("node pool info gpu");
    assert!(info.contains("Description = fast") && info.contains("row = 7"), "{info}");
    agent.run(&job("far", IDLE, "node_pool = \"gpu\"", ""));
    assert!(agent.cli("node pool jobs gpu").contains("far"));
    assert!(!agent.cli("node pool jobs arm").contains("far"));

    let listed = agent.cli("operator api /v1/node/pools?prefix=ar");
    assert!(listed.contains("\"arm\"") && !listed.contains("gpu"), "{listed}");
    agent.cli("operator api -X DELETE /v1/node/pool/arm");
    assert!(refusal(&agent, "operator api /v1/node/pool/arm").contains("404"));
    assert!(refusal(&agent, "operator api jobs").contains("/v1/"));
}

#[test]
fn applied_metadata_moves_a_system_job_and_survives_a_restart() {
    let server = Agent::start(&[SERVER]);
    let settings = format!("client {{ servers = [{:?}], meta {{ row = \"7\" }} }}", server.rpc);
    let mut client = Agent::start(&[CLIENT, &settings]);
    let node = until(|| server.column("nodes", "ID"), |nodes| nodes.len() == 1).remove(0);
    let rule = "type = \"system\"\nconstraint {\nattribute = \"${meta.rack}\"\nvalue = \"r1\"\n}";
    server.run(&job("racked", IDLE, rule, ""));
    server.cli(&format!("node meta apply -node-id {} -unset row,never rack=r1", &node[..8]));
    server.wait_allocs("racked", 1, "running");
    assert!(refusal(&client, "node meta apply good=1 2bad=1").contains("\"2bad\" is invalid"));
    assert!(refusal(&client, "node meta apply -unset a a=1").contains("both"));
    assert!(
        refusal(&client, &format!("node meta apply big={}", "x".repeat(70_000)))
            .contains("limited")
    );

    client.restart();
    let wanted = serde_json::json!({
        "Meta": { "rack": "r1" }, "Static": { "row": "7" },
        "Dynamic": { "rack": "r1", "row": null },
    });
    let mut meta = client.get("client/metadata");
    for part in ["Meta", "Static"] {
        meta[part].as_object_mut().unwrap().retain(|key, _| !key.starts_with("connect."));
    }
    assert_eq!(meta, wanted);
    assert!(client.cli("node meta read").contains("row  = <unset>"));
    client.cli("node meta apply -unset rack");
    server.wait_allocs("racked", 1, "complete");
}

#[test]
fn the_flags_that_scripts_use_narrow_page_and_wait() {
    let agent = Agent::alone();
    let file = job("web", IDLE, "", "update { min_healthy_time = \"10ms\" }");
    agent.run(&file);
    let (alloc, node) = (agent.wait_allocs("web", 1, "running"), &agent.column("nodes", "ID")[0]);
    let eval = &agent.column("job/web/allocations", "EvalID")[0];
    assert!(agent.cli(&format!("eval status -monitor {eval}")).contains("successful"));
    assert_eq!(agent.cli("node status -no-color -quiet"), format!("{node}\n"));
    assert_eq!(agent.cli("node status -quiet -filter Status==down"), "");
    let short = agent.cli("node status -short -self");
    assert!(short.contains("\nAllocations") && !short.contains("Node Events"), "{short}");
    let short = agent.cli(&format!("alloc status -short {alloc}"));
    assert!(short.contains("main  running") && !short.contains("Recent Events"), "{short}");
    assert_eq!(agent.cli("job inspect -hcl web"), file);
    assert_eq!(agent.cli("job deployments -latest -t {{.Status}} web"), "successful\n");
    assert!(refusal(&agent, "job scale -check-index 1 web 2").contains("index"));

    let first = agent.cli("node pool list -per-page 1");
    let token = first.split('"').nth(1).unwrap();
    let second = agent.cli(&format!("node pool list -per-page 1 -page-token {token}"));
    assert!(first.contains("\nall ") && !first.contains("\ndefault "), "{first}");
    assert!(second.contains("\ndefault ") && !second.contains("There are more"), "{second}");

    agent.cli("job stop -purge web");
    agent.run(&file);
    let lists_the_old = |flags| agent.cli(&format!("job allocs {flags} web")).contains(&alloc);
    assert_eq!(["-verbose", "-verbose -all"].map(lists_the_old), [false, true]);

    agent.cli("node drain -enable -force -detach -m kernel -self");
    agent.cli("node drain -monitor -self");
    let drained = agent.get(&format!("node/{node}"));
    assert!(drained["Drain"] == false && drained["LastDrain"]["Meta"]["message"] == "kernel");
}
