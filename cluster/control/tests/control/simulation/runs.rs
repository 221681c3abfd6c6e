//! Model allocations on a node. Their tasks outlive the agent, and take time to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_control::Now;
use drover_control::node::{Deadline, Held};
use drover_model::job::JobType;
use drover_model::{
    AllocId, AllocReport, Allocation, ClientStatus, Health, LocalAllocs, TaskEvent, TaskEventKind,
    TaskPhase, TaskState, Wait,
};
use rand::RngExt;

use super::world::{World, trace};
use super::{jobs, limits};

const HEALTHY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Waiting,
    /// With when it exits by itself, and whether with success.
    Running {
        exit: Option<(Instant, bool)>,
    },
    Stopping {
        until: Instant,
    },
    Ended,
}

pub(super) enum Order {
    Update(Arc<Allocation>),
    Deadline(Option<Deadline>),
    GiveUp,
    Report,
    Remove,
}

pub(super) struct Run {
    pub(super) alloc: Arc<Allocation>,
    phase: Phase,
    status: ClientStatus,
    /// What each of its tasks does.
    task: TaskState,
    health: Option<Health>,
    judge_at: Option<Instant>,
    deadline: Option<Deadline>,
    wait: Option<Wait>,
    is_interrupted: bool,
    is_given_up: bool,
    is_removed: bool,
    has_news: bool,
}

impl Run {
    /// Whether its processes exist.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Running { .. } | Phase::Stopping { .. })
    }

    pub(super) fn held(&self) -> Option<Held> {
        let Self { status, is_interrupted, .. } = *self;
        let has_deadline = self.deadline.is_some();
        (!self.is_removed).then(|| Held {
            alloc: Arc::clone(&self.alloc),
            status,
            is_interrupted,
            has_deadline,
        })
    }

    /// A new agent reports all that it finds. A record is deleted only once its tasks have ended.
    pub(super) fn adopt(&mut self) {
        self.is_removed = false;
        self.has_news = true;
    }

    pub(super) fn next_wake(&self, has_agent: bool) -> Option<Instant> {
        let times = match self.phase {
            Phase::Waiting => [self.deadline.map(|deadline| deadline.stop), None, None],
            Phase::Running { exit } => [
                self.deadline.map(|deadline| deadline.stop),
                exit.map(|(at, _)| at),
                self.judge_at.filter(|_| has_agent),
            ],
            Phase::Stopping { until } => [Some(until), self.deadline.map(|it| it.kill), None],
            Phase::Ended => return None,
        };
        times.into_iter().flatten().min()
    }

    fn record(&mut self, kind: TaskEventKind, now: Now) {
        self.task.record(TaskEvent::new(now.wall, kind));
        self.has_news = true;
    }

    fn start(&mut self, exit: Option<(Instant, bool)>, now: Now) {
        self.phase = Phase::Running { exit };
        self.status = ClientStatus::Running;
        self.task.phase = TaskPhase::Running;
        self.task.started_at = Some(now.wall);
        self.judge_at = (!self.alloc.job().kind.is_batch()).then(|| now.instant + HEALTHY_AFTER);
        self.record(TaskEventKind::Started, now);
    }

    fn stop(&mut self, now: Now) {
        let time_to_stop = self.alloc.group().tasks[0].kill_timeout.as_duration();
        self.phase = match self.phase {
            Phase::Waiting => Phase::Stopping { until: now.instant },
            Phase::Running { .. } => Phase::Stopping { until: now.instant + time_to_stop },
            Phase::Stopping { .. } | Phase::Ended => return,
        };
        self.is_interrupted = true;
        if self.task.started_at.is_none() {
            self.end(None, now);
        }
    }

    /// `exit` tells whether it has succeeded, if it has ended by itself.
    fn end(&mut self, exit: Option<bool>, now: Now) {
        self.phase = Phase::Ended;
        self.status = match exit {
            Some(false) => ClientStatus::Failed,
            None if self.is_given_up && self.alloc.job().kind != JobType::Service => {
                ClientStatus::Lost
            }
            Some(true) | None => ClientStatus::Complete,
        };
        self.task.phase = TaskPhase::Dead;
        self.task.failed = exit == Some(false);
        self.task.finished_at = Some(now.wall);
        if self.task.failed && self.judge_at.take().is_some() {
            self.health = Some(Health::new(false, now.wall));
        }
        let last = match exit {
            Some(success) => TaskEventKind::terminated(i32::from(!success), 0, false, ""),
            None => TaskEventKind::Killed,
        };
        self.record(last, now);
    }

    fn advance(&mut self, now: Now, has_agent: bool) {
        let has_come = |time: Instant| time <= now.instant;
        let is_fenced = self.deadline.is_some_and(|deadline| has_come(deadline.stop));
        match self.phase {
            Phase::Running { exit: Some((at, success)) } if has_come(at) => {
                self.end(Some(success), now);
            }
            Phase::Waiting | Phase::Running { .. } if is_fenced => {
                self.is_given_up = true;
                self.stop(now);
            }
            Phase::Running { .. } if has_agent && self.judge_at.is_some_and(has_come) => {
                self.judge_at = None;
                self.health = Some(Health::new(!jobs::is_sick(self.alloc.job()), now.wall));
                self.has_news = true;
            }
            _ => {}
        }
        if let Phase::Stopping { until } = self.phase
            && (has_come(until) || self.deadline.is_some_and(|deadline| has_come(deadline.kill)))
        {
            self.end(None, now);
        }
    }

    fn report(&self) -> AllocReport {
        let mut report = AllocReport::new(&self.alloc, self.status);
        report.deployment_id = self.alloc.deployment_id;
        report.health = self.health;
        for task in &self.alloc.group().tasks {
            let mut state = self.task.clone();
            state.name = task.name.as_str().into();
            report.tasks.push(state);
        }
        report
    }
}

impl World {
    pub(super) fn add_run(
        &mut self,
        at: usize,
        alloc: Arc<Allocation>,
        deadline: Option<Deadline>,
    ) {
        let id = alloc.id;
        let mut run = Run {
            alloc,
            phase: Phase::Waiting,
            status: ClientStatus::Pending,
            task: TaskState::default(),
            health: None,
            judge_at: None,
            deadline,
            wait: None,
            is_interrupted: false,
            is_given_up: false,
            is_removed: false,
            has_news: false,
        };
        if run.alloc.is_terminal() {
            run.stop(self.clocks(self.nodes[at].ahead));
        }
        let before = self.nodes[at].runs.insert(id, run);
        assert!(before.is_none_or(|run| !run.is_live()), "{id} gets a second runner");
    }

    pub(super) fn order(&mut self, at: usize, id: AllocId, order: Order) {
        let now = self.clocks(self.nodes[at].ahead);
        let run = self.nodes[at].runs.get_mut(&id).unwrap();
        match order {
            Order::Update(alloc) => {
                if alloc.deployment_id != run.alloc.deployment_id && run.task.started_at.is_some() {
                    run.health = None;
                    run.judge_at = Some(now.instant + HEALTHY_AFTER);
                }
                // A task that goes on keeps its cores, and one that restarts is given them anew.
                for task in &alloc.group().tasks {
                    let is_kept = alloc.cores_of(&task.name).eq(run.alloc.cores_of(&task.name));
                    assert!(is_kept, "task {} of {id} gets another's core", task.name);
                }
                run.alloc = alloc;
                if run.alloc.is_terminal() {
                    run.stop(now);
                }
            }
            // One that has begun to stop by its deadline is not revived.
            Order::Deadline(deadline) if !run.is_given_up => run.deadline = deadline,
            Order::Deadline(_) => {}
            Order::GiveUp => {
                run.is_given_up = true;
                run.stop(now);
                if run.phase == Phase::Ended {
                    run.end(None, now);
                }
            }
            Order::Report => run.has_news = true,
            Order::Remove => {
                if matches!(run.phase, Phase::Running { .. }) {
                    self.checker.is_removed_while_running(&run.alloc);
                }
                run.is_removed = true;
                run.stop(now);
            }
        }
    }

    /// Has one task of the node fail.
    pub(super) fn kill_a_task(&mut self, at: usize) {
        let now = self.clocks(0).instant;
        let mut running = self.nodes[at].runs.values_mut().filter(|run| {
            matches!(run.phase, Phase::Running { .. }) && !jobs::is_steady(run.alloc.job())
        });
        if let Some(run) = running.nth(self.rng.random_range(0..3)) {
            run.phase = Phase::Running { exit: Some((now, false)) };
        }
    }

    pub(super) fn advance_runs(&mut self, at: usize) {
        let now = self.clocks(self.nodes[at].ahead);
        let node = &mut self.nodes[at];
        for run in node.runs.values_mut() {
            let was_live = run.is_live();
            run.advance(now, node.agent.is_some());
            if was_live && !run.is_live() {
                let (name, id) = (run.alloc.name(), run.alloc.id.short());
                trace!(self.checker, "{} has ended {name} {id} as {}", node.spec.name, run.status);
            }
            if let Some(agent) = node.agent.as_mut().filter(|_| run.has_news) {
                run.has_news = false;
                agent.unsent.insert(run.alloc.id, run.report());
            }
        }
        node.runs.retain(|_, run| run.is_live() || !run.is_removed);
    }

    /// Starts those whose slot and claims are free, as the real gate decides.
    pub(super) fn start_runs(&mut self, at: usize) {
        let (now, node) = (self.clocks(self.nodes[at].ahead), &self.nodes[at]);
        let Some((listed, elsewhere)) = node.agent.as_ref().and_then(|agent| agent.heard.as_ref())
        else {
            return;
        };
        let mut local = LocalAllocs::default();
        for run in node.runs.values() {
            let is_listed = listed.contains(&run.alloc.id);
            match run.phase {
                Phase::Waiting if is_listed => local.waiting.push(&run.alloc),
                Phase::Running { .. } if is_listed => local.running.push(&run.alloc),
                Phase::Running { .. } | Phase::Stopping { .. } => local.stopping.push(&run.alloc),
                Phase::Waiting | Phase::Ended => {}
            }
        }
        if local.waiting.is_empty() {
            return;
        }
        for (id, wait) in local.decide(&node.spec, elsewhere) {
            let alloc = Arc::clone(&self.nodes[at].runs[&id].alloc);
            let exit =
                self.draw_exit(at, &alloc).map(|(after, success)| (now.instant + after, success));
            if wait.is_none() {
                self.checker.starts(&alloc, &self.nodes[at].spec, &self.nodes);
            }
            let run = self.nodes[at].runs.get_mut(&id).unwrap();
            match &wait {
                None => run.start(exit, now),
                Some(why) if wait != run.wait => {
                    trace!(self.checker, "{} {}: {why}", alloc.name(), id.short());
                    run.record(TaskEventKind::waiting(why), now);
                }
                Some(_) => {}
            }
            run.wait = wait;
        }
        self.advance_runs(at);
    }

    fn draw_exit(&mut self, at: usize, alloc: &Allocation) -> Option<(Duration, bool)> {
        if !limits::has_its_devices(alloc, &self.nodes[at].spec) {
            return Some((Duration::from_millis(10), false));
        }
        let fails = !self.is_calm && !jobs::is_steady(alloc.job()) && self.rng.random_ratio(1, 12);
        let longest = if alloc.job().parent_id.as_str().is_empty() { 20_000 } else { 1_500 };
        (fails || alloc.job().kind.is_batch()).then(|| (self.millis(100, longest), !fails))
    }
}
