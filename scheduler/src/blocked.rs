//! Blocked jobs, and whether a change to a node has freed capacity for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{JobKey, JobVersion, NodeId, SchedulerConfig};
use rustc_hash::FxHashSet;

use crate::Ask;
use crate::index::{NodeIndex, Slot};
use crate::policy::{CollocatedAllocs, Policy};

/// One allocation that found no place.
pub(crate) struct Waiting {
    pub(crate) spec: Arc<JobVersion>,
    pub(crate) position: u32,
    pub(crate) index: u32,
    /// The nodes of the allocations that this group's placements would replace, and so free.
    pub(crate) homes: FxHashSet<NodeId>,
}

#[derive(Default)]
pub(crate) struct Blocked {
    jobs: BTreeMap<JobKey, Vec<Waiting>>,
    /// The nodes that may have gained room since the jobs were last looked at.
    changed: FxHashSet<Slot>,
    is_all_woken: bool,
}

impl Blocked {
    pub(crate) fn set(&mut self, job: &JobKey, waiting: Vec<Waiting>) {
        if waiting.is_empty() {
            self.jobs.remove(job);
        } else {
            self.jobs.insert(job.clone(), waiting);
        }
    }

    pub(crate) fn note_room(&mut self, slot: Slot) {
        if !self.jobs.is_empty() {
            self.changed.insert(slot);
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.is_all_woken = true;
    }

    /// The nodes have new slots, so any of them may be one that has gained room.
    pub(crate) fn forget_slots(&mut self) {
        self.is_all_woken |= !std::mem::take(&mut self.changed).is_empty();
    }

    pub(crate) fn take_woken(
        &mut self,
        index: &NodeIndex,
        policy: &Policy,
        config: &SchedulerConfig,
    ) -> Vec<JobKey> {
        let changed = std::mem::take(&mut self.changed);
        let is_all_woken = std::mem::take(&mut self.is_all_woken);
        if changed.is_empty() && !is_all_woken {
            return Vec::new();
        }
        let may_fit = |waiting: &Waiting| {
            let Some(ask) = Ask::new(&waiting.spec, waiting.position, waiting.index, config) else {
                return false;
            };
            let may_evict = config.preemption.allows(ask.job().kind);
            let mut nodes = changed
                .iter()
                .filter_map(|&slot| index.candidate(slot, &ask, CollocatedAllocs::default()));
            nodes.any(|it| {
                it.node.is_schedulable()
                    && (may_evict
                        || waiting.homes.contains(&it.node.id)
                        || policy.fits(&it).is_ok())
                    && policy.suits(&it).is_ok()
            })
        };
        self.jobs
            .extract_if(.., |_, waiting| is_all_woken || waiting.iter().any(may_fit))
            .map(|(job, _)| job)
            .collect()
    }
}
