//! The `cluster` program: Drover's agent and command line.
//!
//! It only picks the parts. To add a driver, a device provider or a scheduling rule, copy this file
//! and add a line.

use std::process::ExitCode;

use drover_agent::Agent;
use drover_alloc_runner::{Docker, Exec, RawExec, supervisor};
use drover_scheduler::Scheduler;
use drover_server::Server;

fn main() -> ExitCode {
    // Each task's supervisor is this program again, which must not get any further than this.
    supervisor::run_if_requested();

    let scheduler = Scheduler::builder();
    let server = Server::builder().scheduler(scheduler);
    let agent = Agent::builder()
        .server(server)
        .driver("raw_exec", RawExec::configured, RawExec::validate)
        .driver("exec", Exec::configured, Exec::validate)
        .driver("java", Exec::java, Exec::validate_java)
        .driver("docker", Docker::configured, Docker::validate);
    drover_cli::run(agent)
}
