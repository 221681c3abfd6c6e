//! The scenarios, by name.

mod chain;
mod challenge;
mod changes;
mod consul;
mod crowd;
mod gpus;
mod growth;
mod log;
mod parsing;
mod placement;
mod probes;
mod rig;
mod soak;
mod state;
mod tasks;
mod world;

use crate::trial::Trial;

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) group: &'static str,
    pub(crate) about: &'static str,
    /// Fails if the result is wrong. A slow one is only reported.
    pub(crate) run: fn(&mut Trial<'_>) -> anyhow::Result<()>,
}

const fn scenario(
    group: &'static str,
    name: &'static str,
    about: &'static str,
    run: fn(&mut Trial<'_>) -> anyhow::Result<()>,
) -> Scenario {
    Scenario { name, group, about, run }
}

#[rustfmt::skip]
pub(crate) static SCENARIOS: [Scenario; 19] = [
    scenario("scheduler", "large-jobs", "300 jobs of 1,000 on 10,000 nodes", placement::large_jobs),
    scenario("scheduler", "small-jobs", "100,000 jobs of one, in twenty shapes", placement::small_jobs),
    scenario("scheduler", "spread", "100 jobs of 1,000, spread over 20 racks", placement::spread),
    scenario("scheduler", "gpus", "The engine, given tasks one by one until they ask for 130% of the GPUs", gpus::run),
    scenario("scheduler", "preemption", "1,000 urgent allocations on 10,000 full nodes", changes::preemption),
    scenario("scheduler", "in-place", "An update in place of a job of 100,000", changes::in_place),
    scenario("scheduler", "node-loss", "A tenth of 10,000 nodes lost under 100,000 allocations", changes::node_loss),
    scenario("libraries", "parsing", "Reading and validating a job file", parsing::run),
    scenario("libraries", "state", "Applying commands for 200,000 allocations, and a snapshot", state::run),
    scenario("libraries", "log", "Synced appends to each store of the Raft log", log::run),
    scenario("libraries", "consul", "Comparing 10,000 unchanged services with Consul's", consul::run),
    scenario("libraries", "tasks", "Starting 100 real tasks", tasks::run),
    scenario("cluster", "chain", "Chains of 100 real steps that depend on each other", chain::run),
    scenario("cluster", "pages", "The web page with 100,000 allocations on simulated nodes", challenge::pages),
    scenario("cluster", "challenge", "2,000,000 allocations on 6,100 simulated nodes, one server", challenge::one_server),
    scenario("cluster", "challenge-3", "2,000,000 allocations on 6,100 simulated nodes, three servers", challenge::three_servers),
    scenario("cluster", "growth", "The challenge at a hundredth, a tenth and all of its size", growth::run),
    scenario("endurance", "crowd", "2,000 connections, 1,000 blocking queries and 200 event streams", crowd::run),
    scenario("endurance", "soak", "Half an hour of jobs that come, go and are collected", soak::run),
];
