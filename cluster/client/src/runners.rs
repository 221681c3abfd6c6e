//! The node's allocation runners, kept in step with what the servers want.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use drover_alloc_runner::{AllocRunner, Restored};
use drover_model::{AllocId, Allocation, Index};
use drover_rpc::calls::{NodeWork, Work};
use drover_rpc::{Options, Peer};

use crate::backoff::Backoff;
use crate::client::{Core, lock};
use crate::collector;

pub(crate) struct Runners(Mutex<Set>);

struct Set {
    live: HashMap<AllocId, AllocRunner>,
    /// Those whose folders are gone, and that must not run again while the servers list them.
    collected: HashSet<AllocId>,
    /// Those with a folder and no record, until the servers have said what they are.
    unclaimed: HashSet<AllocId>,
    /// Those of them with sticky data, which stay for as long as the servers list them.
    spared: HashSet<AllocId>,
}

impl Runners {
    pub(crate) fn new(restored: Restored) -> Self {
        let live = restored.runners.into_iter().map(|runner| (runner.id(), runner)).collect();
        Self(Mutex::new(Set {
            live,
            collected: HashSet::new(),
            unclaimed: restored.unclaimed.into_iter().collect(),
            spared: HashSet::new(),
        }))
    }

    pub(crate) fn get(&self, id: AllocId) -> Option<AllocRunner> {
        lock(&self.0).live.get(&id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<AllocRunner> {
        lock(&self.0).live.values().cloned().collect()
    }

    pub(crate) fn forget(&self, id: AllocId) {
        let mut set = lock(&self.0);
        set.live.remove(&id);
        set.collected.insert(id);
    }
}

pub(crate) async fn follow_work(core: Arc<Core>, servers: Peer) {
    let (mut registrations, mut backoff) = (core.registrations.subscribe(), Backoff::default());
    let _never_closed = registrations.wait_for(|&count| count > 0).await.map(drop);
    let mut known = Index(0);
    loop {
        // Only the first answer must be the leader's: after it, the index shows one that lags.
        let mut options = Options::after(known);
        options.stale = known > Index(0);
        tokio::select! {
            // These may be other servers than before, whose indexes mean something else.
            _ = registrations.changed() => known = Index(0),
            // The question may be waiting on a server that hears of nothing any more.
            () = core.reconnected.notified() => {}
            answer = servers.ask(NodeWork::new(core.id, known), options) => match answer {
                Ok(answer) if answer.meta.index > known => {
                    (known, backoff) = (answer.meta.index, Backoff::default());
                    take_on(&core, answer.reply);
                }
                Ok(_) => {}
                Err(error) => backoff.after("ask for work", &error).await,
            },
        }
    }
}

fn take_on(core: &Arc<Core>, Work { all, changed, .. }: Work) {
    let (mut set, all) = (lock(&core.runners.0), all.into_iter().collect::<HashSet<AllocId>>());
    set.collected.retain(|id| all.contains(id));
    let mut new = Vec::new();
    for alloc in changed.0.into_iter().map(Arc::unwrap_or_clone) {
        match set.live.get(&alloc.id) {
            Some(runner) => {
                // The servers may have taken it for unknown, or been restored to an earlier day.
                if runner.report().status != alloc.status {
                    core.outbox.report(runner.report());
                }
                runner.update(alloc);
            }
            None if alloc.status.is_terminal() || set.collected.contains(&alloc.id) => {
                if alloc.group().ephemeral_disk.is_handed_on() && set.unclaimed.remove(&alloc.id) {
                    set.spared.insert(alloc.id);
                }
            }
            None => new.push(alloc),
        }
    }
    let is_leaving =
        |runner: &&AllocRunner| !all.contains(&runner.id()) || runner.alloc().is_terminal();
    let leaving: Vec<AllocRunner> = set.live.values().filter(is_leaving).cloned().collect();
    for alloc in new {
        let previous = alloc
            .history()
            .previous
            .and_then(|id| set.live.get(&id))
            .filter(|runner| runner.report().status.is_terminal());
        let in_the_way = leaving.iter().filter(|runner| is_in_the_way(&runner.alloc(), &alloc));
        let awaited: Vec<AllocRunner> = in_the_way.chain(previous).cloned().collect();
        let turn = async move {
            for runner in awaited {
                runner.wait().await;
            }
        };
        set.unclaimed.remove(&alloc.id);
        set.live.insert(alloc.id, core.runtime.run_after(alloc, turn));
    }
    for (_, runner) in set.live.extract_if(|id, _| !all.contains(id)) {
        let core = Arc::clone(core);
        tokio::spawn(async move { collector::remove(&core, &runner).await });
    }
    let Set { unclaimed, spared, .. } = &mut *set;
    for id in unclaimed.drain().chain(spared.extract_if(|id| !all.contains(id))) {
        let runtime = core.runtime.clone();
        tokio::spawn(async move {
            runtime
                .discard(id)
                .await
                .inspect_err(|error| tracing::warn!("cannot remove allocation {id}: {error}"))
        });
    }
}

/// The servers hand on an allocation's room as soon as it is told to stop.
fn is_in_the_way(old: &Allocation, new: &Allocation) -> bool {
    let shares_a_port =
        old.ports.iter().any(|held| new.ports.iter().any(|port| port.value == held.value));
    shares_a_port
        || new.history().previous == Some(old.id)
        || new.history().preempted.contains(&old.id)
}
