//! A node's resources, and what some work would take of them.
//!
//! None of this is generic, so it is compiled once, with this crate's settings and not its caller's.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::devices::{Device, DeviceUse};
use super::{Amount, Amounts, Resource};
use crate::core::packing::{DeviceStock, Fit, FreeDevices, Mix, Stock, WHOLE, rounded_copies};

#[derive(Clone, Copy)]
pub(super) struct Space<'a> {
    pub(super) capacity: &'a Amounts,
    pub(super) unhealthy: &'a BTreeSet<Device>,
    pub(super) used: &'a Amounts,
    pub(super) devices: &'a DeviceUse,
    pub(super) is_empty: bool,
    pub(super) wanted: &'a Amounts,
    pub(super) copies: u32,
    pub(super) mix: &'a Mix<Resource>,
}

impl<'a> Space<'a> {
    /// The number of each healthy device of a kind, of which the node has `all`, with what is free of it.
    fn each_device(&self, all: &'a Amount) -> impl Iterator<Item = (u32, u32)> + use<'a> {
        let used = self.devices.of(&all.resource);
        let unhealthy = self.unhealthy;
        let is_healthy = move |&number: &u32| {
            unhealthy.is_empty()
                || !unhealthy.contains(&Device { resource: all.resource.clone(), number })
        };
        let free =
            |number: u32| WHOLE.saturating_sub(used.get(number as usize).map_or(0, |it| *it));
        (0..all.quantity as u32).filter(is_healthy).map(move |number| (number, free(number)))
    }

    pub(super) fn free_devices(&self, resource: &Resource) -> FreeDevices {
        let mut free = FreeDevices::default();
        if let Some(all) = self.capacity.find(resource).filter(|_| resource.is_device()) {
            self.each_device(all).for_each(|(_, share)| free.add(share));
        }
        free
    }

    /// How much of the resource is free. Of a device, that is how many have `share` free.
    pub(super) fn free(&self, resource: &Resource, share: u32) -> u64 {
        match self.capacity.find(resource) {
            None => 0,
            Some(all) if resource.is_device() => {
                self.each_device(all).filter(|&(_, free)| free >= share).count() as u64
            }
            Some(all) => all.quantity.saturating_sub(self.used.get(resource)),
        }
    }

    /// Whether too little is free. What is `pooled` needs none of the node's own, unless that has some.
    pub(super) fn lacks(&self, wanted: &Amount, pooled: &[Resource]) -> bool {
        self.free(&wanted.resource, wanted.share) < wanted.quantity
            && !(pooled.contains(&wanted.resource) && self.capacity.get(&wanted.resource) == 0)
    }

    pub(super) fn first_lack(&self, pooled: &[Resource]) -> Option<&'a Amount> {
        self.wanted.iter().find(|wanted| self.lacks(wanted, pooled))
    }

    /// The fullest devices that have room for the work, which leaves the others whole.
    pub(super) fn choose_devices(&self) -> Box<[Device]> {
        let mut chosen = Vec::new();
        for amount in self.wanted.iter().filter(|amount| amount.resource.is_device()) {
            let all = self.capacity.find(&amount.resource).into_iter();
            let all = all.flat_map(|all| self.each_device(all));
            let mut fitting = Vec::from_iter(all.filter(|&(_, free)| free >= amount.share));
            fitting.sort_by_key(|&(_, free)| free);
            let device = |(number, _)| Device { resource: amount.resource.clone(), number };
            chosen.extend(fitting.into_iter().take(amount.quantity as usize).map(device));
        }
        chosen.into()
    }

    pub(super) fn fullness(&self) -> f32 {
        let (sum, count) = self.capacity.iter().fold((0.0, 0_u32), |(sum, count), all| {
            let parts = self.free_devices(&all.resource).parts.into_iter().map(f64::from);
            let free =
                self.free(&all.resource, WHOLE) as f64 + parts.sum::<f64>() / f64::from(WHOLE);
            let wanted = self.wanted.find(&all.resource);
            let left = free - wanted.map_or(0.0, |it| it.quantity as f64 * it.share());
            (sum + 1.0 - left.max(0.0) / all.quantity as f64, count + 1)
        });
        (sum / f64::from(count.max(1))) as f32
    }

    pub(super) fn packing(&self) -> f32 {
        let mut amounts = SmallVec::<[_; 4]>::new();
        let mut devices = SmallVec::<[_; 1]>::new();
        for all @ Amount { resource, quantity, .. } in self.capacity.iter() {
            let wanted = self.wanted.find(resource);
            if resource.is_device() {
                let mut before = FreeDevices::default();
                self.each_device(all).for_each(|(_, share)| before.add(share));
                let after = before.less(wanted.map(|it| (it.quantity as u32, it.share)));
                devices.push(DeviceStock { resource, count: *quantity as u32, before, after });
            } else {
                let free = quantity.saturating_sub(self.used.get(resource)) as f32;
                let wanted = wanted.map_or(0.0, |it| it.quantity as f32);
                amounts.push(Stock { resource, capacity: *quantity as f32, free, wanted });
            }
        }
        let copies = rounded_copies(self.copies);
        Fit { amounts: &amounts, devices: &devices, is_empty: self.is_empty, copies }
            .assess(self.mix)
            .score
    }
}
