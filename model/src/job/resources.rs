//! What a task takes from its node.

use super::check::Check;
use super::{Device, Network};
use crate::block::job_block;
use crate::{Counts, check_counts};

/// How many `device` blocks a task may have.
const MOST_DEVICE_BLOCKS: usize = 16;

job_block! {
    /// What a task takes from its node.
    pub struct Resources {
        /// Processor time, in MHz. It is 100 where neither this nor `cores` is set.
        cpu_mhz "CPU": u32,
        /// Whole cores that no other task may use, in place of `cpu_mhz`.
        cores "Cores": u16,
        /// Memory that is set aside, in MiB.
        memory_mb "MemoryMB": u32 = 300,
        /// Memory that it may use where oversubscription is on: 0 for no more, -1 for any.
        memory_max_mb "MemoryMaxMB": i64,
        /// The size of its `secrets` folder, in MiB, which counts as memory.
        secrets_mb "SecretsMB": u32,
        /// Retired: a group has the disk.
        disk_mb "DiskMB": u32,
        /// Retired.
        iops "IOPS": u32,
        /// The older place for ports, which are then this task's alone.
        networks "Networks": Vec<Network>,
        /// Devices, such as GPUs.
        devices "Devices": Vec<Device>,
        /// How its cores lie among NUMA nodes.
        numa "NUMA": Option<Numa>,
        /// How much it takes of things that its node or its node's pool counts, such as licences.
        custom "Custom" if set: Counts,
    }
}

job_block! {
    /// How a task's cores lie among NUMA nodes.
    pub struct Numa {
        /// `none`, `prefer` or `require`: whether the cores must be on one NUMA node.
        affinity "Affinity": String = "none".into(),
        /// The devices that must be on the same NUMA node as the cores.
        devices "Devices": Vec<String>,
    }
}

impl Resources {
    pub(super) fn fill_defaults(&mut self) {
        if self.cpu_mhz == 0 && self.cores == 0 {
            self.cpu_mhz = 100;
        }
    }

    pub(super) fn check(&self, check: &mut Check<'_>) {
        check.require(
            "Cores",
            self.cores == 0 || self.cpu_mhz == 0,
            "set `cpu` or `cores`, not both",
        );
        check.require("MemoryMB", self.memory_mb >= 10, "`memory` must be at least 10");
        let least = self.memory_mb;
        let most = self.memory_max_mb;
        if !matches!(most, 0 | -1) && most < i64::from(least) {
            check
                .field("MemoryMaxMB")
                .error(format!("`memory_max` ({most}) cannot be less than `memory` ({least})"));
        }
        check.require(
            "DiskMB",
            self.disk_mb == 0,
            "a task has no `disk`; set the group's `ephemeral_disk`",
        );
        if self.devices.len() > MOST_DEVICE_BLOCKS {
            let message = format!("a task can have at most {MOST_DEVICE_BLOCKS} `device` blocks");
            check.field("Devices").error(message);
        }
        check.each("Devices", &self.devices, Device::check);
        if let Err(problem) = check_counts(&self.custom) {
            check.field("Custom").error(problem.to_string());
        }
    }
}
