//! How an allocation of an earlier version gets to the newest.

use drover_model::job::UpdateKind;
use drover_model::{Allocation, DeploymentId, InPlaceUpdate, Index};
use rand::Rng;
use rustc_hash::FxHashMap;

use super::{Reconciler, Subject};
use crate::Ask;

/// For each earlier version, whether its allocations can take on the newest as they run.
#[derive(Default)]
pub(super) struct Compatible(FxHashMap<Index, bool>);

impl<R: Rng> Reconciler<'_, R> {
    pub(super) fn updates_in_place(
        &self,
        subject: &Subject<'_, '_>,
        alloc: &Allocation,
        known: &mut Compatible,
    ) -> bool {
        let kind = || {
            UpdateKind::between((alloc.job(), alloc.group()), (&subject.spec.job, subject.group))
        };
        *known.0.entry(alloc.spec.index).or_insert_with(|| kind() == UpdateKind::InPlace)
            && self.may_stay(subject, alloc)
    }

    /// Whether the allocation's node suits the newest version.
    pub(super) fn may_stay(&self, subject: &Subject<'_, '_>, alloc: &Allocation) -> bool {
        let Some(ask) = Ask::new(subject.spec, subject.position, alloc.index, self.config) else {
            return false;
        };
        let candidate =
            self.index.slot(alloc.node_id).and_then(|slot| self.index.bare_candidate(slot, &ask));
        candidate.is_some_and(|candidate| self.policy.lets_stay(&candidate))
    }
}

pub(super) fn in_place(
    subject: &Subject<'_, '_>,
    alloc: &Allocation,
    deployment_id: Option<DeploymentId>,
) -> InPlaceUpdate {
    let mut update = InPlaceUpdate::default();
    (update.id, update.seen) = (alloc.id, alloc.desired_index);
    (update.group_position, update.deployment_id) = (subject.position, deployment_id);
    update
}
