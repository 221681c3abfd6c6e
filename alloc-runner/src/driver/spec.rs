//! A task as its driver gets it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use drover_model::Allocation;
use drover_model::job::{Labels, Opaque, Task};

use super::{DriverError, RunId};
use crate::supervisor::{LogFiles, Mount};
use crate::{AllocDirs, Deadline, TaskContext, TaskDirs, Uptime};

/// All that a driver needs to start a task.
pub struct TaskSpec {
    /// The run.
    pub run: RunId,
    /// The task, with the references in its `config` and `user` resolved.
    pub task: Task,
    /// Its whole environment.
    pub env: Labels,
    /// Its folders.
    pub dirs: TaskDirs,
    /// Its allocation's folders.
    pub alloc_dirs: AllocDirs,
    /// Its allocation.
    pub alloc: Arc<Allocation>,
    /// The task's context, through which a driver reports progress or reads what a hook has set up.
    pub context: crate::TaskContext,
}

impl fmt::Debug for TaskSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskSpec")
            .field("run", &self.run)
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}

impl TaskSpec {
    /// The task's `config` block.
    pub fn config(&self) -> &Opaque {
        &self.task.config
    }

    pub(crate) fn new(context: &TaskContext, run: RunId) -> Self {
        let mut task = context.task();
        let env = context.environment();
        let alloc = context.alloc_context();
        task.config.values_mut().for_each(|value| env.interpolate_json(value));
        task.user = env.interpolate(&task.user);
        task.volume_mounts
            .iter_mut()
            .for_each(|mount| mount.destination = env.interpolate(&mount.destination));
        Self {
            run,
            task,
            env: env.variables(),
            dirs: context.dirs(),
            alloc_dirs: alloc.dirs().clone(),
            alloc: alloc.alloc(),
            context: context.clone(),
        }
    }

    /// When the task must be killed, even if the agent is down, unless moved by
    /// [`TaskHandle::kill_at`](crate::TaskHandle::kill_at).
    pub fn kill_at(&self) -> Option<Uptime> {
        self.context.alloc_context().0.progress.borrow().deadline.map(Deadline::kill)
    }

    /// The task's log files; `None` if logging is disabled.
    pub fn log_files(&self) -> Option<LogFiles> {
        let logs = &self.task.logs;
        (!logs.disabled).then(|| LogFiles {
            dir: self.alloc_dirs.logs.clone(),
            task: self.task.name.clone(),
            max_files: logs.max_files.into(),
            max_file_bytes: u64::from(logs.max_file_size_mb) << 20,
        })
    }

    /// The memory that is reserved for it, and the most that it may use if there is a limit.
    pub fn memory_bytes(&self) -> (u64, Option<u64>) {
        let reserved = u64::from(self.task.resources.memory_mb);
        let most = if self.alloc.oversubscribed { self.task.resources.memory_max_mb } else { 0 };
        (
            reserved << 20,
            u64::try_from(most).ok().map(|most| most.max(reserved).saturating_mul(1 << 20)),
        )
    }

    /// Its weight against other tasks, within the kernel's range for `cpu.shares`.
    pub fn cpu_shares(&self) -> u64 {
        let resources = &self.task.resources;
        let node = self.context.alloc_context().node();
        (u64::from(resources.cpu_mhz)
            + u64::from(resources.cores) * node.capacity.cpu_mhz / u64::from(node.cores.max(1)))
        .clamp(2, 262_144)
    }

    /// Its `volume_mount`s, as paths of the node.
    pub fn volumes(&self) -> Result<Vec<Mount>, DriverError> {
        let node = self.context.alloc_context().node();
        let resolve = |wanted: &drover_model::job::VolumeMount| {
            let failed = |problem: &dyn std::fmt::Display| {
                DriverError::Fatal(format!("cannot mount volume {:?}: {problem}", wanted.volume))
            };
            let volume = self
                .alloc
                .group()
                .volumes
                .get(&wanted.volume)
                .ok_or_else(|| failed(&"the group has none of that name"))?;
            let name = if volume.per_alloc {
                format!("{}[{}]", volume.source, self.alloc.index)
            } else {
                volume.source.clone()
            };
            let offered = node
                .host_volumes
                .get(&name)
                .ok_or_else(|| failed(&format!("this node has no host volume {name:?}")))?;
            let source = Path::new(&offered.path)
                .canonicalize()
                .map_err(|error| failed(&format!("{}: {error}", offered.path)))?;
            let mut mount = Mount::new(
                source,
                Path::new("/").join(&wanted.destination),
                wanted.read_only || volume.read_only || offered.read_only,
            );
            mount.follows_node = wanted.propagation_mode == "host-to-task";
            Ok(mount)
        };
        self.task.volume_mounts.iter().map(resolve).collect()
    }
}
