//! What counts against a quota, and whether a change stays within it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::job::{Group, Resources};
use crate::{QuotaResources, Share, Variable};

/// What a task counts as whose `memory_max` is unbounded, in MiB: 4 PiB.
const UNBOUNDED_MB: u64 = 1 << 32;

/// One thing that a quota can limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaDimension {
    /// Processor time, in MHz.
    Cpu,
    /// Whole cores.
    Cores,
    /// Memory that is set aside, in MiB.
    Memory,
    /// Memory that may be used, in MiB.
    MemoryMax,
    /// Variables, in bytes as they are stored.
    Variables,
    /// The devices of this name, in millionths.
    Device(String),
    /// This counted resource.
    Custom(String),
}

impl QuotaDimension {
    /// `amount` in the unit that a quota's file has: variables in MiB, and devices whole.
    pub fn in_units(&self, amount: u64) -> f64 {
        amount as f64 / self.scale() as f64
    }

    fn scale(&self) -> u64 {
        match self {
            Self::Variables => 1 << 20,
            Self::Device(_) => Share::WHOLE.millionths().into(),
            Self::Cpu | Self::Cores | Self::Memory | Self::MemoryMax | Self::Custom(_) => 1,
        }
    }
}

/// What a quota's file calls it.
impl fmt::Display for QuotaDimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cores => f.write_str("cores"),
            Self::Memory => f.write_str("memory"),
            Self::MemoryMax => f.write_str("memory_max"),
            Self::Variables => f.write_str("variables"),
            Self::Device(name) => write!(f, "device {name}"),
            Self::Custom(name) => write!(f, "custom {name}"),
        }
    }
}

/// What some allocations and variables count for against a quota.
///
/// An allocation counts for what its group asks, so that it is the same on every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaUsage(BTreeMap<QuotaDimension, u64>);

impl QuotaUsage {
    /// What one allocation of `group` counts for.
    pub fn of_group(group: &Group) -> Self {
        let hard_limit = |task: &Resources| {
            let most = u64::try_from(task.memory_max_mb).unwrap_or(UNBOUNDED_MB).min(UNBOUNDED_MB);
            most.max(task.memory_mb.into()) + u64::from(task.secrets_mb)
        };
        let demand = group.demand();
        let mut usage = Self::default();
        usage.count(QuotaDimension::Cpu, demand.cpu_mhz);
        usage.count(QuotaDimension::Memory, demand.memory_mb);
        usage.count(QuotaDimension::MemoryMax, group.peak(hard_limit, u64::max));
        for task in &group.tasks {
            usage.count(QuotaDimension::Cores, task.resources.cores.into());
        }
        for (_, device) in group.devices() {
            let amount = device.count.saturating_mul(device.share_of_each().millionths().into());
            usage.count(QuotaDimension::Device(device.name.clone()), amount);
        }
        for (name, count) in group.custom_demand() {
            usage.count(QuotaDimension::Custom(name.to_owned()), count);
        }
        usage
    }

    /// What `variable` counts for.
    pub fn of_variable(variable: &Variable) -> Self {
        let mut usage = Self::default();
        usage.count(QuotaDimension::Variables, variable.items.bytes.len() as u64);
        usage
    }

    /// How much counts against a limit on `dimension`. For a device, that is every request that
    /// could be met with such a device.
    pub fn get(&self, dimension: &QuotaDimension) -> u64 {
        let QuotaDimension::Device(limited) = dimension else {
            return self.0.get(dimension).copied().unwrap_or(0);
        };
        let amounts = self.0.iter().filter_map(|(held, &amount)| {
            matches!(held, QuotaDimension::Device(asked) if overlap(asked, limited))
                .then_some(amount)
        });
        amounts.fold(0, u64::saturating_add)
    }

    fn count(&mut self, dimension: QuotaDimension, amount: u64) {
        if amount > 0 {
            let held = self.0.entry(dimension).or_default();
            *held = held.saturating_add(amount);
        }
    }
}

/// Whether one device could have both names.
fn overlap(one: &str, other: &str) -> bool {
    fn parts(name: &str) -> [Option<&str>; 3] {
        let mut parts = name.splitn(3, '/');
        match [parts.next(), parts.next(), parts.next()] {
            [kind, None, _] => [None, kind, None],
            all => all,
        }
    }
    parts(one).into_iter().zip(parts(other)).all(|(a, b)| a.zip(b).is_none_or(|(a, b)| a == b))
}

impl AddAssign<&Self> for QuotaUsage {
    fn add_assign(&mut self, other: &Self) {
        other.0.iter().for_each(|(dimension, &amount)| self.count(dimension.clone(), amount));
    }
}

/// No amount falls below 0.
impl SubAssign<&Self> for QuotaUsage {
    fn sub_assign(&mut self, other: &Self) {
        self.0.retain(|dimension, held| {
            *held = held.saturating_sub(other.0.get(dimension).copied().unwrap_or(0));
            *held > 0
        });
    }
}

/// A limit that a change would exceed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaExcess {
    /// What is limited.
    pub dimension: QuotaDimension,
    /// How much would be in use.
    pub needed: u64,
    /// How much is allowed.
    pub limit: u64,
}

/// Such as `memory exhausted (3000 needed > 2500 limit)`.
impl fmt::Display for QuotaExcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dimension, needed, limit } = self;
        if *dimension == QuotaDimension::Variables {
            return write!(f, "{dimension} exhausted ({needed} bytes needed > {limit} limit)");
        }
        let [needed, limit] = [*needed, *limit].map(|amount| dimension.in_units(amount));
        write!(f, "{dimension} exhausted ({needed} needed > {limit} limit)")
    }
}

impl QuotaResources {
    /// All that it limits, each with the most that it allows.
    pub fn bounds(&self) -> impl Iterator<Item = (QuotaDimension, u64)> {
        let Self { cpu_mhz, cores, memory_mb, memory_max_mb, devices, custom, storage } = self;
        let amounts = [
            (QuotaDimension::Cpu, *cpu_mhz),
            (QuotaDimension::Cores, *cores),
            (QuotaDimension::Memory, *memory_mb),
            (QuotaDimension::MemoryMax, *memory_max_mb),
            (QuotaDimension::Variables, storage.variables_mb),
        ];
        let devices =
            devices.iter().map(|it| (QuotaDimension::Device(it.name.clone()), it.count.into()));
        let custom =
            custom.iter().map(|(name, &most)| (QuotaDimension::Custom(name.clone()), most.into()));
        let all = amounts.into_iter().filter(|&(_, most)| most != 0).chain(devices).chain(custom);
        all.map(|(dimension, most)| {
            let most = u64::try_from(most).unwrap_or(0).saturating_mul(dimension.scale());
            (dimension, most)
        })
    }

    /// The limits that are exceeded if, with `used` in use, one change frees `freed` and takes `taken`.
    ///
    /// To take no more than is freed is always allowed, so work can be updated under a lowered limit.
    pub fn exceeded_by(
        &self,
        used: &QuotaUsage,
        freed: &QuotaUsage,
        taken: &QuotaUsage,
    ) -> Vec<QuotaExcess> {
        let excess = |(dimension, limit)| {
            let growth = taken.get(&dimension).saturating_sub(freed.get(&dimension));
            let needed = used.get(&dimension).saturating_add(growth);
            (growth > 0 && needed > limit).then_some(QuotaExcess { dimension, needed, limit })
        };
        self.bounds().filter_map(excess).collect()
    }
}
