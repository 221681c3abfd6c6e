//! Figures, as a table and as JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::scenarios::Scenario;
use crate::trial::quantile;

const TMPFS: rustix::fs::FsWord = 0x0102_1994;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    version: String,
    machine: String,
    seed: u64,
    scale: f64,
    pub(crate) scenarios: BTreeMap<String, Outcome>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) figures: Vec<Figure>,
    pub(crate) curves: Vec<Curve>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) name: String,
    pub(crate) value: f64,
    pub(crate) unit: String,
    /// The least and the most of all rounds.
    pub(crate) range: (f64, f64),
    pub(crate) aim: Aim,
}

/// What a figure is meant to be at full size, on two cores.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aim {
    None,
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Curve {
    pub(crate) name: String,
    pub(crate) axes: [String; 2],
    pub(crate) points: Vec<(f64, f64)>,
}

impl Report {
    pub(crate) fn new(seed: u64, scale: f64) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let processor = crate::process::field("/proc/cpuinfo", "model name").unwrap_or_default();
        let build = if cfg!(debug_assertions) { ", not optimised" } else { "" };
        // The logs go there, and a sync to memory costs nothing.
        let is_in_memory =
            rustix::fs::statfs(std::env::temp_dir()).is_ok_and(|found| found.f_type == TMPFS);
        let disk = if is_in_memory { " with NO DISK under TMPDIR" } else { "" };
        Self {
            version: format!("{}{build}", env!("CARGO_PKG_VERSION")),
            machine: format!("{cores} cores of {processor}{disk}"),
            seed,
            scale,
            scenarios: BTreeMap::new(),
        }
    }

    pub(crate) fn read(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(file)?)?);
        read().with_context(|| format!("cannot read the results in {}", file.display()))
    }

    pub(crate) fn write(&self, file: &Path) -> Result<()> {
        std::fs::write(file, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub(crate) fn print_heading(&self, earlier: Option<&Self>) {
        let describe = |it: &Self| {
            format!("Drover {} on {}, seed {}, scale {}", it.version, it.machine, it.seed, it.scale)
        };
        println!("{}", describe(self));
        earlier.into_iter().for_each(|earlier| println!("beside {}", describe(earlier)));
    }
}

impl Outcome {
    /// Each figure's median and range, with the curves of the last round.
    pub(crate) fn median_of(mut rounds: Vec<Self>) -> Self {
        let mut last = rounds.pop().unwrap_or_default();
        for (position, figure) in last.figures.iter_mut().enumerate() {
            let others = rounds.iter().filter_map(|round| Some(round.figures.get(position)?.value));
            let mut values: Vec<f64> = others.chain([figure.value]).collect();
            figure.value = quantile(&mut values, 0.5);
            figure.range = (quantile(&mut values, 0.0), quantile(&mut values, 1.0));
        }
        last
    }

    pub(crate) fn print(&self, scenario: &Scenario, earlier: Option<&Report>, scale: f64) {
        println!("\n{}: {}", scenario.name, scenario.about);
        let before = earlier.and_then(|report| report.scenarios.get(scenario.name));
        for Figure { name, value, unit, range: (least, most), aim } in &self.figures {
            let mut notes = Vec::from_iter(
                (least != most).then(|| format!("{} to {}", number(*least), number(*most))),
            );
            let verdict = |is_met: bool| if is_met { "met" } else { "MISSED" };
            notes.extend(match aim {
                Aim::AtLeast(aim) if scale == 1.0 => {
                    Some(format!("aim {} or more: {}", number(*aim), verdict(value >= aim)))
                }
                Aim::AtMost(aim) if scale == 1.0 => {
                    Some(format!("aim {} or less: {}", number(*aim), verdict(value <= aim)))
                }
                _ => None,
            });
            let old =
                before.and_then(|outcome| outcome.figures.iter().find(|old| old.name == *name));
            notes.extend(old.map(|old| match old.value {
                0.0 => "was 0".to_owned(),
                old => format!("was {}, {:+.0}%", number(old), (value / old - 1.0) * 100.0),
            }));
            println!(
                "{}",
                format!("  {name:<46}{:>11} {unit:<9} {}", number(*value), notes.join("; "))
                    .trim_end()
            );
        }
    }
}

/// Three digits of a small number, and a large one with commas.
pub(crate) fn number(value: f64) -> String {
    if value < 100.0 && value.fract() != 0.0 {
        return format!(
            "{value:.*}",
            if value < 1.0 {
                3
            } else if value < 10.0 {
                2
            } else {
                1
            }
        );
    }
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
