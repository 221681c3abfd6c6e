//! Nodes that `simulate nodes` stands in for.

use std::process::Stdio;

use crate::harness::{Agent, Process, SERVER, job, program, until};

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
