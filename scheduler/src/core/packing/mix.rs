//! The shapes of the work that runs, and what they could use of a node.

use std::collections::BTreeSet;

use super::lanes::{Lanes, SHAPES};
use super::{DEVICE_WEIGHT, Fit, FreeDevices, WHOLE};

/// What one copy of some work takes. In its order, like shapes lie together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape<R> {
    /// Of each kind of device, the sum of its shares.
    pub(crate) devices: Vec<(R, u64)>,
    pub(crate) amounts: Vec<(R, u64)>,
}

/// What each shape takes of one resource.
#[derive(Clone, Debug, PartialEq)]
struct Column<R> {
    resource: R,
    /// For devices, in devices.
    demand: Lanes,
    /// The inverse of the demand; 0 for a shape that takes none.
    per_unit: Lanes,
    /// More copies than could ever fit for a shape that takes none; 0 for the others.
    unlimited: Lanes,
}

/// A few shapes, each of which stands for an equal part of the work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mix<R> {
    amounts: Vec<Column<R>>,
    devices: Vec<Column<R>>,
}

impl<R> Default for Mix<R> {
    fn default() -> Self {
        Self { amounts: Vec::new(), devices: Vec::new() }
    }
}

const UNLIMITED: f32 = 1e9;

impl<R: Clone + Ord> Mix<R> {
    pub(super) fn of(mut shapes: Vec<Shape<R>>) -> Self {
        if shapes.is_empty() {
            return Self::default();
        }
        shapes.sort_unstable();
        let chosen = |lane: usize| &shapes[(2 * lane + 1) * shapes.len() / (2 * SHAPES)];
        let columns = |part: fn(&Shape<R>) -> &[(R, u64)], unit: f32| {
            let all = (0..SHAPES).flat_map(|lane| part(chosen(lane)));
            let column = |resource: &R| {
                let demand = |lane| {
                    let found = part(chosen(lane)).iter().filter(|(other, _)| other == resource);
                    found.map(|&(_, quantity)| quantity as f32).sum::<f32>() / unit
                };
                let takes = |lane| demand(lane) > 0.0;
                Column {
                    resource: resource.clone(),
                    demand: Lanes::new(demand),
                    per_unit: Lanes::new(|at| if takes(at) { demand(at).recip() } else { 0.0 }),
                    unlimited: Lanes::new(|at| if takes(at) { 0.0 } else { UNLIMITED }),
                }
            };
            BTreeSet::from_iter(all.map(|(resource, _)| resource)).into_iter().map(column).collect()
        };
        Self {
            amounts: columns(|it| &it.amounts, 1.0),
            devices: columns(|it| &it.devices, WHOLE as f32),
        }
    }
}

impl<R> Column<R> {
    /// How many copies of each shape the devices hold, and how much is free of those that it can use.
    #[inline]
    fn on_devices(&self, free: &FreeDevices) -> (Lanes, Lanes) {
        let whole = free.whole as f32;
        // A share is of one device, and several devices are whole ones.
        let each = self.per_unit.floor() * whole;
        let several = (self.per_unit * whole).floor();
        let mut copies = several.min(each + Lanes::all(UNLIMITED).where_any(self.demand));
        let mut usable = Lanes::all(whole).where_any(copies);
        for part in free.parts.iter().map(|&part| part as f32 / WHOLE as f32) {
            let more = (self.per_unit * part).floor();
            copies = copies + more;
            usable = usable + Lanes::all(part).where_any(more);
        }
        (copies + self.unlimited, usable)
    }
}

impl<R: PartialEq> Mix<R> {
    pub(super) fn is_empty(&self) -> bool {
        self.amounts.is_empty() && self.devices.is_empty()
    }

    /// What the mix could use of the node, before and after the work is placed. All of one amount counts as 1.
    ///
    /// For each shape, that is what as many copies as fit would take. Other shapes may use what
    /// these leave of the devices, so half of that counts too.
    #[inline]
    pub(super) fn worth(&self, fit: &Fit<'_, R>) -> [f32; 2] {
        let mut copies = [Lanes::all(UNLIMITED); 2];
        let mut size = Lanes::default();
        let mut spare = [Lanes::default(); 2];
        for column in &self.amounts {
            let Some(stock) = fit.amounts.iter().find(|it| *it.resource == column.resource) else {
                copies = copies.map(|copies| copies.min(column.unlimited));
                continue;
            };
            size = size + column.demand * stock.capacity.recip();
            for (copies, free) in copies.iter_mut().zip([stock.free, stock.free - stock.wanted]) {
                *copies = copies.min(column.per_unit * free + column.unlimited);
            }
        }
        for column in &self.devices {
            let Some(stock) = fit.devices.iter().find(|it| *it.resource == column.resource) else {
                copies = copies.map(|copies| copies.min(column.unlimited));
                continue;
            };
            let half = 0.5 * DEVICE_WEIGHT / stock.count as f32;
            size = size + column.demand * half;
            for (at, free) in [&stock.before, &stock.after].into_iter().enumerate() {
                let (held, usable) = column.on_devices(free);
                copies[at] = copies[at].min(held);
                spare[at] = spare[at] + usable * half;
            }
        }
        [0, 1].map(|at| (copies[at] * size + spare[at]).where_any(copies[at]).mean())
    }
}
