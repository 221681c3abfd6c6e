//! One run of a scenario: what it is given, and what it finds.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use drover_scheduler::SchedulerBuilder;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::report::{Aim, Curve, Figure, Outcome};

pub(crate) struct Trial<'a> {
    pub(crate) rng: StdRng,
    pub(crate) seed: u64,
    pub(crate) scheduler: &'a SchedulerBuilder,
    pub(crate) program: &'a Path,
    pub(crate) traces: Option<&'a Path>,
    scale: f64,
    name: String,
    last_shown: Instant,
    outcome: Outcome,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(
        name: String,
        seed: u64,
        scale: f64,
        scheduler: &'a SchedulerBuilder,
        program: &'a Path,
    ) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            seed,
            scheduler,
            program,
            traces: None,
            scale,
            name,
            last_shown: Instant::now(),
            outcome: Outcome::default(),
        }
    }

    /// `full` at this run's scale, and at least `least`.
    pub(crate) fn size(&self, full: u32, least: u32) -> u32 {
        ((f64::from(full) * self.scale).round() as u32).max(least)
    }

    /// On a terminal this is one line that changes; elsewhere a line now and then.
    pub(crate) fn progress(&mut self, what: &str, done: u32, all: u32) {
        let is_terminal = || std::io::stderr().is_terminal();
        let since = self.last_shown.elapsed();
        if since > Duration::from_millis(200) && (since > Duration::from_secs(10) || is_terminal())
        {
            let (start, end) = if is_terminal() { ("\r\x1b[K", "") } else { ("", "\n") };
            eprint!("{start}{}: {what} {done} of {all}{end}", self.name);
            self.last_shown = Instant::now();
        }
    }

    pub(crate) fn figure(&mut self, name: impl Into<String>, value: f64, unit: &str) -> &mut Aim {
        let figure = Figure {
            name: name.into(),
            value,
            unit: unit.to_owned(),
            range: (value, value),
            aim: Aim::None,
        };
        &mut self.outcome.figures.push_mut(figure).aim
    }

    /// Adds a point to a line of the scenario's plot. Lines with the same axes share a chart.
    pub(crate) fn point(&mut self, line: &str, axes: [&str; 2], x: f64, y: f64) {
        let curves = &mut self.outcome.curves;
        match curves.iter_mut().find(|curve| curve.name == line && curve.axes == axes) {
            Some(curve) => curve.points.push((x, y)),
            None => curves.push(Curve {
                name: line.to_owned(),
                axes: axes.map(str::to_owned),
                points: vec![(x, y)],
            }),
        }
    }

    pub(crate) fn finish(self) -> Outcome {
        if std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
        self.outcome
    }
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// What `work` gives, and how long it took.
pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

/// The value that `share` of `values` do not exceed.
pub(crate) fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values
        .get(((values.len() as f64 * share).ceil() as usize).saturating_sub(1))
        .copied()
        .unwrap_or(0.0)
}
