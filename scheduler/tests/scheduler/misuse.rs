//! Mistakes of an embedder, none of which may give a wrong plan.

use std::collections::HashSet;
use std::sync::Arc;

use drover_model::testing::{JobBuilder, service_job};
use drover_model::{EvalStatus, Explanation, NodeStatus};
use drover_scheduler::{Ask, Candidate, Filter, Key, Rejection, Scheduler};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::world::World;

/// Looks at what runs on the node, and does not say so.
struct TwoGpus;

impl Filter for TwoGpus {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        if candidate.residents().len() < 2 { Ok(()) } else { Err(Rejection::exhausted("GPUs")) }
    }
}

/// Keeps a job on the node that its `meta` names.
struct Pinned {
    has_empty_key: bool,
}

impl Filter for Pinned {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let is_there = candidate.ask().job().meta["node"] == candidate.node().name;
        if is_there { Ok(()) } else { Err(Rejection::unsuitable("the pin")) }
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        if !self.has_empty_key {
            key.add_identity(ask);
        }
    }
}

fn pinned(name: &str, node: u32) -> JobBuilder {
    service_job(name).with(|job| drop(job.meta.insert("node".into(), format!("node-{node}"))))
}

#[test]
fn filter_with_only_check_sees_what_is_on_the_node() {
    for checks_keys in [false, true] {
        let mut world = World::of(1);
        world.scheduler =
            Scheduler::builder().filter("gpus", TwoGpus).check_keys(checks_keys).build();
        let eval = world.run(service_job("workers").count(6));
        assert_eq!(world.live("workers").len(), 2);
        assert!(Explanation::new(eval.failures).to_string().contains("GPUs"));
        world.run(service_job("other"));
        assert_eq!(world.live("other").len(), 0);

        let ended = world.live("workers")[0].clone();
        world.end(&ended, drover_model::ClientStatus::Complete);
        world.catch_up();
        assert!(world.scheduler.unblocked().contains(&crate::world::key("other")));
        world.evaluate("other");
        assert_eq!(world.live("other").len(), 1);
    }
}

#[test]
fn changes_that_were_not_observed_are_read_from_the_snapshot() {
    for observed in [0, 1] {
        let mut world = World::of(2);
        world.run(service_job("first"));
        world.catch_up();
        let [used] = world.nodes("first")[..] else { panic!() };
        world.change_node(3, |node| node.status = NodeStatus::Down);
        world.change_node(used, |node| node.status = NodeStatus::Down);
        let eval = world.state.register(service_job("second").count(4).build());
        let World { state, scheduler, now, rng } = &mut world;
        state.take_changes().iter().take(observed).for_each(|change| scheduler.observe(change));
        let plan = scheduler.plan(state, &eval, *now, rng);
        state.apply(plan);
        assert_eq!(world.nodes("second"), [3 - used; 4]);
    }
}

#[test]
fn wrong_key_is_found_out_and_breaks_no_filter() {
    for checks_keys in [false, true] {
        // The second job's node is another one, or there was none for the first.
        for first in [1, 9] {
            let mut world = World::of(3);
            let builder = Scheduler::builder().filter("pin", Pinned { has_empty_key: true });
            world.scheduler = builder.check_keys(checks_keys).build();
            world.run(pinned("a", first));
            assert!(!world.scheduler.has_wrong_key());
            world.run(pinned("b", 2));
            assert_eq!(world.nodes("b"), [2]);
            assert!(world.scheduler.has_wrong_key());
        }
    }
}

#[test]
fn versions_of_a_job_under_one_index_share_no_verdict() {
    let mut world = World::of(3);
    let builder = Scheduler::builder().filter("pin", Pinned { has_empty_key: false });
    let mut scheduler = builder.check_keys(false).build();
    let mut spec = pinned("a", 1).registered();
    for node in [1, 2, 3, 2] {
        Arc::make_mut(&mut spec).job = pinned("a", node).build();
        let plan = scheduler.forecast(&world.state, &spec, world.now, &mut world.rng).plan;
        assert_eq!(plan.placements[0].node_id, drover_model::testing::node(node).id);
    }
    assert!(!scheduler.has_wrong_key());
}

#[test]
fn dropped_plan_gives_its_room_back_unless_it_may_still_be_committed() {
    let mut world = World::of(1);
    let [first, second] = ["first", "second"]
        .map(|name| world.state.register(service_job(name).resources(100, 6000).build()));
    let World { state, scheduler, now, rng } = &mut world;
    drop(scheduler.plan(state, &first, *now, rng));
    let plan = scheduler.plan(state, &second, *now, rng);
    assert_eq!(plan.placements.len(), 1);

    let _on_its_way_to_a_log = serde_json::to_string(&plan).unwrap();
    drop(plan);
    assert_eq!(scheduler.plan(state, &first, *now, rng).placements.len(), 0);
    scheduler.roll_back(second.id);
    assert_eq!(scheduler.plan(state, &first, *now, rng).placements.len(), 1);
}

#[test]
fn job_that_is_planned_twice_is_placed_once() {
    let mut world = World::of(2);
    let eval = world.state.register(service_job("web").build());
    let another = world.eval("web");
    let World { state, scheduler, now, rng } = &mut world;
    let plans = [&eval, &eval, &another].map(|eval| scheduler.plan(state, eval, *now, rng));
    assert_eq!(plans[1].eval.status, EvalStatus::Pending);
    assert!(plans[1].eval.description.contains("neither committed nor dropped"));
    plans.into_iter().for_each(|plan| drop(state.apply(plan)));
    world.evaluate("web");
    assert_eq!(world.live("web").len(), 1);
}

#[test]
fn one_seed_for_every_plan_still_gives_distinct_ids() {
    let mut world = World::of(2);
    for (name, count) in [("a", 1), ("b", 1), ("c", 1), ("a", 2), ("a", 3)] {
        world.rng = StdRng::seed_from_u64(1);
        world.run(service_job(name).without_deployments().count(count));
    }
    assert_eq!(HashSet::<_>::from_iter(world.state.live_allocs().map(|alloc| alloc.id)).len(), 5);
}
