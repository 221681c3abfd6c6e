//! How far an allocation has come. This is what is stored, and what reports are made from.

use drover_model::job::JobType;
use drover_model::{
    AllocReport, Allocation, ClientStatus, DeploymentId, Health, TaskEvent, TaskEventKind,
    TaskPhase, TaskState, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::Deadline;
use crate::restart::Attempts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub tasks: Vec<TaskProgress>,
    pub stage: Stage,
    pub told_to_stop: bool,
    pub deployment: Option<DeploymentId>,
    pub health: Option<Health>,
    #[serde(default)]
    pub network: Option<Box<drover_model::NetworkStatus>>,
    /// Whether it was told to stop before it had come to its own end.
    #[serde(default)]
    pub interrupted: bool,
    /// Whether it has got its folders and its network, so that a task could run in it.
    #[serde(default)]
    pub is_prepared: bool,
    /// Whether it ends as lost.
    #[serde(default)]
    pub lost: bool,
    #[serde(default)]
    pub deadline: Option<Deadline>,
    /// Whether its deadline has come, after which no `shutdown_delay` is waited out.
    #[serde(default)]
    pub expired: bool,
    /// Whether it is being destroyed, which spares no delay and no poststop task.
    #[serde(skip)]
    pub abandoned: bool,
    /// Whether a hook or a driver has panicked, and may have left something running.
    #[serde(skip)]
    pub has_panicked: bool,
    /// Rises with each change.
    #[serde(skip)]
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    Active,
    /// It has left discovery and waits out its `shutdown_delay`. Nothing starts.
    Draining,
    /// Its tasks are being stopped, and then its poststop tasks run.
    Stopping,
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskProgress {
    pub state: TaskState,
    /// The number of the run that is under way, or comes next.
    pub run: u32,
    pub attempts: Attempts,
    /// Whether it has started, as far as those that wait for it are concerned.
    pub launched: bool,
    pub restart_at: Option<Timestamp>,
    pub restart_asked: bool,
    /// What providers have answered for its first `device` blocks, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<crate::DeviceReservation>,
    /// Why a hook wants this run ended.
    #[serde(skip)]
    pub fault: Option<crate::HookError>,
}

impl Progress {
    /// Begins from what the servers last heard, so that even after the loss of its record an
    /// allocation does not run a finished task again.
    pub(crate) fn new(alloc: &Allocation) -> Self {
        let task = |name: &str| {
            let heard = alloc.tasks.iter().find(|state| state.name == name).cloned();
            let state = heard.unwrap_or_else(|| {
                let mut state = TaskState::new(name);
                state.record(TaskEvent::new(Timestamp::now(), TaskEventKind::Received));
                state
            });
            TaskProgress {
                run: state.restarts,
                attempts: Attempts::new(crate::clock::steady()),
                launched: state.started_at.is_some(),
                restart_at: None,
                restart_asked: false,
                reservations: Vec::new(),
                fault: None,
                state,
            }
        };
        Self {
            tasks: alloc.group().tasks.iter().map(|spec| task(&spec.name)).collect(),
            stage: Stage::Active,
            told_to_stop: alloc.is_terminal(),
            deployment: alloc.deployment_id,
            health: alloc.health,
            network: alloc.network.clone(),
            interrupted: alloc.is_terminal(),
            is_prepared: false,
            lost: false,
            deadline: None,
            expired: false,
            abandoned: false,
            has_panicked: false,
            revision: 0,
        }
    }

    pub(crate) fn task(&self, name: &str) -> Option<&TaskProgress> {
        self.tasks.iter().find(|task| task.state.name == name)
    }

    pub(crate) fn any(&self, phase: TaskPhase) -> bool {
        self.tasks.iter().any(|task| task.state.phase == phase)
    }

    pub(crate) fn tell_to_stop(&mut self) {
        self.interrupted |= !self.told_to_stop && self.stage == Stage::Active;
        self.told_to_stop = true;
    }

    /// A service is replaced however it ends. Any other that is complete counts as done.
    pub(crate) fn give_up(&mut self, alloc: &Allocation) {
        self.tell_to_stop();
        self.lost = alloc.job().kind != JobType::Service;
    }

    pub(crate) fn status(&self) -> ClientStatus {
        // A terminal status frees the allocation's ports, so it waits until nothing is left.
        match self.stage {
            Stage::Ended if self.tasks.iter().any(|task| task.state.failed) => ClientStatus::Failed,
            Stage::Ended if self.lost => ClientStatus::Lost,
            Stage::Ended => ClientStatus::Complete,
            _ if self.tasks.iter().any(|task| task.is_running() || task.is_done()) => {
                ClientStatus::Running
            }
            _ => ClientStatus::Pending,
        }
    }

    pub(crate) fn report(&self, alloc: &Allocation) -> AllocReport {
        let mut report = AllocReport::new(alloc, self.status());
        report.tasks = self.tasks.iter().map(|task| task.state.clone()).collect();
        report.deployment_id = self.deployment;
        report.health = self.health;
        report.network.clone_from(&self.network);
        report
    }
}

impl TaskProgress {
    pub(crate) fn is_running(&self) -> bool {
        self.state.phase == TaskPhase::Running
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.state.phase == TaskPhase::Dead
    }

    fn is_done(&self) -> bool {
        self.is_dead() && self.state.started_at.is_some()
    }

    pub(crate) fn note(&mut self, event: TaskEventKind) {
        self.state.record(TaskEvent::new(Timestamp::now(), event));
    }

    pub(crate) fn note_failure(&mut self, event: TaskEventKind) {
        self.state.record(TaskEvent::new(Timestamp::now(), event).failing());
    }

    pub(crate) fn ask_to_restart(&mut self, reason: &str) {
        self.restart_asked = true;
        self.note(TaskEventKind::RestartSignaled(reason.into()));
    }

    pub(crate) fn count_restart(&mut self) {
        self.state.phase = TaskPhase::Pending;
        self.state.restarts += 1;
        self.state.last_restart = Some(Timestamp::now());
        self.state.finished_at = None;
    }
}
