//! The setting `allowed_modes`: which isolation an operator lets tasks give up.

use std::collections::BTreeMap;

use super::{DriverError, Settings};

/// A value may be a whole seccomp profile.
const SHOWN_CHARACTERS: usize = 100;

/// A key of a task's `config` that can give up isolation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mode {
    pub(super) key: &'static str,
    /// Its list in `allowed_modes`.
    pub(super) list: &'static str,
    /// The values that need no permission.
    pub(super) safe: &'static [&'static str],
    /// What else the list may name without a `*`; anything if this is empty.
    pub(super) loose: &'static [&'static str],
}

#[derive(Clone, Debug, Default)]
pub(super) struct AllowedModes(BTreeMap<&'static str, Vec<String>>);

impl AllowedModes {
    pub(super) fn read(settings: &mut Settings<'_>, modes: &[Mode]) -> Self {
        let lists = settings.block("allowed_modes", |block| {
            modes.iter().map(|mode| (mode.list, mode.read_list(block))).collect()
        });
        Self(lists.unwrap_or_default())
    }

    /// Refuses `value` unless it is safe or listed. `container` stands for any `container:NAME`.
    pub(super) fn check(&self, driver: &str, mode: Mode, value: &str) -> Result<(), DriverError> {
        let word = if value.starts_with("container:") { "container" } else { value };
        let mut listed = self.0.get(mode.list).into_iter().flatten();
        if mode.safe.contains(&value)
            || listed.any(|entry| entry == word || drover_model::fits_wildcards(entry, value))
        {
            return Ok(());
        }
        let Mode { key, list, .. } = mode;
        let [value, word] =
            [value, word].map(|text| text.chars().take(SHOWN_CHARACTERS).collect::<String>());
        Err(DriverError::Fatal(format!(
            "`{key}` {value:?} is not allowed on this node; its operator can set \
             `allowed_modes {{ {list} = [{word:?}] }}` for the {driver} plugin"
        )))
    }
}

impl Mode {
    fn read_list(&self, block: &mut Settings<'_>) -> Vec<String> {
        let entries = block.texts(self.list).unwrap_or_default();
        let is_known = |entry: &str| {
            let word = entry.split(':').next().unwrap_or_default();
            self.loose.is_empty()
                || entry.is_empty()
                || entry.contains('*')
                || self.safe.contains(&word)
                || self.loose.contains(&word)
        };
        if let Some(unknown) = entries.iter().find(|entry| !is_known(entry)) {
            let problem = format!("holds {unknown:?}; it takes {}", self.loose.join(", "));
            block.refuse(self.list, &problem);
        }
        entries
    }
}
