//! What each provider has reported, and the node's devices that follow from that.

use std::collections::BTreeMap;
use std::fmt;

use drover_model::{DeviceAttribute, DeviceGroup, DeviceId, check_devices};
use tokio::sync::watch;

/// An inventory is part of the node's record, which every server keeps.
const MAX_INVENTORY_BYTES: usize = 512 << 10;
/// A cause is repeated for each of its provider's devices.
const MAX_CAUSE_CHARS: usize = 256;

/// Where a [`DeviceProvider`](super::DeviceProvider) reports its devices. It is cheap to clone.
#[derive(Clone)]
pub struct Inventory {
    pub(super) reports: watch::Sender<Reports>,
    pub(super) provider: usize,
}

impl fmt::Debug for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inventory").finish_non_exhaustive()
    }
}

/// The devices of all providers.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NodeDevices {
    /// The devices, as they go into a node's description.
    pub groups: Vec<DeviceGroup>,
    /// What is wrong with each provider that does not work, by its name.
    pub problems: BTreeMap<String, String>,
}

#[derive(Default)]
pub(super) struct Reports {
    by_provider: Vec<Report>,
    pub(super) merged: NodeDevices,
    /// The provider of each of the merged groups.
    owners: Vec<usize>,
}

struct Report {
    name: String,
    /// The last sound inventory; `None` before the first.
    groups: Option<Vec<DeviceGroup>>,
    failure: Option<String>,
}

/// Why a task cannot use a device. Each holds the sentence for its event.
pub(super) enum Unusable {
    /// It is known to be gone or unhealthy.
    Lost(String),
    /// A provider that could tell does not work at present.
    Unknown(String),
}

impl Inventory {
    /// Replaces all that this provider has reported before.
    ///
    /// An inventory that fails [`check_devices`] or is over 512 KiB is refused. Until a sound one
    /// comes, the devices of the last are unhealthy, with that cause.
    pub fn report(&self, groups: Vec<DeviceGroup>) {
        match check(&groups) {
            Ok(()) => self.change(|report| {
                report.groups = Some(groups);
                report.failure = None;
            }),
            Err(cause) => self.fail(&format!("its inventory is refused: {cause}")),
        }
    }

    pub(super) fn fail(&self, cause: &str) {
        self.change(|report| report.failure = Some(shortened(cause)));
    }

    fn change(&self, change: impl FnOnce(&mut Report)) {
        self.reports.send_if_modified(|reports| {
            change(&mut reports.by_provider[self.provider]);
            let before = std::mem::take(&mut reports.merged);
            reports.merge();
            reports.merged != before
        });
    }
}

pub(super) fn shortened(cause: &str) -> String {
    cause.chars().take(MAX_CAUSE_CHARS).collect()
}

pub(super) fn check(groups: &[DeviceGroup]) -> Result<(), String> {
    check_devices(groups).map_err(|error| error.to_string())?;
    let mut bytes = 0;
    for group in groups {
        bytes += group.name().len();
        for (name, value) in &group.attributes {
            if matches!(value, DeviceAttribute::Float(number, _) if !number.is_finite()) {
                return Err(format!("the attribute {name:?} is not a finite number"));
            }
            bytes += name.len() + value.to_string().len();
        }
        for device in &group.instances {
            bytes += device.id.len() + device.health_description.len() + device.pci_bus_id.len();
        }
    }
    match bytes {
        ..=MAX_INVENTORY_BYTES => Ok(()),
        _ => Err(format!("it holds {bytes} bytes of text; the limit is {MAX_INVENTORY_BYTES}")),
    }
}

impl Reports {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let by_provider = names.map(|name| Report { name, groups: None, failure: None }).collect();
        let mut reports = Self { by_provider, ..Self::default() };
        reports.merge();
        reports
    }

    /// Of two providers whose devices clash, the one that was added first keeps its own.
    fn merge(&mut self) {
        let NodeDevices { groups, problems } = &mut self.merged;
        self.owners.clear();
        for (provider, report) in self.by_provider.iter().enumerate() {
            let before = groups.len();
            groups.extend(report.groups.iter().flatten().cloned());
            let mut problem = report.failure.clone();
            if let Err(clash) = check_devices(groups) {
                groups.truncate(before);
                problem = Some(shortened(&format!("with the other providers' devices, {clash}")));
            } else if let Some(failure) = &problem {
                for device in groups[before..].iter_mut().flat_map(|group| &mut group.instances) {
                    device.healthy = false;
                    device.health_description = format!("provider {:?}: {failure}", report.name);
                }
            } else if report.groups.is_none() {
                problem = Some("it has not reported its devices".into());
            }
            self.owners.resize(groups.len(), provider);
            problems.extend(problem.map(|problem| (report.name.clone(), problem)));
        }
    }

    pub(super) fn has_heard_all(&self) -> bool {
        self.by_provider.iter().all(|report| report.groups.is_some() || report.failure.is_some())
    }

    pub(super) fn groups_of(&self, provider: usize) -> impl Iterator<Item = &DeviceGroup> {
        let groups = self.merged.groups.iter().zip(&self.owners);
        groups.filter(move |&(_, &owner)| owner == provider).map(|(group, _)| group)
    }

    /// The provider of a healthy device.
    pub(super) fn provider_of(&self, wanted: &DeviceId) -> Result<usize, Unusable> {
        let name = format!("{}/{} {:?}", wanted.vendor, wanted.kind, wanted.id);
        let mut groups = self.merged.groups.iter().zip(&self.owners);
        let found = groups.find_map(|(group, &owner)| {
            let device = group.instances.iter().find(|device| group.id_of(device) == *wanted)?;
            Some((device, owner))
        });
        if let Some((device, owner)) = found {
            let cause = format!("the device {name} is unhealthy: {}", device.health_description);
            return match (device.healthy, &self.by_provider[owner].failure) {
                (true, _) => Ok(owner),
                (false, None) => Err(Unusable::Lost(cause)),
                (false, Some(_)) => Err(Unusable::Unknown(cause)),
            };
        }
        let unheard = self.by_provider.iter().filter(|report| report.groups.is_none());
        match unheard.filter_map(|report| self.merged.problems.get_key_value(&report.name)).next() {
            Some((provider, problem)) => Err(Unusable::Unknown(format!(
                "the device {name} is not found, and provider {provider:?} does not work: {problem}"
            ))),
            None => Err(Unusable::Lost(format!("the device {name} is gone from this node"))),
        }
    }
}
