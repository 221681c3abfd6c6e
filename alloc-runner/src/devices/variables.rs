//! The variables that tell a task its devices, its shares and its counted resources.

use std::collections::BTreeMap;

use drover_model::job::Labels;
use drover_model::{Allocation, DeviceId, Share};

const IDS: &str = "DROVER_DEVICE_IDS_";
const SHARE: &str = "DROVER_DEVICE_SHARE_";
const CUSTOM: &str = "DROVER_CUSTOM_";

/// Whether Drover sets the variables of this kind, so that none is inherited from the agent.
pub(crate) fn is_built_in(name: &str) -> bool {
    [IDS, SHARE, CUSTOM].iter().any(|prefix| name.starts_with(prefix))
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        Err(format!("{name:?} cannot name a variable: use letters, digits and `_`"))
    } else if is_built_in(name) {
        Err(format!("Drover sets the variable {name} itself"))
    } else {
        Ok(())
    }
}

/// Those that follow from the allocation alone.
pub(super) fn built_in(alloc: &Allocation, task: &str) -> Labels {
    let mut shares: Vec<(DeviceId, Share)> = Vec::new();
    for held in alloc.devices_of(task) {
        for id in held.device_ids() {
            match shares.iter_mut().find(|(known, _)| *known == id) {
                Some((_, share)) => *share = *share + held.share,
                None => shares.push((id, held.share)),
            }
        }
    }
    let mut lists = BTreeMap::<String, Vec<String>>::new();
    let mut add = |prefix: &str, name: &str, value: String| {
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        lists.entry(format!("{prefix}{}", name.to_uppercase())).or_default().push(value);
    };
    for (device, share) in shares {
        add(IDS, &device.kind, device.id.to_string());
        add(SHARE, &device.kind, share.to_string());
    }
    for (name, count) in alloc.group().task(task).into_iter().flat_map(|it| &it.resources.custom) {
        add(CUSTOM, name, count.to_string());
    }
    lists.into_iter().map(|(name, list)| (name, list.join(","))).collect()
}
