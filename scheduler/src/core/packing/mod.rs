//! The default score: it places work where that leaves the most for the work to come.
//!
//! A node is worth what the usual [mix](Mix) of work could still use of it. A placement costs the
//! worth that it takes away, in multiples of its own size: about 1 on a balanced node, less where it
//! uses what was stranded, and more where it strands the rest. Weighing what is left by the shapes of
//! the workload is the idea of FGD (Weng et al., "Beware of Fragmentation", USENIX ATC 2023).

mod lanes;
mod learner;
mod mix;

use smallvec::SmallVec;

pub(crate) use self::learner::{Learner, Sample};
pub(crate) use self::mix::{Mix, Shape};

/// All of one device, in the unit of its shares.
pub(crate) const WHOLE: u32 = 1_000_000;

/// A node's devices count so many times as much as any of its amounts, so that among nodes with
/// devices all else only breaks ties.
const DEVICE_WEIGHT: f32 = 100.0;
/// The part of a device's worth that does not depend on the mix: that it can use its even part of
/// the node. So idle devices keep their processor time while nothing asks for them.
const UNSEEN_WORK: f32 = 0.25;
/// The cost of the first placement on a node, and of leaving all of a node free.
const OPENING: f32 = 0.25;
const EMPTINESS: f32 = 0.25;
/// Below this part of a node, what work takes away is lost in rounding.
const SMALLEST_SIZE: f32 = 1e-4;

/// An amount that a node has, and how much of it the work takes.
pub(crate) struct Stock<'a, R> {
    pub(crate) resource: &'a R,
    pub(crate) capacity: f32,
    pub(crate) free: f32,
    pub(crate) wanted: f32,
}

/// What is free of a node's devices of one kind.
#[derive(Clone, Debug, Default)]
pub(crate) struct FreeDevices {
    /// How many are not used at all.
    pub(crate) whole: u32,
    /// What is left of each that is partly used.
    pub(crate) parts: SmallVec<[u32; 8]>,
}

impl FreeDevices {
    pub(crate) fn add(&mut self, free: u32) {
        match free {
            0 => {}
            WHOLE.. => self.whole += 1,
            part => self.parts.push(part),
        }
    }

    /// What is left after each `(count, share)` has been taken, from the fullest devices first.
    pub(crate) fn less(&self, wanted: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut left = Self { whole: self.whole, parts: SmallVec::from_slice(&self.parts) };
        for (count, share) in wanted {
            let fitting = left.parts.iter_mut().filter(|part| **part >= share);
            match fitting.min_by_key(|part| **part) {
                Some(part) => *part -= share,
                None => {
                    left.whole = left.whole.saturating_sub(count);
                    left.add(WHOLE.saturating_sub(share));
                }
            }
        }
        left
    }

    /// In devices.
    fn sum(&self) -> f32 {
        self.whole as f32 + self.parts.iter().sum::<u32>() as f32 / WHOLE as f32
    }
}

/// A node's devices of one kind, before and after the work is placed.
pub(crate) struct DeviceStock<'a, R> {
    pub(crate) resource: &'a R,
    pub(crate) count: u32,
    pub(crate) before: FreeDevices,
    pub(crate) after: FreeDevices,
}

/// A node that has room for the work.
pub(crate) struct Fit<'a, R> {
    pub(crate) amounts: &'a [Stock<'a, R>],
    pub(crate) devices: &'a [DeviceStock<'a, R>],
    pub(crate) is_empty: bool,
    /// About how many copies the work has. See [`rounded_copies`].
    pub(crate) copies: u32,
}

/// The number of copies as the score sees it, so that work of about the same size shares a ranking.
pub(crate) fn rounded_copies(copies: u32) -> u32 {
    copies.checked_next_power_of_two().unwrap_or(u32::MAX)
}

/// What placing work on a node does to the rest of the node.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Packing {
    /// From 0 for the worst place to 1 for the best.
    pub score: f32,
    /// About how many of the node's devices it puts out of use, beside those that it takes.
    pub stranded_devices: f32,
}

impl<R: PartialEq> Fit<'_, R> {
    pub(crate) fn assess(&self, mix: &Mix<R>) -> Packing {
        // Each in parts of the node: what the work takes, and what is then free, in all and at most.
        let (mut size, mut free, mut all, mut largest) = (0.0, 0.0, 0.0, 0.0_f32);
        let mut add = |weight: f32, taken: f32, left: f32| {
            size += weight * taken;
            free += weight * left;
            all += weight;
            largest = largest.max(taken);
        };
        let mut scarcest = [1.0_f32; 2];
        for stock in self.amounts.iter().filter(|stock| stock.wanted > 0.0) {
            let parts = [stock.free, stock.free - stock.wanted].map(|it| it / stock.capacity);
            add(1.0, stock.wanted / stock.capacity, parts[1]);
            scarcest = [scarcest[0].min(parts[0]), scarcest[1].min(parts[1])];
        }
        let mut takes_devices = false;
        let mut unseen = [0.0; 2];
        for stock in self.devices {
            let parts = [&stock.before, &stock.after].map(|it| it.sum() / stock.count as f32);
            add(DEVICE_WEIGHT, parts[0] - parts[1], parts[1]);
            takes_devices |= parts[1] < parts[0];
            unseen = [0, 1].map(|at| unseen[at] + DEVICE_WEIGHT * parts[at].min(scarcest[at]));
        }
        let mut worth = if mix.is_empty() { [size, 0.0] } else { mix.worth(self) };
        if !self.devices.is_empty() {
            worth = [0, 1].map(|at| worth[at] * (1.0 - UNSEEN_WORK) + unseen[at] * UNSEEN_WORK);
        }
        let loss = (worth[0] - worth[1]) / size.max(SMALLEST_SIZE);

        // Of the empty nodes, the one that all copies together would come nearest to filling.
        let together = largest * self.copies as f32;
        let slack = match self.is_empty {
            true => OPENING + EMPTINESS * (1.0 - together.min(together.recip())),
            false => EMPTINESS * free / all.max(1.0),
        };
        let cost = loss + if takes_devices { slack / DEVICE_WEIGHT } else { slack };
        // It keeps the order of all costs, and is steepest among those of ordinary nodes.
        let lead = (1.0 + OPENING - cost) / OPENING;
        let devices: u32 = self.devices.iter().map(|stock| stock.count).sum();
        let one_device = DEVICE_WEIGHT * self.devices.len().max(1) as f32 / devices as f32;
        Packing {
            score: 0.5 + 0.5 * lead / (1.0 + lead.abs()),
            stranded_devices: (worth[0] - worth[1] - size).max(0.0) / one_device,
        }
    }
}
