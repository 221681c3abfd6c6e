//! The file that describes each simulated node.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use drover_model::{Counts, DeviceGroup, check_counts, check_devices};
use serde::Deserialize;

/// What sets one simulated node apart from the others.
#[derive(Default)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) cpu_mhz: u64,
    pub(super) memory_mb: u64,
    pub(super) devices: Vec<DeviceGroup>,
    pub(super) custom_resources: Counts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct NodeEntry {
    name: String,
    #[serde(rename = "CPU")]
    cpu_mhz: u64,
    #[serde(rename = "MemoryMB")]
    memory_mb: u64,
    devices: Option<Vec<DeviceEntry>>,
    custom_resources: Option<Counts>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct DeviceEntry {
    vendor: String,
    r#type: String,
    name: String,
    count: u16,
}

pub(super) fn read(file: &Path) -> Result<Vec<Machine>> {
    let read = || parse(&std::fs::read(file)?);
    read().with_context(|| format!("cannot read the nodes in {}", file.display()))
}

fn parse(json: &[u8]) -> Result<Vec<Machine>> {
    let entries: Vec<NodeEntry> =
        serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))?;
    ensure!(!entries.is_empty(), "the list is empty");
    let mut names = BTreeSet::new();
    let checked = |entry: NodeEntry| {
        let name = entry.name.clone();
        ensure!(!name.is_empty(), "a node's `Name` is empty");
        ensure!(names.insert(name.clone()), "two nodes have the name {name:?}");
        machine(entry).with_context(|| format!("node {name:?}"))
    };
    entries.into_iter().map(checked).collect()
}

fn machine(entry: NodeEntry) -> Result<Machine> {
    let NodeEntry { name, cpu_mhz, memory_mb, devices: wanted, custom_resources } = entry;
    ensure!(cpu_mhz > 0 && memory_mb > 0, "`CPU` and `MemoryMB` must be above 0");
    let mut numbers = 0_u32..;
    let mut devices = Vec::new();
    for group in wanted.iter().flatten().filter(|group| group.count > 0) {
        let ids = numbers.by_ref().take(group.count.into()).map(|number| format!("dev-{number}"));
        devices.push(DeviceGroup::new(&group.vendor, &group.r#type, &group.name, ids));
        check_devices(&devices)?;
    }
    let custom_resources = custom_resources.unwrap_or_default();
    check_counts(&custom_resources)?;
    Ok(Machine { name, cpu_mhz, memory_mb, devices, custom_resources })
}
