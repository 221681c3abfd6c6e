//! Holding new allocations back until their slots and claims are free. [`LocalAllocs`] decides.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use drover_alloc_runner::{AllocRunner, Restored, Runtime, StoreError};
use drover_model::{
    AllocId, AllocReport, Allocation, LocalAllocs, Node, SlotWait, TaskEventKind, Wait,
};
use tokio::sync::{Notify, oneshot};

use crate::client::{Core, lock};

#[derive(Default)]
pub(crate) struct StartGate {
    allocs: Mutex<Allocs>,
    news: Notify,
}

#[derive(Default)]
struct Allocs {
    /// Each stays until it has ended, even if the servers have forgotten it.
    entries: HashMap<AllocId, Entry>,
    /// What the servers last said about other nodes.
    elsewhere: Vec<SlotWait>,
}

struct Entry {
    runner: AllocRunner,
    /// Lets the allocation start; `None` once it has been used.
    go: Option<oneshot::Sender<()>>,
    /// Whether the servers' last answer named it; `None` until one has been heard since it came.
    is_listed: Option<bool>,
    /// What it has last said that it waits for.
    said: Option<Wait>,
}

/// A turn that never comes if its sender is dropped.
fn turn() -> (oneshot::Sender<()>, impl Future<Output = ()> + Send + 'static) {
    let (go, turn) = oneshot::channel();
    (go, async {
        if turn.await.is_err() {
            std::future::pending().await
        }
    })
}

impl StartGate {
    /// Takes up what an earlier client left. What had not started waits for the servers' word.
    pub(crate) async fn restore(&self, runtime: &Runtime) -> Result<Restored, StoreError> {
        let mut waiting = HashMap::new();
        let hold = |id| {
            let (go, turn) = turn();
            waiting.insert(id, go);
            turn
        };
        let restored = runtime.restore_after(hold).await?;
        for runner in &restored.runners {
            self.add(runner, waiting.remove(&runner.id()));
        }
        Ok(restored)
    }

    /// Gives `alloc` a runner, which waits at least until the next call of [`Self::hear`].
    pub(crate) fn run(&self, runtime: &Runtime, alloc: Allocation) -> AllocRunner {
        let (go, turn) = turn();
        let runner = runtime.run_after(alloc, turn);
        self.add(&runner, Some(go));
        runner
    }

    fn add(&self, runner: &AllocRunner, go: Option<oneshot::Sender<()>>) {
        let entry = Entry { runner: runner.clone(), go, is_listed: None, said: None };
        lock(&self.allocs).entries.insert(runner.id(), entry);
    }

    /// Takes in an answer of the servers, once the runners have been given its allocations.
    pub(crate) fn hear(&self, listed: &HashSet<AllocId>, elsewhere: Vec<SlotWait>) {
        let mut allocs = lock(&self.allocs);
        allocs.elsewhere = elsewhere;
        for (id, entry) in &mut allocs.entries {
            entry.is_listed = Some(listed.contains(id));
        }
        self.news.notify_one();
    }

    /// Takes in a runner's report, since an end may let others start.
    pub(crate) fn observe(&self, report: &AllocReport) {
        if report.status.is_terminal() {
            self.news.notify_one();
        }
    }
}

impl Allocs {
    fn admit(&mut self, node: &Node) {
        self.entries.retain(|_, entry| !entry.runner.status().is_terminal());
        if self.entries.values().all(|entry| entry.go.is_none()) {
            return;
        }
        let current: Vec<_> =
            self.entries.values().map(|entry| (entry, entry.runner.alloc())).collect();
        let mut local = LocalAllocs::default();
        for (entry, alloc) in &current {
            let is_leaving =
                entry.is_listed == Some(false) || entry.runner.context().is_told_to_stop();
            match entry.go {
                None if is_leaving => local.stopping.push(alloc),
                None => local.running.push(alloc),
                Some(_) if entry.is_listed == Some(true) => local.waiting.push(alloc),
                Some(_) => {}
            }
        }
        for (id, wait) in local.decide(node, &self.elsewhere) {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let context = entry.runner.context();
            match wait {
                None => drop(entry.go.take().map(|go| go.send(()))),
                Some(wait) if entry.said.as_ref() != Some(&wait) && !context.is_told_to_stop() => {
                    context.emit(&TaskEventKind::waiting(&wait));
                    entry.said = Some(wait);
                }
                Some(_) => {}
            }
        }
    }
}

pub(crate) async fn keep_admitting(core: Arc<Core>) {
    loop {
        core.starts.news.notified().await;
        let node = core.node.borrow().clone();
        lock(&core.starts.allocs).admit(&node);
    }
}
