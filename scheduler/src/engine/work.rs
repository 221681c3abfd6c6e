//! Work, what it asks for, and its copies.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::devices::Device;
use super::queue::Turn;
use super::{Amount, Amounts, Resource};

/// What a piece of work asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Request {
    pub(super) amounts: Amounts,
    pub(super) count: u32,
    priority: u16,
    pub(super) not_before: Option<SystemTime>,
    #[serde(default)]
    pub(super) quota: Option<SmolStr>,
}

impl Request {
    /// One copy, which takes these amounts from its node.
    pub fn new(amounts: impl IntoIterator<Item = Amount>) -> Self {
        Self {
            amounts: Amounts::from_iter(amounts),
            count: 1,
            priority: 0,
            not_before: None,
            quota: None,
        }
    }

    /// So many copies. Each is placed as soon as it fits, whether or not the others do.
    pub fn count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    /// Work of a higher priority is tried first, and among equals the older. The default is 0.
    pub fn priority(self, priority: u16) -> Self {
        Self { priority, ..self }
    }

    /// Its copies count against this [quota](super::Engine::set_quota).
    pub fn quota(self, name: &str) -> Self {
        Self { quota: Some(name.into()), ..self }
    }

    /// No copy is placed by a round before this time.
    pub fn not_before(self, time: SystemTime) -> Self {
        // serde cannot write an earlier one.
        Self { not_before: Some(time.max(SystemTime::UNIX_EPOCH)), ..self }
    }
}

/// Your value `W`, to which it dereferences, with the name and the request that it was submitted with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Work<W> {
    name: SmolStr,
    /// Rises with each submission.
    pub(super) serial: u64,
    value: W,
    pub(super) request: Request,
}

impl<W> Work<W> {
    pub(super) fn new(name: &str, serial: u64, value: W, request: Request) -> Self {
        Self { name: name.into(), serial, value, request }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its [priority](Request::priority).
    pub fn priority(&self) -> u16 {
        self.request.priority
    }

    /// How much of `resource` each copy takes.
    pub fn wants(&self, resource: &Resource) -> u64 {
        self.request.amounts.get(resource)
    }

    pub(super) fn turn(&self) -> Turn {
        (Reverse(self.priority()), self.serial)
    }
}

impl<W> Deref for Work<W> {
    type Target = W;

    fn deref(&self) -> &W {
        &self.value
    }
}

/// Which copies of a piece of work wait, and which run.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Copies<W> {
    pub(super) work: Arc<Work<W>>,
    /// The indexes of those that have never been placed.
    pub(super) fresh: Range<u32>,
    /// The indexes of those that wait to be placed again.
    pub(super) again: BTreeSet<u32>,
    #[serde(skip)]
    pub(super) running: BTreeSet<PlacementId>,
    pub(super) is_cancelled: bool,
}

impl<W> Copies<W> {
    pub(super) fn new(work: Arc<Work<W>>) -> Self {
        let (again, running) = Default::default();
        Self { fresh: 0..work.request.count, work, again, running, is_cancelled: false }
    }

    pub(super) fn waiting(&self) -> u32 {
        (self.fresh.len() + self.again.len()) as u32
    }

    pub(super) fn take_index(&mut self) -> Option<u32> {
        self.again.pop_first().or_else(|| self.fresh.next())
    }

    pub(super) fn cancel(&mut self) {
        self.fresh.end = self.fresh.start;
        self.again.clear();
        self.is_cancelled = true;
    }
}

impl<W> Clone for Copies<W> {
    fn clone(&self) -> Self {
        let Self { work, fresh, again, running, is_cancelled } = self;
        let work = Arc::clone(work);
        Self {
            work,
            fresh: fresh.clone(),
            again: again.clone(),
            running: running.clone(),
            is_cancelled: *is_cancelled,
        }
    }
}

/// Names one placement. A copy that is placed again gets a new one, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PlacementId(pub(super) u64);

impl fmt::Display for PlacementId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One copy of a piece of work on a node. It is cheap to clone, and may be sent to another thread.
///
/// `Display` gives `nightly[2] on m1`.
#[derive(Debug)]
pub struct Placement<N, W> {
    pub(super) id: PlacementId,
    pub(super) work: Arc<Work<W>>,
    pub(super) index: u32,
    pub(super) node_name: SmolStr,
    pub(super) node: Arc<N>,
    pub(super) devices: Box<[Device]>,
    pub(super) time: SystemTime,
}

impl<N, W> Placement<N, W> {
    /// What to [finish](super::Engine::finish) it by.
    pub fn id(&self) -> PlacementId {
        self.id
    }

    /// The work.
    pub fn work(&self) -> &Work<W> {
        &self.work
    }

    /// Which copy it is, from 0.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its node, as that was when it was placed or loaded.
    pub fn node(&self) -> &N {
        &self.node
    }

    /// The name of its node.
    pub fn node_name(&self) -> &str {
        &self.node_name
    }

    /// The numbers of its devices of this kind, among its node's.
    pub fn devices<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = u32> {
        self.devices.iter().filter(move |it| it.resource == *resource).map(|it| it.number)
    }

    /// The time of the round that placed it.
    pub fn time(&self) -> SystemTime {
        self.time
    }
}

impl<N, W> Clone for Placement<N, W> {
    fn clone(&self) -> Self {
        let work = Arc::clone(&self.work);
        let devices = self.devices.clone();
        Self {
            work,
            node: Arc::clone(&self.node),
            node_name: self.node_name.clone(),
            devices,
            ..*self
        }
    }
}

impl<N, W> fmt::Display for Placement<N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] on {}", self.work.name, self.index, self.node_name)
    }
}
