//! One simulated node.

use std::convert::Infallible;
use std::time::Duration;

use drover_model::{
    AllocReport, Allocation, ClientStatus, DesiredStatus, Health, Index, Node, Period, TaskEvent,
    TaskEventKind, TaskPhase, TaskState, Timestamp,
};
use drover_rpc::calls::{Heartbeat, NodeWork, RegisterNode, ReportAllocs};
use drover_rpc::{Answer, Call, CallError, ErrorKind, Options, Peer};

/// As many as a real node sends at once.
const REPORTS_IN_A_CALL: usize = 512;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Simulated {
    pub(super) node: Node,
    pub(super) servers: Peer,
}

impl Simulated {
    /// Gives the time within which a heartbeat is due.
    pub(super) async fn register(&self) -> Result<Period, CallError> {
        Ok(self.servers.call(RegisterNode::new(Box::new(self.node.clone()))).await?.ttl)
    }

    pub(super) async fn live(self, ttl: Period) -> Result<Infallible, CallError> {
        tokio::try_join!(self.beat(ttl), self.work()).map(|(never, _)| never)
    }

    /// Asks until it is answered, and registers again if the servers have forgotten the node.
    async fn insist<C: Call>(
        &self,
        call: C,
        options: Options,
    ) -> Result<Answer<C::Reply>, CallError> {
        let mut pause = Duration::from_millis(50);
        loop {
            match self.servers.ask(call.clone(), options.clone()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => drop(self.register().await),
                Err(error) if error.is_transient() => {}
                answer => return answer,
            }
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn beat(&self, mut ttl: Period) -> Result<Infallible, CallError> {
        loop {
            tokio::time::sleep(ttl.as_duration().mul_f64(rand::random_range(0.5..0.7))).await;
            ttl = self.insist(Heartbeat::new(self.node.id), Options::default()).await?.reply.ttl;
        }
    }

    async fn work(&self) -> Result<Infallible, CallError> {
        let mut known = Index(0);
        loop {
            let mut options = Options::after(known);
            options.stale = known > Index(0);
            let Answer { reply, meta, .. } =
                self.insist(NodeWork::new(self.node.id, known), options).await?;
            known = known.max(meta.index);
            for allocs in reply.changed.0.chunks(REPORTS_IN_A_CALL) {
                let reports: Vec<AllocReport> =
                    allocs.iter().filter_map(|alloc| report(alloc)).collect();
                if !reports.is_empty() {
                    self.insist(ReportAllocs::new(self.node.id, reports), Options::default())
                        .await?;
                }
            }
        }
    }
}

/// What a node that obeys at once would say, unless the servers know that already.
fn report(alloc: &Allocation) -> Option<AllocReport> {
    let now = Timestamp::now();
    let is_wanted = alloc.desired == DesiredStatus::Run;
    if alloc.status.is_terminal()
        || (is_wanted && alloc.status == ClientStatus::Running && alloc.health.is_some())
    {
        return None;
    }
    let task = |name: &str| {
        let mut task = alloc
            .tasks
            .iter()
            .find(|task| task.name == name)
            .cloned()
            .unwrap_or_else(|| TaskState::new(name));
        if !is_wanted {
            task.phase = TaskPhase::Dead;
            task.finished_at = Some(now);
            task.record(TaskEvent::new(now, TaskEventKind::Killed));
        } else if task.started_at.is_none() {
            task.phase = TaskPhase::Running;
            task.started_at = Some(now);
            task.events = [TaskEventKind::Received, TaskEventKind::Setup, TaskEventKind::Started]
                .map(|kind| TaskEvent::new(now, kind))
                .into();
        }
        task
    };
    Some(AllocReport {
        id: alloc.id,
        deployment_id: alloc.deployment_id,
        status: if is_wanted { ClientStatus::Running } else { ClientStatus::Complete },
        tasks: alloc.group().tasks.iter().map(|spec| task(&spec.name)).collect(),
        health: is_wanted.then_some(Health::new(true, now)),
        ..AllocReport::default()
    })
}
