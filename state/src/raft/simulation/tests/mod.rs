//! Runs real nodes over a clock, network and disks that a seed decides.
//!
//! `DROVER_SEED=7 cargo test -p drover-state --lib simulation` replays one run.

mod history;
mod storm;

use std::panic::catch_unwind;
use std::time::Duration;

use self::history::{Digest, History};
use self::storm::{Disks, Storm, Tally};
use super::{Conditions, Event, Group};

const SEEDS: u64 = 200;

#[test]
fn faults_lose_no_write_split_no_replicas_and_make_no_read_stale() {
    let chosen = std::env::var("DROVER_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut total = Tally::new();
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        let tally = catch_unwind(|| Storm::new(seed, Disks::Honest).run());
        for (what, count) in tally.unwrap_or_else(|_| panic!("failed with DROVER_SEED={seed}")) {
            *total.entry(what).or_default() += count;
        }
    }
    println!("{total:?}");
    for what in ["writes", "reads", "changes", "crashes", "stalls", "snapshots installed"] {
        assert!(chosen.is_some() || total[what] >= SEEDS, "too few {what} to prove anything");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    assert_eq!(Storm::new(1, Disks::Honest).run(), Storm::new(1, Disks::Honest).run());
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    let loses_a_write = |seed| {
        let panic = catch_unwind(|| Storm::new(seed, Disks::AnswerBeforeSync).run()).err();
        let text = panic.and_then(|panic| panic.downcast::<String>().ok());
        text.is_some_and(|text| text.contains("replicas differ"))
    };
    assert!((0..SEEDS).any(loses_a_write));
}

/// Were the group to tick while it is idle, a year would never pass.
#[test]
fn an_idle_group_rests_and_every_fault_wakes_it() {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    for seed in 0..SEEDS / 4 {
        let history = History::default();
        let mut group = Group::new(seed, 3, move |_| Digest::new(&history));
        group.set_conditions(if seed % 2 == 0 { Conditions::CALM } else { Conditions::ROUGH });
        let idle = |group: &mut Group<Digest>| {
            let until = group.now() + YEAR;
            while let Some(event) = group.step(until) {
                assert!(!matches!(event, Event::Failed { .. }), "{event:?}");
            }
            group.leader()
        };
        group.founders().for_each(|id| group.start(id).unwrap());
        let first = idle(&mut group).unwrap();
        match seed % 3 {
            0 => group.crash(first),
            1 => group.isolate(first),
            _ => group.stall(first, YEAR + YEAR / 2),
        }
        let second = idle(&mut group).unwrap();
        assert_ne!(first, second, "seed {seed}");
        group.propose(second, b"while one is away".to_vec());
        idle(&mut group);

        group.heal();
        group.start(first).unwrap();
        let last = idle(&mut group).unwrap();
        let published = |id| group.machine(id).unwrap().published;
        assert!(group.founders().all(|id| published(id) == published(last)), "seed {seed}");

        group.founders().filter(|id| *id != last).for_each(|id| group.crash(id));
        assert_eq!(idle(&mut group), None, "seed {seed}");
    }
}
