//! Why a node will not do.

use smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RejectionKind {
    Outside,
    Unsuitable,
    Unavailable,
    Exhausted,
}

/// Why a node will not do. Nodes that are rejected with the same words are counted together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub(crate) verdict: RejectionKind,
    pub(crate) reason: SmolStr,
    pub(crate) found: Option<SmolStr>,
}

impl Rejection {
    /// The node is outside the work's scope. `place` completes "3 are ...", as in `in other pools`.
    pub fn outside(place: impl AsRef<str>) -> Self {
        Self { verdict: RejectionKind::Outside, reason: SmolStr::new(place), found: None }
    }

    /// The node fails `rule`. A system job leaves such a node.
    pub fn unsuitable(rule: impl AsRef<str>) -> Self {
        Self { verdict: RejectionKind::Unsuitable, reason: SmolStr::new(rule), found: None }
    }

    /// The node fails `rule` for now. What already runs there stays.
    pub fn unavailable(rule: impl AsRef<str>) -> Self {
        Self { verdict: RejectionKind::Unavailable, reason: SmolStr::new(rule), found: None }
    }

    /// The node has too little of `resource`. Evicting other work may help.
    pub fn exhausted(resource: impl AsRef<str>) -> Self {
        Self { verdict: RejectionKind::Exhausted, reason: SmolStr::new(resource), found: None }
    }

    /// Adds the value that the node really has.
    #[must_use]
    pub fn found(self, value: impl AsRef<str>) -> Self {
        Self { found: Some(SmolStr::new(value)), ..self }
    }

    /// The rule, place or resource that it was made with.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn evicts(&self) -> bool {
        matches!(self.verdict, RejectionKind::Outside | RejectionKind::Unsuitable)
    }
}
