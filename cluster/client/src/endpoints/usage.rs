//! What tasks and the machine use. It is measured when asked for, so an idle node pays nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_alloc_runner::Usage;
use drover_rpc::CallError;
use drover_rpc::calls::{AllocUsage, HostUsage, MachineUsage, TaskUsage};
use futures_util::future::join_all;

use super::{Endpoints, runner};
use crate::client::Core;
use crate::machine::{self, Disk};

/// Processor use is the difference between two readings this far apart.
const SAMPLE: Duration = Duration::from_millis(100);

pub(super) fn add(endpoints: Endpoints) -> Endpoints {
    endpoints.on(of_tasks).on(of_machine)
}

fn core_mhz(core: &Core) -> f64 {
    let node = core.node.borrow();
    node.capacity.cpu_mhz as f64 / f64::from(node.cores.max(1))
}

fn between(name: String, before: &Usage, after: &Usage, span: Duration, mhz: f64) -> TaskUsage {
    let share = |time: fn(&Usage) -> Duration| {
        time(after).saturating_sub(time(before)).div_duration_f64(span)
    };
    let mut usage =
        TaskUsage { task: name, memory_bytes: after.memory_bytes, ..TaskUsage::default() };
    usage.cpu_percent = share(|usage| usage.cpu_time) * 100.0;
    usage.system_percent = share(|usage| usage.system_time) * 100.0;
    usage.cpu_mhz = usage.cpu_percent / 100.0 * mhz;
    usage
}

async fn of_tasks(core: Arc<Core>, call: AllocUsage) -> Result<Vec<TaskUsage>, CallError> {
    let runner = runner(&core, call.alloc)?;
    let mhz = core_mhz(&core);
    let measure = |task: drover_alloc_runner::TaskContext| async move {
        let devices = task.device_stats().await;
        let Some(before) = task.usage().await else {
            // Its driver cannot tell, but its devices can.
            let usage = TaskUsage { task: task.name().to_owned(), devices, ..TaskUsage::default() };
            return (task.is_running() && !usage.devices.is_empty()).then_some(usage);
        };
        let started = Instant::now();
        tokio::time::sleep(SAMPLE).await;
        let after = task.usage().await?;
        let span = started.elapsed();
        let mut usage = between(task.name().to_owned(), &before, &after, span, mhz);
        usage.devices = devices;
        for (pid, now) in &after.processes {
            let earlier = before.processes.get(pid).unwrap_or(now);
            usage.processes.push(between(pid.to_string(), earlier, now, span, mhz));
        }
        Some(usage)
    };
    let tasks: Vec<_> = runner
        .alloc()
        .group()
        .tasks
        .iter()
        .map(|task| measure(runner.context().task(&task.name)))
        .collect();
    Ok(join_all(tasks).await.into_iter().flatten().collect())
}

async fn of_machine(core: Arc<Core>, _: HostUsage) -> Result<MachineUsage, CallError> {
    let devices = core.runtime.device_stats().await;
    let before = machine::core_ticks();
    tokio::time::sleep(SAMPLE).await;
    let mut usage = MachineUsage { devices, ..MachineUsage::default() };
    let disk = Disk::of(&core.config.alloc_dir);
    for (before, after) in before.iter().zip(machine::core_ticks()) {
        let [user, system, all] =
            [0, 1, 2].map(|part| after[part].saturating_sub(before[part]) as f64);
        usage.cores.push((user * 100.0 / all.max(1.0), system * 100.0 / all.max(1.0)));
    }
    usage.cpu_mhz =
        usage.cores.iter().map(|(user, system)| (user + system) / 100.0 * core_mhz(&core)).sum();
    [usage.memory_total, usage.memory_available, usage.memory_free] =
        ["MemTotal", "MemAvailable", "MemFree"].map(machine::memory);
    usage.disk_size = disk.size;
    usage.disk_used = disk.used;
    usage.disk_available = disk.available;
    usage.inodes_percent = disk.inodes_percent;
    (usage.disk_device, usage.mount_point) =
        machine::mount_of(&core.config.alloc_dir).unwrap_or_default();
    usage.core_mhz = core_mhz(&core);
    usage.uptime = rustix::system::sysinfo().uptime as u64;
    Ok(usage)
}
