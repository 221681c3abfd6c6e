//! What a task needs in order to use its devices.

use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use drover_model::job::Labels;
use serde::{Deserialize, Serialize};

use super::variables;

/// A reservation is part of its allocation's record, which is written at each event.
const MAX_RESERVATION_BYTES: usize = 128 << 10;

/// What a task needs in order to use some devices. A driver without isolation gives it only `env`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceReservation {
    /// Its variables, which its job cannot change. Values that several reservations give to one
    /// variable are joined by commas.
    pub env: Labels,
    /// The node's files and folders that it sees, such as a vendor's libraries.
    pub mounts: Vec<DeviceMount>,
    /// The device files that it may open.
    pub files: Vec<DeviceFile>,
}

/// A file or a folder of the node that comes with a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceMount {
    /// Its absolute path on the node.
    pub host_path: PathBuf,
    /// Its absolute path in the task.
    pub task_path: PathBuf,
    /// Whether the task only reads it.
    pub read_only: bool,
}

/// A character or block device that a task may open, if the file's own mode lets its user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFile {
    /// Its absolute path on the node.
    pub host_path: PathBuf,
    /// Its absolute path in the task.
    pub task_path: PathBuf,
    /// What the task may do with it.
    pub access: DeviceAccess,
}

/// What a task may do with a device. `Display` gives the kernel's letters, such as `rw`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceAccess {
    /// Open it for reading.
    pub read: bool,
    /// Open it for writing.
    pub write: bool,
    /// Make another file for it.
    pub mknod: bool,
}

impl DeviceAccess {
    /// Only reading.
    pub const READ: Self = Self { read: true, write: false, mknod: false };
    /// Reading and writing.
    pub const READ_WRITE: Self = Self { write: true, ..Self::READ };
    /// Reading, writing and `mknod`.
    pub const ALL: Self = Self { mknod: true, ..Self::READ_WRITE };
}

impl std::fmt::Display for DeviceAccess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letters = [(self.read, "r"), (self.write, "w"), (self.mknod, "m")];
        letters.into_iter().filter(|&(is_on, _)| is_on).try_for_each(|(_, it)| f.write_str(it))
    }
}

impl DeviceFile {
    /// The file at `path`, to read and write at the same path in the task.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { host_path: path.clone(), task_path: path, access: DeviceAccess::READ_WRITE }
    }
}

pub(super) fn check_path(path: &Path) -> Result<(), String> {
    let is_text = path.to_str().is_some_and(|text| !text.contains('\0'));
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if is_text && path.is_absolute() && path.parent().is_some() && !climbs {
        return Ok(());
    }
    Err(format!("{path:?} must be an absolute path below `/`, in UTF-8 and without `..`"))
}

/// Says why `path` does not lead to a device now.
pub(super) fn check_device_file(path: &Path) -> Result<(), String> {
    match path.metadata().map(|found| found.file_type()) {
        Ok(kind) if kind.is_char_device() || kind.is_block_device() => Ok(()),
        Ok(_) => Err(format!("{} is not a device file", path.display())),
        Err(error) => Err(format!("cannot find {}: {error}", path.display())),
    }
}

impl DeviceReservation {
    /// Checks a provider's answer, before it is kept.
    pub(super) fn check(&self) -> Result<(), String> {
        let mut bytes = 0;
        for (name, value) in &self.env {
            variables::check_name(name)?;
            if value.contains('\0') {
                return Err(format!("the variable {name} holds a NUL byte"));
            }
            bytes += name.len() + value.len();
        }
        let mounts = self.mounts.iter().flat_map(|mount| [&mount.host_path, &mount.task_path]);
        for path in self.files.iter().flat_map(|it| [&it.host_path, &it.task_path]).chain(mounts) {
            check_path(path)?;
            bytes += path.as_os_str().len();
        }
        if let Some(file) = self.files.iter().find(|file| file.access.to_string().is_empty()) {
            return Err(format!("it gives no access to {}", file.host_path.display()));
        }
        match bytes {
            ..=MAX_RESERVATION_BYTES => Ok(()),
            _ => Err(format!("it holds {bytes} bytes; the limit is {MAX_RESERVATION_BYTES}")),
        }
    }

    /// Checks that all its paths are on the node now, and that no two go to one place. This blocks.
    pub(super) fn check_on_node(&self) -> Result<(), String> {
        self.files.iter().try_for_each(|file| check_device_file(&file.host_path))?;
        for DeviceMount { host_path, .. } in &self.mounts {
            let missing = |error| format!("cannot find {}: {error}", host_path.display());
            host_path.metadata().map_err(missing)?;
        }
        let mounts = self.mounts.iter().map(|mount| &mount.task_path);
        let mut places: Vec<_> = self.files.iter().map(|it| &it.task_path).chain(mounts).collect();
        places.sort();
        match places.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("two different things would be at {}", pair[0].display())),
            None => Ok(()),
        }
    }

    /// Adds the reservation of another `device` block. What both have is kept once.
    pub(super) fn merge(&mut self, other: &Self) {
        for (name, value) in &other.env {
            let list = self.env.entry(name.clone()).or_default();
            if list.is_empty() {
                list.clone_from(value);
            }
            for item in value.split(',').filter(|item| !item.is_empty()) {
                if !list.split(',').any(|known| known == item) {
                    list.extend([",", item]);
                }
            }
        }
        for mount in &other.mounts {
            let mut own = self.mounts.iter_mut();
            match own.find(|it| it.host_path == mount.host_path && it.task_path == mount.task_path)
            {
                Some(same) => same.read_only &= mount.read_only,
                None => self.mounts.push(mount.clone()),
            }
        }
        for file in &other.files {
            let mut own = self.files.iter_mut();
            match own.find(|it| it.host_path == file.host_path && it.task_path == file.task_path) {
                Some(DeviceFile { access, .. }) => {
                    access.read |= file.access.read;
                    access.write |= file.access.write;
                    access.mknod |= file.access.mknod;
                }
                None => self.files.push(file.clone()),
            }
        }
    }
}
