//! A job's services in a real Consul agent.

use std::process::{Command, Stdio};

use crate::harness::{Agent, CLIENT, Process, SERVER, free_port, http, said, until};

#[test]
fn a_service_is_registered_its_check_gates_the_deployment_and_it_goes_with_the_job() {
    let [port, server, serf] = [(); 3].map(|()| free_port());
    let config = format!(
        "disable_update_check = true\nports {{ http = {port} server = {server} serf_lan = {serf} serf_wan = -1 dns = -1 grpc = -1 }}"
    );
    let consul = Command::new("consul")
        .args(["agent", "-dev", "-bind", "127.0.0.1", "-hcl", &config])
        .stdout(Stdio::null())
        .spawn();
    let (_consul, address) =
        (Process(consul.expect("this test needs `consul` in PATH")), format!("127.0.0.1:{port}"));
    until(|| http(&address, "GET", "/v1/agent/self", "").0, |status| *status == 200);
    let agent = Agent::start(&[
        SERVER,
        CLIENT,
        &format!("consul {{ address = {address:?}, timeout = \"5s\" }}"),
    ]);
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);

    let hello = include_str!("../../../jobs/hello.nomad.hcl")
        .replace("\"nomad\"", "\"consul\"")
        .replace("\"5s\"", "\"1s\"");
    let output = agent.with_job("job run", &hello);
    let passing = http(&address, "GET", "/v1/agent/checks", "").1.matches("\"passing\"").count();
    agent.cli("job stop hello");
    agent.wait_allocs("hello", 2, "complete");
    assert!(
        output.status.success() && passing == 2,
        "{passing} checks pass after {}",
        said(&output)
    );
    until(|| http(&address, "GET", "/v1/agent/services", "").1, |services| services.trim() == "{}");
}
