//! Ruling nodes out.

use drover_model::Shortfall;
use smol_str::SmolStr;

use super::{Ask, Candidate, Key};

/// Rules nodes out before they are scored. A rejection appears in the plan's explanation.
///
/// Results are cached, so they must depend only on the [`Candidate`].
///
/// ```
/// # use drover_scheduler::{Candidate, Filter, Rejection, Scheduler};
/// struct MainsPower;
/// impl Filter for MainsPower {
///     fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
///         match candidate.node().meta.get("power").map(String::as_str) {
///             Some("battery") => Err(Rejection::unsuitable("mains power")),
///             _ => Ok(()),
///         }
///     }
/// }
/// let builder = Scheduler::builder().filter("mains-power", MainsPower);
/// ```
pub trait Filter: Send + Sync {
    /// Whether the allocation may go on this node.
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection>;

    /// Whether `check` looks at what runs on the node. If not, it is asked again only when the
    /// node itself changes, and it is shown an empty node.
    fn depends_on_usage(&self) -> bool {
        false
    }

    /// Adds to `key` all that `check` reads of `ask`, on a node with no allocations of the job.
    ///
    /// The default is always right, and costs each new job a pass over the cluster.
    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        key.add_identity(ask);
    }

    /// All that the node lacks, with amounts. Asked of filters that depend on usage.
    fn shortfalls(&self, _candidate: &Candidate<'_>) -> Vec<Shortfall> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The node is outside the job's scope. `place` completes "3 are ...", as in `in other pools`.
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

    /// The node has too little of `resource`. Evicting other allocations may help.
    pub fn exhausted(resource: impl AsRef<str>) -> Self {
        Self { verdict: RejectionKind::Exhausted, reason: SmolStr::new(resource), found: None }
    }

    /// Adds the value that the node really has.
    #[must_use]
    pub fn found(self, value: impl AsRef<str>) -> Self {
        Self { found: Some(SmolStr::new(value)), ..self }
    }

    pub(crate) fn evicts(&self) -> bool {
        matches!(self.verdict, RejectionKind::Outside | RejectionKind::Unsuitable)
    }
}
