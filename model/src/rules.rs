//! Versioned command behaviour, which keeps replicas of different releases in agreement.

use serde::{Deserialize, Serialize};

/// The release whose behaviour a command gets.
///
/// Where a release changes what an existing command does, it keeps the old way for the old rules.
/// A leader asks for rules that all its replicas know, and an old log is replayed as it was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rules {
    /// The behaviour of release 0.1.
    #[serde(rename = "0.1")]
    V0_1,
    /// The behaviour of release 0.2.
    #[serde(rename = "0.2")]
    V0_2,
}

impl Rules {
    /// The behaviour of this release.
    pub const LATEST: Self = Self::V0_2;
}
