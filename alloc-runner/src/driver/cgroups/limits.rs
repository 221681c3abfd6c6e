//! What a task is held to, and the files that say so under either version of cgroups.

use std::fs;
use std::io;
use std::path::Path;

use super::devices::{self, Device};
use super::hierarchy::{Controller, Parent, Version};
use super::set;
use crate::TaskSpec;

#[derive(Clone, Debug)]
pub(in crate::driver) enum Limit {
    /// In bytes.
    Memory {
        reserved: u64,
        most: Option<u64>,
    },
    CpuShares(u64),
    /// As the kernel numbers them.
    Processors(Vec<usize>),
    /// Threads count too.
    Processes(u64),
    Devices(Vec<Device>),
    /// No limit, but under version 1 a cgroup of the task's own in that controller's tree.
    Unlimited(Controller),
}

impl Limit {
    /// Those that come from the task's `resources`.
    pub(in crate::driver) fn of_resources(spec: &TaskSpec) -> Vec<Self> {
        let (reserved, most) = spec.memory_bytes();
        let mut limits = vec![Self::Memory { reserved, most }, Self::CpuShares(spec.cpu_shares())];
        limits.extend(Some(spec.processors()).filter(|own| !own.is_empty()).map(Self::Processors));
        limits
    }

    pub(super) fn controller(&self) -> Controller {
        match self {
            Self::Memory { .. } => Controller::Memory,
            Self::CpuShares(_) => Controller::Cpu,
            Self::Processors(_) => Controller::Cpuset,
            Self::Processes(_) => Controller::Pids,
            Self::Devices(_) => Controller::Devices,
            Self::Unlimited(controller) => *controller,
        }
    }

    /// Sets it on `cgroup`, which is a child of `parent`.
    pub(super) fn apply(&self, parent: &Parent, cgroup: &Path) -> io::Result<()> {
        if parent.version == Version::V2 && !matches!(self, Self::Devices(_) | Self::Unlimited(_)) {
            enable(parent, self.controller())?;
        }
        match (self, parent.version) {
            (&Self::Memory { reserved, most }, Version::V1) => {
                let _may_lack_swap = set(cgroup, "memory.swappiness", 0);
                set(cgroup, "memory.soft_limit_in_bytes", reserved)?;
                most.map_or(Ok(()), |most| set(cgroup, "memory.limit_in_bytes", most))
            }
            (&Self::Memory { reserved, most }, Version::V2) => {
                let _may_lack_swap = set(cgroup, "memory.swap.max", 0);
                set(cgroup, "memory.low", if most == Some(reserved) { 0 } else { reserved })?;
                most.map_or(Ok(()), |most| set(cgroup, "memory.max", most))
            }
            (Self::CpuShares(shares), Version::V1) => set(cgroup, "cpu.shares", shares),
            (Self::CpuShares(shares), Version::V2) => {
                set(cgroup, "cpu.weight", 1 + (shares - 2) * 9999 / 262_142)
            }
            (Self::Processors(numbers), version) => {
                if version == Version::V1 {
                    inherit_cpuset(parent, cgroup)?;
                }
                let numbers: Vec<_> = numbers.iter().map(usize::to_string).collect();
                set(cgroup, "cpuset.cpus", numbers.join(","))
            }
            (Self::Processes(most), _) => set(cgroup, "pids.max", most),
            (Self::Devices(allowed), Version::V1) => devices::write_rules(cgroup, allowed),
            (Self::Devices(allowed), Version::V2) => devices::attach_program(cgroup, allowed),
            (Self::Unlimited(Controller::Cpuset), Version::V1) => inherit_cpuset(parent, cgroup),
            (Self::Unlimited(_), _) => Ok(()),
        }
    }
}

/// Under version 2 a cgroup has only the controllers that all above it hand down.
fn enable(parent: &Parent, controller: Controller) -> io::Result<()> {
    const FILE: &str = "cgroup.subtree_control";
    for dir in parent.lineage() {
        let enabled = fs::read_to_string(dir.join(FILE)).unwrap_or_default();
        if !enabled.split_whitespace().any(|name| name == controller.name()) {
            set(dir, FILE, format!("+{}", controller.name()))?;
        }
    }
    Ok(())
}

/// Under version 1 a new cpuset is empty, and takes no process until it is filled.
fn inherit_cpuset(parent: &Parent, cgroup: &Path) -> io::Result<()> {
    for file in ["cpuset.cpus", "cpuset.mems"] {
        let mut above = String::new();
        for dir in parent.lineage().into_iter().chain([cgroup]) {
            match fs::read_to_string(dir.join(file))?.trim() {
                "" => set(dir, file, &above)?,
                own => above = own.to_owned(),
            }
        }
    }
    Ok(())
}
