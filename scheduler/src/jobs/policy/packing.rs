//! Allocations and nodes in the terms of the core's packing score.

use drover_model::Dimension;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::Candidate;
use crate::core::packing::{
    DeviceStock, Fit, FreeDevices, Packing, Sample, Shape, Stock, rounded_copies,
};
use crate::jobs::index::Load;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Packed {
    Amount(Dimension),
    Counted(SmolStr),
    /// The devices of this type, whatever their model.
    Devices(SmolStr),
}

static AMOUNTS: [Packed; 3] = [
    Packed::Amount(Dimension::Cpu),
    Packed::Amount(Dimension::Memory),
    Packed::Amount(Dimension::Disk),
];

fn amounts(capacity: drover_model::Capacity) -> [u64; 3] {
    [capacity.cpu_mhz, capacity.memory_mb, capacity.disk_mb]
}

/// Adds the shapes of the sampled residents. Those of system jobs never compete for what is left.
pub(crate) fn add_shapes(load: &Load, sample: Sample, shapes: &mut Vec<Shape<Packed>>) {
    for resident in load.residents().iter().filter(|it| sample.takes(it.id().as_u128() as u64)) {
        let Some(group) = resident.group().filter(|_| !resident.job().kind.is_system()) else {
            continue;
        };
        let usual = AMOUNTS.iter().cloned().zip(amounts(resident.demand()));
        let counted = group.custom_demand().into_iter();
        let counted = counted.map(|(name, count)| (Packed::Counted(name.into()), count));
        let devices = group.devices().map(|(_, block)| {
            let share = u64::from(block.share_of_each().millionths());
            (Packed::Devices(block.kind().into()), block.count.saturating_mul(share))
        });
        shapes.push(Shape { devices: devices.collect(), amounts: usual.chain(counted).collect() });
    }
}

impl Candidate<'_> {
    /// What the allocation strands on this node, for the mix of work that runs. The built-in
    /// `binpack` scores by it. It means nothing on a node that has no room.
    pub fn packing(&self) -> Packing {
        let [capacity, free, wanted] =
            [self.allocatable(), self.free(), self.demand()].map(amounts);
        let stock = |at: usize| Stock {
            resource: &AMOUNTS[at],
            capacity: capacity[at].max(1) as f32,
            free: free[at] as f32,
            wanted: wanted[at] as f32,
        };
        let usual = [0, 1, 2].map(stock);
        let fit = Fit {
            amounts: &usual,
            devices: &[],
            // What a system job holds is on every node.
            is_empty: self.residents().iter().all(|it| it.job().kind.is_system()),
            copies: rounded_copies(self.ask().group().count),
        };
        if self.has_only_amounts() {
            fit.assess(self.ask().mix())
        } else {
            self.packing_with_more(fit)
        }
    }

    /// For a node that has devices or counted resources, or where the mix has the latter.
    fn packing_with_more(&self, fit: Fit<'_, Packed>) -> Packing {
        let node = self.node();
        let ask = self.ask();
        let pooled = ask
            .pool_counts(&node.pool)
            .filter(|(name, _)| !node.custom_resources.contains_key(*name));
        let counts = node.custom_resources.iter().chain(pooled).filter(|(_, all)| **all > 0);
        let counts =
            Vec::from_iter(counts.map(|(name, &all)| (Packed::Counted(name.into()), name, all)));
        let mut amounts: SmallVec<[_; 4]> = fit.amounts.iter().map(|it| Stock { ..*it }).collect();
        amounts.extend(counts.iter().map(|(resource, name, all)| match self.free_count(name) {
            Some(free) => {
                let wanted = ask.group().custom_demand_of(name);
                Stock { resource, capacity: *all as f32, free: free as f32, wanted: wanted as f32 }
            }
            // A pool's count is the same on all its nodes, so none of them can strand it.
            None => Stock { resource, capacity: f32::MAX, free: f32::MAX.sqrt(), wanted: 0.0 },
        }));

        let mut kinds = SmallVec::<[_; 2]>::from_iter(node.devices.iter().map(|it| &it.kind));
        kinds.sort_unstable();
        kinds.dedup();
        let kinds = SmallVec::<[_; 2]>::from_iter(
            kinds.into_iter().map(|it| (Packed::Devices(it.clone()), it)),
        );
        let devices = kinds.iter().filter_map(|(resource, kind)| {
            let mut count = 0;
            let mut before = FreeDevices::default();
            for group in node.devices.iter().filter(|group| group.kind == **kind) {
                for device in group.instances.iter().filter(|device| device.healthy) {
                    count += 1;
                    before.add(self.free_share(&group.id_of(device)).millionths());
                }
            }
            let blocks = ask.group().devices().filter(|(_, block)| block.kind() == *kind);
            let after = before
                .less(blocks.map(|(_, it)| (it.count as u32, it.share_of_each().millionths())));
            (count > 0).then_some(DeviceStock { resource, count, before, after })
        });
        let devices = SmallVec::<[_; 1]>::from_iter(devices);
        Fit { amounts: &amounts, devices: &devices, ..fit }.assess(ask.mix())
    }
}
