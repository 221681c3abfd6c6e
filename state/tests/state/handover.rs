//! What follows for one allocation from the end of another.

use drover_model::job::JobType;
use drover_model::testing::{self, JobBuilder, batch_job, job, service_job};
use drover_model::{
    AllocId, AllocReport, ClientStatus, DesiredStatus, NodeStatus, Period, Plan, Secret, SlotWait,
    Stop, StopReason, TaskEvent, TaskEventKind, TaskPhase, TaskState, Timestamp,
};
use drover_state::command::*;
use drover_state::{State, Topic};

use crate::tables::{Tables, key};

/// Stops `old` for `reason`, and plans its replacement on node 2.
fn replace(tables: &mut Tables, job: JobBuilder, old: AllocId, reason: StopReason) -> Plan {
    let mut plan = tables.plan(job);
    plan.stops.push(Stop::new(tables.state().alloc(old).unwrap(), reason));
    plan.placements[0].node_id = testing::node(2).id;
    plan.placements[0].history_mut().previous = Some(old);
    plan
}

/// Has node 1 say that the task has succeeded by itself.
fn finish(tables: &mut Tables, id: AllocId) {
    let mut task = TaskState::new("main");
    task.phase = TaskPhase::Dead;
    task.record(TaskEvent::new(Timestamp::default(), TaskEventKind::terminated(0, 0, false, "")));
    let report = AllocReport {
        id,
        status: ClientStatus::Complete,
        tasks: vec![task],
        ..AllocReport::default()
    };
    tables.apply(ReportAllocs::new(testing::node(1).id, vec![report])).unwrap();
}

fn is_collected(tables: &mut Tables, id: AllocId) -> bool {
    let mut collect = Collect::default();
    collect.allocs.push(id);
    tables.apply(collect).unwrap();
    tables.state().alloc(id).is_none()
}

#[test]
fn a_node_is_told_to_wait_for_a_slot_and_woken_when_it_is_free() {
    let (mut tables, [first, second]) = (Tables::new(), [1, 2].map(|node| testing::node(node).id));
    let old = tables.place(service_job("web"));
    let plan = replace(&mut tables, service_job("web"), old, StopReason::Migrated);
    let waits = [SlotWait::new(plan.placements[0].id, old, first)];
    tables.commit([plan]);
    assert_eq!(tables.state().slot_waits(second), waits);
    assert_eq!(State::read_snapshot(&tables.snapshot()[..]).unwrap().slot_waits(second), waits);

    let before = tables.state().index_of(&Topic::NodeWork(second));
    tables.report(1, old, ClientStatus::Complete);
    assert_eq!(tables.state().slot_waits(second), []);
    assert!(tables.state().index_of(&Topic::NodeWork(second)) > before);
}

#[test]
fn work_that_finishes_as_it_is_evicted_is_not_repeated_and_stays_on_record() {
    for is_placed_first in [true, false] {
        let mut tables = Tables::new();
        let old = tables.place(batch_job("sum"));
        let plan = replace(&mut tables, batch_job("sum"), old, StopReason::Preempted(AllocId::MAX));
        let new = plan.placements[0].id;
        if is_placed_first {
            tables.commit([plan]);
            finish(&mut tables, old);
            assert_eq!(tables.state().alloc(new).unwrap().desired, DesiredStatus::Stop);
        } else {
            finish(&mut tables, old);
            assert_eq!(tables.commit([plan]), [PlanRefusal::AllocChanged(old)]);
        }
        assert!(!is_collected(&mut tables, old));
    }
}

#[test]
fn an_allocation_that_a_silent_node_has_yet_to_stop_is_not_collected() {
    let job = service_job("web")
        .group(|group| group.stop_after_client_disconnect = Some(Period::from_secs(60)));
    let mut tables = Tables::new();
    let old = tables.place(job.clone());
    tables.apply(SetNodeStatus::new(testing::node(1).id, NodeStatus::Down)).unwrap();
    let mut plan = replace(&mut tables, job, old, StopReason::Lost);
    plan.placements.clear();
    tables.commit([plan]);
    assert!(!is_collected(&mut tables, old));
    tables.apply(PurgeNode::new(testing::node(1).id)).unwrap();
    assert!(is_collected(&mut tables, old));
}

#[test]
fn a_new_node_does_not_have_a_launch_that_has_ended_evaluated() {
    let mut tables = Tables::new();
    for (name, parent) in [("launch", "parent"), ("plain", "")] {
        let id =
            tables.place(job(name, JobType::SysBatch).with(|job| job.parent_id = parent.into()));
        finish(&mut tables, id);
    }
    let evals =
        tables.apply(RegisterNode::new(testing::node(3), Secret::new("new"))).unwrap().evals;
    let jobs = Vec::from_iter(evals.iter().map(|&id| tables.state().eval(id).unwrap().job.clone()));
    assert_eq!(jobs, [key("plain")]);
}
