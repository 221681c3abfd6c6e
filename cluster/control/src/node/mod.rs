//! What a node decides: when to call its servers, whose orders to take, and what to do with them.
//!
//! ```
//! use drover_control::Now;
//! use drover_control::node::{Action, Event, NodeMachine};
//!
//! let now = Now::read();
//! let mut node = NodeMachine::new(None, Vec::new(), now);
//! assert_eq!(node.next_wake(), Some(now.instant));
//! let actions = node.handle(Event::Wake, now, &[], &mut rand::rng());
//! assert_eq!(actions, [Action::Register(None)]);
//! ```
//!
//! Silence is not an order. A node removes an allocation that the servers do not list only if they
//! are of its own cluster, and have come at least as far as it has seen.

mod fence;
mod messages;
mod session;
mod work;

use std::sync::Arc;
use std::time::Instant;

use drover_model::{AllocId, Allocation, ClientStatus, Membership};
use rand::Rng;

use self::fence::Fence;
pub use self::messages::{Action, Answer, AskMode, Deadline, Event, Held, Lease, Refusal};
use self::session::{Call, Session};
use self::work::Work;
use crate::Now;

/// A node's state machine: registration, heartbeats, allocations and their deadlines.
#[derive(Debug)]
pub struct NodeMachine {
    membership: Membership,
    /// Whether its operator has let it go to whichever cluster answers next.
    is_released: bool,
    /// Whether the registration in flight names its cluster.
    has_claimed: bool,
    session: Session,
    fence: Fence,
    work: Work,
}

impl NodeMachine {
    /// Creates the machine from the last [stored](Action::Remember) membership. `folders` lists the
    /// allocations that have a folder on disk but no record.
    pub fn new(membership: Option<Membership>, folders: Vec<AllocId>, now: Now) -> Self {
        Self {
            membership: membership.unwrap_or_default(),
            is_released: false,
            has_claimed: false,
            session: Session::new(now.instant),
            fence: Fence::new(now.instant),
            work: Work::new(folders),
        }
    }

    /// When it wants an [`Event::Wake`], if nothing else happens before.
    pub fn next_wake(&self) -> Option<Instant> {
        self.session.due().into_iter().chain(self.work.due()).min()
    }

    /// Notes that the node has by itself deleted an allocation that had ended with `status`.
    pub fn collected(&mut self, id: AllocId, status: ClientStatus) {
        self.work.collected(id, status);
    }

    /// Handles `event` and returns the actions to take, in order. `held` lists the current runners.
    pub fn handle(
        &mut self,
        event: Event,
        now: Now,
        held: &[Held],
        rng: &mut impl Rng,
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        let before = self.membership.clone();
        self.fence.adopt(held, &mut actions);
        match event {
            Event::Wake => {}
            Event::Described => self.session.register_again(now.instant),
            Event::Released => {
                self.is_released = true;
                self.session.register_again(now.instant);
            }
            Event::Leased(lease) => self.leased(lease, now, held, rng, &mut actions),
            Event::Refused(refusal) => self.refused(refusal, now, rng, &mut actions),
            Event::Answered(answer) if answer.lineage != self.membership.lineage => {
                // Only the leader can tell whether that is a restore, a lagging server or a stranger.
                self.work.failed(now.instant, rng);
                self.session.register_again(now.instant);
            }
            Event::Answered(answer) if self.needs_lease(&answer, held, now) => {
                // The next lease has it ask for everything again.
                self.work.suspend();
                self.session.hurry(now.instant);
            }
            Event::Answered(answer) => {
                let seen = &mut self.membership.index;
                self.work.answered(answer, seen, held, &self.fence, now, &mut actions);
            }
            Event::AskFailed => self.work.failed(now.instant, rng),
        }
        if self.membership != before {
            actions.insert(0, Action::Remember(self.membership.clone()));
        }
        actions.extend(self.session.call(now.instant).map(|call| match call {
            Call::Heartbeat => Action::Heartbeat,
            Call::Register => Action::Register(self.claim(held)),
        }));
        actions.extend(self.work.ask(now.instant));
        actions
    }

    /// Whether the answer has a new allocation that the fence would stop at once, and so each of its replacements.
    fn needs_lease(&self, answer: &Answer, held: &[Held], now: Now) -> bool {
        let is_doomed = |alloc: &Arc<Allocation>| {
            !alloc.is_terminal()
                && self.fence.deadline(alloc).is_some_and(|deadline| deadline.stop <= now.instant)
                && held.iter().all(|held| held.alloc.id != alloc.id)
        };
        self.work.is_following() && answer.changed.iter().any(is_doomed)
    }

    /// A node with no allocations to lose joins whichever cluster it is pointed at.
    fn claim(&mut self, held: &[Held]) -> Option<Membership> {
        self.has_claimed = !self.is_released && (!held.is_empty() || self.work.has_folders());
        self.has_claimed.then(|| self.membership.clone())
    }

    fn leased(
        &mut self,
        lease: Lease,
        now: Now,
        held: &[Held],
        rng: &mut impl Rng,
        actions: &mut Vec<Action>,
    ) {
        let Some((call, sent)) = self.session.in_flight() else { return };
        let is_new = lease.lineage != self.membership.lineage;
        if is_new && call == Call::Heartbeat {
            return self.refused(Refusal::NotRegistered, now, rng, actions);
        } else if is_new && lease.lineage.is_none() && self.has_claimed {
            // Servers that have no lineage take any node, so their consent proves nothing.
            return self.refused(Refusal::OtherCluster, now, rng, actions);
        }
        let has_moved = call == Call::Register && self.is_released && !self.has_claimed;
        self.is_released &= !has_moved;
        self.membership.enter(lease.lineage);
        if has_moved {
            self.membership.index = Default::default();
        }
        if is_new || has_moved || !self.work.is_following() {
            self.work.start_over(now.instant);
            actions.push(Action::Registered { has_moved });
        } else if self.session.has_failed() {
            // The question may be waiting on a server that hears of nothing any more.
            self.work.check(now.instant);
        }
        self.session.leased(lease.ttl, now.instant, rng);
        // Servers that have lost an allocation do not wait for it before they place another.
        let listed = held.iter().filter(|held| !self.work.is_unlisted(held.alloc.id));
        self.fence.renew(sent, &lease, listed, actions);
    }

    fn refused(
        &mut self,
        refusal: Refusal,
        now: Now,
        rng: &mut impl Rng,
        actions: &mut Vec<Action>,
    ) {
        if refusal != Refusal::Failed {
            self.work.suspend();
        }
        actions.extend((refusal == Refusal::OtherCluster).then_some(Action::Foreign));
        self.session.refused(refusal, now.instant, rng);
    }
}
