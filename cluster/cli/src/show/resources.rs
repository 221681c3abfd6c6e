//! The devices and custom resources of a node, a task and a node pool.

use std::collections::HashMap;

use drover_model::{Counts, Share};

use super::{Format, labels, row, say, table};
use crate::api::{Allocation, Amounts, Devices, PoolUsage, Supply};

/// Prints nothing if there are no rows.
fn section(title: &str, columns: &str, rows: impl Iterator<Item = Vec<String>>) {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        say!("\n{title}");
        table(columns, rows);
    }
}

fn share(held: &Devices) -> Share {
    held.share.map_or(Share::WHOLE, Share::of)
}

/// What a node has, and which of `live`, its allocations, hold it.
pub(crate) fn of_node(node: &Amounts, live: &[&Allocation], format: &Format) {
    let mut holders = HashMap::<_, Vec<(&Allocation, Share)>>::new();
    for alloc in live {
        for held in alloc.allocated_resources.tasks.values().flat_map(|task| &task.devices) {
            for id in &held.ids {
                holders
                    .entry((&held.vendor, &held.kind, id))
                    .or_default()
                    .push((alloc, share(held)));
            }
        }
    }
    let holder = |alloc: &Allocation, amount: &dyn std::fmt::Display| {
        format!("{} ({}: {amount})", format.id(&alloc.id), alloc.job_id)
    };
    let all = node.devices.iter().flat_map(|of| of.instances.iter().map(move |it| (of, it)));
    let rows = all.map(|(group, device)| {
        let held = holders.get(&(&group.vendor, &group.kind, &device.id));
        let held = held.map_or(&[][..], Vec::as_slice);
        let health = match (device.healthy, device.health_description.as_str()) {
            (true, _) => "healthy".to_owned(),
            (false, "") => "unhealthy".to_owned(),
            (false, why) => format!("unhealthy ({why})"),
        };
        let taken = held.iter().fold(Share::NONE, |sum, (_, share)| sum + *share);
        let names: Vec<_> = held.iter().map(|(alloc, share)| holder(alloc, share)).collect();
        row![group.name(), device.id, health, taken, names.join(", ")]
    });
    section("Devices", "Device|ID|Health|Allocated|Held By", rows);
    for group in node.devices.iter().filter(|group| format.verbose && !group.attributes.is_empty())
    {
        say!("\nAttributes of {}", group.name());
        labels(&group.attributes);
    }
    let rows = node.custom.iter().map(|(name, total)| {
        let held = || {
            live.iter().filter_map(|it| Some((it, it.allocated_resources.shared.custom.get(name)?)))
        };
        let names: Vec<_> = held().map(|(alloc, count)| holder(alloc, count)).collect();
        let taken: u64 = held().map(|(_, count)| count).sum();
        row![name, format!("{taken}/{total}"), names.join(", ")]
    });
    section("Custom Resources", "Name|Allocated|Held By", rows);
}

/// What a task has been given.
pub(crate) fn of_task(given: &Amounts) {
    let rows = given.devices.iter().map(|held| row![held.name(), held.ids.join(","), share(held)]);
    section("Devices:", "Device|IDs|Share", rows);
    let rows = given.custom.iter().map(|(name, count)| row![name, count]);
    section("Custom Resources:", "Name|Count", rows);
}

/// What a pool declares and, if `usage` is known, what its nodes have and how much is allocated.
pub(crate) fn of_pool(own: &Counts, usage: Option<&PoolUsage>) {
    let Some(PoolUsage { devices, node_resources, pool_resources }) = usage else {
        let rows = own.iter().map(|(name, total)| row![name, total]);
        return section("Custom Resources", "Name|Total", rows);
    };
    for (title, all) in [
        ("Custom Resources", pool_resources),
        ("Custom Resources of Its Nodes", node_resources),
        ("Devices", devices),
    ] {
        let rows = all.iter().map(|(name, Supply { total, used })| row![name, total, used]);
        section(title, "Name|Total|Allocated", rows);
    }
}
