//! The devices that a node has, and those that an allocation holds.

mod attribute;
mod share;
mod stats;

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

pub use self::attribute::DeviceAttribute;
pub use self::share::Share;
pub use self::stats::{DeviceGroupStats, DeviceStats, StatValue, Statistic};
use crate::Node;
use crate::block::block;

block! {
    /// A node's devices of one model. A `device` block is met from one group.
    pub struct DeviceGroup {
        /// Who makes them, such as `nvidia`.
        vendor "Vendor": SmolStr,
        /// What they are, such as `gpu`.
        kind "Type": SmolStr,
        /// Their model, such as `T4`.
        model "Name": SmolStr,
        /// The devices.
        instances "Instances": Vec<DeviceInstance>,
        /// What they have in common, which jobs see as `${device.attr.KEY}`.
        attributes "Attributes": BTreeMap<String, DeviceAttribute>,
    }
}

block! {
    /// One device.
    pub struct DeviceInstance {
        /// Names it among the node's devices of its vendor and type.
        id "ID": SmolStr,
        /// Whether new allocations may get it.
        healthy "Healthy": bool = true,
        /// Why it is unhealthy.
        health_description "HealthDescription": String,
        /// Where it is plugged in, if that is known.
        pci_bus_id "PciBusID": String,
    }
}

block! {
    /// The devices that a task has been given for one `device` block.
    pub struct AssignedDevice {
        /// The task.
        task "t": SmolStr,
        /// Their group's vendor.
        vendor "v": SmolStr,
        /// Their group's type.
        kind "k": SmolStr,
        /// Their group's model.
        model "m": SmolStr,
        /// Their ids.
        ids "i": Vec<SmolStr>,
        /// How much it has of each.
        share "s": Share = Share::WHOLE,
    }
}

/// Names a device on its node. It leaves out the model, so that a renamed device stays held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    /// Its own id. It comes first, since it is what most often differs.
    pub id: SmolStr,
    /// Its type.
    pub kind: SmolStr,
    /// Its vendor.
    pub vendor: SmolStr,
}

impl DeviceGroup {
    /// Healthy devices with these ids and no attributes.
    pub fn new<I: AsRef<str>>(
        vendor: &str,
        kind: &str,
        model: &str,
        ids: impl IntoIterator<Item = I>,
    ) -> Self {
        let instance = |id: I| DeviceInstance { id: SmolStr::new(id), ..DeviceInstance::default() };
        Self {
            vendor: vendor.into(),
            kind: kind.into(),
            model: model.into(),
            instances: ids.into_iter().map(instance).collect(),
            attributes: BTreeMap::new(),
        }
    }

    /// `vendor/type/model`.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.vendor, self.kind, self.model)
    }

    /// The name under which `instance`, one of its own, is claimed.
    pub fn id_of(&self, instance: &DeviceInstance) -> DeviceId {
        DeviceId { id: instance.id.clone(), kind: self.kind.clone(), vendor: self.vendor.clone() }
    }
}

impl AssignedDevice {
    /// `vendor/type/model`.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.vendor, self.kind, self.model)
    }

    /// The name under which each is claimed.
    pub fn device_ids(&self) -> impl Iterator<Item = DeviceId> {
        let Self { vendor, kind, ids, .. } = self;
        ids.iter().map(|id| DeviceId { id: id.clone(), kind: kind.clone(), vendor: vendor.clone() })
    }
}

impl Node {
    /// The device with this id, if the node has it.
    pub fn device(&self, id: &DeviceId) -> Option<&DeviceInstance> {
        let groups = self.devices.iter().filter(|it| it.kind == id.kind && it.vendor == id.vendor);
        groups.flat_map(|group| &group.instances).find(|instance| instance.id == id.id)
    }
}

/// How many devices a node may have.
pub(crate) const MOST_DEVICES: usize = 1024;

/// What is wrong with a node's devices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// There are so many, or so many groups.
    #[error("there are {0} devices; the limit is {MOST_DEVICES}")]
    TooMany(usize),
    /// This group lacks a part of its name.
    #[error("the devices {0:?} need a name of the form \"vendor/type/model\"")]
    BadName(String),
    /// This group is there twice.
    #[error("the devices {0:?} are declared twice")]
    RepeatedGroup(String),
    /// This group has an id that could not be told apart in a list.
    #[error("the devices {0:?} have the id {1:?}; an id cannot be empty or hold a comma")]
    BadId(String, String),
    /// This group has an id that another device of its vendor and type has too.
    #[error("the devices {0:?} have the id {1:?}, which is used twice")]
    RepeatedId(String, String),
}

/// Checks that a node's devices can be told apart, and are not too many.
pub fn check_devices(groups: &[DeviceGroup]) -> Result<(), DeviceError> {
    let count = groups.iter().map(|group| group.instances.len().max(1)).sum();
    if count > MOST_DEVICES {
        return Err(DeviceError::TooMany(count));
    }
    let mut names = BTreeSet::new();
    let mut ids = BTreeSet::new();
    for group in groups {
        let is_bad = |part: &str| part.is_empty() || part.contains('/');
        if is_bad(&group.vendor) || is_bad(&group.kind) || group.model.is_empty() {
            return Err(DeviceError::BadName(group.name()));
        } else if !names.insert(group.name()) {
            return Err(DeviceError::RepeatedGroup(group.name()));
        }
        for instance in &group.instances {
            if instance.id.is_empty() || instance.id.contains([',', '\0']) {
                return Err(DeviceError::BadId(group.name(), instance.id.to_string()));
            } else if !ids.insert(group.id_of(instance)) {
                return Err(DeviceError::RepeatedId(group.name(), instance.id.to_string()));
            }
        }
    }
    Ok(())
}
