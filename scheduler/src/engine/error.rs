//! What an engine refuses.

use super::resource::MOST_DEVICES;
use super::{PlacementId, Resource};

/// Why an [`Engine`](super::Engine) has refused a call, which has then changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// A node of this name is there already.
    #[error("there is a node {0:?} already")]
    DuplicateNode(String),
    /// No node has this name.
    #[error("there is no node {0:?}")]
    UnknownNode(String),
    /// Work of this name still waits or runs.
    #[error("the work {0:?} still waits or runs; use another name, or `add_copies`")]
    DuplicateWork(String),
    /// No work of this name waits or runs.
    #[error("no work {0:?} waits or runs")]
    UnknownWork(String),
    /// The request is for no copies.
    #[error("the work {0:?} has a count of 0")]
    NoCopies(String),
    /// The work would have more than `u32::MAX` copies.
    #[error("the work {0:?} cannot have more than {max} copies", max = u32::MAX)]
    TooManyCopies(String),
    /// The node or the work has a share that cannot be.
    #[error(
        "{0:?} has a senseless share of {1}: work may take from 0.001 to 1 of a device, and nodes have whole ones"
    )]
    BadShare(String, Resource),
    /// The node or the work has too many devices of this kind.
    #[error("{0:?} has more than {MOST_DEVICES} of the device {1}")]
    TooManyDevices(String, Resource),
    /// The node has no device of this kind and number.
    #[error("the node {0:?} has no {1} number {2}")]
    UnknownDevice(String, Resource, u32),
    /// The work was cancelled, and its last copies are ending.
    #[error("the work {0:?} was cancelled, and keeps its name until its last copy is finished")]
    Cancelled(String),
    /// No quota has this name.
    #[error("there is no quota {0:?}")]
    UnknownQuota(String),
    /// Work that names the quota still waits or runs.
    #[error("the quota {0:?} cannot be removed while work names it")]
    QuotaInUse(String),
    /// The placement holds no room.
    #[error("placement {0} has been finished, evicted, lost with its node or rolled back")]
    UnknownPlacement(PlacementId),
    /// The state was saved by a later version.
    #[error("the state was saved in format {0}, by a later version of drover-scheduler")]
    Format(u32),
    /// The saved state contradicts itself.
    #[error("the saved state of the work {0:?} is damaged")]
    Damaged(String),
}
