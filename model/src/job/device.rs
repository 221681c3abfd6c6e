//! A task's request for devices.

use super::check::Check;
use super::{Affinity, Constraint, Operator};
use crate::block::job_block;
use crate::device::MOST_DEVICES;
use crate::{DeviceGroup, Share};

job_block! {
    /// A request for devices.
    pub struct Device {
        /// A type, `vendor/type` or `vendor/type/model`.
        name "Name": String,
        /// How many.
        count "Count": u64 = 1,
        /// The part of one device that it takes, in place of whole ones. Nothing enforces it.
        share "Share" if set: Option<f64>,
        /// Constraints that the devices must meet.
        constraints "Constraints": Vec<Constraint>,
        /// Affinities for choosing among the devices.
        affinities "Affinities": Vec<Affinity>,
    }
}

impl Device {
    /// A request for one whole device of this `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// How much it takes of each device.
    pub fn share_of_each(&self) -> Share {
        self.share.map_or(Share::WHOLE, Share::of)
    }

    /// The type in its name, such as `gpu`.
    pub fn kind(&self) -> &str {
        self.name.split('/').nth(1).unwrap_or(&self.name)
    }

    /// Whether its name covers `group`.
    pub fn names(&self, group: &DeviceGroup) -> bool {
        let mut parts = self.name.splitn(3, '/');
        match [parts.next(), parts.next(), parts.next()] {
            [Some(vendor), Some(kind), model] => {
                vendor == group.vendor
                    && kind == group.kind
                    && model.is_none_or(|model| model == group.model)
            }
            _ => self.name == group.kind,
        }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        check.require(
            "Name",
            !self.name.splitn(3, '/').any(str::is_empty),
            "name the device as \"type\", \"vendor/type\" or \"vendor/type/model\"",
        );
        if !(1..=MOST_DEVICES as u64).contains(&self.count) {
            check.field("Count").error(format!("`count` must be from 1 to {MOST_DEVICES}"));
        }
        if let Some(share) = self.share {
            let is_sound = share <= 1.0 && Share::of(share) >= Share::LEAST;
            check.require("Share", is_sound, "`share` must be from 0.001 to 1");
            check.require(
                "Share",
                self.count == 1,
                "`share` is a part of one device, so `count` must be 1",
            );
        }
        check.each("Constraints", &self.constraints, |rule, check| {
            rule.check(check);
            check_operator(rule.operator, check);
        });
        check.each("Affinities", &self.affinities, |rule, check| {
            rule.check(check);
            check_operator(rule.operator, check);
        });
    }
}

fn check_operator(operator: Operator, check: &mut Check<'_>) {
    if matches!(operator, Operator::DistinctHosts | Operator::DistinctProperty) {
        check.field("Operand").error(format!("`{operator}` does not apply to a device"));
    }
}
