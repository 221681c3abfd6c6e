//! What devices are measured to do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{DeviceGroup, DeviceInstance};
use crate::Timestamp;

/// The statistics of some devices of one [`DeviceGroup`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceGroupStats {
    /// The group's vendor.
    pub vendor: SmolStr,
    /// The group's type.
    pub kind: SmolStr,
    /// The group's model.
    pub model: SmolStr,
    /// Each device's statistics, by its id.
    pub instances: BTreeMap<SmolStr, DeviceStats>,
}

/// The statistics of one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceStats {
    /// The one figure to show where there is no room for more.
    pub summary: Statistic,
    /// All figures, by name. A `/` puts one in a section, as in `ecc/errors`.
    pub details: BTreeMap<String, Statistic>,
    /// When they were measured.
    pub time: Timestamp,
}

/// One figure of a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistic {
    /// Its value.
    pub value: StatValue,
    /// Its unit, such as `MiB`, or nothing.
    pub unit: String,
    /// What it measures, or nothing.
    pub description: String,
}

/// The value of a [`Statistic`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StatValue {
    /// A whole number, and the total that it is a part of.
    Int(i64, Option<i64>),
    /// A fraction, and the total that it is a part of.
    Float(f64, Option<f64>),
    /// True or false.
    Bool(bool),
    /// Any text.
    Text(String),
}

impl DeviceGroupStats {
    /// The statistics of each device of `group` for which `measure` gives some.
    pub fn of(
        group: &DeviceGroup,
        mut measure: impl FnMut(&DeviceInstance) -> Option<DeviceStats>,
    ) -> Self {
        let measured = group.instances.iter().filter_map(|it| Some((it.id.clone(), measure(it)?)));
        Self {
            vendor: group.vendor.clone(),
            kind: group.kind.clone(),
            model: group.model.clone(),
            instances: measured.collect(),
        }
    }

    /// `vendor/type/model`.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.vendor, self.kind, self.model)
    }
}

impl DeviceStats {
    /// A summary with no details, measured now.
    pub fn new(summary: Statistic) -> Self {
        Self { summary, details: BTreeMap::new(), time: Timestamp::now() }
    }
}

impl Statistic {
    /// A value with no unit and no description.
    pub fn new(value: StatValue) -> Self {
        Self { value, unit: String::new(), description: String::new() }
    }
}
