//! Bars that show how much of some nodes' capacity is allocated.

use askama::Template;
use drover_model::{Capacity, JobKey};
use drover_rpc::calls::{Load, Supply};

use super::{links, words};

#[derive(Template)]
#[template(path = "load.html")]
pub(super) struct Bars {
    bars: Vec<Bar>,
}

struct Bar {
    title: String,
    text: String,
    parts: Vec<Part>,
}

impl Bars {
    pub(super) fn of(supplies: &[Supply]) -> Self {
        Self { bars: supplies.iter().map(Bar::of).collect() }
    }
}

impl Bar {
    fn of(Supply { name, total, used }: &Supply) -> Self {
        let width = used * 100.0 / total.max(*used).max(1.0);
        let part = Part { start: 0.0, width, class: "others".into(), title: "Allocated".into() };
        Self { title: name.clone(), text: format!("{used} of {total}"), parts: vec![part] }
    }
}

/// A stretch of a bar, in percent.
struct Part {
    start: f64,
    width: f64,
    class: String,
    title: String,
}

/// Which job has which colour.
#[derive(Template)]
#[template(path = "legend.html")]
pub(super) struct Legend<'a> {
    load: &'a Load,
}

impl<'a> Legend<'a> {
    pub(super) fn of(load: &'a Load) -> Self {
        Self { load }
    }

    fn has_others(&self) -> bool {
        self.load.jobs.iter().map(|(_, taken)| *taken).sum::<Capacity>() != self.load.used
    }

    fn class(&self, job: &JobKey) -> String {
        self.load
            .jobs
            .iter()
            .position(|(named, _)| named == job)
            .map_or("others".to_owned(), |position| format!("job{position}"))
    }

    /// The bars of `load`, in these colours.
    pub(super) fn bars(&self, load: &Load) -> Bars {
        let bar = |title: &'static str, amount: fn(&Capacity) -> u64, show: fn(u64) -> String| {
            let all = amount(&load.allocatable);
            let used = amount(&load.used);
            let share = |amount: u64| amount as f64 * 100.0 / all.max(used).max(1) as f64;
            let mut parts = vec![Part {
                start: 0.0,
                width: share(used),
                class: "others".into(),
                title: "Other jobs".into(),
            }];
            let mut start = 0.0;
            for (job, taken) in &load.jobs {
                let width = share(amount(taken));
                let title = format!("{}: {}", job.id, show(amount(taken)));
                parts.push(Part { start, width, class: self.class(job), title });
                start += width;
            }
            Bar { title: title.into(), text: format!("{} of {}", show(used), show(all)), parts }
        };
        let mut bars = vec![
            bar("CPU", |of| of.cpu_mhz, words::cpu),
            bar("Memory", |of| of.memory_mb, words::memory),
        ];
        bars.extend(load.devices.iter().chain(&load.custom_resources).map(Bar::of));
        Bars { bars }
    }
}
