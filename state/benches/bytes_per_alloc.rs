//! The heap that an allocation costs a server, as placed and as running, and after a restart.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use drover_model::{
    AllocId, AllocReport, Allocation, AssignedPort, Capacity, ClientStatus, EvalStatus, Plan,
    RequestId, Secret, TaskEvent, TaskEventKind, TaskState, Timestamp, testing,
};
use drover_state::command::{ApplyPlans, RegisterJob, RegisterNode, ReportAllocs};
use drover_state::raft::{Config, NoPeers, Replica, ServerId, SledStore};
use drover_state::{Applied, ApplyError, Command, Request, Store, Writer};

const NODES: u32 = 1000;
const JOBS: u32 = 200;
/// Each job has one allocation on each node.
const ALLOCS: usize = (NODES * JOBS) as usize;

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and passes each call on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

struct Server(Replica<Result<Applied, ApplyError>>, Store);

impl Server {
    async fn open(folder: &Path) -> Self {
        let (id, writer) = (ServerId::new(1).unwrap(), Writer::new());
        let (store, config) = (writer.store().clone(), Config::new(id).bootstrap([(id, "here")]));
        let replica =
            Replica::start(config, writer, SledStore::open(folder).unwrap(), NoPeers).unwrap();
        replica.status().wait_for(|status| status.ready).await.unwrap();
        Self(replica, store)
    }

    async fn write(&self, command: impl Into<Command>) -> Applied {
        let request = Request::new(RequestId::random(&mut rand::rng()), Timestamp::now(), command);
        self.0.propose(request.to_entry().unwrap()).await.unwrap().1.unwrap()
    }

    /// Places a job as the scheduler would, with a port and scores.
    async fn place(&self, number: u32) {
        let job = testing::service_job(&format!("job-{number}"))
            .count(NODES)
            .dynamic_port("http")
            .build();
        let (key, registered) = (job.key(), self.write(RegisterJob::new(job)).await);
        let state = self.1.snapshot();
        let spec = &state.job(&key).unwrap().current.spec;
        let mut plan = Plan::new(
            state.eval(registered.evals[0]).unwrap().as_ref().clone(),
            spec.index,
            Timestamp::now(),
        );
        plan.eval.status = EvalStatus::Complete;
        for (node, index) in state.nodes(..).zip(0..) {
            let mut alloc = Allocation::new(
                AllocId::random(&mut rand::rng()),
                Arc::clone(spec),
                0,
                index,
                node.id,
            );
            alloc.ports = spec.job.groups[0]
                .ports()
                .map(|(task, port)| {
                    AssignedPort::new(task, port, node.networks[0].address, 20_000 + number as u16)
                })
                .collect();
            (alloc.scores.parts, alloc.scores.runners_up) =
                ([("binpack".into(), 0.5)].into(), [(node.id, 0.4); 2].into());
            plan.placements.push(alloc);
        }
        let mut plans = ApplyPlans::default();
        plans.push(plan, Vec::new());
        assert!(self.write(plans).await.refused_plans.is_empty());
    }

    /// Reports each allocation as running, with the three events of a start.
    async fn start_all(&self) {
        let (mut task, state) = (TaskState::new("main"), self.1.snapshot());
        [TaskEventKind::Received, TaskEventKind::Setup, TaskEventKind::Started]
            .into_iter()
            .for_each(|kind| task.record(TaskEvent::new(Timestamp::now(), kind)));
        for node in state.nodes(..) {
            let report = |alloc: &Arc<Allocation>| {
                let mut report = AllocReport::default();
                (report.id, report.status, report.tasks) =
                    (alloc.id, ClientStatus::Running, vec![task.clone()]);
                report
            };
            self.write(ReportAllocs::new(
                node.id,
                state.node_allocs(node.id).map(report).collect(),
            ))
            .await;
        }
    }

    /// Counts all that the process holds, the log's caches and any snapshot being written included.
    fn measure(&self, when: &str, baseline: usize) {
        assert_eq!(self.1.snapshot().allocs(..).count(), ALLOCS);
        println!(
            "{when}: {} bytes an allocation",
            HEAP.load(Relaxed).saturating_sub(baseline) / ALLOCS
        );
    }
}

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::open(folder.path()).await;
    for mut node in (1..=NODES).map(testing::node) {
        node.capacity = Capacity::new(1 << 20, 1 << 20, 1 << 20);
        server.write(RegisterNode::new(node, Secret::new("secret"))).await;
    }
    let baseline = HEAP.load(Relaxed);
    for number in 0..JOBS {
        server.place(number).await;
    }
    server.measure("placed", baseline);
    server.start_all().await;
    server.measure("running", baseline);
    server.0.shutdown().await;
    drop(server);
    Server::open(folder.path()).await.measure("running, after a restart", baseline);
}
