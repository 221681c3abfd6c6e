//! No command can damage a state, so these reach inside it.

use std::sync::Arc;

use drover_model::job::JobAffinity;
use drover_model::testing::{self, service_job};
use drover_model::{
    AllocId, Allocation, AssignedDevice, AssignedPort, JobRecord, JobStatus, Plan, RequestId,
    Secret, ServiceRegistration, Share, Timestamp,
};

use crate::command::{ApplyPlans, RegisterJob, RegisterNode};
use crate::{Command, Request, State, Writer};

/// One node, and a job with one allocation on it.
fn sound() -> State {
    let mut writer = Writer::new();
    let store = writer.store().clone();
    let mut apply = |number, command: Command| {
        writer.apply(Request::new(RequestId::from_u128(number), Timestamp::default(), command))
    };
    let job = service_job("web").build();
    apply(1, RegisterNode::new(testing::node(1), Secret::new("secret")).into()).unwrap();
    let eval = apply(2, RegisterJob::new(job.clone()).into()).unwrap().evals[0];
    let state = store.snapshot();
    let spec = Arc::clone(&state.job(&job.key()).unwrap().current.spec);
    let mut plan =
        Plan::new(state.eval(eval).unwrap().as_ref().clone(), spec.index, Timestamp::default());
    plan.placements.push(Allocation::new(AllocId::from_u128(1), spec, 0, 0, testing::node(1).id));
    let mut plans = ApplyPlans::default();
    plans.push(plan, Vec::new());
    apply(3, plans.into()).unwrap();
    State::clone(&store.snapshot())
}

fn change_job(state: &mut State, change: fn(&mut JobRecord)) {
    let mut record = JobRecord::clone(state.jobs(..).next().unwrap());
    change(&mut record);
    state.put_job(Arc::new(record));
}

/// Adds an allocation with a licence, an anti-affinity and this share of a device.
fn add_special(state: &mut State, id: u128, share: f64) {
    let job = service_job("special")
        .task(|task| task.resources.custom = [("licence".to_owned(), 1)].into())
        .group(|group| group.job_anti_affinities = vec![JobAffinity::new("db")]);
    let mut alloc = job.alloc(AllocId::from_u128(id));
    let ids = vec!["a".into()];
    alloc.devices = [AssignedDevice { ids, share: Share::of(share), ..Default::default() }].into();
    alloc.create_index = state.index;
    state.put_alloc(Arc::new(alloc));
}

/// Has the node's ledger hold a changed copy of a special allocation.
fn misbook(state: &mut State, change: fn(&mut Allocation)) {
    add_special(state, 2, 0.5);
    let mut alloc = Allocation::clone(state.alloc(AllocId::from_u128(2)).unwrap());
    let ledger = Arc::make_mut(&mut state.by_node.get_mut(&alloc.node_id).unwrap().claims);
    ledger.release(alloc.id, alloc.demand());
    change(&mut alloc);
    ledger.take(&alloc);
}

#[test]
fn each_kind_of_damage_is_named() {
    type Damage = fn(&mut State);
    let damages: [(&str, Damage); 18] = [
        ("allocations by id", |state| state.serials.clear()),
        ("allocations by job", |state| state.by_job.clear()),
        ("allocations by node", |state| state.by_node.clear()),
        ("claims by node", |state| {
            state.by_node.get_mut(&testing::node(1).id).unwrap().claims = Arc::default();
        }),
        ("allocations by slot", |state| {
            let members = state.by_job.get_mut(&service_job("web").build().key()).unwrap();
            Arc::make_mut(members).handovers = Default::default();
        }),
        ("port 80 of node", |state| {
            for id in [2, 3] {
                let mut alloc = Allocation::clone(state.allocs().next().unwrap());
                let port = AssignedPort::new(None, &Default::default(), [127, 0, 0, 1].into(), 80);
                alloc.id = AllocId::from_u128(id);
                alloc.ports = [port].into();
                state.put_alloc(Arc::new(alloc));
            }
        }),
        ("sum to 1.25", |state| (2..7).for_each(|id| add_special(state, id, 0.25))),
        ("devices by node", |state| misbook(state, |it| it.devices[0].share = Share::WHOLE)),
        ("counts by node", |state| misbook(state, |it| it.spec = service_job("web").registered())),
        ("counts by pool", |state| {
            add_special(state, 2, 0.5);
            state.pool_counts = Default::default();
        }),
        ("anti-affinities by job", |state| {
            add_special(state, 2, 0.5);
            state.anti_affinities = Default::default();
        }),
        ("system jobs", |state| drop(state.system_jobs.insert(Default::default()))),
        ("needs its secret", |state| state.node_secrets.clear()),
        ("needs live allocation", |state| {
            state.put_service(Arc::new(ServiceRegistration::default()));
        }),
        ("has not reached", |state| state.index.0 -= 1),
        ("is dead, and by", |state| change_job(state, |job| job.status = JobStatus::Dead)),
        ("counts 0 pending", |state| change_job(state, |job| job.summary[0].starting = 0)),
        ("counts 2 running", |state| change_job(state, |job| job.summary[0].running = 2)),
    ];
    assert_eq!(sound().check(), Ok(()));
    for (expected, damage) in damages {
        let mut state = sound();
        damage(&mut state);
        let found = state.check().unwrap_err().to_string();
        assert!(found.contains(expected), "{found:?} lacks {expected:?}");
    }
}
