//! Placing new jobs, and how well they are packed and spread.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use drover_model::job::Spread;
use drover_model::{Capacity, Index, Job};
use drover_scheduler::Snapshot;

use super::world::{self, RACKS, World};
use crate::report::Aim;
use crate::trial::Trial;

pub(super) fn large_jobs(trial: &mut Trial<'_>) -> Result<()> {
    let jobs = (0..trial.size(300, 2)).map(|number| world::job(number, 1000).build());
    place(trial, jobs.collect(), 1e6).map(drop)
}

pub(super) fn small_jobs(trial: &mut Trial<'_>) -> Result<()> {
    let jobs = (0..trial.size(100_000, 40)).map(|number| world::job(number, 1).build());
    place(trial, jobs.collect(), 1e5).map(drop)
}

pub(super) fn spread(trial: &mut Trial<'_>) -> Result<()> {
    let mut by_rack = Spread::default();
    by_rack.attribute = "${meta.rack}".into();
    let jobs = (0..trial.size(100, 2)).map(|number| {
        world::job(number, 1000).with(|job| job.spreads.push(by_rack.clone())).build()
    });
    let world = place(trial, jobs.collect(), 2.5e5)?;

    let racks: HashMap<_, _> =
        world.state.nodes().map(|node| (node.id, &node.meta["rack"])).collect();
    let mut counts: HashMap<Index, HashMap<&String, u32>> = HashMap::new();
    for alloc in world.state.live_allocs() {
        *counts.entry(alloc.spec.index).or_default().entry(racks[&alloc.node_id]).or_default() += 1;
    }
    ensure!(
        counts.values().all(|of_job| of_job.len() == RACKS as usize),
        "a job is missing from a rack"
    );
    let skew =
        |of_job: &HashMap<&String, u32>| Some(of_job.values().max()? - of_job.values().min()?);
    trial.figure(
        "Fullest rack less emptiest, in the worst job",
        counts.values().filter_map(skew).max().unwrap_or(0).into(),
        "allocs",
    );
    Ok(())
}

fn place(trial: &mut Trial<'_>, jobs: Vec<Job>, aim: f64) -> Result<World> {
    let mut world = World::new(trial);
    let each = jobs[0].groups[0].count;
    let all = jobs.len() as u32;
    let evals: Vec<_> = jobs.into_iter().map(|job| world.state.register(job)).collect();
    for (eval, done) in evals.into_iter().zip(1..) {
        world.place(trial, eval)?;
        trial.progress("job", done, all);
        if done % all.div_ceil(100) == 0 {
            trial.point(
                "placed",
                ["seconds in the scheduler", "allocations placed"],
                world.scheduling.as_secs_f64(),
                (done * each).into(),
            );
        }
    }
    let placed = f64::from(all * each);
    *trial.figure("Placements", placed / world.scheduling.as_secs_f64(), "a second") =
        Aim::AtLeast(aim);
    trial.figure(
        "With applying them to MemoryState",
        placed / (world.scheduling + world.applying).as_secs_f64(),
        "a second",
    );

    let used = world.check(all * each)?;
    let (demand, room): (Capacity, Capacity) = (
        used.iter().map(|(_, used)| *used).sum(),
        used.iter().map(|(node, _)| node.allocatable()).sum(),
    );
    let fill = (demand.cpu_mhz as f64 / room.cpu_mhz as f64)
        .max(demand.memory_mb as f64 / room.memory_mb as f64);
    let bound = fewest(used.iter().map(|(node, _)| node.allocatable()), demand);
    *trial.figure("Nodes used", used.len() as f64, "nodes") = Aim::AtMost((bound * 1.1).floor());
    trial.figure("The fewest of those that could hold it all", bound, "nodes");
    let suitable = world.state.nodes().filter(|node| node.attributes["kernel.name"] == "linux");
    trial.figure(
        "The fewest of any, the largest first",
        fewest(suitable.map(|node| node.allocatable()), demand),
        "nodes",
    );
    trial.figure("How full the used ones are", fill * 100.0, "%");
    Ok(world)
}

/// A lower bound on how many of `nodes` it takes to hold `demand`.
fn fewest(nodes: impl Iterator<Item = Capacity>, mut demand: Capacity) -> f64 {
    let mut nodes: Vec<Capacity> = nodes.collect();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.cpu_mhz));
    let needed = nodes.into_iter().take_while(|&node| {
        let is_needed = demand != Capacity::ZERO;
        demand -= node;
        is_needed
    });
    needed.count() as f64
}
