//! What allocations hold, and when they may start.

use std::net::Ipv4Addr;

use drover_model::job::UpdateKind;
use drover_model::testing::{self, JobBuilder, service_job};
use drover_model::{
    AllocId, Allocation, AssignedPort, DesiredStatus, Dimension, Instance, Ledger, LocalAllocs,
    Node, ReservedCores, Resource, SlotWait, Wait,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub(crate) fn id(number: u128) -> AllocId {
    AllocId::from_u128(number << 96)
}

fn on_core(job: JobBuilder, number: u128, core: u16) -> Allocation {
    let mut alloc = job.task(|task| task.resources.cores = 1).alloc(id(number));
    let cores = ReservedCores { ids: vec![core], ..ReservedCores::default() };
    alloc.cores = Some(cores.into());
    alloc
}

fn wait_of(new: &Allocation, running: &[&Allocation], stopping: &[&Allocation]) -> Option<Wait> {
    wait_on(&testing::node(1), new, running, stopping)
}

pub(crate) fn wait_on(
    node: &Node,
    new: &Allocation,
    running: &[&Allocation],
    stopping: &[&Allocation],
) -> Option<Wait> {
    let local =
        LocalAllocs { running: running.to_vec(), stopping: stopping.to_vec(), waiting: vec![new] };
    local.decide(node, &[]).remove(0).1
}

/// The field for which going from `old` to `new` replaces an allocation.
pub(crate) fn replaced_for(old: JobBuilder, new: JobBuilder) -> Option<String> {
    let [old, new] = [old.build(), new.build()];
    match UpdateKind::between((&old, &old.groups[0]), (&new, &new.groups[0])) {
        UpdateKind::InPlace => None,
        UpdateKind::Destructive { field } => Some(field),
    }
}

#[test]
fn a_claim_names_its_task_unless_the_group_shares_it() {
    let mut alloc = on_core(service_job("web").static_port("http", 80), 1, 1);
    let (_, port) = alloc.group().ports().next().unwrap();
    alloc.ports = [AssignedPort::new(None, port, Ipv4Addr::LOCALHOST.into(), 80)].into();
    let claims = alloc.claims().map(|claim| match claim.resource {
        Resource::Amounts(amounts) => (claim.task, format!("{} MiB", amounts.memory_mb)),
        Resource::Counted(name, count) => (claim.task, format!("{count} {name}")),
        Resource::Instance(instance) => (claim.task, instance.to_string()),
    });
    let expected = [(None, "128 MiB"), (None, "port 80"), (Some("main"), "core 1")];
    assert!(claims.eq(expected.map(|(task, what)| (task, what.to_owned()))));
}

#[test]
fn a_new_allocation_waits_only_for_what_it_needs_of_a_stopping_one() {
    let old = on_core(service_job("old").resources(100, 6000), 1, 0);
    let wait = |new: Allocation| wait_of(&new, &[], &[&old]);
    assert_eq!(wait(on_core(service_job("new"), 2, 1)), None);
    assert_eq!(
        wait(on_core(service_job("new"), 2, 0)),
        Some(Wait::Instance(Instance::Core(0), old.id))
    );
    assert_eq!(
        wait(service_job("new").resources(100, 6000).alloc(id(2))),
        Some(Wait::Amount(Dimension::Memory))
    );
    assert_eq!(wait(service_job("old").alloc(id(2))), Some(Wait::Predecessor(old.id)));
}

#[test]
fn only_a_canary_starts_beside_the_allocation_whose_index_it_has() {
    let [old, mut new] = [1, 2].map(|number| service_job("web").alloc(id(number)));
    assert_eq!(wait_of(&new, &[&old], &[]), Some(Wait::Predecessor(old.id)));
    new.canary = true;
    assert_eq!(wait_of(&new, &[&old], &[]), None);
}

#[test]
fn a_node_that_has_shrunk_holds_nothing_back_for_ever() {
    let large = service_job("web").resources(100, 9000).alloc(id(1));
    assert_eq!(wait_of(&large, &[], &[]), None);
}

#[test]
fn a_slot_that_is_held_elsewhere_is_named_and_holds_back_no_stop() {
    let mut new = service_job("web").alloc(id(2));
    let elsewhere = [SlotWait::new(new.id, id(1), testing::node(7).id)];
    let wait = |new: &Allocation| {
        let local = LocalAllocs { waiting: vec![new], ..LocalAllocs::default() };
        local.decide(&testing::node(1), &elsewhere).remove(0).1.map(|wait| wait.to_string())
    };
    assert_eq!(wait(&new).unwrap(), "Waiting for allocation 00000001 to end on node 00000007");
    new.desired = DesiredStatus::Stop;
    assert_eq!(wait(&new), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn all_that_was_booked_starts_in_the_end_and_never_overfills_the_node(
        sizes in proptest::collection::vec((1..=2048u32, 1..=2048u32, 0..4u16), 1..=4),
    ) {
        let mut node = testing::node(1);
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (&(before, after, shift), core) in sizes.iter().zip(0u16..) {
            let job = |name: &str, memory| service_job(&format!("{name}{core}")).resources(0, memory);
            old.push(on_core(job("old", before), core.into(), core * 4));
            new.push(on_core(job("new", after), u128::from(core) + 10, (core * 4 + 4 + shift) % 16));
        }
        node.capacity.memory_mb = sizes.iter().map(|size| size.0).sum::<u32>().max(sizes.iter().map(|size| size.1).sum()).into();
        let (mut running, mut waiting) = (Vec::new(), Vec::from_iter(&new));
        for ended in 0..=old.len() {
            let stopping = Vec::from_iter(&old[ended..]);
            let local = LocalAllocs { running: running.clone(), stopping: stopping.clone(), waiting: waiting.clone() };
            for (id, _) in local.decide(&node, &[]).into_iter().filter(|(_, wait)| wait.is_none()) {
                running.extend(waiting.extract_if(.., |alloc| alloc.id == id));
            }
            let mut ledger = Ledger::default();
            for alloc in running.iter().chain(&stopping) {
                prop_assert_eq!(ledger.check(&node, alloc), Ok(()));
                ledger.take(alloc);
            }
        }
        prop_assert!(waiting.is_empty());
    }
}
