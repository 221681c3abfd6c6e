//! The processes of the services, as the machine sees them: none runs twice, and none ends unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::operator::Rewind;
use crate::workload::{SINGLE, STEADY};

/// Far less than a task takes to stop.
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The id and the arguments of each process in this namespace.
pub(crate) fn processes() -> Result<Vec<(u32, String)>> {
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter_map(|id: u32| Some((id, arguments(id)?))).collect())
}

fn arguments(process: u32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?.replace('\0', " "))
}

fn is_service(arguments: &str) -> bool {
    arguments.starts_with("sleep 1")
}

/// One process of a service.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) alloc: String,
    job: String,
    /// Such as `web.main[2]`.
    slot: String,
    began: Instant,
    ended: Option<Instant>,
}

/// The services' processes that run now, by process id.
pub(crate) fn running() -> Result<BTreeMap<u32, Task>> {
    let task = |process: u32| {
        let environment = fs::read_to_string(format!("/proc/{process}/environ")).ok()?;
        let get = |name: &str| {
            environment.split('\0').find_map(|entry| Some(entry.strip_prefix(name)?.to_owned()))
        };
        Some(Task {
            alloc: get("NOMAD_ALLOC_ID=")?,
            job: get("NOMAD_JOB_ID=")?,
            slot: get("NOMAD_ALLOC_NAME=")?,
            began: Instant::now(),
            ended: None,
        })
    };
    let services = processes()?.into_iter().filter(|(_, arguments)| is_service(arguments));
    Ok(services.filter_map(|(process, _)| Some((process, task(process)?))).collect())
}

/// All that has run.
#[derive(Default)]
pub(crate) struct Record {
    tasks: Vec<Task>,
    /// The positions of an older and a newer one that ran at once in one slot.
    overlaps: Vec<(usize, usize)>,
}

pub(crate) fn watch(is_over: &AtomicBool) -> Result<Record> {
    let mut record = Record::default();
    let mut live = BTreeMap::<u32, usize>::new();
    while !is_over.load(Ordering::Relaxed) {
        let found = running()?;
        // Asked after the search, so those that are left have run beside all that it found.
        live.retain(|&process, &mut position| {
            let runs = arguments(process).is_some_and(|arguments| is_service(&arguments));
            record.tasks[position].ended = (!runs).then(Instant::now);
            runs
        });
        for (process, task) in found {
            let is_new = !live.contains_key(&process)
                && arguments(process).is_some_and(|arguments| is_service(&arguments));
            if is_new {
                let new = record.tasks.len();
                let rivals = live.values().filter(|&&old| record.tasks[old].slot == task.slot);
                record.overlaps.extend(rivals.map(|&old| (old, new)));
                record.tasks.push(task);
                live.insert(process, new);
            }
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(record)
}

/// What the servers know in the end, and what restores have made them forget.
pub(crate) struct Orders<'a> {
    /// By id.
    pub(crate) allocs: BTreeMap<String, Value>,
    pub(crate) rewinds: &'a [Rewind],
}

impl Orders<'_> {
    fn were_rewound_at(&self, time: Instant) -> bool {
        self.rewinds.iter().any(|rewind| rewind.time.contains(&time))
    }

    fn is_forgotten(&self, task: &Task) -> bool {
        !self.allocs.contains_key(&task.alloc) && self.were_rewound_at(task.began)
    }

    fn field(&self, task: &Task, name: &str) -> &Value {
        self.allocs.get(&task.alloc).map_or(&Value::Null, |alloc| &alloc[name])
    }

    /// Whether the servers have told `task`, which ended at `time`, to stop, and not since it failed.
    fn have_stopped(&self, task: &Task, time: Instant) -> bool {
        let is_stopped =
            matches!(self.field(task, "DesiredStatus").as_str(), Some("stop" | "evict"));
        let was_stopped = self.rewinds.iter().any(|rewind| rewind.stopped.contains(&task.alloc));
        // An update gives orders up to the moment of a restore, and the steady service has none.
        let may_have_been_updated = task.job != STEADY && self.were_rewound_at(time);
        (is_stopped && self.field(task, "ClientStatus") != "failed")
            || was_stopped
            || may_have_been_updated
            || self.is_forgotten(task)
    }
}

impl Record {
    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Returns how many overlaps a lost node or a restore accounts for.
    pub(crate) fn check_no_slot_ran_twice(&self, orders: &Orders<'_>) -> Result<usize> {
        for (old, new) in self.overlaps.iter().map(|&(a, b)| (&self.tasks[a], &self.tasks[b])) {
            let is_lost = |task| orders.field(task, "ClientStatus") == "lost";
            let is_allowed =
                old.job != SINGLE && old.alloc != new.alloc && (is_lost(old) || is_lost(new));
            ensure!(
                is_allowed || orders.is_forgotten(old) || orders.were_rewound_at(new.began),
                "{} has run twice at once, as allocations {} and {}",
                old.slot,
                old.alloc,
                new.alloc
            );
        }
        Ok(self.overlaps.len())
    }

    /// Returns how many have ended. The single service is left out, since silence is its order.
    pub(crate) fn check_none_ended_unasked(&self, orders: &Orders<'_>) -> Result<usize> {
        let mut ended = 0;
        let mut seen = BTreeSet::new();
        for task in self.tasks.iter().filter(|task| task.job != SINGLE) {
            let Task { alloc, slot, .. } = task;
            // A task that was stopped comes back only by a restore.
            let is_first = seen.insert(alloc);
            ensure!(
                is_first || (task.job != STEADY && orders.were_rewound_at(task.began)),
                "the task of allocation {alloc} ({slot}) has ended and was started again"
            );
            let Some(time) = task.ended else { continue };
            ensure!(
                orders.have_stopped(task, time),
                "the task of allocation {alloc} ({slot}) has ended without an order: {:#}",
                orders.allocs.get(alloc).unwrap_or(&Value::Null)
            );
            ended += 1;
        }
        Ok(ended)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Allocation `old` has ended, and `new` ran beside it.
    fn verdicts(job: &str, desired: &str, status: &str) -> [bool; 2] {
        let now = Instant::now();
        let task = |alloc: &str, ended| Task {
            alloc: alloc.into(),
            job: job.into(),
            slot: "slot".into(),
            began: now,
            ended,
        };
        let tasks = vec![task("old", Some(now)), task("new", None)];
        let record = Record { tasks, overlaps: vec![(0, 1)] };
        let old = json!({ "DesiredStatus": desired, "ClientStatus": status });
        let orders = Orders { allocs: [("old".into(), old)].into(), rewinds: &[] };
        [record.check_no_slot_ran_twice(&orders), record.check_none_ended_unasked(&orders)]
            .map(|verdict| verdict.is_ok())
    }

    #[test]
    fn only_a_lost_node_excuses_an_overlap_and_only_an_order_excuses_an_end() {
        assert_eq!(verdicts("web", "stop", "lost"), [true, true]);
        assert_eq!(verdicts(SINGLE, "stop", "lost"), [false, true]);
        assert_eq!(verdicts("web", "stop", "complete"), [false, true]);
        assert_eq!(verdicts("web", "stop", "failed"), [false, false]);
        assert_eq!(verdicts("web", "run", "complete"), [false, false]);
    }
}
