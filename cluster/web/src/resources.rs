//! A node's devices with their holders, and what a group asks for beyond processor time and memory.

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use drover_model::job::{Device, Group, JobAffinity};
use drover_model::{Allocation, DeviceGroup, DeviceId, DeviceInstance, Job, JobKey, Node, Share};

use super::links;

#[derive(Template)]
#[template(path = "devices.html")]
pub(super) struct DeviceTable<'a> {
    node: &'a Node,
    holders: HashMap<DeviceId, Vec<(&'a Allocation, Share)>>,
}

impl<'a> DeviceTable<'a> {
    pub(super) fn of(node: &'a Node, allocs: &'a [Arc<Allocation>]) -> Self {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for alloc in allocs.iter().filter(|alloc| alloc.holds_resources()) {
            for held in &alloc.devices {
                for id in held.device_ids() {
                    holders.entry(id).or_default().push((alloc.as_ref(), held.share));
                }
            }
        }
        Self { node, holders }
    }

    fn holders(&self, group: &DeviceGroup, device: &DeviceInstance) -> &[(&'a Allocation, Share)] {
        self.holders.get(&group.id_of(device)).map_or(&[], Vec::as_slice)
    }

    fn taken(&self, group: &DeviceGroup, device: &DeviceInstance) -> Share {
        self.holders(group, device).iter().fold(Share::NONE, |sum, (_, share)| sum + *share)
    }
}

/// The devices and custom resources of one allocation of `group`, such as `0.25 gpu` and `2 licence`.
pub(super) fn asked(group: &Group) -> Vec<String> {
    let amount = |device: &Device| device.share.unwrap_or(device.count as f64);
    let devices = group.devices().map(|(_, device)| format!("{} {}", amount(device), device.name));
    let counts = group.custom_demand().into_iter().map(|(name, count)| format!("{count} {name}"));
    devices.chain(counts).collect()
}

/// The rules between a job's groups and other jobs.
#[derive(Template)]
#[template(path = "rules.html")]
pub(super) struct RuleTable<'a> {
    job: &'a Job,
    /// Each with its group's name, and in words which way it points.
    rules: Vec<(&'a str, &'static str, &'a JobAffinity)>,
}

impl<'a> RuleTable<'a> {
    pub(super) fn of(job: &'a Job, groups: impl IntoIterator<Item = &'a Group>) -> Self {
        let of_group = |group: &'a Group| {
            let beside = group.job_affinities.iter().map(|rule| ("Runs beside", rule));
            let apart = group.job_anti_affinities.iter().map(|rule| ("Keeps away from", rule));
            beside.chain(apart).map(|(way, rule)| (group.name.as_str(), way, rule))
        };
        Self { job, rules: groups.into_iter().flat_map(of_group).collect() }
    }

    fn link(&self, rule: &JobAffinity) -> String {
        links::job(&JobKey::new(self.job.namespace.clone(), rule.target(self.job)))
    }
}
