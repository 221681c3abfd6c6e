//! What a node does with the servers' answers about its allocations.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use drover_model::{
    AllocId, AllocReport, Allocation, Backoff, ClientStatus, Index, TaskEvent, TaskEventKind,
    TaskPhase, TaskState, Timestamp,
};
use rand::Rng;

use super::fence::Fence;
use super::{Action, Answer, AskMode, Held};
use crate::Now;

/// How many of the allocations that are no longer listed are remembered.
const REMOVED_KEPT: usize = 1024;

/// From the least thorough to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    /// Any server is to tell of the next change. The index shows one that lags.
    Follow,
    /// The leader is to tell of the changes so far.
    Check,
    /// The leader is to tell all.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The node's cluster has not accepted it, so no answer counts.
    Suspended,
    Pausing {
        until: Instant,
    },
    Asking,
}

#[derive(Debug)]
pub(super) struct Work {
    phase: Phase,
    question: Question,
    backoff: Backoff,
    /// The index of the last answer that was acted on.
    known: Index,
    /// What that answer listed.
    listed: BTreeSet<AllocId>,
    /// Allocations that have had a runner and must not get another, with any known final status.
    begun: BTreeMap<AllocId, Option<ClientStatus>>,
    /// The last of those that the servers have stopped listing. A restore may list them again.
    removed: VecDeque<(AllocId, Option<ClientStatus>)>,
    /// Allocations with a folder and no record, until the servers have said what they are.
    unclaimed: BTreeSet<AllocId>,
    /// The unclaimed allocations with sticky data, which stay for as long as the servers list them.
    spared: BTreeSet<AllocId>,
}

impl Work {
    pub(super) fn new(folders: Vec<AllocId>) -> Self {
        Self {
            phase: Phase::Suspended,
            question: Question::Everything,
            backoff: Backoff::default(),
            known: Index(0),
            listed: BTreeSet::new(),
            begun: BTreeMap::new(),
            removed: VecDeque::new(),
            unclaimed: folders.into_iter().collect(),
            spared: BTreeSet::new(),
        }
    }

    pub(super) fn has_folders(&self) -> bool {
        !self.unclaimed.is_empty() || !self.spared.is_empty()
    }

    /// Whether the servers' last answer has left `id` out.
    pub(super) fn is_unlisted(&self, id: AllocId) -> bool {
        self.known > Index(0) && !self.listed.contains(&id)
    }

    pub(super) fn is_following(&self) -> bool {
        self.phase != Phase::Suspended
    }

    pub(super) fn due(&self) -> Option<Instant> {
        match self.phase {
            Phase::Pausing { until } => Some(until),
            Phase::Suspended | Phase::Asking => None,
        }
    }

    pub(super) fn suspend(&mut self) {
        self.phase = Phase::Suspended;
    }

    pub(super) fn start_over(&mut self, now: Instant) {
        self.question = Question::Everything;
        self.phase = Phase::Pausing { until: now };
    }

    pub(super) fn check(&mut self, until: Instant) {
        self.question = self.question.max(Question::Check);
        self.phase = Phase::Pausing { until };
    }

    /// The next server may have come back with less than it had, which only the leader can show.
    pub(super) fn failed(&mut self, now: Instant, rng: &mut impl Rng) {
        if self.phase == Phase::Asking {
            let pause = self.backoff.next_jittered(rng);
            self.check(now + pause);
        }
    }

    pub(super) fn collected(&mut self, id: AllocId, status: ClientStatus) {
        self.begun.insert(id, Some(status));
    }

    /// The question to ask now, if one is due.
    pub(super) fn ask(&mut self, now: Instant) -> Option<Action> {
        self.due().filter(|&due| due <= now)?;
        self.phase = Phase::Asking;
        Some(match self.question {
            Question::Follow => Action::Ask { known: self.known, mode: AskMode::Follow },
            Question::Check => Action::Ask { known: self.known, mode: AskMode::Leader },
            Question::Everything => Action::Ask { known: Index(0), mode: AskMode::Leader },
        })
    }

    /// Acts on an answer from the node's own lineage, in which it has `seen` an index.
    pub(super) fn answered(
        &mut self,
        Answer { index, all, changed, lineage: _ }: Answer,
        seen: &mut Index,
        held: &[Held],
        fence: &Fence,
        now: Now,
        actions: &mut Vec<Action>,
    ) {
        if self.phase != Phase::Asking {
            return;
        }
        self.phase = Phase::Pausing { until: now.instant };
        self.backoff.reset();
        let asked = std::mem::replace(&mut self.question, Question::Follow);
        if asked != Question::Everything {
            let told: BTreeSet<AllocId> = changed.iter().map(|alloc| alloc.id).collect();
            let has_gap = all.iter().any(|id| !self.listed.contains(id) && !told.contains(id));
            if index < self.known && asked == Question::Follow {
                self.question = Question::Check;
                return;
            } else if index < self.known || has_gap {
                self.question = Question::Everything;
                return;
            }
        }
        self.known = index;
        self.listed = all.into_iter().collect();
        let runners: BTreeMap<AllocId, &Held> =
            held.iter().map(|held| (held.alloc.id, held)).collect();
        for (&id, held) in &runners {
            let is_done = held.status.is_terminal() && !held.is_interrupted;
            self.begun.insert(id, is_done.then_some(held.status));
        }
        // Those that stop come first, so that a new one finds them on their way out.
        let (old, new): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|alloc| runners.contains_key(&alloc.id));
        for alloc in old {
            update(runners[&alloc.id], alloc, asked == Question::Everything, fence, actions);
        }
        self.remove_unlisted(index, *seen, &runners, actions);
        for alloc in new {
            actions.extend(self.take_on(alloc, fence, now.wall));
        }
        if index >= *seen {
            *seen = index;
            let Self { unclaimed, spared, listed, begun, removed, .. } = self;
            let unwanted = spared.extract_if(.., |id| !listed.contains(id));
            actions
                .extend(std::mem::take(unclaimed).into_iter().chain(unwanted).map(Action::Discard));
            removed.extend(begun.extract_if(.., |id, _| !listed.contains(id)));
            removed.drain(..removed.len().saturating_sub(REMOVED_KEPT));
        }
        actions.push(Action::Accepted);
    }

    fn remove_unlisted(
        &self,
        index: Index,
        seen: Index,
        runners: &BTreeMap<AllocId, &Held>,
        actions: &mut Vec<Action>,
    ) {
        let mut unlisted = runners.keys().filter(|id| !self.listed.contains(id));
        if index >= seen {
            actions.extend(unlisted.copied().map(Action::Remove));
        } else if unlisted.next().is_some() {
            actions.push(Action::Behind { index, seen });
        }
    }

    /// Decides about an allocation that has no runner.
    fn take_on(&mut self, alloc: Arc<Allocation>, fence: &Fence, now: Timestamp) -> Option<Action> {
        let id = alloc.id;
        let deadline = fence.deadline(&alloc);
        // Its replacement waits for the word that it has ended.
        let is_awaited = deadline.is_some() && !alloc.has_ended_on_node();
        if alloc.status.is_terminal() && !is_awaited {
            if alloc.group().ephemeral_disk.is_carried_over() && self.unclaimed.remove(&id) {
                self.spared.insert(id);
            }
            return None;
        }
        let has_folder = self.unclaimed.remove(&id) | self.spared.remove(&id);
        let ending = self.begun.get(&id).copied().or_else(|| {
            self.removed.iter().rfind(|(removed, _)| *removed == id).map(|(_, ending)| *ending)
        });
        if has_folder || (ending.is_none() && alloc.status == ClientStatus::Pending) {
            self.begun.insert(id, None);
            return Some(Action::Start(alloc, deadline));
        }
        Some(Action::ReportGone(gone(&alloc, ending.flatten(), now)))
    }
}

fn update(
    held: &Held,
    alloc: Arc<Allocation>,
    must_report: bool,
    fence: &Fence,
    actions: &mut Vec<Action>,
) {
    let id = alloc.id;
    let deadline = fence.deadline(&alloc);
    // The servers may have taken it for unknown, or been restored to an earlier day.
    let is_revived = held.is_interrupted && !alloc.is_terminal();
    let is_awaited = alloc.history().former_disconnect.is_some();
    let must_report = must_report || is_revived || is_awaited || held.status != alloc.status;
    // The deadline comes first, since a report on the new version tells the servers that it holds.
    if deadline.is_some() || held.has_deadline {
        actions.push(Action::SetDeadline(id, deadline));
    }
    actions.push(Action::Update(alloc));
    actions.extend(is_revived.then_some(Action::GiveUp(id)));
    actions.extend(must_report.then_some(Action::Report(id)));
}

/// The report on an allocation of which nothing is left on the node.
fn gone(alloc: &Allocation, ending: Option<ClientStatus>, now: Timestamp) -> AllocReport {
    let unknown = if alloc.is_terminal() { ClientStatus::Complete } else { ClientStatus::Lost };
    let mut report = AllocReport::new(alloc, ending.unwrap_or(unknown));
    for task in &alloc.group().tasks {
        let heard = alloc.tasks.iter().find(|state| state.name == task.name).cloned();
        let mut state = heard.unwrap_or_else(|| TaskState::new(&task.name));
        if state.phase != TaskPhase::Dead {
            state.phase = TaskPhase::Dead;
            state.finished_at = Some(now);
            let message = "It no longer runs on its node, and its files are gone".into();
            let kind = TaskEventKind::Other { title: "Not running".into(), message };
            state.record(TaskEvent::new(now, kind));
        }
        report.tasks.push(state);
    }
    report
}
