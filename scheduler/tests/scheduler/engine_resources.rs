//! The engine's devices, pools and rules between pieces of work.

use std::collections::HashMap;
use std::time::SystemTime;

use drover_scheduler::engine::{Amount, EngineBuilder};
use drover_scheduler::{Engine, EngineError, Request, Resource};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CPU: Resource = Resource::new("cpu");
const GPU: Resource = Resource::device("gpu");
const LICENCE: Resource = Resource::new("licence");

/// A node is its rack. Work is its label, and that of the work which it has in mind.
type Work = (String, Option<String>);
type Farm = Engine<u32, Work>;

fn farm(builder: EngineBuilder<u32, Work>, racks: &[u32]) -> Farm {
    let mut farm = builder.build();
    for (number, &rack) in racks.iter().enumerate() {
        farm.add_node(format!("n{number}"), rack, [CPU.of(16), GPU.of(2)]).unwrap();
    }
    farm
}

/// Submits the work, and gives all that the next round places as `WORK NODE GPUS`.
fn run(farm: &mut Farm, name: &str, target: Option<&str>, request: Request) -> Vec<String> {
    farm.submit(name, (name.into(), target.map(Into::into)), request).unwrap();
    round(farm)
}

fn round(farm: &mut Farm) -> Vec<String> {
    let placed = farm.schedule(SystemTime::UNIX_EPOCH).commit();
    let text = |it: &drover_scheduler::engine::Placement<u32, Work>| {
        format!("{} {} {:?}", it.work().name(), it.node_name(), Vec::from_iter(it.devices(&GPU)))
    };
    placed.iter().map(text).collect()
}

fn finish(farm: &mut Farm, name: &str) {
    for id in Vec::from_iter(farm.placements_of(name).map(|it| it.id())) {
        farm.finish(id).unwrap();
    }
}

#[test]
fn shares_fill_one_device_and_each_copy_is_told_its_own() {
    let mut farm = farm(Farm::builder(), &[0]);
    assert_eq!(run(&mut farm, "a", None, Request::new([GPU.share(0.3)]).count(3)), ["a n0 [0]"; 3]);
    assert_eq!(
        run(&mut farm, "b", None, Request::new([GPU.share(0.5), GPU.share(0.5)])),
        ["b n0 [1]"]
    );
    assert_eq!(run(&mut farm, "c", None, Request::new([GPU.share(0.2)])), [""; 0]);
    assert!(farm.explain("c").to_string().ends_with("gpu 0.2 wanted, none of 2 has that free"));
    assert_eq!(farm.nodes().next().unwrap().free_shares(&GPU), [0.1]);

    let saved = serde_json::to_string(&farm.save()).unwrap();
    let mut farm = Farm::builder().load(serde_json::from_str(&saved).unwrap()).unwrap();
    assert_eq!(round(&mut farm), [""; 0]);
    finish(&mut farm, "b");
    assert_eq!(round(&mut farm), ["c n0 [1]"]);
}

#[test]
fn an_unhealthy_device_gets_no_work_until_it_recovers() {
    let mut farm = farm(Farm::builder(), &[0]);
    farm.set_device_health("n0", &GPU, 0, false).unwrap();
    assert_eq!(run(&mut farm, "a", None, Request::new([GPU.of(1)]).count(2)), ["a n0 [1]"]);
    farm.set_device_health("n0", &GPU, 0, true).unwrap();
    assert_eq!(round(&mut farm), ["a n0 [0]"]);
    assert!(matches!(
        farm.set_device_health("n0", &GPU, 2, false),
        Err(EngineError::UnknownDevice(..))
    ));
}

#[test]
fn senseless_shares_and_numbers_of_devices_are_refused() {
    let mut farm = farm(Farm::builder(), &[0]);
    let mut submit =
        |amount: Amount| farm.submit("a", Work::default(), Request::new([GPU.share(0.5), amount]));
    for amount in [GPU.share(0.0), GPU.share(1.5), GPU.share(f64::NAN), CPU.share(0.5)] {
        assert!(matches!(submit(amount), Err(EngineError::BadShare(..))));
    }
    assert!(matches!(submit(GPU.of(u64::MAX)), Err(EngineError::TooManyDevices(..))));
    assert!(matches!(farm.add_node("n", 0, [GPU.share(0.5)]), Err(EngineError::BadShare(..))));
    assert!(matches!(
        farm.set_capacity("n0", [GPU.of(1 << 40)]),
        Err(EngineError::TooManyDevices(..))
    ));
}

#[test]
fn a_dropped_round_gives_an_evicted_copy_its_own_device_back() {
    let builder = Farm::builder().preemption(|it, other| it.priority() > other.priority());
    let mut farm = farm(builder, &[0]);
    run(&mut farm, "kept", None, Request::new([GPU.of(1)]).priority(5));
    run(&mut farm, "humble", None, Request::new([GPU.share(0.5)]));
    farm.submit("urgent", Work::default(), Request::new([GPU.of(1)]).priority(3)).unwrap();
    assert_eq!(farm.schedule(SystemTime::UNIX_EPOCH).evictions().len(), 1);
    assert_eq!(farm.nodes().next().unwrap().free_shares(&GPU), [0.5]);
    assert_eq!(round(&mut farm), ["urgent n0 [1]"]);
}

#[test]
fn a_pool_counts_a_resource_for_all_its_nodes() {
    let builder =
        Farm::builder().pool(LICENCE, |&rack| rack, |rack| if rack == "1" { 3 } else { 0 });
    let mut farm = farm(builder, &[0, 1, 1]);
    assert_eq!(run(&mut farm, "a", None, Request::new([CPU.of(16), LICENCE.of(2)])), ["a n1 []"]);
    farm.cordon("n1", true).unwrap();
    assert_eq!(run(&mut farm, "b", None, Request::new([LICENCE.of(2)])), [""; 0]);
    assert!(farm.explain("b").to_string().contains("2 lack licence in their pool"));
    finish(&mut farm, "a");
    assert_eq!(round(&mut farm), ["b n2 []"]);
}

#[test]
fn an_anti_affinity_holds_both_ways_unless_it_has_a_weight() {
    let apart = || {
        Farm::builder().anti_affinity("apart", |&rack| rack, |it| it.0.clone(), |it| it.1.clone())
    };
    let small = || Request::new([CPU.of(1)]);
    let mut hard = farm(apart(), &[0, 0]);
    run(&mut hard, "shy", Some("loud"), small());
    assert_eq!(run(&mut hard, "loud", None, small()), [""; 0]);
    finish(&mut hard, "shy");
    assert_eq!(round(&mut hard).len(), 1);
    assert_eq!(run(&mut hard, "shy", Some("loud"), small()), [""; 0]);

    let mut soft = farm(apart().weight("apart", 2.0).unwrap(), &[0, 1]);
    assert_eq!(run(&mut soft, "loud", None, small()), ["loud n0 []"]);
    assert_eq!(
        run(&mut soft, "shy", Some("loud"), Request::new([CPU.of(9)]).count(2)),
        ["shy n1 []", "shy n0 []"]
    );
}

#[test]
fn an_affinity_waits_for_the_other_work() {
    let builder =
        Farm::builder().affinity("near", |&rack| rack, |it| it.0.clone(), |it| it.1.clone());
    let mut farm = farm(builder, &[0, 1, 0]);
    assert_eq!(
        run(&mut farm, "reader", Some("cache"), Request::new([CPU.of(16)]).count(2)),
        [""; 0]
    );
    assert_eq!(
        run(&mut farm, "cache", None, Request::new([CPU.of(1)])),
        ["cache n0 []", "reader n2 []"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_device_is_overbooked_and_nothing_waits_that_would_fit(
        steps in proptest::collection::vec((1..25u64, 1..8u64, 0..3u16, proptest::option::of(0..30usize)), 1..30),
    ) {
        let builder = Farm::builder().preemption(|it, other| it.priority() > other.priority());
        let mut farm = farm(builder, &[0, 0, 0]);
        let mut tenths = HashMap::new();
        for (number, &(gpu, cpu, priority, ended)) in steps.iter().enumerate() {
            let gpus = if gpu < 10 { GPU.share(gpu as f64 / 10.0) } else { GPU.of(gpu / 10) };
            tenths.insert(number.to_string(), gpu.min(10));
            ended.into_iter().for_each(|ended| finish(&mut farm, &ended.to_string()));
            run(&mut farm, &number.to_string(), None, Request::new([gpus, CPU.of(cpu)]).priority(priority));

            let mut used = HashMap::<_, u64>::new();
            for placed in farm.placements() {
                prop_assert_eq!(placed.devices(&GPU).count() as u64, placed.work().wants(&GPU));
                for gpu in placed.devices(&GPU) {
                    *used.entry((placed.node_name(), gpu)).or_default() += tenths[placed.work().name()];
                }
            }
            prop_assert!(used.iter().all(|(&(_, gpu), &used)| gpu < 2 && used <= 10));
            for (work, _) in farm.waiting() {
                for node in farm.nodes().filter(|node| node.free(&CPU) >= work.wants(&CPU)) {
                    let has_room = |gpu: &u32| used.get(&(node.node_name(), *gpu)).unwrap_or(&0) + tenths[work.name()] <= 10;
                    prop_assert!(((0..2).filter(has_room).count() as u64) < work.wants(&GPU));
                }
            }
        }
    }
}
