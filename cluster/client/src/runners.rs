//! The node's allocation runners.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use drover_alloc_runner::AllocRunner;
use drover_control::node::{Deadline, Held};
use drover_model::{AllocId, Allocation, ClientStatus};

use crate::client::{Core, lock};

pub(crate) struct Runners(Mutex<Set>);

struct Set {
    live: HashMap<AllocId, AllocRunner>,
    /// The allocations that ended by themselves and were deleted since the last `take_stock`.
    collected: Vec<(AllocId, ClientStatus)>,
}

impl Runners {
    pub(crate) fn new(restored: Vec<AllocRunner>) -> Self {
        let live = restored.into_iter().map(|runner| (runner.id(), runner)).collect();
        Self(Mutex::new(Set { live, collected: Vec::new() }))
    }

    pub(crate) fn get(&self, id: AllocId) -> Option<AllocRunner> {
        lock(&self.0).live.get(&id).cloned()
    }

    /// Does nothing if it has been collected meanwhile.
    pub(crate) fn with(&self, id: AllocId, act: impl FnOnce(&AllocRunner)) {
        self.get(id).as_ref().map(act);
    }

    pub(crate) fn all(&self) -> Vec<AllocRunner> {
        lock(&self.0).live.values().cloned().collect()
    }

    pub(crate) fn forget(&self, runner: &AllocRunner) {
        let mut set = lock(&self.0);
        let status = runner.status();
        set.live.remove(&runner.id());
        if status.is_terminal() && !runner.is_interrupted() {
            set.collected.push((runner.id(), status));
        }
    }

    /// What the node holds, and what it has collected since the last call.
    pub(crate) fn take_stock(&self) -> (Vec<Held>, Vec<(AllocId, ClientStatus)>) {
        let mut set = lock(&self.0);
        let held = set.live.values().map(|runner| Held {
            alloc: runner.alloc(),
            status: runner.status(),
            is_interrupted: runner.is_interrupted(),
            has_deadline: runner.has_deadline(),
        });
        (held.collect(), std::mem::take(&mut set.collected))
    }
}

pub(crate) fn start(core: &Core, alloc: Arc<Allocation>, deadline: Option<Deadline>) {
    let runner = core.starts.run(&core.runtime, Arc::unwrap_or_clone(alloc));
    set_deadline(&runner, deadline);
    lock(&core.runners.0).live.insert(runner.id(), runner);
}

pub(crate) fn set_deadline(runner: &AllocRunner, deadline: Option<Deadline>) {
    let on_node = |Deadline { stop, kill }| drover_alloc_runner::Deadline::new(stop, kill);
    runner.set_deadline(deadline.map(on_node));
}
