//! Resources that are only counted, such as licences.

use std::collections::BTreeMap;

/// So much of each counted resource, by name: what a task takes, or what a node or a pool has.
pub type Counts = BTreeMap<String, u32>;

const MOST_NAMES: usize = 64;
const LONGEST_NAME: usize = 64;
const BUILT_IN: [&str; 4] = ["cpu", "cores", "memory", "disk"];

/// What is wrong with some [`Counts`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CountsError {
    /// There are too many names.
    #[error("there are {0} custom resources; the limit is {MOST_NAMES}")]
    TooMany(usize),
    /// This name is empty, too long or has other characters.
    #[error(
        "{0:?} cannot name a custom resource: use 1 to {LONGEST_NAME} letters, digits, `_`, `-`, `.` and `/`"
    )]
    BadName(String),
    /// This name is that of a resource that Drover measures itself.
    #[error("{0:?} is built in, and cannot name a custom resource")]
    BuiltIn(String),
}

/// Checks the names in `counts`, and their number.
pub fn check_counts(counts: &Counts) -> Result<(), CountsError> {
    if counts.len() > MOST_NAMES {
        return Err(CountsError::TooMany(counts.len()));
    }
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-./".contains(it);
    counts.keys().try_for_each(|name| {
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            Err(CountsError::BadName(name.clone()))
        } else if BUILT_IN.contains(&name.as_str()) {
            Err(CountsError::BuiltIn(name.clone()))
        } else {
            Ok(())
        }
    })
}
