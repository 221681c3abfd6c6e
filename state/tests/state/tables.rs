//! A state to try commands on.

use std::sync::Arc;

use drover_model::testing::{self, JobBuilder, service_job};
use drover_model::{
    AllocId, AllocReport, Allocation, ClientStatus, EvalStatus, JobKey, Node, Plan, RequestId,
    Secret, Stop, StopReason, Timestamp,
};
use drover_state::command::*;
use drover_state::{Applied, ApplyError, Command, Request, State, Topic, Writer};

pub(crate) struct Tables(pub Writer, pub u128);

pub(crate) fn key(job: &str) -> JobKey {
    JobKey::new("default", job)
}

impl Tables {
    /// With the nodes 1 and 2.
    pub(crate) fn new() -> Self {
        let mut tables = Self(Writer::new(), 0);
        for number in [1, 2] {
            tables.apply(RegisterNode::new(testing::node(number), Secret::new("secret"))).unwrap();
        }
        tables
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.0.store().snapshot()
    }

    pub(crate) fn apply(&mut self, command: impl Into<Command>) -> Result<Applied, ApplyError> {
        let outcome = self.apply_unchecked(command);
        assert_eq!(self.state().check(), Ok(()));
        outcome
    }

    /// For a state that was damaged on purpose.
    pub(crate) fn apply_unchecked(
        &mut self,
        command: impl Into<Command>,
    ) -> Result<Applied, ApplyError> {
        self.1 += 1;
        self.0.apply(Request::new(
            RequestId::from_u128(self.1),
            Timestamp::from_nanos(self.1 as i64),
            command,
        ))
    }

    /// Registers a job, and plans one allocation of it on node 1.
    pub(crate) fn plan(&mut self, job: JobBuilder) -> Plan {
        let job = job.build();
        let (key, applied, state) =
            (job.key(), self.apply(RegisterJob::new(job)).unwrap(), self.state());
        let spec = &state.job(&key).unwrap().current.spec;
        let mut plan = Plan::new(
            state.eval(applied.evals[0]).unwrap().as_ref().clone(),
            spec.index,
            Timestamp::default(),
        );
        plan.eval.status = EvalStatus::Complete;
        plan.placements.push(Allocation::new(
            AllocId::from_u128(self.1),
            Arc::clone(spec),
            0,
            0,
            testing::node(1).id,
        ));
        plan
    }

    pub(crate) fn commit<const N: usize>(&mut self, plans: [Plan; N]) -> Vec<PlanRefusal> {
        let mut command = ApplyPlans::default();
        plans.into_iter().for_each(|plan| command.push(plan, Vec::new()));
        self.apply(command).unwrap().refused_plans.into_iter().map(|(_, refusal)| refusal).collect()
    }

    pub(crate) fn place(&mut self, job: JobBuilder) -> AllocId {
        let plan = self.plan(job);
        let id = plan.placements[0].id;
        self.commit([plan]);
        id
    }

    /// Registers a job, and plans one allocation of it on each of `nodes`, in place of `stops`.
    pub(crate) fn plan_on(&mut self, job: JobBuilder, nodes: &[u32], stops: &[AllocId]) -> Plan {
        let mut plan = self.plan(job);
        let first = plan.placements.remove(0);
        for (index, &node) in (0..).zip(nodes) {
            let id = AllocId::from_u128(self.1 << 32 | u128::from(index));
            let node_id = testing::node(node).id;
            plan.placements.push(Allocation { id, index, node_id, ..first.clone() });
        }
        let state = self.state();
        let stop = |id: &AllocId| Stop::new(state.alloc(*id).unwrap(), StopReason::NotNeeded);
        plan.stops = stops.iter().map(stop).collect();
        plan
    }

    /// Commits such a plan, and returns the new allocations.
    pub(crate) fn place_on(
        &mut self,
        job: JobBuilder,
        nodes: &[u32],
        stops: &[AllocId],
    ) -> Result<Vec<AllocId>, PlanRefusal> {
        let plan = self.plan_on(job, nodes, stops);
        let ids = plan.placements.iter().map(|alloc| alloc.id).collect();
        self.commit([plan]).pop().map_or(Ok(ids), Err)
    }

    /// Registers the node `number` with a change to how it was.
    pub(crate) fn change_node(&mut self, number: u32, change: impl FnOnce(&mut Node)) {
        let mut node = testing::node(number);
        self.state().node(node.id).inspect(|held| node = Node::clone(held));
        change(&mut node);
        self.apply(RegisterNode::new(node, Secret::new("secret"))).unwrap();
    }

    /// Goes on from a snapshot of itself.
    pub(crate) fn restore(&mut self) {
        for piece in RestorePiece::of(RequestId::from_u128(u128::MAX - self.1), &self.snapshot()) {
            self.apply(piece).unwrap();
        }
    }

    /// Who waits on the node `number`, and for whom.
    pub(crate) fn waits(&self, number: u32) -> Vec<(AllocId, AllocId)> {
        let waits = self.state().slot_waits(testing::node(number).id);
        waits.iter().map(|wait| (wait.alloc, wait.holder)).collect()
    }

    /// Whether the last write has changed the work of the node `number`.
    pub(crate) fn has_woken(&self, number: u32) -> bool {
        self.state().index_of(&Topic::NodeWork(testing::node(number).id)) == self.state().index()
    }

    pub(crate) fn report(&mut self, node: u32, id: AllocId, status: ClientStatus) {
        let report = AllocReport { id, status, ..AllocReport::default() };
        self.apply(ReportAllocs::new(testing::node(node).id, vec![report])).unwrap();
    }

    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.state().write_snapshot(&mut bytes).unwrap();
        bytes
    }
}

/// One of six kinds of step, on one of three jobs, with a number below three.
pub(crate) fn take(tables: &mut Tables, (kind, job, number): (u8, u8, u32)) {
    let name = format!("job-{job}");
    let alloc =
        tables.state().job_allocs(&key(&name)).last().map(|alloc| alloc.id).unwrap_or_default();
    let mut stop = StopJob::new(key(&name));
    stop.purge = number == 0;
    match kind {
        0 | 1 => drop(tables.place(service_job(&name).count(number))),
        2 => tables.report(
            1,
            alloc,
            [ClientStatus::Running, ClientStatus::Failed, ClientStatus::Complete][number as usize],
        ),
        3 => drop(tables.apply(stop)),
        4 => drop(tables.apply(RevertJob::new(key(&name), number.into()))),
        _ => drop(tables.apply(StopAlloc::new(alloc))),
    }
}
