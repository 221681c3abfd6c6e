//! Keeping stored deadlines at their distance when the leader's wall clock jumps.
//!
//! Deadlines are stored as dates, since that is how they are shown. Each request also tells how long
//! its leader has led, by a monotonic clock. Where the date has moved and that time has not, the wall
//! clock was set, the leader has stalled, or nobody has led. All pending deadlines then move along.

use std::sync::Arc;

use drover_model::{
    Allocation, Change, ClientStatus, Evaluation, FenceWait, Node, NodeStatus, Period, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{Applied, Apply, ApplyError};
use crate::State;
use crate::txn::Txn;

/// Two clocks are never read at quite the same moment, so a jump up to this size is ignored.
const TOLERANCE: Period = Period::from_millis(100);

/// A moment on a leader's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderTime {
    /// The leader's Raft term.
    pub term: u64,
    /// How long it has led, less any time for which it has stalled.
    pub elapsed: Period,
}

/// How the dates in the state relate to the leader's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// The latest moment that a request has told.
    latest: LeaderTime,
    /// The date at which that term's time was zero.
    origin: Timestamp,
}

impl Clock {
    /// The date at `time`. Between two terms none passes.
    fn date_at(self, time: LeaderTime) -> Timestamp {
        let time = if time.term == self.latest.term { time } else { self.latest };
        self.origin + time.elapsed
    }

    /// The clock of a snapshot, whose term has nothing to do with the one that restores it.
    pub(super) fn of_no_term(self) -> Self {
        Self { latest: LeaderTime { term: 0, ..self.latest }, ..self }
    }
}

fn is_near(one: Timestamp, other: Timestamp) -> bool {
    (one - other).max(other - one) <= TOLERANCE
}

/// A no-op command that only records the leader's time, as every request does.
///
/// A replica before version 0.2.0 cannot apply it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tick {}

impl Apply for Tick {
    fn apply(self, _: &mut Txn<'_>, _: &mut Applied) -> Result<(), ApplyError> {
        Ok(())
    }
}

impl State {
    /// Whether any request has come with a [`LeaderTime`].
    pub fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    /// Whether stored deadlines may be compared with the date `wall`, which was read at `time`.
    ///
    /// If not, applying any request that carries `time` and `wall` brings the clock in step.
    pub fn is_in_step(&self, time: LeaderTime, wall: Timestamp) -> bool {
        self.clock.is_none_or(|clock| {
            clock.latest.term == time.term && is_near(clock.date_at(time), wall)
        })
    }

    /// Whether a deadline is yet to come at `now`. This looks at all evaluations.
    pub fn has_deadline_after(&self, now: Timestamp) -> bool {
        let is_pending = |deadline: Option<Timestamp>| deadline > Some(now);
        let of_nodes = self.nodes(..).any(|node| {
            node.status == NodeStatus::Disconnected
                || is_pending(node.drain.as_ref().and_then(|drain| drain.force_at))
        });
        let mut rollouts = self
            .deployments(..)
            .filter(|deployment| deployment.status.is_active())
            .flat_map(|deployment| &deployment.groups);
        of_nodes
            || rollouts.any(|rollout| is_pending(rollout.require_progress_by))
            || self.evals(..).any(|eval| !eval.status.is_terminal() && is_pending(eval.wait_until))
    }
}

/// Takes note that the date of `txn` was read at `time`.
pub(super) fn follow(txn: &mut Txn<'_>, time: LeaderTime) {
    let now = txn.now;
    if txn.state.is_in_step(time, now)
        && let Some(clock) = &mut txn.state.clock
    {
        clock.latest.elapsed = clock.latest.elapsed.max(time.elapsed);
        return;
    }
    let before = txn.state.clock.replace(Clock { latest: time, origin: now - time.elapsed });
    if let Some(from) = before.map(|clock| clock.date_at(time)).filter(|&from| !is_near(from, now))
    {
        let jump = Jump { from, to: now };
        jump.move_nodes(txn);
        jump.move_allocs(txn);
        jump.move_evals(txn);
        jump.move_deployments(txn);
    }
    txn.announce(Change::Clock);
}

/// One moment, with the date that it had and the date that it has now.
#[derive(Clone, Copy)]
struct Jump {
    from: Timestamp,
    to: Timestamp,
}

impl Jump {
    fn moved(self, date: Timestamp) -> Timestamp {
        date + (self.to - self.from) - (self.from - self.to)
    }

    /// One that has passed must move too, if it would lie ahead again.
    fn moves(self, deadline: Option<Timestamp>) -> bool {
        deadline > Some(self.from.min(self.to))
    }

    fn move_deadline(self, deadline: &mut Option<Timestamp>) {
        if self.moves(*deadline) {
            *deadline = deadline.map(|date| self.moved(date));
        }
    }

    /// Whether something is counted from the moment at which `node` fell silent.
    fn moves_status(self, state: &State, node: &Node) -> bool {
        let awaits_fence = |alloc: &Arc<Allocation>| {
            matches!(alloc.fence_wait(Some(node), self.from.min(self.to)), FenceWait::Until(_))
        };
        node.status == NodeStatus::Disconnected
            || (node.status == NodeStatus::Down && node.status_time > self.to)
            || state.node_allocs(node.id).any(awaits_fence)
    }

    fn move_nodes(self, txn: &mut Txn<'_>) {
        let state = txn.state.clone();
        for node in state.nodes(..) {
            let moves_status = self.moves_status(&state, node);
            if moves_status || self.moves(node.drain.as_ref().and_then(|drain| drain.force_at)) {
                let mut node = Node::clone(node);
                if moves_status {
                    node.status_time = self.moved(node.status_time);
                }
                if let Some(drain) = &mut node.drain {
                    self.move_deadline(&mut drain.force_at);
                }
                txn.put_node(node);
            }
        }
    }

    fn move_allocs(self, txn: &mut Txn<'_>) {
        let state = txn.state.clone();
        for alloc in state.allocs() {
            let history = alloc.history();
            let given_up_at = history
                .disconnected_at
                .filter(|_| alloc.status == ClientStatus::Unknown)
                .map(|since| since + alloc.group().on_disconnect().lost_after);
            let waits = self.moves(history.replace_after);
            // Its delay is yet to be worked out, from a date that storing it again puts right.
            let failed_ahead = alloc.status == ClientStatus::Failed
                && history.next.is_none()
                && alloc.modify_time > self.to;
            if waits || failed_ahead || self.moves(given_up_at) {
                let mut alloc = Allocation::clone(alloc);
                let history = alloc.history_mut();
                self.move_deadline(&mut history.replace_after);
                history.disconnected_at = history.disconnected_at.map(|date| self.moved(date));
                txn.put_alloc(alloc);
            }
        }
    }

    fn move_evals(self, txn: &mut Txn<'_>) {
        let state = txn.state.clone();
        let waiting = state
            .evals(..)
            .filter(|eval| !eval.status.is_terminal() && self.moves(eval.wait_until));
        for eval in waiting {
            let mut eval = Evaluation::clone(eval);
            self.move_deadline(&mut eval.wait_until);
            txn.put_eval(eval);
        }
    }

    fn move_deployments(self, txn: &mut Txn<'_>) {
        let state = txn.state.clone();
        for active in state.deployments(..).filter(|deployment| deployment.status.is_active()) {
            for rollout in txn.deployment_mut(active.id).into_iter().flat_map(|own| &mut own.groups)
            {
                self.move_deadline(&mut rollout.require_progress_by);
            }
        }
    }
}
