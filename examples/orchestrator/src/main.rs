//! An orchestrator of one node, wired from the libraries with no server. It runs a job as real
//! processes, rolls out a second release, and stops the job.
//!
//! Its Consul is `MemoryConsul`, a stand-in. `HttpConsul` in its place reaches a real agent.

use std::collections::HashMap;
use std::sync::Arc;

use drover_alloc_runner::{AllocRunner, RawExec, Runtime, supervisor};
use drover_consul_sync::{ConsulAgent, ConsulSync, MemoryConsul, Owner};
use drover_control::{Leader, LocalLeader, Now};
use drover_jobspec::Parser;
use drover_model::job::Provider;
use drover_model::{AllocId, AllocReport, Capacity, HostNetwork, JobKey, Node, NodeId, Secret};
use drover_scheduler::Scheduler;
use drover_state::command::{RegisterJob, RegisterNode, ReportAllocs, StopJob};
use drover_state::{State, Writer};
use tokio::{sync::mpsc, time::timeout_at};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const NODE: NodeId = NodeId::from_u128(1);

struct Orchestrator {
    leader: LocalLeader,
    runtime: Runtime,
    runners: HashMap<AllocId, AllocRunner>,
    reports: mpsc::UnboundedReceiver<AllocReport>,
}

impl Orchestrator {
    /// Carries allocations to their runners, and reports back, until `find` finds something.
    async fn run_until<T>(&mut self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        loop {
            self.leader.heartbeat(NODE, Now::read())?;
            let wake = self.leader.run(Now::read());
            let state = self.leader.state();
            // A new allocation waits, since it may have the room or ports of one that is stopping.
            let is_clearing = state.node_allocs(NODE).any(|alloc| alloc.is_stopping());
            for alloc in state.node_allocs(NODE) {
                match self.runners.get(&alloc.id) {
                    Some(runner) if runner.alloc().desired_index == alloc.desired_index => {}
                    Some(runner) => runner.update((**alloc).clone()),
                    None if is_clearing && !alloc.is_terminal() => {}
                    None => _ = self.runners.insert(alloc.id, self.runtime.run((**alloc).clone())),
                }
            }
            if let Some(found) = find(&state) {
                return Ok(found);
            }
            if let Ok(Some(report)) = timeout_at(wake.into(), self.reports.recv()).await {
                self.leader.write(ReportAllocs::new(NODE, vec![report]), Now::read())?;
            }
        }
    }
}

fn main() -> Result<()> {
    supervisor::run_if_requested();
    tokio::runtime::Runtime::new()?.block_on(roll_out())
}

async fn roll_out() -> Result<()> {
    let consul = MemoryConsul::default();
    let sync = ConsulSync::builder(consul.clone(), Owner::new("example", "_nomad-")).start();

    let mut node = Node::default();
    node.id = NODE;
    node.capacity = Capacity::new(2000, 2048, 10_000);
    node.networks = vec![HostNetwork::default()];
    let data = tempfile::tempdir()?;
    let (reporter, reports) = mpsc::unbounded_channel();
    let runtime = Runtime::builder(node.clone(), data.path().join("allocs"))
        .driver("raw_exec", RawExec::new(data.path().join("runs")))
        .registry(Provider::Consul, Arc::new(sync.clone()))
        .on_report(move |report| drop(reporter.send(report)))
        .build()?;
    node.drivers = runtime.fingerprint().await;

    let scheduler = Scheduler::builder().build(); // Rules of your own go here.
    let mut leader = Leader::builder().scheduler(scheduler).build_local(Writer::new(), Now::read());
    leader.write(RegisterNode::new(node, Secret::new("example")), Now::read())?;
    let mut cluster = Orchestrator { leader, runtime, runners: HashMap::new(), reports };

    let web = JobKey::new("default", "web");
    for release in ["v1", "v2"] {
        let parser = Parser::new().var("release", release);
        let (_, valid) = parser.check("web.nomad.hcl", include_str!("web.nomad.hcl"))?;
        let index = cluster.leader.write(RegisterJob::new(valid.job), Now::read())?.index;
        let ended = |state: &State| {
            let latest = state.job_deployments(&web).next()?;
            (latest.job_index == index && !latest.status.is_active()).then_some(latest.status)
        };
        let status = cluster.run_until(ended).await?;
        sync.flush().await?;
        let tags: Vec<_> = consul.services().await?.into_values().flat_map(|it| it.tags).collect();
        println!("{release}: the deployment is {status}, and Consul lists {tags:?}");
    }

    cluster.leader.write(StopJob::new(web), Now::read())?;
    cluster
        .run_until(|state| state.allocs().all(|it| it.status.is_terminal()).then_some(()))
        .await?;
    for runner in cluster.runners.values() {
        runner.destroy().await?;
    }
    sync.flush().await?;
    let left = consul.services().await?.len();
    println!("stopped: {} allocations have run, and Consul lists {left}", cluster.runners.len());
    Ok(())
}
