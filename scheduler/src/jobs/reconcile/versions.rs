//! How an allocation of an earlier version gets to the newest.

use drover_model::job::{Device, Group, UpdateKind};
use drover_model::{Allocation, DeploymentId, InPlaceUpdate, Index, NodeId};
use rustc_hash::FxHashMap;

use super::{GroupAllocs, Reconciler};
use crate::Ask;

/// What is known about allocations taking on the newest version as they run.
#[derive(Default)]
pub(super) struct Compatible {
    /// Whether those of each earlier version can.
    versions: FxHashMap<Index, bool>,
    /// Whether each node suits it.
    nodes: FxHashMap<NodeId, bool>,
}

impl Reconciler<'_, '_> {
    pub(super) fn updates_in_place(
        &self,
        subject: &GroupAllocs<'_, '_>,
        alloc: &Allocation,
        known: &mut Compatible,
    ) -> bool {
        let kind = || {
            UpdateKind::between((alloc.job(), alloc.group()), (&subject.spec.job, subject.group))
        };
        let may_stay = || self.may_stay(subject, alloc);
        *known.versions.entry(alloc.spec.index).or_insert_with(|| kind() == UpdateKind::InPlace)
            && match subject.group.volumes.values().any(|volume| volume.per_alloc) {
                true => may_stay(),
                false => *known.nodes.entry(alloc.node_id).or_insert_with(may_stay),
            }
    }

    /// Whether the allocation's node suits the newest version.
    pub(super) fn may_stay(&self, subject: &GroupAllocs<'_, '_>, alloc: &Allocation) -> bool {
        let Some(ask) = Ask::new(subject.spec, subject.position, alloc.index, self.context) else {
            return false;
        };
        let offer = self.index.slot(&alloc.node_id).and_then(|slot| self.index.node(slot));
        offer.is_some_and(|offer| self.policy.lets_stay(&ask, offer))
    }
}

pub(super) fn in_place(
    subject: &GroupAllocs<'_, '_>,
    alloc: &Allocation,
    deployment_id: Option<DeploymentId>,
) -> InPlaceUpdate {
    InPlaceUpdate {
        id: alloc.id,
        seen: alloc.desired_index,
        group_position: subject.position,
        deployment_id,
    }
}

/// Whether an allocation of `new` takes less of anything than one of `old`.
pub(super) fn takes_less(new: &Group, old: &Group) -> bool {
    let instances = |group: &Group| {
        let cores = group.tasks.iter().map(|task| u64::from(task.resources.cores)).sum();
        let share = |device: &Device| device.count * u64::from(device.share_of_each().millionths());
        let static_ports = group.ports().filter(|(_, port)| port.value != 0).count() as u64;
        [cores, group.devices().map(|(_, device)| share(device)).sum(), static_ports]
    };
    new.demand().short_of(old.demand()).is_some()
        || instances(new).iter().zip(instances(old)).any(|(new, old)| *new < old)
        || old.custom_demand().iter().any(|&(name, old)| new.custom_demand_of(name) < old)
}
