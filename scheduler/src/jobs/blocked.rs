//! Blocked jobs, and whether a change to a node has freed capacity for them.

use std::sync::Arc;

use drover_model::{JobKey, JobVersion, NodeId, SchedulerConfig};
use rustc_hash::FxHashSet;

use crate::core::{Collocated, Freed};
use crate::jobs::index::NodeIndex;
use crate::jobs::policy::Policy;
use crate::{Ask, Candidate};

/// One allocation that found no place.
pub(crate) struct Waiting {
    pub(crate) spec: Arc<JobVersion>,
    pub(crate) position: u32,
    pub(crate) index: u32,
    /// The nodes of the allocations that this group's placements would replace, and so free.
    pub(crate) homes: FxHashSet<NodeId>,
}

pub(crate) type Blocked = crate::core::Blocked<JobKey, Vec<Waiting>>;

impl Blocked {
    pub(crate) fn set(&mut self, job: &JobKey, waiting: Vec<Waiting>) {
        if waiting.is_empty() {
            self.waiting.remove(job);
        } else {
            self.waiting.insert(job.clone(), waiting);
        }
    }

    pub(crate) fn take_woken(
        &mut self,
        index: &NodeIndex,
        policy: &Policy,
        config: &SchedulerConfig,
    ) -> Vec<JobKey> {
        let Some(freed) = self.take_freed() else { return Vec::new() };
        let may_fit = |waiting: &Waiting| {
            let Freed::On(slots) = &freed else { return true };
            let Some(ask) = Ask::new(&waiting.spec, waiting.position, waiting.index, config) else {
                return false;
            };
            let may_evict = config.preemption.allows(ask.job().kind);
            let mut sites =
                slots.iter().filter_map(|&slot| index.site(slot, Collocated::default()));
            sites.any(|site| {
                let it = Candidate::at(&ask, &site);
                it.node().is_schedulable()
                    && (may_evict
                        || waiting.homes.contains(&it.node().id)
                        || policy.fits(&it).is_ok())
                    && policy.suits(&ask, site.node).is_ok()
            })
        };
        self.waiting
            .extract_if(.., |_, waiting| waiting.iter().any(may_fit))
            .map(|(job, _)| job)
            .collect()
    }
}
