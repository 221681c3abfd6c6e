//! A node, and what is on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::devices::{Device, DeviceUse};
use super::{Amounts, PlacementId, Resource, Work};
use crate::core::packing::{Sample, Shape};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Node<N> {
    pub(super) name: SmolStr,
    pub(super) value: Arc<N>,
    pub(super) capacity: Amounts,
    pub(super) is_cordoned: bool,
    pub(super) unhealthy: BTreeSet<Device>,
}

impl<N> Clone for Node<N> {
    fn clone(&self) -> Self {
        let Self { name, value, capacity, is_cordoned, unhealthy } = self;
        Self {
            name: name.clone(),
            value: Arc::clone(value),
            capacity: capacity.clone(),
            is_cordoned: *is_cordoned,
            unhealthy: unhealthy.clone(),
        }
    }
}

/// A copy on a node.
pub(super) struct Resident<W> {
    pub(super) work: Arc<Work<W>>,
    pub(super) devices: Box<[Device]>,
}

impl<W> Clone for Resident<W> {
    fn clone(&self) -> Self {
        Self { work: Arc::clone(&self.work), devices: self.devices.clone() }
    }
}

pub(super) struct Load<W> {
    /// Of all but devices.
    pub(super) used: Amounts,
    pub(super) devices: DeviceUse,
    pub(super) residents: BTreeMap<PlacementId, Resident<W>>,
}

impl<W> Load<W> {
    /// Adds the shapes of the sampled residents, without what is `pooled`, which no node can strand.
    pub(super) fn add_shapes(
        &self,
        sample: Sample,
        pooled: &[Resource],
        shapes: &mut Vec<Shape<Resource>>,
    ) {
        for (_, resident) in self.residents.iter().filter(|(id, _)| sample.takes(id.0)) {
            let mut shape = Shape { devices: Vec::new(), amounts: Vec::new() };
            for amount in
                resident.work.request.amounts.iter().filter(|it| !pooled.contains(&it.resource))
            {
                match amount.resource.is_device() {
                    true => shape.devices.push((amount.resource.clone(), amount.millionths())),
                    false => shape.amounts.push((amount.resource.clone(), amount.quantity)),
                }
            }
            shapes.push(shape);
        }
    }
}

impl<W> Default for Load<W> {
    fn default() -> Self {
        let (used, devices, residents) = Default::default();
        Self { used, devices, residents }
    }
}

impl<W> Clone for Load<W> {
    fn clone(&self) -> Self {
        let Self { used, devices, residents } = self;
        Self { used: used.clone(), devices: devices.clone(), residents: residents.clone() }
    }
}

impl<W> crate::core::Load for Load<W> {
    type Id = PlacementId;
    type Removed = (PlacementId, Resident<W>);

    fn len(&self) -> usize {
        self.residents.len()
    }

    fn remove(&mut self, id: PlacementId) -> Option<Self::Removed> {
        let resident = self.residents.remove(&id)?;
        let amounts = &resident.work.request.amounts;
        amounts.iter().for_each(|amount| self.used.subtract(amount));
        self.devices.book(&resident.devices, amounts, u32::saturating_sub);
        Some((id, resident))
    }

    fn put_back(&mut self, (id, resident): Self::Removed) {
        let amounts = &resident.work.request.amounts;
        amounts.iter().filter(|it| !it.resource.is_device()).for_each(|it| self.used.add(it));
        self.devices.book(&resident.devices, amounts, u32::saturating_add);
        self.residents.insert(id, resident);
    }
}
