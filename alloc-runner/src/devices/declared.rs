//! The provider of the devices that a node's settings list.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use drover_model::{
    AssignedDevice, DeviceGroup, DeviceGroupStats, DeviceInstance, DeviceStats, StatValue,
    Statistic,
};

use super::reservation::{check_device_file, check_path};
use super::{
    DeviceFile, DeviceProvider, DeviceReservation, Inventory, ProviderError, inventory, variables,
};

/// A file may be behind links and folders that come and go with it, so it is looked for.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Devices of one model that an operator declares.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DeclaredGroup {
    /// Their name, ids and attributes.
    pub group: DeviceGroup,
    /// The variable that lists a task's ids, such as `CUDA_VISIBLE_DEVICES`.
    pub env: Option<String>,
    /// Each device's own files, by its id: for all of them, or for none.
    pub files: BTreeMap<String, Vec<PathBuf>>,
    /// The files that a task needs with any of them, such as `/dev/nvidiactl`.
    pub common_files: Vec<PathBuf>,
}

/// A [`DeviceProvider`] of fixed lists. A device is unhealthy while one of its files is missing.
#[derive(Clone, Debug)]
pub struct DeclaredDevices(Vec<DeclaredGroup>);

/// What is wrong with declared devices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeclarationError {
    /// They are too many, or cannot be told apart.
    #[error("{0}")]
    Inventory(String),
    /// A setting of one group is wrong.
    #[error("`{setting}` of the devices {group:?}: {cause}")]
    Setting {
        /// The group's name.
        group: String,
        /// The setting's name.
        setting: &'static str,
        /// What is wrong with it.
        cause: String,
    },
}

impl From<DeviceGroup> for DeclaredGroup {
    fn from(group: DeviceGroup) -> Self {
        Self { group, ..Self::default() }
    }
}

impl DeclaredGroup {
    fn check(&self) -> Result<(), DeclarationError> {
        let wrong = |setting| {
            move |cause| DeclarationError::Setting { group: self.group.name(), setting, cause }
        };
        let mut ids = self.group.instances.iter().map(|device| device.id.as_str());
        if self.group.instances.is_empty() {
            return Err(wrong("ids")("there must be at least one".into()));
        } else if let Some(id) = self.files.keys().find(|id| !ids.clone().any(|own| own == *id)) {
            return Err(wrong("files")(format!("{id:?} is not among the `ids`")));
        } else if !self.files.is_empty()
            && let Some(id) = ids.find(|id| !self.files.contains_key(*id))
        {
            return Err(wrong("files")(format!("{id:?} is left out; give it [] if it has none")));
        }
        self.env.iter().try_for_each(|name| variables::check_name(name)).map_err(wrong("env"))?;
        let is_needed = |name: &&String| {
            ["PATH", "HOME"].contains(&name.as_str()) || name.starts_with("NOMAD_")
        };
        if let Some(name) = self.env.iter().find(is_needed) {
            return Err(wrong("env")(format!("every task needs its own {name}")));
        }
        let mut own = self.files.values().flatten();
        own.try_for_each(|path| check_path(path)).map_err(wrong("files"))?;
        self.common_files.iter().try_for_each(|it| check_path(it)).map_err(wrong("common_files"))
    }

    fn files_of(&self, id: &str) -> impl Iterator<Item = &PathBuf> {
        self.files.get(id).into_iter().flatten().chain(&self.common_files)
    }

    /// The group with its devices' health as it is now.
    fn examined(&self) -> DeviceGroup {
        let mut group = self.group.clone();
        for device in &mut group.instances {
            let found = self.files_of(&device.id).try_for_each(|path| check_device_file(path));
            if let Err(cause) = found {
                device.healthy = false;
                device.health_description = cause;
            }
        }
        group
    }
}

impl DeclaredDevices {
    /// Checks the declarations. Their files need not be there yet.
    pub fn new(declared: Vec<DeclaredGroup>) -> Result<Self, DeclarationError> {
        let groups: Vec<_> = declared.iter().map(|declared| declared.group.clone()).collect();
        inventory::check(&groups).map_err(DeclarationError::Inventory)?;
        declared.iter().try_for_each(DeclaredGroup::check)?;
        Ok(Self(declared))
    }
}

#[async_trait]
impl DeviceProvider for DeclaredDevices {
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
        loop {
            inventory.report(self.0.iter().map(DeclaredGroup::examined).collect());
            if self.0.iter().all(|it| it.files.is_empty() && it.common_files.is_empty()) {
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
        let mut all = DeviceReservation::default();
        for wanted in devices.device_ids() {
            let has_it = |it: &&DeclaredGroup| {
                it.group.instances.iter().any(|device| it.group.id_of(device) == wanted)
            };
            let declared = self.0.iter().find(has_it);
            let declared = declared.ok_or_else(|| format!("{:?} is not declared", wanted.id))?;
            all.merge(&DeviceReservation {
                env: declared
                    .env
                    .iter()
                    .map(|name| (name.clone(), wanted.id.to_string()))
                    .collect(),
                mounts: Vec::new(),
                files: declared.files_of(&wanted.id).map(DeviceFile::new).collect(),
            });
        }
        Ok(all)
    }

    /// Their health is all that is known of them.
    async fn stats(&self) -> Result<Vec<DeviceGroupStats>, ProviderError> {
        let health = |device: &DeviceInstance| {
            let word = if device.healthy { "healthy" } else { "unhealthy" };
            let description = device.health_description.clone();
            let summary = Statistic { description, ..Statistic::new(StatValue::Text(word.into())) };
            Some(DeviceStats::new(summary))
        };
        Ok(self.0.iter().map(|it| DeviceGroupStats::of(&it.examined(), health)).collect())
    }

    fn id_variables(&self) -> Vec<String> {
        self.0.iter().filter_map(|declared| declared.env.clone()).collect()
    }
}
