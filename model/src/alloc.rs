//! One copy of a group, placed on one node.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::block::{block, words};
use crate::job::{Group, Job, JobType, Task, UpdateKind};
use crate::{
    AllocId, AssignedDevice, AssignedInstance, AssignedPort, Capacity, DeploymentId, EvalId,
    Health, History, Index, JobVersion, NetworkStatus, NodeId, Scores, TaskState, Timestamp,
    is_default,
};

words! {
    /// The status that the servers want an allocation to have.
    pub enum DesiredStatus {
        /// The allocation should run.
        Run = "run",
        /// The allocation should stop.
        Stop = "stop",
        /// The allocation is preempted by one of higher priority.
        Evict = "evict",
    }
}

words! {
    /// An allocation's status on its node.
    pub enum ClientStatus {
        /// No task has started yet.
        Pending = "pending",
        /// Some task runs.
        Running = "running",
        /// All its tasks have ended, and none failed.
        Complete = "complete",
        /// A task has failed for good.
        Failed = "failed",
        /// Its node went down.
        Lost = "lost",
        /// Its node is out of touch and may come back.
        Unknown = "unknown",
    }
}

impl ClientStatus {
    /// Whether the allocation will never run again.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Lost)
    }
}

/// One copy of a group, placed on one node.
///
/// Siblings share their job. Where many are stored or sent together, each is an
/// `Allocation<Index>`, which names its job's version, and that version goes along once.
/// There are millions of these, hence the short stored names, the inline short lists and the boxed
/// rare fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation<J = Arc<JobVersion>> {
    /// Identifies it.
    #[serde(rename = "i")]
    pub id: AllocId,
    /// The version of the job that it runs.
    #[serde(rename = "j")]
    pub spec: J,
    /// The position of its group in that version.
    #[serde(rename = "g", default, skip_serializing_if = "is_default")]
    pub group_position: u32,
    /// Which of the group's copies it is, from 0.
    #[serde(rename = "x")]
    pub index: u32,
    /// Its node.
    #[serde(rename = "n")]
    pub node_id: NodeId,
    /// The evaluation that placed it, or last updated it in place.
    #[serde(rename = "e")]
    pub eval_id: EvalId,
    /// The deployment that it is part of.
    #[serde(rename = "d", default, skip_serializing_if = "is_default")]
    pub deployment_id: Option<DeploymentId>,
    /// Whether it is a canary that has not been promoted.
    #[serde(rename = "c", default, skip_serializing_if = "is_default")]
    pub canary: bool,
    /// Whether its tasks may use their `memory_max`.
    #[serde(rename = "m", default, skip_serializing_if = "is_default")]
    pub oversubscribed: bool,
    /// Its ports, in the order of [`Group::ports`].
    #[serde(rename = "p", default, skip_serializing_if = "is_default")]
    pub ports: SmallVec<[AssignedPort; 1]>,
    /// The whole cores that it has to itself, if its tasks ask for any.
    #[serde(rename = "k", default, skip_serializing_if = "is_default")]
    pub cores: Option<Box<ReservedCores>>,
    /// Its devices: one entry for each `device` block, in the order of its task's blocks.
    #[serde(rename = "dv", default, skip_serializing_if = "is_default")]
    pub devices: Box<[AssignedDevice]>,
    /// The instances that an embedder's rules have given it.
    #[serde(rename = "ni", default, skip_serializing_if = "is_default")]
    pub named: Box<[AssignedInstance]>,
    /// Why it is on this node.
    #[serde(rename = "s", default)]
    pub scores: Scores,
    /// The status that the servers want it to have.
    #[serde(rename = "w", default, skip_serializing_if = "is_default")]
    pub desired: DesiredStatus,
    /// Its replacement and rescheduling history. Read it through [`Allocation::history`].
    #[serde(rename = "h", default, skip_serializing_if = "is_default")]
    pub history: Option<Box<History>>,
    /// Its status on its node.
    #[serde(rename = "u", default, skip_serializing_if = "is_default")]
    pub status: ClientStatus,
    /// The state of each task, once the node has reported.
    #[serde(rename = "t", default, skip_serializing_if = "is_default")]
    pub tasks: Box<[TaskState]>,
    /// Its own network, once it has one.
    #[serde(rename = "nw", default, skip_serializing_if = "is_default")]
    pub network: Option<Box<NetworkStatus>>,
    /// Its deployment health, once that is decided.
    #[serde(rename = "y", default, skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    /// The index of the write that placed it.
    #[serde(rename = "ci", default, skip_serializing_if = "is_default")]
    pub create_index: Index,
    /// The index at which the servers last changed its desired state. Its node watches this.
    #[serde(rename = "di", default, skip_serializing_if = "is_default")]
    pub desired_index: Index,
    /// The index at which it was last modified.
    #[serde(rename = "mi", default, skip_serializing_if = "is_default")]
    pub modify_index: Index,
    /// When it was placed.
    #[serde(rename = "ct", default, skip_serializing_if = "is_default")]
    pub create_time: Timestamp,
    /// When it last changed.
    #[serde(rename = "mt", default, skip_serializing_if = "is_default")]
    pub modify_time: Timestamp,
}

block! {
    /// The whole cores that an allocation has to itself.
    pub struct ReservedCores {
        /// Their numbers on the node, task by task in the group's order. See [`Allocation::cores_of`].
        ids "IDs": Vec<u16>,
        /// The processor time that they stand for, in MHz.
        cpu_mhz "CPU": u64,
    }
}

impl<J> Allocation<J> {
    /// Copy `index` of the group at `group_position` in `spec`, newly placed on `node_id`.
    pub fn new(id: AllocId, spec: J, group_position: u32, index: u32, node_id: NodeId) -> Self {
        Self {
            id,
            spec,
            group_position,
            index,
            node_id,
            eval_id: EvalId::default(),
            deployment_id: None,
            canary: false,
            oversubscribed: false,
            ports: SmallVec::new(),
            cores: None,
            devices: Box::default(),
            named: Box::default(),
            scores: Scores::default(),
            desired: DesiredStatus::Run,
            history: None,
            status: ClientStatus::Pending,
            tasks: Box::default(),
            network: None,
            health: None,
            create_index: Index(0),
            desired_index: Index(0),
            modify_index: Index(0),
            create_time: Timestamp::default(),
            modify_time: Timestamp::default(),
        }
    }

    /// Returns this allocation with its job version replaced by `spec`.
    pub fn with_spec<K>(self, spec: K) -> Allocation<K> {
        Allocation {
            id: self.id,
            spec,
            group_position: self.group_position,
            index: self.index,
            node_id: self.node_id,
            eval_id: self.eval_id,
            deployment_id: self.deployment_id,
            canary: self.canary,
            oversubscribed: self.oversubscribed,
            ports: self.ports,
            cores: self.cores,
            devices: self.devices,
            named: self.named,
            scores: self.scores,
            desired: self.desired,
            history: self.history,
            status: self.status,
            tasks: self.tasks,
            network: self.network,
            health: self.health,
            create_index: self.create_index,
            desired_index: self.desired_index,
            modify_index: self.modify_index,
            create_time: self.create_time,
            modify_time: self.modify_time,
        }
    }

    /// Its replacement and rescheduling history.
    pub fn history(&self) -> &History {
        static NONE: LazyLock<History> = LazyLock::new(History::default);
        self.history.as_deref().unwrap_or(&NONE)
    }

    /// Like [`Self::history`], but mutable.
    pub fn history_mut(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }

    /// Whether it has ended or has been told to.
    pub fn is_terminal(&self) -> bool {
        self.desired != DesiredStatus::Run || self.status.is_terminal()
    }

    /// Whether its resources and ports count as taken.
    ///
    /// An allocation that is told to stop frees them at once, so that its replacement can be placed
    /// in the same plan. The node starts the replacement only after the old allocation has ended.
    pub fn holds_resources(&self) -> bool {
        !self.is_terminal()
    }

    /// Whether it has been told to stop and has not ended yet.
    pub fn is_stopping(&self) -> bool {
        self.desired != DesiredStatus::Run && !self.status.is_terminal()
    }

    /// Whether its node holds it back until another allocation has ended.
    pub fn is_waiting(&self) -> bool {
        let last = self.tasks.first().and_then(|task| task.events.last());
        !self.is_terminal() && last.is_some_and(|event| event.kind.is_waiting())
    }
}

impl Allocation {
    /// Its job.
    pub fn job(&self) -> &Job {
        &self.spec.job
    }

    /// Its group; one with no name and no tasks if the position is wrong.
    pub fn group(&self) -> &Group {
        static NONE: LazyLock<Group> = LazyLock::new(Group::default);
        self.spec.job.groups.get(self.group_position as usize).unwrap_or(&NONE)
    }

    /// Its name, such as `shop.web[2]`.
    pub fn name(&self) -> String {
        format!("{}.{}[{}]", self.job().id, self.group().name, self.index)
    }

    /// What it takes from its node.
    pub fn demand(&self) -> Capacity {
        let of_cores = self.cores.as_ref().map_or(0, |cores| cores.cpu_mhz);
        self.group().demand() + Capacity::new(of_cores, 0, 0)
    }

    /// Whether it is batch work that is done: its leader, or else each main task, has succeeded by
    /// itself, and no operator had asked for another run.
    ///
    /// The status does not show this: an allocation that was stopped early is also `complete`, and
    /// one whose node was disconnected stays `lost`.
    pub fn has_finished_its_work(&self) -> bool {
        if !self.status.is_terminal() || !self.job().kind.is_batch() {
            return false;
        } else if self.desired == DesiredStatus::Run && self.status == ClientStatus::Complete {
            return true;
        }
        let tasks = &self.group().tasks;
        let has_leader = tasks.iter().any(|task| task.leader);
        let counts = |task: &&Task| if has_leader { task.leader } else { task.lifecycle.is_none() };
        let has_succeeded = |task: &Task| {
            self.tasks.iter().any(|state| state.name == task.name && state.has_succeeded())
        };
        !self.history().replace_now
            && self.tasks.iter().all(|state| !state.failed)
            && self.tasks.iter().any(TaskState::has_succeeded)
            && tasks.iter().filter(counts).all(has_succeeded)
    }

    /// Whether it has done the batch work that the version `spec` of its job asks for.
    ///
    /// Each version of a batch job is new work. That of a sysbatch job is new only if its tasks differ.
    pub fn has_done_the_work_of(&self, spec: &JobVersion) -> bool {
        let is_the_same = || {
            let kind = |new| UpdateKind::between((self.job(), self.group()), (&spec.job, new));
            spec.job.kind == JobType::SysBatch
                && self.desired == DesiredStatus::Run
                && self.history().next.is_none()
                && spec.job.group(&self.group().name).map(kind) == Some(UpdateKind::InPlace)
        };
        self.has_finished_its_work() && (self.spec.index == spec.index || is_the_same())
    }

    /// Whether its index is at or above its group's count, as after a scale-down that kept it.
    pub fn is_beyond_count(&self) -> bool {
        self.index >= self.group().count
    }

    /// Whether its `reschedule` block would have it replaced if it failed at `time`.
    pub fn may_be_rescheduled(&self, time: Timestamp) -> bool {
        self.group().reschedule.as_ref().is_some_and(|policy| policy.allows(self.history(), time))
    }

    /// When it failed, by the servers' clock, so that a node with a wrong one cannot put off its
    /// replacement.
    pub fn failed_at(&self) -> Timestamp {
        let finished = self.tasks.iter().filter_map(|task| task.finished_at).max();
        finished
            .filter(|time| (self.create_time..=self.modify_time).contains(time))
            .unwrap_or(self.modify_time)
    }

    /// A copy that names its job's version instead of holding it.
    pub fn detached(&self) -> Allocation<Index> {
        self.clone().with_spec(self.spec.index)
    }
}
