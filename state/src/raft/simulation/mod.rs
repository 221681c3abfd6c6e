//! Runs real nodes over a clock, network and disks that a seed decides.
//!
//! `DROVER_SEED=7 cargo test -p drover-state --lib simulation` replays one run.

mod history;
mod world;

use std::panic::catch_unwind;

use self::world::{Disks, Tally, World};

const SEEDS: u64 = 200;

#[test]
fn faults_lose_no_write_split_no_replicas_and_make_no_read_stale() {
    let chosen = std::env::var("DROVER_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut total = Tally::new();
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        let tally = catch_unwind(|| World::new(seed, Disks::Honest).run());
        for (what, count) in tally.unwrap_or_else(|_| panic!("failed with DROVER_SEED={seed}")) {
            *total.entry(what).or_default() += count;
        }
    }
    println!("{total:?}");
    for what in ["writes", "reads", "changes", "crashes", "snapshots installed"] {
        assert!(chosen.is_some() || total[what] >= SEEDS, "too few {what} to prove anything");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    assert_eq!(World::new(1, Disks::Honest).run(), World::new(1, Disks::Honest).run());
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    let loses_a_write = |seed| {
        let panic = catch_unwind(|| World::new(seed, Disks::AnswerBeforeSync).run()).err();
        let text = panic.and_then(|panic| panic.downcast::<String>().ok());
        text.is_some_and(|text| text.contains("replicas differ"))
    };
    assert!((0..SEEDS).any(loses_a_write));
}
