//! The deadlines of the allocations that must not run on while their node is out of touch.
//!
//! The leader gives a node up `ttl + grace` after it received its last heartbeat, and replaces such
//! an allocation `stop_on_client_after` later. The node counts from when it sent that heartbeat,
//! and gives the tasks only half of `grace` to stop. So the two copies never run together.

use std::time::{Duration, Instant};

use drover_model::Allocation;

use super::{Action, Deadline, Held, Lease};

/// How long a node counts as in touch after its start, for allocations that were left no deadline.
const FIRST_LEASE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Fence {
    lease_end: Instant,
    time_to_stop: Duration,
    has_adopted: bool,
}

impl Fence {
    pub(super) fn new(now: Instant) -> Self {
        Self { lease_end: now + FIRST_LEASE, time_to_stop: Duration::ZERO, has_adopted: false }
    }

    pub(super) fn deadline(&self, alloc: &Allocation) -> Option<Deadline> {
        let period = alloc.group().on_disconnect().stop_on_client_after?;
        let stop = self.lease_end.checked_add(period.as_duration())?;
        Some(Deadline { stop, kill: stop.checked_add(self.time_to_stop)? })
    }

    /// A restart extends no deadline, since the servers have not heard of it.
    pub(super) fn adopt(&mut self, held: &[Held], actions: &mut Vec<Action>) {
        if !std::mem::replace(&mut self.has_adopted, true) {
            self.extend(held.iter().filter(|held| !held.has_deadline), actions);
        }
    }

    pub(super) fn renew<'a>(
        &mut self,
        sent: Instant,
        lease: &Lease,
        held: impl Iterator<Item = &'a Held>,
        actions: &mut Vec<Action>,
    ) {
        self.lease_end = sent + lease.ttl.as_duration();
        self.time_to_stop = lease.grace.as_duration() / 2;
        self.extend(held, actions);
    }

    fn extend<'a>(&self, held: impl Iterator<Item = &'a Held>, actions: &mut Vec<Action>) {
        for Held { alloc, .. } in held.filter(|held| !held.status.is_terminal()) {
            let deadline = self.deadline(alloc);
            actions.extend(deadline.is_some().then_some(Action::SetDeadline(alloc.id, deadline)));
        }
    }
}
