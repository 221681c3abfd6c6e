//! Linux capabilities by name, and which of them an operator lets tasks add.

use std::collections::BTreeSet;

use rustix::thread::CapabilitySet;

use super::{DriverError, Settings};

/// Docker's usual ones, but for raw sockets.
#[cfg(feature = "docker")]
const USUAL: &str = "audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap setuid sys_chroot";

fn named(name: &str) -> Option<CapabilitySet> {
    match name.to_uppercase().trim_start_matches("CAP_") {
        "ALL" => Some(CapabilitySet::all().iter_names().map(|(_, one)| one).collect()),
        name => CapabilitySet::from_name(name),
    }
}

#[cfg(feature = "docker")]
pub(super) fn usual() -> CapabilitySet {
    USUAL.split(' ').filter_map(named).collect()
}

pub(super) fn read(settings: &mut Settings<'_>, key: &'static str) -> Option<CapabilitySet> {
    let names = settings.texts(key)?;
    if let Some(unknown) = names.iter().find(|name| named(name).is_none() && !name.contains("${")) {
        settings.refuse(key, &format!("holds {unknown:?}, which is no capability"));
    }
    Some(names.iter().filter_map(|name| named(name)).collect())
}

pub(super) fn names(set: CapabilitySet) -> BTreeSet<&'static str> {
    set.iter_names().map(|(name, _)| name).collect()
}

/// Names one of `needed` that this process lacks, as root in a container may.
pub(crate) fn require_of_agent(needed: CapabilitySet) -> Result<(), String> {
    let own = rustix::thread::capabilities(None).map_or(needed, |sets| sets.effective);
    match names(needed - own).first() {
        Some(name) => Err(format!("the agent lacks the capability {}", name.to_lowercase())),
        None => Ok(()),
    }
}

/// The capabilities that a task adds to its driver's defaults, and those that it drops.
#[derive(Clone, Copy)]
pub(super) struct Changes {
    added: CapabilitySet,
    dropped: CapabilitySet,
}

impl Changes {
    pub(super) fn read(settings: &mut Settings<'_>) -> Self {
        let [added, dropped] = ["cap_add", "cap_drop"]
            .map(|key| read(settings, key).unwrap_or(CapabilitySet::empty()));
        Self { added, dropped }
    }

    /// Refuses what is added and not `allowed`.
    pub(super) fn check(self, driver: &str, allowed: CapabilitySet) -> Result<(), DriverError> {
        let refused = Vec::from_iter(names(self.added - allowed)).join(", ").to_lowercase();
        if refused.is_empty() {
            return Ok(());
        }
        Err(DriverError::Fatal(format!(
            "`cap_add` of {refused} is not allowed on this node; its operator can add to \
             `allow_caps` for the {driver} plugin"
        )))
    }

    /// What the task gets where its driver gives `base`.
    pub(super) fn over(self, base: CapabilitySet, allowed: CapabilitySet) -> CapabilitySet {
        ((base - self.dropped) | self.added) & allowed
    }
}
