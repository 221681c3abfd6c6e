//! What tasks and machines use. `Measured` names the figures that are not merely 0.

use drover_model::Timestamp;
use drover_rpc::calls::{MachineUsage, TaskUsage};
use serde_json::{Value, json};

use super::{device_stats, map, with};

fn sum(tasks: &[TaskUsage]) -> Value {
    let total =
        |part: fn(&TaskUsage) -> f64| tasks.iter().map(part).fold(0.0, |sum, one| sum + one);
    let percent = total(|task| task.cpu_percent);
    let system = total(|task| task.system_percent);
    json!({
        "MemoryStats": {
            "RSS": tasks.iter().map(|task| task.memory_bytes).sum::<u64>(), "Measured": ["RSS"],
            "Cache": 0, "Swap": 0, "MappedFile": 0, "Usage": 0, "MaxUsage": 0, "KernelUsage": 0,
            "KernelMaxUsage": 0,
        },
        "CpuStats": {
            "Percent": percent, "SystemMode": system, "UserMode": (percent - system).max(0.0),
            "TotalTicks": total(|task| task.cpu_mhz), "ThrottledPeriods": 0, "ThrottledTime": 0,
            "Measured": ["System Mode", "User Mode", "Percent"],
        },
        "DeviceStats": device_stats::of_groups(tasks.iter().flat_map(|task| &task.devices)),
    })
}

pub(in crate::http) fn of_tasks(tasks: &[TaskUsage]) -> Value {
    let whole = |tasks| json!({ "ResourceUsage": sum(tasks), "Timestamp": Timestamp::now() });
    let each = tasks.chunks(1).map(|one| {
        let processes = one[0].processes.chunks(1).map(|one| (&one[0].task, sum(one)));
        (&one[0].task, with(whole(one), json!({ "Pids": map(processes) })))
    });
    with(whole(tasks), json!({ "Tasks": map(each) }))
}

pub(in crate::http) fn of_machine(usage: &MachineUsage) -> Value {
    let cores = usage.cores.iter().enumerate().map(|(number, (user, system))| {
        json!({
            "CPU": format!("cpu{number}"), "User": user, "System": system,
            "Idle": 100.0 - user - system, "TotalPercent": user + system,
            "TotalTicks": (user + system) / 100.0 * usage.core_mhz,
        })
    });
    let disk = json!({
        "Size": usage.disk_size, "Used": usage.disk_used, "Available": usage.disk_available,
        "UsedPercent": usage.disk_used as f64 * 100.0 / usage.disk_size.max(1) as f64,
        "InodesUsedPercent": usage.inodes_percent,
        "Device": usage.disk_device, "Mountpoint": usage.mount_point,
    });
    let devices = (!usage.devices.is_empty()).then(|| device_stats::of_groups(&usage.devices));
    json!({
        "Memory": {
            "Total": usage.memory_total, "Available": usage.memory_available,
            "Used": usage.memory_total.saturating_sub(usage.memory_available),
            "Free": usage.memory_free,
        },
        "CPU": cores.collect::<Value>(), "CPUTicksConsumed": usage.cpu_mhz, "AllocDirStats": disk,
        "DiskStats": [disk], "DeviceStats": devices, "Uptime": usage.uptime,
        "Timestamp": Timestamp::now(),
    })
}
