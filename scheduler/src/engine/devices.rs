//! Which of a node's devices are used.

use serde::{Deserialize, Serialize};

use super::{Amounts, Resource};

/// One device that a copy has. How much of it follows from the copy's request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Device {
    pub(super) resource: Resource,
    pub(super) number: u32,
}

/// For each kind, the shares that are taken of each device, by number. Those beyond the end are free.
#[derive(Clone, Debug, Default)]
pub(super) struct DeviceUse(Vec<(Resource, Vec<u32>)>);

impl DeviceUse {
    pub(super) fn of(&self, resource: &Resource) -> &[u32] {
        self.0.iter().find(|(kind, _)| kind == resource).map_or(&[], |(_, used)| used)
    }

    /// Has `change` add or take away the share of each of `devices` that `wanted` stands for.
    pub(super) fn book(
        &mut self,
        devices: &[Device],
        wanted: &Amounts,
        change: fn(u32, u32) -> u32,
    ) {
        for Device { resource, number } in devices {
            let known = self.0.iter().position(|(kind, _)| kind == resource);
            let position = known.unwrap_or_else(|| {
                self.0.push((resource.clone(), Vec::new()));
                self.0.len() - 1
            });
            let (_, used) = &mut self.0[position];
            let at = *number as usize;
            used.resize(used.len().max(at + 1), 0);
            used[at] = change(used[at], wanted.find(resource).map_or(0, |amount| amount.share));
        }
    }
}
