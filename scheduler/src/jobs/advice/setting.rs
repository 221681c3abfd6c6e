//! The settings of a group that advice may lower.

use drover_model::job::Group;
use drover_model::{Share, Shortfall};

/// Tasks are given by their position in the group, and `device` blocks by theirs in the task.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Setting {
    Cpu(usize),
    Cores(usize),
    Memory(usize),
    Disk,
    DeviceCount(usize, usize),
    /// In thousandths.
    DeviceShare(usize, usize),
    Custom(usize, String),
    /// 1 if there are any, and 0 once they are dynamic.
    StaticPorts,
}

fn thousandths(share: Share) -> u64 {
    (share.millionths() / 1000).into()
}

impl Setting {
    /// All that can be lowered, the least welcome change first. Of an amount, that is the largest task's.
    pub(super) fn all_of(group: &Group) -> Vec<Self> {
        let largest = |of: &dyn Fn(usize) -> Self| {
            (0..group.tasks.len()).rev().map(of).max_by_key(|setting| setting.get(group))
        };
        let mut all = Vec::new();
        for (task, resources) in group.tasks.iter().map(|task| &task.resources).enumerate() {
            all.extend(resources.devices.iter().enumerate().map(|(at, block)| match block.share {
                Some(_) => Self::DeviceShare(task, at),
                None => Self::DeviceCount(task, at),
            }));
        }
        for (name, _) in group.custom_demand() {
            all.extend(largest(&|task| Self::Custom(task, name.to_owned())));
        }
        all.extend([Self::Cores, Self::Cpu, Self::Memory].iter().filter_map(|of| largest(of)));
        all.extend([Self::Disk, Self::StaticPorts]);
        all.retain(|setting| setting.get(group) > setting.least(group));
        all
    }

    pub(super) fn get(&self, group: &Group) -> u64 {
        let of = |task: &usize| &group.tasks[*task].resources;
        match self {
            Self::Cpu(task) => of(task).cpu_mhz.into(),
            Self::Cores(task) => of(task).cores.into(),
            Self::Memory(task) => of(task).memory_mb.into(),
            Self::Disk => group.ephemeral_disk.size_mb.into(),
            Self::DeviceCount(task, at) => of(task).devices[*at].count,
            Self::DeviceShare(task, at) => thousandths(of(task).devices[*at].share_of_each()),
            Self::Custom(task, name) => of(task).custom.get(name).copied().unwrap_or(0).into(),
            Self::StaticPorts => group.ports().any(|(_, port)| port.value != 0).into(),
        }
    }

    /// The lowest value that a job may have.
    pub(super) fn least(&self, group: &Group) -> u64 {
        match self {
            Self::Memory(_) => 10,
            Self::Disk => {
                let logs = group.tasks.iter().map(|task| &task.logs);
                let sizes = logs.map(|it| u64::from(it.max_files) * u64::from(it.max_file_size_mb));
                sizes.fold(10, |least, size| least.max(size + 1))
            }
            Self::StaticPorts => 0,
            _ => 1,
        }
    }

    /// Lowers it to `value`.
    pub(super) fn set(&self, group: &mut Group, value: u64) {
        let tasks = &mut group.tasks;
        match self {
            Self::Cpu(task) => tasks[*task].resources.cpu_mhz = value as u32,
            Self::Cores(task) => tasks[*task].resources.cores = value as u16,
            Self::Memory(task) => tasks[*task].resources.memory_mb = value as u32,
            Self::Disk => group.ephemeral_disk.size_mb = value as u32,
            Self::DeviceCount(task, at) => tasks[*task].resources.devices[*at].count = value,
            Self::DeviceShare(task, at) => {
                tasks[*task].resources.devices[*at].share = Some(value as f64 / 1000.0);
            }
            Self::Custom(task, name) => {
                tasks[*task].resources.custom.insert(name.clone(), value as u32);
            }
            Self::StaticPorts => {
                let of_tasks = tasks.iter_mut().flat_map(|task| &mut task.resources.networks);
                for network in group.networks.iter_mut().chain(of_tasks) {
                    network.dynamic_ports.append(&mut network.static_ports);
                    for port in &mut network.dynamic_ports {
                        port.value = 0;
                        port.ignore_collision = false;
                    }
                }
            }
        }
    }

    /// By how much it must be lowered to get around `shortfall`, if it has to do with that.
    pub(super) fn excess(&self, group: &Group, shortfall: &Shortfall) -> Option<u64> {
        let device = |task: &usize, at: &usize| &group.tasks[*task].resources.devices[*at].name;
        match (self, shortfall) {
            (Self::StaticPorts, Shortfall::Port { .. }) => Some(1),
            (Self::DeviceShare(task, at), Shortfall::Share { device: name, wanted, free }) => {
                (name == device(task, at)).then(|| thousandths(*wanted) - thousandths(*free))
            }
            (_, Shortfall::Amount { resource, wanted, free, .. }) => {
                let name = match self {
                    Self::Cpu(_) => "cpu",
                    Self::Cores(_) => "cores",
                    Self::Memory(_) => "memory",
                    Self::Disk => "disk",
                    Self::DeviceCount(task, at) => device(task, at),
                    Self::Custom(_, name) => name,
                    Self::DeviceShare(..) | Self::StaticPorts => return None,
                };
                (name == resource).then(|| wanted.saturating_sub(*free))
            }
            _ => None,
        }
    }

    /// How an operator is told to give it `value`.
    pub(super) fn describe(&self, group: &Group, value: u64) -> String {
        let device = |task: &usize, at: &usize| &group.tasks[*task].resources.devices[*at].name;
        let (task, text) = match self {
            Self::Cpu(task) => (task, format!("cpu = {value}")),
            Self::Cores(task) => (task, format!("cores = {value}")),
            Self::Memory(task) => (task, format!("memory = {value}")),
            Self::Disk => return format!("an ephemeral_disk of size = {value}"),
            Self::DeviceCount(task, at) => {
                (task, format!("count = {value} of device {:?}", device(task, at)))
            }
            Self::DeviceShare(task, at) => {
                let share = value as f64 / 1000.0;
                (task, format!("share = {share} of device {:?}", device(task, at)))
            }
            Self::Custom(task, name) => (task, format!("{name} = {value}")),
            Self::StaticPorts => return "no static port".to_owned(),
        };
        match &group.tasks[..] {
            [_] => text,
            tasks => format!("{text} in task {:?}", tasks[*task].name),
        }
    }
}
