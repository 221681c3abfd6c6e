//! Whether things cost more in a large cluster than in a small one.

use anyhow::Result;

use super::challenge::{self, Size};
use super::probes;
use super::rig::{Rig, block_on};
use crate::report::{Aim, number};
use crate::trial::Trial;

const COSTS: [(&str, &str); 5] = [
    ("An allocation, by the clock", "\u{b5}s"),
    ("An allocation, processor time", "\u{b5}s"),
    ("An update of a job", "ms"),
    ("A heartbeat", "ms"),
    ("A query's wake-up", "ms"),
];

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut rows = Vec::new();
    for divisor in [100, 10, 1] {
        let size = Size::of(trial, divisor);
        rows.push((f64::from(size.allocs()), block_on(costs(trial, size))?));
    }
    for (position, (name, unit)) in COSTS.into_iter().enumerate() {
        let column = || rows.iter().map(|(allocs, costs)| (*allocs, costs[position]));
        for (allocs, cost) in column() {
            trial.figure(format!("{name}, of {}", number(allocs)), cost, unit);
            trial.point(
                name,
                ["allocations", if unit == "ms" { "milliseconds" } else { "microseconds" }],
                allocs,
                cost,
            );
        }
        let (least, most) = column()
            .fold((f64::MAX, 0.0), |(least, most), (_, cost)| (cost.min(least), cost.max(most)));
        *trial.figure(format!("{name}: most to least"), most / least.max(1e-9), "times") =
            Aim::AtMost(2.0);
    }
    Ok(())
}

async fn costs(trial: &mut Trial<'_>, size: Size) -> Result<[f64; 5]> {
    let rig = Rig::start(trial, 1, size.nodes, "").await?;
    let filled = challenge::fill(trial, &rig, size).await?;
    let servers = &rig.leader().peer();
    challenge::check(trial, &rig, size).await?;
    let [clock, processor] = [filled.time, filled.processor_time]
        .map(|time| time.as_secs_f64() * 1e6 / f64::from(size.allocs()));
    Ok([
        clock,
        processor,
        probes::update(servers).await?,
        probes::heartbeat(servers).await?,
        probes::wake_up(servers).await?,
    ])
}
