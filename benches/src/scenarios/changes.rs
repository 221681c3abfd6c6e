//! Changing what is placed: by preemption, by an update, and after the loss of nodes.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use drover_model::{AllocId, DesiredStatus, Node, NodeStatus, SchedulerConfig};
use drover_scheduler::Snapshot;

use super::world::{self, World};
use crate::trial::{Trial, millis};

pub(super) fn preemption(trial: &mut Trial<'_>) -> Result<()> {
    let mut world = World::new(trial);
    let mut config = SchedulerConfig::default();
    let urgent = trial.size(1000, 10);
    let sized = |number: u32, count: u32, priority: u16| {
        world::job(number, count).resources(2000, 4096).with(|job| job.priority = priority).build()
    };
    for number in 1.. {
        let eval = world.state.register(sized(number, 1000, 10 + number as u16 % 3 * 10));
        if !world.plan(trial, eval).failures.is_empty() {
            break;
        }
    }
    let before = world.state.live_allocs().count() as u32;
    config.preemption.service = true;
    world.scheduler.set_config(config);
    world.scheduling = Duration::ZERO;
    let eval = world.state.register(sized(0, urgent, 90));
    world.place(trial, eval)?;

    // Each has taken the room of one, and none of a higher priority than it had to.
    world.check(before)?;
    let evicted = || world.state.allocs().filter(|alloc| alloc.desired == DesiredStatus::Evict);
    let least_spared = world.state.live_allocs().map(|alloc| alloc.job().priority).min();
    ensure!(
        evicted().count() == urgent as usize
            && evicted().all(|alloc| Some(alloc.job().priority) <= least_spared),
        "the wrong allocations were evicted"
    );
    trial.figure(
        "Placements that evict another",
        f64::from(urgent) / world.scheduling.as_secs_f64(),
        "a second",
    );
    Ok(())
}

pub(super) fn in_place(trial: &mut Trial<'_>) -> Result<()> {
    let mut world = World::new(trial);
    let count = trial.size(100_000, 100);
    let eval = world.state.register(world::job(0, count).build());
    world.place(trial, eval)?;
    trial.figure("Placing it", millis(std::mem::take(&mut world.scheduling)), "ms");
    let before: HashSet<AllocId> = world.state.live_allocs().map(|alloc| alloc.id).collect();

    let eval = world.state.register(world::job(0, count).with(|job| job.priority += 1).build());
    world.place(trial, eval)?;
    world.check(count)?;
    ensure!(
        world.state.allocs().all(|alloc| alloc.spec.version == 1 && before.contains(&alloc.id)),
        "not all were updated in place"
    );
    trial.figure("Updating it", millis(world.scheduling), "ms");
    Ok(())
}

pub(super) fn node_loss(trial: &mut Trial<'_>) -> Result<()> {
    let mut world = World::new(trial);
    let jobs: Vec<_> =
        (0..trial.size(100, 2)).map(|number| world::job(number, 1000).build()).collect();
    let evaluate_all = |world: &mut World, trial: &mut Trial<'_>| {
        world.scheduling = Duration::ZERO;
        jobs.iter().try_for_each(|job| {
            let eval = world.state.register(job.clone());
            world.place(trial, eval)
        })
    };
    evaluate_all(&mut world, trial)?;
    let doomed: Vec<Node> = world.state.nodes().step_by(10).map(|node| Node::clone(node)).collect();
    for mut node in doomed {
        node.status = NodeStatus::Down;
        world.state.put_node(node);
    }
    evaluate_all(&mut world, trial)?;
    world.check(jobs.len() as u32 * 1000)?;
    trial.figure(
        "Replaced",
        world.state.allocs().filter(|alloc| alloc.is_terminal()).count() as f64,
        "allocs",
    );
    trial.figure("Evaluating every job and replacing them", millis(world.scheduling), "ms");
    Ok(())
}
