//! Counted resources of nodes and pools: booking them, and handing them over.

use std::sync::mpsc;

use drover_model::testing::{self, JobBuilder, service_job};
use drover_model::{
    AllocId, Change, ClientStatus, Counts, NodePool, RequestId, Rules, StopReason, Timestamp,
};
use drover_state::command::*;
use drover_state::{ApplyError, Request, State};

use crate::tables::Tables;

fn licences(count: u32) -> Counts {
    [("licence".to_owned(), count)].into()
}

fn taking(name: &str, count: u32) -> JobBuilder {
    service_job(name).task(|task| task.resources.custom = licences(count))
}

fn pool(name: &str, count: u32) -> NodePool {
    NodePool { name: name.into(), custom_resources: licences(count), ..NodePool::default() }
}

fn set_count(tables: &mut Tables, count: u32) {
    tables.apply(PutNodePool::new(pool("default", count))).unwrap();
}

/// The nodes 1 to 3 in `default`, which has `count` licences.
fn with_licences(count: u32) -> Tables {
    let mut tables = Tables::new();
    tables.change_node(3, |_| {});
    set_count(&mut tables, count);
    tables
}

fn pool_full() -> Result<Vec<AllocId>, PlanRefusal> {
    Err(PlanRefusal::PoolFull("default".into(), "licence".into()))
}

#[test]
fn a_counted_resource_must_be_declared_by_the_node_or_its_pool() {
    let mut tables = Tables::new();
    tables.change_node(1, |node| node.custom_resources = licences(1));
    let undeclared = PlanRefusal::Undeclared(testing::node(2).id, "licence".into());
    assert_eq!(tables.place_on(taking("a", 1), &[2], &[]), Err(undeclared));
    tables.place_on(taking("a", 1), &[1], &[]).unwrap();
    tables.place_on(taking("none", 0), &[2], &[]).unwrap();
}

#[test]
fn node_and_pool_must_both_have_enough_left() {
    let mut tables = with_licences(3);
    tables.change_node(1, |node| node.custom_resources = licences(1));
    let taken = PlanRefusal::CountedTaken(testing::node(1).id, "licence".into());
    assert_eq!(tables.place_on(taking("a", 1), &[1, 1], &[]), Err(taken));
    assert_eq!(tables.place_on(taking("a", 2), &[2, 3], &[]), pool_full());
    tables.place_on(taking("a", 3), &[2], &[]).unwrap();
    tables.restore();
    assert_eq!(tables.place_on(taking("b", 1), &[1], &[]), pool_full());
}

#[test]
fn a_plan_may_book_what_it_stops_in_the_same_pool() {
    let mut tables = with_licences(1);
    tables.change_node(3, |node| node.pool = "edge".into());
    tables.apply(PutNodePool::new(pool("edge", 1))).unwrap();
    let inside = tables.place_on(taking("a", 1), &[1], &[]).unwrap();
    let outside = tables.place_on(taking("b", 1), &[3], &[]).unwrap();
    assert_eq!(tables.place_on(taking("c", 1), &[2], &outside), pool_full());
    assert_eq!(tables.place_on(taking("c", 1), &[2, 2], &inside.repeat(2)), pool_full());
    tables.place_on(taking("c", 1), &[2], &inside).unwrap();
    assert_eq!(tables.place_on(taking("d", 1), &[2], &inside), pool_full());
}

#[test]
fn a_pools_use_is_that_of_the_nodes_that_are_now_in_it() {
    let mut tables = with_licences(2);
    tables.place_on(taking("a", 1), &[1, 2], &[]).unwrap();
    let uses =
        |tables: &Tables| ["default", "edge"].map(|it| tables.state().pool_use(it, "licence"));
    tables.change_node(1, |node| node.pool = "edge".into());
    assert_eq!(uses(&tables), [1, 1]);
    tables.apply(PurgeNode::new(testing::node(1).id)).unwrap();
    assert_eq!(uses(&tables), [1, 0]);
    tables.change_node(1, |_| {});
    assert_eq!(uses(&tables), [2, 0]);
}

/// Two licences are held on node 1 by allocations that stop, and booked on the nodes 2 and 3.
fn handing_over() -> (Tables, Vec<AllocId>, Vec<AllocId>) {
    let mut tables = with_licences(2);
    let old = tables.place_on(taking("old", 1), &[1, 1], &[]).unwrap();
    let new = tables.place_on(taking("new", 1), &[2, 3], &old).unwrap();
    (tables, old, new)
}

#[test]
fn each_holder_that_ends_lets_the_oldest_waiter_start_and_wakes_only_its_node() {
    let (mut tables, old, new) = handing_over();
    tables.restore();
    assert_eq!([tables.waits(2), tables.waits(3)], [[(new[0], old[1])], [(new[1], old[1])]]);

    tables.report(1, old[0], ClientStatus::Complete);
    assert_eq!([tables.waits(2), tables.waits(3)], [vec![], vec![(new[1], old[1])]]);
    assert_eq!([2, 3].map(|node| tables.has_woken(node)), [true, false]);

    tables.report(2, new[0], ClientStatus::Running);
    assert_eq!(tables.waits(3).len(), 1);
    tables.report(1, old[1], ClientStatus::Complete);
    assert!(tables.waits(3).is_empty() && tables.has_woken(3));
}

#[test]
fn a_waiter_is_told_of_another_holder_when_the_named_one_ends() {
    let (mut tables, old, new) = handing_over();
    tables.report(1, old[1], ClientStatus::Complete);
    assert_eq!(tables.waits(3), [(new[1], old[0])]);
    assert!(tables.has_woken(3));
}

#[test]
fn all_that_frees_a_licence_wakes_the_waiter() {
    type Relief = fn(&mut Tables, &[AllocId]);
    let reliefs: [Relief; 6] = [
        |tables, _| set_count(tables, 4),
        |tables, _| {
            drop(tables.apply(PutNodePool::new(NodePool {
                custom_resources: Counts::new(),
                ..pool("default", 0)
            })))
        },
        |tables, _| tables.change_node(1, |node| node.pool = "edge".into()),
        |tables, _| tables.change_node(3, |node| node.pool = "edge".into()),
        |tables, _| drop(tables.apply(PurgeNode::new(testing::node(1).id))),
        |tables, old| {
            let mut plan = tables.plan_on(taking("old", 1), &[], old);
            plan.stops.iter_mut().for_each(|stop| stop.reason = StopReason::Lost);
            tables.commit([plan]);
        },
    ];
    for (number, relief) in reliefs.into_iter().enumerate() {
        let (mut tables, old, _) = handing_over();
        relief(&mut tables, &old);
        assert!(tables.waits(3).is_empty() && tables.has_woken(3), "relief {number}");
    }
}

#[test]
fn a_running_holder_that_fails_lets_a_waiter_start() {
    let mut tables = with_licences(2);
    let old = tables.place_on(taking("old", 1), &[1, 1], &[]).unwrap();
    tables.report(1, old[0], ClientStatus::Running);
    let new = tables.place_on(taking("new", 1), &[1], &old[1..]).unwrap();
    assert_eq!(tables.waits(1), [(new[0], old[1])]);
    tables.report(1, old[0], ClientStatus::Failed);
    assert!(tables.waits(1).is_empty() && tables.has_woken(1));
}

#[test]
fn a_lowered_count_stops_nothing_and_holds_nothing_back_for_ever() {
    let (mut tables, old, _) = handing_over();
    set_count(&mut tables, 0);
    old.iter().for_each(|&id| tables.report(1, id, ClientStatus::Complete));
    assert!([2, 3].iter().all(|&node| tables.waits(node).is_empty() && tables.has_woken(node)));
    assert_eq!(tables.state().pool_use("default", "licence"), 2);
}

#[test]
fn the_default_pool_takes_counts_and_nothing_else() {
    let mut tables = Tables::new();
    let before = NodePool::clone(tables.state().node_pool("default").unwrap());
    let (feed, updates) = mpsc::channel();
    tables.0.store().follow(move |update| feed.send(update.clone()).is_ok());
    set_count(&mut tables, 2);
    let update = updates.try_iter().last().unwrap();
    let (_, [Change::NodePool(delta)]) = update.writes().last().unwrap() else {
        panic!("one change")
    };
    let modify_index = tables.state().index();
    let expected = NodePool { custom_resources: licences(2), modify_index, ..before };
    assert_eq!(**delta.latest(), expected);

    let read = State::read_snapshot(&tables.snapshot()[..]).unwrap();
    assert_eq!(**read.node_pool("default").unwrap(), expected);
    assert_eq!(read.digest(), tables.state().digest());

    tables.apply(PutNodePool::new(expected)).unwrap();
    let meta = Some([("team".to_owned(), "web".to_owned())].into());
    for refused in [
        pool("all", 1),
        NodePool { description: "mine".into(), ..pool("default", 1) },
        NodePool { meta, ..pool("default", 1) },
    ] {
        assert!(matches!(tables.apply(PutNodePool::new(refused)), Err(ApplyError::BuiltIn { .. })));
    }
}

#[test]
fn a_pools_counts_need_sound_names() {
    for name in ["default", "edge"] {
        let custom_resources = [("memory".to_owned(), 1)].into();
        let put = PutNodePool::new(NodePool { custom_resources, ..pool(name, 0) });
        let said = Tables::new().apply(put).unwrap_err().to_string();
        assert_eq!(said, "\"memory\" is built in, and cannot name a custom resource");
    }
}

#[test]
fn beside_a_replica_of_0_1_no_pool_gets_counts() {
    let mut tables = Tables::new();
    let mut put = |number, name| {
        let put = PutNodePool::new(pool(name, 1));
        let request = Request::new(RequestId::from_u128(number), Timestamp::default(), put);
        tables.0.apply(Request { rules: Rules::V0_1, ..request })
    };
    assert!(matches!(put(100, "default"), Err(ApplyError::BuiltIn { .. })));
    put(101, "edge").unwrap();
    assert!(tables.state().node_pool("edge").unwrap().custom_resources.is_empty());
}
