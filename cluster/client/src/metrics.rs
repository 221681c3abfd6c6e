//! The node and its tasks as metrics, measured when they are asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_alloc_runner::AllocRunner;
use drover_model::{Allocation, Capacity, ClientStatus, Ledger, Node, Share};
use drover_rpc::calls::{AllocUsage, HostUsage};
use drover_rpc::{Metric, Reading};
use futures_util::future::join_all;

use crate::client::Core;
use crate::endpoints;

type Labels = Vec<(&'static str, String)>;

fn gauges(labels: &Labels, values: &[(&str, f64)]) -> Vec<Metric> {
    values
        .iter()
        .map(|(name, value)| {
            Metric::new(format!("nomad.client.{name}"), labels, Reading::Gauge(*value))
        })
        .collect()
}

pub(crate) async fn of_node(core: &Arc<Core>) -> Vec<Metric> {
    let node = core.node.borrow().clone();
    let class = if node.class.is_empty() { "none".into() } else { node.class.clone() };
    let labels: Labels = vec![
        ("node_id", node.id.to_string()),
        ("datacenter", node.datacenter.clone()),
        ("node_class", class),
        ("node_pool", node.pool.clone()),
    ];
    let with = |name: &'static str, value: String| [labels.clone(), vec![(name, value)]].concat();
    let mut taken = Capacity::ZERO;
    let mut statuses = Vec::new();
    let mut live = Vec::new();
    for runner in core.runners.all() {
        let status = runner.report().status;
        taken += if status.is_terminal() { Capacity::ZERO } else { runner.alloc().demand() };
        statuses.push(status);
        live.extend((!status.is_terminal()).then(|| runner.alloc()));
    }
    let count = |is_counted: fn(ClientStatus) -> bool| {
        statuses.iter().filter(|&&status| is_counted(status)).count() as f64
    };
    let mut all = gauges(
        &labels,
        &[
            ("allocations.running", count(|status| status == ClientStatus::Running)),
            ("allocations.pending", count(|status| status == ClientStatus::Pending)),
            ("allocations.terminal", count(ClientStatus::is_terminal)),
        ],
    );
    let amounts = |of: Capacity| [of.cpu_mhz as f64, of.memory_mb as f64, of.disk_mb as f64];
    for (part, name) in ["cpu", "memory", "disk"].into_iter().enumerate() {
        let [has, reserved, taken] =
            [node.capacity, node.reserved, taken].map(|of| amounts(of)[part]);
        all.extend(gauges(
            &labels,
            &[
                (&format!("allocated.{name}"), taken),
                (&format!("unallocated.{name}"), (has - reserved - taken).max(0.0)),
            ],
        ));
    }
    all.extend(of_devices(&node, &live, &labels));
    all.extend(of_custom_resources(&node, &live, &labels));
    let Ok(usage) = endpoints::peer(core).call(HostUsage::new(core.id)).await else { return all };
    let [total, available, free, size, used, room] = [
        usage.memory_total,
        usage.memory_available,
        usage.memory_free,
        usage.disk_size,
        usage.disk_used,
        usage.disk_available,
    ]
    .map(|bytes| bytes as f64);
    all.extend(gauges(
        &labels,
        &[
            ("uptime", usage.uptime as f64),
            ("host.memory.total", total),
            ("host.memory.available", available),
            ("host.memory.free", free),
            ("host.memory.used", total - available),
        ],
    ));
    let disk = with("disk", core.config.alloc_dir.display().to_string());
    all.extend(gauges(
        &disk,
        &[
            ("host.disk.size", size),
            ("host.disk.used", used),
            ("host.disk.available", room),
            ("host.disk.inodes_percent", usage.inodes_percent),
            ("host.disk.used_percent", used * 100.0 / size.max(1.0)),
        ],
    ));
    for (number, &(user, system)) in usage.cores.iter().enumerate() {
        let values = [
            ("host.cpu.user", user),
            ("host.cpu.system", system),
            ("host.cpu.idle", 100.0 - user - system),
            ("host.cpu.total", user + system),
            ("host.cpu.total_percent", user + system),
        ];
        all.extend(gauges(&with("cpu", format!("cpu{number}")), &values));
    }
    all
}

/// A share counts as that part of a device.
fn of_devices(node: &Node, live: &[Arc<Allocation>], labels: &Labels) -> Vec<Metric> {
    let mut claims = Ledger::default();
    for alloc in live.iter().filter(|alloc| !alloc.devices.is_empty()) {
        claims.take(alloc);
    }
    let mut all = Vec::new();
    for group in &node.devices {
        let own = [("vendor", &group.vendor), ("type", &group.kind), ("model", &group.model)];
        let own = own.map(|(name, value)| (name, value.to_string()));
        let devices = group.instances.iter();
        let taken = devices.clone().map(|it| Share::WHOLE - claims.free_share(&group.id_of(it)));
        let values = [
            ("devices.total", devices.len() as f64),
            ("devices.healthy", devices.filter(|device| device.healthy).count() as f64),
            ("devices.allocated", taken.fold(Share::NONE, |sum, one| sum + one).fraction()),
        ];
        all.extend(gauges(&[labels.as_slice(), &own].concat(), &values));
    }
    all
}

/// What only the node's pool counts has no total here.
fn of_custom_resources(node: &Node, live: &[Arc<Allocation>], labels: &Labels) -> Vec<Metric> {
    let mut taken: BTreeMap<&str, u64> =
        node.custom_resources.keys().map(|name| (name.as_str(), 0)).collect();
    for (name, count) in live.iter().flat_map(|alloc| alloc.group().custom_demand()) {
        *taken.entry(name).or_default() += count;
    }
    let mut all = Vec::new();
    for (name, taken) in taken {
        let total = node.custom_resources.get(name);
        let mut values = vec![("custom_resources.allocated", taken as f64)];
        values.extend(total.map(|&total| ("custom_resources.total", f64::from(total))));
        all.extend(gauges(
            &[labels.as_slice(), &[("resource", name.to_owned())]].concat(),
            &values,
        ));
    }
    all
}

pub(crate) async fn of_tasks(core: &Arc<Core>) -> Vec<Metric> {
    let peer = &endpoints::peer(core);
    let measure = |runner: AllocRunner| async move {
        let alloc = runner.alloc();
        let mut all = Vec::new();
        for usage in peer.call(AllocUsage::new(alloc.id)).await.unwrap_or_default() {
            let Some(task) = alloc.group().task(&usage.task) else { continue };
            let labels = vec![
                ("job", alloc.job().id.to_string()),
                ("task_group", alloc.group().name.clone()),
                ("alloc_id", alloc.id.to_string()),
                ("task", usage.task),
                ("namespace", alloc.job().namespace.to_string()),
            ];
            let restarts = runner
                .report()
                .tasks
                .iter()
                .find(|state| state.name == task.name)
                .map_or(0, |state| state.restarts);
            all.push(Metric::new(
                "nomad.client.allocs.restart",
                &labels,
                Reading::Counter(restarts.into()),
            ));
            all.extend(gauges(
                &labels,
                &[
                    ("allocs.memory.rss", usage.memory_bytes as f64),
                    ("allocs.memory.usage", usage.memory_bytes as f64),
                    ("allocs.memory.allocated", f64::from(task.resources.memory_mb) * 1_048_576.0),
                    ("allocs.cpu.total_percent", usage.cpu_percent),
                    ("allocs.cpu.system", usage.system_percent),
                    ("allocs.cpu.user", usage.cpu_percent - usage.system_percent),
                    ("allocs.cpu.total_ticks", usage.cpu_mhz),
                    ("allocs.cpu.allocated", f64::from(task.resources.cpu_mhz)),
                ],
            ));
        }
        all
    };
    join_all(core.runners.all().into_iter().map(measure)).await.concat()
}
