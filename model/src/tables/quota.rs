//! Limits on what the namespaces that name them may use.

use std::collections::BTreeSet;

use super::{Managed, Operation, Record};
use crate::acl::{Capability, Permission, Scope};
use crate::block::block;
use crate::{Counts, CountsError, Index, check_counts};

const MOST_REGIONS: usize = 64;
const MOST_DEVICES: usize = 64;
const LONGEST_NAME: usize = 256;

block! {
    /// Limits on what the namespaces that name it may use together.
    pub struct QuotaSpec {
        /// Names it.
        name "Name": String,
        /// What it is for.
        description "Description": String,
        /// One for each region. In any other region it limits nothing.
        limits "Limits": Vec<QuotaLimit>,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

block! {
    /// What a quota allows in one region.
    pub struct QuotaLimit {
        /// The region.
        region "Region": String,
        /// What it allows there.
        resources "RegionLimit": QuotaResources,
    }
}

block! {
    /// The amounts of a [`QuotaLimit`]. As on Nomad, 0 is no limit and a negative one allows nothing.
    pub struct QuotaResources {
        /// The tasks' `cpu`, in MHz.
        cpu_mhz "CPU": i64,
        /// Their `cores`.
        cores "Cores": i64,
        /// Their `memory`, in MiB.
        memory_mb "MemoryMB": i64,
        /// Their `memory_max`, or their `memory` where that is not set, in MiB.
        memory_max_mb "MemoryMaxMB": i64,
        /// Their devices. Here a count of 0 allows none.
        devices "Devices": Vec<QuotaDevice>,
        /// Their counted resources. Here too 0 allows none.
        custom "Custom" if set: Counts,
        /// What is stored.
        storage "Storage": QuotaStorage,
    }
}

block! {
    /// A limit on one kind of device.
    pub struct QuotaDevice {
        /// A type, `vendor/type` or `vendor/type/model`.
        name "Name": String,
        /// How many. A share counts as its part of one.
        count "Count": u32,
    }
}

block! {
    /// Limits on what is stored.
    pub struct QuotaStorage {
        /// The size of all variables, in MiB. 0 is no limit, and a negative one allows none.
        variables_mb "VariablesMB": i64,
    }
}

/// What is wrong with a [`QuotaSpec`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says it all")]
pub enum QuotaError {
    #[error("a quota has {0} limits; the most is {MOST_REGIONS}")]
    TooManyRegions(usize),
    #[error("each limit of a quota needs a region, of at most {LONGEST_NAME} bytes")]
    BadRegion,
    #[error("a quota has two limits for region {0:?}")]
    RegionTwice(String),
    #[error("a quota's limit has {0} devices; the most is {MOST_DEVICES}")]
    TooManyDevices(usize),
    #[error(
        "name a quota's device as \"type\", \"vendor/type\" or \"vendor/type/model\", in at most {LONGEST_NAME} bytes"
    )]
    BadDevice,
    #[error("a quota's limit has the device {0:?} twice")]
    DeviceTwice(String),
    #[error(transparent)]
    Counts(#[from] CountsError),
}

impl QuotaSpec {
    /// The quota `name`, which allows `resources` in `region`.
    pub fn new(name: &str, region: &str, resources: QuotaResources) -> Self {
        let limits = vec![QuotaLimit { region: region.into(), resources }];
        Self { name: name.into(), limits, ..Self::default() }
    }

    /// Its limit in `region`, if it has one.
    pub fn limit_in(&self, region: &str) -> Option<&QuotaLimit> {
        self.limits.iter().find(|limit| limit.region == region)
    }

    /// Checks its limits.
    pub fn check(&self) -> Result<(), QuotaError> {
        if self.limits.len() > MOST_REGIONS {
            return Err(QuotaError::TooManyRegions(self.limits.len()));
        }
        let mut regions = BTreeSet::new();
        self.limits.iter().try_for_each(|QuotaLimit { region, resources }| {
            if !(1..=LONGEST_NAME).contains(&region.len()) {
                Err(QuotaError::BadRegion)
            } else if !regions.insert(region) {
                Err(QuotaError::RegionTwice(region.clone()))
            } else {
                resources.check()
            }
        })
    }
}

impl QuotaResources {
    fn check(&self) -> Result<(), QuotaError> {
        if self.devices.len() > MOST_DEVICES {
            return Err(QuotaError::TooManyDevices(self.devices.len()));
        }
        let mut names = BTreeSet::new();
        for QuotaDevice { name, .. } in &self.devices {
            if name.len() > LONGEST_NAME || name.splitn(3, '/').any(str::is_empty) {
                return Err(QuotaError::BadDevice);
            } else if !names.insert(name) {
                return Err(QuotaError::DeviceTwice(name.clone()));
            }
        }
        Ok(check_counts(&self.custom)?)
    }
}

impl Record for QuotaSpec {
    type Key = String;
    const IS_GLOBAL: bool = true;

    fn key(&self) -> String {
        self.name.clone()
    }
}

impl Managed for QuotaSpec {
    const NOUN: &str = "quota";
    const SINCE: [u64; 3] = [0, 2, 0];
    const EVENT_TOPIC: Option<&str> = None;

    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn permission(operation: Operation, name: &str) -> Permission {
        match operation {
            Operation::Read => Permission::ReadQuota(name.to_owned()),
            Operation::Put | Operation::Delete => {
                Permission::Over(Scope::Quotas, Capability::Write)
            }
        }
    }
}
