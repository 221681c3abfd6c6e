//! Why a call has no answer.

use serde::{Deserialize, Serialize};

/// Why a call has no answer, in words for the person who made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    kind: ErrorKind,
    message: String,
}

/// The kind of a [`CallError`], which tells a caller whether to retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call is wrong, or does not suit the state of things.
    Invalid,
    /// What it names does not exist.
    NotFound,
    /// The caller may not make it.
    Denied,
    /// The other agent does not know it.
    Unsupported,
    /// Too much work is already queued. Nothing was done.
    Busy,
    /// The caller makes more calls than it is allowed. Nothing was done.
    Throttled,
    /// The region has no leader at present. A write may yet take effect.
    NoLeader,
    /// The agent that answers it cannot be reached. A write may have taken effect.
    Unreachable,
    /// The caller's certificate is that of a node which an operator has removed.
    Removed,
    /// The caller is a node that has work from another cluster.
    OtherCluster,
    /// The other agent has a problem of its own.
    #[serde(other)]
    Internal,
}

impl CallError {
    /// An error of `kind` that reads `message`.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::NotFound`].
    pub fn not_found(message: impl ToString) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// An error of kind [`ErrorKind::Denied`].
    pub fn denied(reason: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Denied, format!("Permission denied: {reason}"))
    }

    /// An error of kind [`ErrorKind::Unreachable`].
    pub fn unreachable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    /// An error of kind [`ErrorKind::Internal`].
    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Busy | ErrorKind::Throttled | ErrorKind::NoLeader | ErrorKind::Unreachable
        )
    }
}
