//! Status words, which a later server may add to.

use std::fmt;

use drover_model::job::JobType;
use drover_model::{
    ClientStatus, DeploymentStatus, DesiredStatus, Eligibility, EvalStatus, JobStatus, NodeStatus,
    TaskPhase,
};

/// A status or a type in an answer: a `T`, or a word that this release does not know.
///
/// ```
/// use drover_api::{Word, model::NodeStatus};
///
/// let status: Word<NodeStatus> = drover_api::decode("asleep".into())?;
/// assert!(status != NodeStatus::Ready && status.known().is_none());
/// assert_eq!(status.to_string(), "asleep");
/// # Ok::<(), drover_api::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Word<T> {
    /// One that this release knows.
    Known(T),
    /// Any other, as the server wrote it.
    Unknown(String),
}

impl<T: Copy> Word<T> {
    /// The value, if this release knows the word.
    pub fn known(&self) -> Option<T> {
        match self {
            Self::Known(known) => Some(*known),
            Self::Unknown(_) => None,
        }
    }
}

impl<T: Default> Default for Word<T> {
    fn default() -> Self {
        Self::Known(T::default())
    }
}

impl<T: PartialEq> PartialEq<T> for Word<T> {
    fn eq(&self, other: &T) -> bool {
        matches!(self, Self::Known(known) if known == other)
    }
}

impl<T: fmt::Display> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(known) => known.fmt(f),
            Self::Unknown(word) => f.pad(word),
        }
    }
}

macro_rules! as_str {
    ($($type:ty)*) => {$(
        impl Word<$type> {
            /// The word as the server wrote it.
            pub fn as_str(&self) -> &str {
                match self {
                    Self::Known(known) => known.as_str(),
                    Self::Unknown(word) => word,
                }
            }
        }
    )*};
}

as_str!(
    ClientStatus DeploymentStatus DesiredStatus Eligibility EvalStatus JobStatus JobType NodeStatus
    TaskPhase
);

impl Word<DeploymentStatus> {
    /// Whether the deployment is still under way. One with an unknown status is taken to be.
    pub fn is_active(&self) -> bool {
        self.known().is_none_or(DeploymentStatus::is_active)
    }
}
