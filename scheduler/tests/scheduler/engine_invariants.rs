//! What holds of the engine after every round of any history.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use drover_scheduler::engine::{EngineBuilder, Status};
use drover_scheduler::{Engine, Request, Resource};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const RESOURCES: [Resource; 2] = [Resource::new("cpu"), Resource::new("gpu")];
const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const MOST_IN_A_RACK: usize = 3;

/// Nodes and work are numbers: their lowest bit must agree, and the rest of a node is its rack.
type Farm = Engine<u8, u8>;

#[derive(Clone, Copy, Debug)]
struct Rules {
    preempts: bool,
    counts_racks: bool,
}

#[derive(Clone, Debug)]
enum Step {
    AddNode(u8, [u64; 2]),
    RemoveNode(u8),
    Cordon(u8, bool),
    Submit { work: u8, amounts: [u64; 2], count: u32, priority: u16 },
    AddCopy(u8),
    Cancel(u8),
    End { nth: usize, retries: bool },
    DropRound,
    Round(usize),
    Reload,
    TakeAdvice([u64; 2]),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..12_u8, [1..12_u64, 0..3]).prop_map(|(node, has)| Step::AddNode(node, has)),
        1 => (0..12_u8).prop_map(Step::RemoveNode),
        1 => (0..12_u8, any::<bool>()).prop_map(|(node, is)| Step::Cordon(node, is)),
        4 => (0..10_u8, [1..5_u64, 0..2], 1..7_u32, 0..3_u16)
            .prop_map(|(work, amounts, count, priority)| Step::Submit { work, amounts, count, priority }),
        1 => (0..10_u8).prop_map(Step::AddCopy),
        1 => (0..10_u8).prop_map(Step::Cancel),
        3 => (0..8_usize, any::<bool>()).prop_map(|(nth, retries)| Step::End { nth, retries }),
        2 => Just(Step::DropRound),
        4 => prop_oneof![3 => Just(usize::MAX), 1 => 0..3_usize].prop_map(Step::Round),
        1 => Just(Step::Reload),
        1 => [1..6_u64, 0..2].prop_map(Step::TakeAdvice),
    ]
}

fn builder(rules: Rules, is_keyed: bool) -> EngineBuilder<u8, u8> {
    let mut builder = match is_keyed {
        true => Farm::builder().filter_by("arch", |work| work % 2, |node, arch| node % 2 == *arch),
        false => Farm::builder().filter("arch", |node, work| node % 2 == work % 2),
    };
    if rules.counts_racks {
        let most = |_: &u8| Some(MOST_IN_A_RACK as u32);
        builder = builder.spread("even", |node| node / 4).limit("most", |node| node / 4, most);
    }
    if rules.preempts {
        builder = builder.preemption(|it, other| it.priority() > other.priority());
    }
    builder
}

fn running(farm: &Farm) -> Vec<String> {
    farm.placements().map(ToString::to_string).collect()
}

fn waiting(farm: &Farm) -> Vec<(String, u32)> {
    farm.waiting().into_iter().map(|(work, count)| (work.name().to_owned(), count)).collect()
}

/// Takes the step, and ignores what the engine refuses.
fn take(farm: &mut Farm, step: &Step, builder: EngineBuilder<u8, u8>) {
    let amounts = |of: [u64; 2]| [RESOURCES[0].of(of[0]), RESOURCES[1].of(of[1])];
    let before = (running(farm), waiting(farm));
    let _ = match *step {
        Step::AddNode(node, has) => farm.add_node(node.to_string(), node, amounts(has)),
        Step::RemoveNode(node) => farm.remove_node(&node.to_string()).map(drop),
        Step::Cordon(node, is) => farm.cordon(&node.to_string(), is),
        Step::Submit { work, amounts: wanted, count, priority } => {
            let request = Request::new(amounts(wanted)).count(count).priority(priority);
            farm.submit(work.to_string(), work, request)
        }
        Step::AddCopy(work) => farm.add_copies(&work.to_string(), 1),
        Step::Cancel(work) => farm.cancel(&work.to_string()).map(drop),
        Step::End { nth, retries } => {
            let Some(id) = farm.placements().nth(nth).map(|placed| placed.id()) else { return };
            return drop(if retries { farm.retry(id) } else { farm.finish(id) }.unwrap());
        }
        Step::Round(most) => return drop(farm.schedule_at_most(most, NOW).commit()),
        Step::DropRound => {
            drop(farm.schedule(NOW));
            return assert_eq!((running(farm), waiting(farm)), before);
        }
        Step::TakeAdvice(has) => {
            let advice = farm.nodes_needed(|number| number as u8 % 2 * 2, amounts(has));
            let mut grown = builder.load(farm.save()).unwrap();
            for number in 0..=advice.nodes {
                if number == advice.nodes {
                    grown.schedule(NOW).commit();
                    assert_eq!(waiting(&grown), advice.unplaced);
                }
                grown
                    .add_node(format!("new-{number}"), number as u8 % 2 * 2, amounts(has))
                    .unwrap();
            }
            return assert_eq!(grown.schedule(NOW).commit().len(), 0, "one more node helps");
        }
        Step::Reload => {
            let text = serde_json::to_string(&farm.save()).unwrap();
            *farm = builder.load(serde_json::from_str(&text).unwrap()).unwrap();
            return assert_eq!((running(farm), waiting(farm)), before);
        }
    };
}

fn in_rack(farm: &Farm, work: &str, node: u8) -> usize {
    farm.placements_of(work).filter(|placed| placed.node() / 4 == node / 4).count()
}

fn assert_sound(farm: &Farm, rules: Rules) {
    let mut used = BTreeMap::new();
    let mut copies = BTreeSet::new();
    for placed in farm.placements() {
        let work = placed.work();
        assert!(copies.insert((work.name(), placed.index())), "{placed} runs twice");
        assert_eq!(farm.node(placed.node_name()).unwrap() % 2, **work % 2);
        assert!(
            !rules.counts_racks || in_rack(farm, work.name(), *placed.node()) <= MOST_IN_A_RACK
        );
        for resource in RESOURCES {
            *used.entry((placed.node_name(), resource.clone())).or_insert(0) +=
                work.wants(&resource);
        }
    }
    for (room, resource) in RESOURCES.iter().flat_map(|it| farm.nodes().map(move |room| (room, it)))
    {
        let used = used.get(&(room.node_name(), resource.clone())).unwrap_or(&0);
        assert_eq!(room.free(resource) + used, room.capacity(resource), "{room:?}");
    }
}

fn assert_nothing_waits_that_fits(farm: &Farm, rules: Rules) {
    assert_eq!(farm.next_round(NOW), None);
    for (work, _) in farm.waiting() {
        assert_eq!(farm.explain(work.name()).status, Status::Blocked, "{work:?}");
        for room in farm.nodes().filter(|room| !room.is_cordoned() && room.node() % 2 == **work % 2)
        {
            let has_room = RESOURCES.iter().all(|it| room.free(it) >= work.wants(it));
            let is_full =
                rules.counts_racks && in_rack(farm, work.name(), *room.node()) >= MOST_IN_A_RACK;
            assert!(!has_room || is_full, "{work:?} fits {room:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rounds_are_sound_and_complete_and_neither_shared_rankings_nor_a_reload_change_them(
        steps in proptest::collection::vec(step(), 1..80),
        preempts: bool,
        counts_racks: bool,
    ) {
        let rules = Rules { preempts, counts_racks };
        let mut farms = [false, true].map(|is_keyed| (builder(rules, is_keyed).build(), is_keyed));
        for step in &steps {
            for (farm, is_keyed) in &mut farms {
                if *is_keyed || !matches!(step, Step::Reload) {
                    take(farm, step, builder(rules, *is_keyed));
                }
                assert_sound(farm, rules);
                if let Step::Round(usize::MAX) = step {
                    assert_nothing_waits_that_fits(farm, rules);
                }
            }
            prop_assert_eq!(running(&farms[0].0), running(&farms[1].0));
        }
    }
}
