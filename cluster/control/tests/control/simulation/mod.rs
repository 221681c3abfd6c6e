//! A whole cluster on one thread, from a seed: the real tables, commands, scheduler, controllers,
//! Raft and node machines, with model tasks that take time to stop. Odd seeds add devices, counted
//! resources and rules between jobs, and every second of those a quota. Every third
//! seed adds dependencies.
//!
//! `DROVER_SEEDS=1000` runs that many seeds, from `DROVER_FIRST_SEED` on. A failure prints its seed,
//! and `DROVER_SEED=7` replays that one and tells all that happens.

mod calls;
mod checker;
mod dependencies;
mod faults;
mod jobs;
mod limits;
mod membership;
mod node;
mod operations;
mod quotas;
mod records;
mod resources;
mod runs;
mod servers;
mod settled;
mod world;

use std::panic::catch_unwind;
use std::thread;

use self::world::World;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

#[test]
fn the_promises_hold_under_faults() {
    if let Some(seed) = number("DROVER_SEED") {
        World::new(seed, true).run();
        return;
    }
    let first = number("DROVER_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + number("DROVER_SEEDS").unwrap_or(40);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let fails = |&seed: &u64| {
        let has_failed = catch_unwind(|| World::new(seed, false).run()).is_err();
        if has_failed {
            eprintln!("that was DROVER_SEED={seed}");
        }
        has_failed
    };
    let failed: Vec<u64> = thread::scope(|scope| {
        let share = |thread| seeds.clone().skip(thread).step_by(threads).filter(fails).take(20);
        let running = (0..threads).map(share).map(|share| scope.spawn(|| Vec::from_iter(share)));
        Vec::from_iter(running).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(World::new(1, false).run(), World::new(1, false).run());
}
