//! Small maps of secrets under a path, as they are stored.

use crate::block::block;
use crate::job::Labels;
use crate::{Index, Namespace, Period, Sealed, Secret, Timestamp};

/// Identifies a variable within a region.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct VariableKey {
    /// Its namespace.
    pub namespace: Namespace,
    /// Its path there.
    pub path: String,
}

block! {
    /// A variable, whose items only a server with the root key can read.
    pub struct Variable {
        /// Identifies it.
        key "Key": VariableKey,
        /// Its items.
        items "Items": Sealed,
        /// The lock, while the variable is locked.
        lock "Lock": Option<VariableLock>,
        /// When it was made.
        create_time "CreateTime": Timestamp,
        /// When it last changed.
        modify_time "ModifyTime": Timestamp,
        /// The index at which it was created.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

/// A lock on a variable, which keeps all but its holder from changing it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct VariableLock {
    /// What its holder shows to renew or release it.
    pub id: Secret,
    /// How long it lasts without being renewed.
    pub ttl: Period,
    /// How long after the lock expires nobody can acquire it.
    pub delay: Period,
}

impl VariableLock {
    /// A lock with this id, TTL and delay.
    pub fn new(id: Secret, ttl: Period, delay: Period) -> Self {
        Self { id, ttl, delay }
    }
}

impl VariableKey {
    /// The key of the variable at `path` in `namespace`.
    pub fn new(namespace: impl Into<Namespace>, path: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), path: path.into() }
    }

    /// Why the path is not valid for a variable; `None` if it is valid.
    pub fn problem(&self) -> Option<String> {
        let path = self.path.as_str();
        if !(1..=128).contains(&path.len())
            || !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_~/".contains(&byte))
        {
            return Some(format!(
                "{path:?} cannot be a variable's path: use 1 to 128 letters, digits and `-_~/`"
            ));
        }
        match path.split('/').collect::<Vec<_>>()[..] {
            ["nomad", "jobs", ..] | ["nomad", "job-templates", _] => None,
            ["nomad", ..] => Some(format!(
                "the path {path:?} is reserved: under `nomad` there are only `nomad/jobs` and `nomad/job-templates/NAME`"
            )),
            _ => None,
        }
    }
}

impl Variable {
    /// The most that a variable's keys and values may have together.
    pub const MAX_BYTES: usize = 64 << 10;

    /// A warning about the keys of `items` that a template cannot name with a dot, if there are any.
    pub fn key_warning(items: &Labels) -> Option<String> {
        let is_plain = |key: &str| {
            !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        let odd: Vec<String> =
            items.keys().filter(|key| !is_plain(key)).map(|key| format!("{key:?}")).collect();
        Some(format!(
            "a template cannot name {} with a dot; write {{{{ index . {} }}}} there, or use only letters, digits and `_`",
            odd.join(", "),
            odd.first()?
        ))
    }
}

impl crate::Record for Variable {
    type Key = VariableKey;

    fn key(&self) -> VariableKey {
        self.key.clone()
    }
}
