//! The engine, on types of its user's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use drover_scheduler::engine::{EngineBuilder, Status};
use drover_scheduler::{Engine, EngineError, Rejection, Request, Resource, RuleError};

const CPU: Resource = Resource::new("cpu");
const NOW: SystemTime = SystemTime::UNIX_EPOCH;

/// A node is its rack.
type Farm = Engine<u32, ()>;

/// Nodes `n0`, `n1` and so on, each with its rack and its processors.
fn farm(builder: EngineBuilder<u32, ()>, nodes: &[(u32, u64)]) -> Farm {
    let mut farm = builder.build();
    for (number, &(rack, cpu)) in nodes.iter().enumerate() {
        farm.add_node(format!("n{number}"), rack, [CPU.of(cpu)]).unwrap();
    }
    farm
}

fn cpus(cpu: u64) -> Request {
    Request::new([CPU.of(cpu)])
}

fn round(farm: &mut Farm) -> Vec<String> {
    farm.schedule(NOW).commit().iter().map(ToString::to_string).collect()
}

fn nodes_of(mut farm: Farm, request: Request) -> Vec<String> {
    farm.submit("a", (), request).unwrap();
    farm.schedule(NOW).commit().iter().map(|placed| placed.node_name().to_owned()).collect()
}

#[test]
fn rules_can_be_removed_and_weighed_and_ties_broken() {
    let first = |builder| nodes_of(farm(builder, &[(2, 8), (3, 2), (1, 16)]), cpus(1)).remove(0);
    let high_racks = || Farm::builder().scorer("rack", |&rack, ()| rack as f32 / 100.0);
    assert_eq!(first(Farm::builder()), "n1");
    assert_eq!(first(EngineBuilder::empty()), "n0");
    assert_eq!(first(Farm::builder().without("pack").unwrap().tie_break(|&rack| rack)), "n2");
    assert_eq!(first(high_racks().weight("rack", -1.0).unwrap()), "n1");
    assert_eq!(first(high_racks().weight("rack", -100.0).unwrap()), "n2");
    assert!(matches!(Farm::builder().without("pakc"), Err(RuleError::Unknown { .. })));
    assert!(matches!(Farm::builder().weight("pack", f32::NAN), Err(RuleError::Weight(_))));
}

#[test]
fn copies_are_spread_over_racks_and_limited_in_each() {
    let nodes = [(1, 8), (1, 8), (2, 8)];
    let spread = farm(Farm::builder().spread("racks", |&rack| rack), &nodes);
    assert_eq!(nodes_of(spread, cpus(1).count(4)), ["n0", "n2", "n0", "n2"]);
    let limited = farm(Farm::builder().limit("racks", |&rack| rack, |()| Some(1)), &nodes);
    assert_eq!(nodes_of(limited, cpus(1).count(4)), ["n0", "n2"]);
}

#[test]
fn filter_sees_the_placements_of_its_own_round() {
    let builder = Farm::builder().filter_with("two to a node", |candidate| {
        if candidate.residents().count() < 2 { Ok(()) } else { Err(Rejection::exhausted("slots")) }
    });
    assert_eq!(nodes_of(farm(builder, &[(1, 64)]), cpus(1).count(6)).len(), 2);
}

#[test]
fn dropped_round_is_undone_with_its_evictions() {
    let builder = Farm::builder().preemption(|it, other| it.priority() > other.priority());
    let mut farm = farm(builder, &[(1, 4)]);
    farm.submit("low", (), cpus(1).count(4)).unwrap();
    let running = farm.schedule(NOW).commit();
    farm.submit("high", (), cpus(2).priority(1)).unwrap();

    let undone = farm.schedule(NOW);
    assert_eq!(undone.evictions().len(), 2);
    let undone = { undone }.placements()[0].id();
    assert_eq!(farm.placements().count(), running.len());
    assert_eq!(farm.finish(undone).unwrap_err(), EngineError::UnknownPlacement(undone));

    let again = farm.schedule(NOW);
    let evicted = again.evictions()[0].id();
    assert_ne!(again.commit()[0].id(), undone);
    assert_eq!(farm.finish(evicted).unwrap_err(), EngineError::UnknownPlacement(evicted));
    assert_eq!(farm.explain("low").waiting, 2);
}

#[test]
fn work_of_a_removed_node_is_queued_again_and_cancelled_work_is_not() {
    let mut farm = farm(Farm::builder(), &[(1, 2), (1, 8)]);
    farm.submit("kept", (), cpus(1)).unwrap();
    farm.submit("gone", (), cpus(1)).unwrap();
    assert_eq!(round(&mut farm), ["kept[0] on n0", "gone[0] on n0"]);
    assert_eq!(farm.cancel("gone").unwrap().len(), 1);
    assert_eq!(farm.explain("gone").to_string(), "gone: cancelled, 1 still running");
    assert_eq!(farm.submit("gone", (), cpus(1)), Err(EngineError::Cancelled("gone".into())));
    assert_eq!(farm.remove_node("n0").unwrap().len(), 2);
    assert_eq!(round(&mut farm), ["kept[0] on n1"]);
    assert_eq!(farm.explain("gone").status, Status::Unknown);
}

#[test]
fn work_goes_by_priority_and_waits_for_its_time() {
    let mut farm = farm(Farm::builder(), &[(1, 2)]);
    let later = NOW + Duration::from_secs(5);
    farm.submit("old", (), cpus(1).count(2)).unwrap();
    farm.submit("urgent", (), cpus(1).priority(1)).unwrap();
    farm.submit("late", (), cpus(0).not_before(later)).unwrap();
    assert_eq!(farm.next_round(NOW), Some(NOW));
    assert_eq!(round(&mut farm), ["urgent[0] on n0", "old[0] on n0"]);
    assert_eq!(farm.explain("late").status, Status::Delayed(later));
    assert_eq!(farm.next_round(NOW), Some(later));
    assert_eq!(farm.schedule(later).commit()[0].to_string(), "late[0] on n0");
    assert_eq!(farm.next_round(later), None);
}

#[test]
fn rule_that_reads_something_else_is_asked_again_on_request() {
    let is_open = Arc::new(AtomicBool::new(false));
    let read = Arc::clone(&is_open);
    let builder =
        Farm::builder().filter_by("open", |()| (), move |_, ()| read.load(Ordering::Relaxed));
    let mut farm = farm(builder, &[(1, 2)]);
    farm.submit("a", (), cpus(1)).unwrap();
    assert_eq!(round(&mut farm), [""; 0]);
    is_open.store(true, Ordering::Relaxed);
    farm.reconsider();
    assert_eq!(round(&mut farm), ["a[0] on n0"]);
}

#[test]
fn it_says_how_many_nodes_to_add_and_which_to_give_back() {
    let mut farm = farm(Farm::builder(), &[(1, 4), (1, 1), (1, 4)]);
    farm.submit("many", (), cpus(2).count(9)).unwrap();
    farm.submit("huge", (), cpus(64)).unwrap();
    let advice = farm.nodes_needed(|_| 1, [CPU.of(4)]);
    assert_eq!(advice.nodes, 3);
    assert_eq!(advice.unplaced, [("huge".to_owned(), 1)]);
    assert_eq!(farm.spare_nodes(), ["n1"]);
    assert_eq!(farm.placements().count(), 0);
}

#[test]
fn advice_leaves_out_only_what_no_new_node_helps() {
    let mut mixed = farm(Farm::builder(), &[(1, 2), (1, 6)]);
    for cpu in [3, 5, 4] {
        mixed.submit(cpu.to_string(), (), cpus(cpu)).unwrap();
    }
    let advice = mixed.nodes_needed(|_| 1, [CPU.of(4)]);
    assert_eq!((advice.nodes, advice.unplaced), (2, vec![]));

    let mut apart = farm(Farm::builder().limit("racks", |&rack| rack, |()| Some(1)), &[]);
    apart.submit("a", (), cpus(1).count(5).not_before(NOW + Duration::from_secs(9))).unwrap();
    assert_eq!(apart.nodes_needed(|number| number as u32, [CPU.of(8)]).nodes, 5);
}

#[test]
fn round_at_a_later_time_lets_no_earlier_one_place_delayed_work() {
    let mut farm = farm(Farm::builder(), &[(1, 2)]);
    let later = NOW + Duration::from_secs(100);
    farm.submit("a", (), cpus(1).not_before(later)).unwrap();
    drop(farm.schedule(later));
    farm.submit("b", (), cpus(1).not_before(later)).unwrap();
    assert_eq!(round(&mut farm), [""; 0]);
    assert_eq!(farm.next_round(NOW), Some(later));
    assert_eq!(farm.schedule(later).commit().len(), 2);
}

#[test]
fn rules_of_different_kinds_may_share_a_name() {
    let builder = Farm::builder()
        .filter("rack", |&rack, ()| rack < 4)
        .limit("rack", |&rack| rack, |()| Some(1))
        .spread("rack", |&rack| rack / 2)
        .scorer("rack", |_, ()| 0.0);
    let farm = farm(builder.weight("rack", 2.0).unwrap(), &[(0, 8), (1, 8), (2, 8), (4, 8)]);
    assert_eq!(nodes_of(farm, cpus(1).count(5)), ["n0", "n2", "n1"]);
}

#[test]
fn wrong_names_and_counts_are_errors() {
    let mut farm = farm(Farm::builder(), &[(1, 4)]);
    farm.submit("a", (), cpus(1)).unwrap();
    let refused = [
        farm.add_node("n0", 1, []),
        farm.cordon("n9", true),
        farm.submit("a", (), cpus(1)),
        farm.submit("b", (), cpus(1).count(0)),
        farm.add_copies("b", 1),
        farm.add_copies("a", u32::MAX),
    ];
    let expected = [
        EngineError::DuplicateNode("n0".into()),
        EngineError::UnknownNode("n9".into()),
        EngineError::DuplicateWork("a".into()),
        EngineError::NoCopies("b".into()),
        EngineError::UnknownWork("b".into()),
        EngineError::TooManyCopies("a".into()),
    ];
    assert_eq!(refused, expected.map(Err));
    assert_eq!(round(&mut farm), ["a[0] on n0"]);
}

#[test]
fn saved_state_that_is_damaged_or_newer_is_refused() {
    let mut farm = farm(Farm::builder(), &[(1, 4)]);
    farm.submit("a", (), cpus(1).count(2)).unwrap();
    round(&mut farm);
    let text = serde_json::to_string(&farm.save()).unwrap();
    let load = |from: &str, to: &str| {
        Farm::builder().load(serde_json::from_str(&text.replace(from, to)).unwrap()).unwrap_err()
    };
    assert_eq!(load(r#""format":1"#, r#""format":2"#), EngineError::Format(2));
    assert_eq!(load(r#""index":1"#, r#""index":0"#), EngineError::Damaged("a".into()));
    assert_eq!(load(r#""node":"n0""#, r#""node":"n1""#), EngineError::UnknownNode("n1".into()));
}

#[test]
fn engine_is_idle_only_while_nothing_waits_or_runs() {
    let mut farm = farm(Farm::builder(), &[(1, 4)]);
    assert!(farm.is_idle());
    farm.submit("a", (), cpus(1)).unwrap();
    assert!(!farm.is_idle());
    let running = farm.schedule(NOW).commit();
    assert!(!farm.is_idle());
    farm.finish(running[0].id()).unwrap();
    assert!(farm.is_idle());
}
