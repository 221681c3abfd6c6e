//! Schedules with a filter and a scorer of its own, and prints why a job does not fit.

use drover_model::{Explanation, Timestamp, testing};
use drover_scheduler::{Candidate, Filter, MemoryState, Rejection, Scheduler, Scorer};

/// Keeps work off nodes that run on a battery.
struct MainsPower;

impl Filter for MainsPower {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        match candidate.node().meta.get("power") {
            Some(power) if power != "mains" => {
                Err(Rejection::unsuitable("mains power").found(power))
            }
            _ => Ok(()),
        }
    }
}

/// Prefers the node whose electricity costs least.
struct CheapPower;

impl Scorer for CheapPower {
    fn score(&self, candidate: &Candidate<'_>) -> Option<f32> {
        let cents: f32 = candidate.node().meta.get("cents")?.parse().ok()?;
        Some(1.0 - cents / 20.0)
    }
}

fn main() {
    let mut scheduler = Scheduler::builder()
        .filter("mains-power", MainsPower)
        .scorer("cheap-power", CheapPower)
        .build();
    let mut state = MemoryState::new();
    for (number, power, cents) in [(1, "mains", "31"), (2, "mains", "12"), (3, "battery", "0")] {
        let mut node = testing::node(number);
        node.meta = [("power".into(), power.into()), ("cents".into(), cents.into())].into();
        state.put_node(node);
    }

    let eval =
        state.register(testing::service_job("render").count(3).resources(1000, 5000).build());
    let outcome = state.run(&mut scheduler, eval, Timestamp::now(), &mut rand::rng());

    for alloc in state.live_allocs() {
        println!("{} is on node {}: {}", alloc.name(), alloc.node_id.short(), alloc.scores);
    }
    print!("{}", Explanation::new(outcome.failures));
}
