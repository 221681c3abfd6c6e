//! Nodes that `simulate nodes` stands in for.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{Agent, Process, SERVER, job, job_with, program, said, until};

#[test]
fn simulated_nodes_carry_a_job_through_its_deployments_and_a_restart_of_their_server() {
    let mut server = Agent::start(&[SERVER]);
    let flags = format!(
        "simulate nodes -servers {} -count 6 -datacenters a,b -meta-cycle rack=3",
        server.rpc
    );
    let _nodes = Process(program().args(flags.split(' ')).stdout(Stdio::null()).spawn().unwrap());
    until(|| server.column("nodes", "Status"), |all| all == &["ready"; 6]);
    let chosen = "count = 8\nconstraint {\nattribute = \"${meta.rack}\"\nvalue = \"r2\"\n}";
    for (script, version) in [("first", 0), ("second", 1)] {
        server.run(&job("shop", script, "datacenters = [\"b\"]", chosen));
        until(
            || server.get("job/shop/deployment"),
            |it| it["Status"] == "successful" && it["JobVersion"] == version,
        );
        server.restart();
    }
    server.wait_allocs("shop", 8, "complete");
    assert_eq!(server.column("job/shop/allocations", "NodeName"), ["simulated-5"; 16]);
}

fn machine(name: &str, gpus: u32) -> Value {
    let devices = json!([{ "Vendor": "nvidia", "Type": "gpu", "Name": "T4", "Count": gpus }]);
    json!({
        "Name": name, "CPU": 1000, "MemoryMB": 512, "Devices": devices,
        "CustomResources": { "licence": 1 },
    })
}

#[test]
fn nodes_from_a_file_offer_exactly_what_it_says() {
    let server = Agent::start(&[SERVER]);
    let file = server.path("nodes.json");
    std::fs::write(&file, json!([machine("bare", 0), machine("equipped", 2)]).to_string()).unwrap();
    let mut command = program();
    command.args(["simulate", "nodes", "-passive", "-servers", &server.rpc, "-file"]).arg(file);
    let _nodes = Process(command.stdout(Stdio::null()).spawn().unwrap());
    until(|| server.column("nodes", "Status"), |all| all == &["ready"; 2]);
    let all = "resources {\ncpu = 1000\nmemory = 512\ncustom = { licence = 1 }\ndevice \"gpu\" { count = 2 }\n}";
    server.run(&job_with("whole", "true", "count = 2", all));
    server.wait_allocs("whole", 1, "pending");
    assert_eq!(server.column("job/whole/allocations", "NodeName"), ["equipped"]);
}

#[test]
fn a_wrong_file_of_nodes_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("nodes.json");
    for (nodes, flags, cause) in [
        (json!([machine("a", 1), machine("a", 1)]), "-passive", "two nodes have the name \"a\""),
        (json!([{ "Name": "a", "CPU": 1, "Memory": 1 }]), "-passive", "unknown field `Memory`"),
        (json!([machine("a", 1025)]), "-passive", "the limit is 1024"),
        (json!([machine("a", 1)]), "-count=3", "-count"),
    ] {
        std::fs::write(&file, nodes.to_string()).unwrap();
        let mut command = program();
        // Port 0 is no server's, should the file be accepted after all.
        command.args(["simulate", "nodes", "-servers", "127.0.0.1:0", flags, "-file"]).arg(&file);
        let output = command.output().unwrap();
        assert!(!output.status.success() && said(&output).contains(cause), "{}", said(&output));
    }
}
