//! Nodes.

use drover_model::Node;
use serde_json::{Value, json};

use super::{Date, device, map, with, with_counts};

pub(in crate::http) fn stub(node: &Node) -> Value {
    let drivers = node.drivers.iter().map(|(name, driver)| {
        (name, with(driver, json!({ "UpdateTime": Date(driver.update_time) })))
    });
    let last_drain = node.last_drain.as_ref().map(|last| {
        with(
            last,
            json!({ "StartedAt": Date(last.started_at), "UpdatedAt": Date(last.updated_at), "AccessorID": "" }),
        )
    });
    json!({
        "ID": node.id, "Name": node.name, "Datacenter": node.datacenter, "NodeClass": node.class,
        "NodePool": node.pool,
        "Address": node.http_address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']'])),
        "Version": node.attributes.get("nomad.version"),
        "Drain": node.drain.is_some(), "LastDrain": last_drain,
        "SchedulingEligibility": node.eligibility, "Status": node.status, "StatusDescription": "",
        "Drivers": map(drivers),
        "HostVolumes": map(node.host_volumes.iter().map(|(name, volume)| (name, with(volume, json!({ "Name": name, "ID": "" }))))),
        "CreateIndex": node.create_index, "ModifyIndex": node.modify_index,
    })
}

pub(in crate::http) fn resources(node: &Node) -> Value {
    let family =
        |address: std::net::IpAddr| if address.is_ipv4() { ("ipv4", 32) } else { ("ipv6", 128) };
    let defaults = node.networks.iter().filter(|network| network.name == "default");
    let networks = defaults.map(|it| {
        json!({
            "Mode": "host", "Device": it.device, "IP": it.address, "MBits": 0,
            "CIDR": format!("{}/{}", it.address, family(it.address).1),
        })
    });
    let by_device = node.networks.chunk_by(|this, that| this.device == that.device).map(|same| {
        let addresses = same.iter().map(|it| {
            json!({
                "Alias": it.name, "Address": it.address, "Family": family(it.address).0,
                "ReservedPorts": it.reserved_ports.to_string(), "Gateway": "",
            })
        });
        json!({
            "Mode": "host", "Device": same[0].device, "Addresses": addresses.collect::<Vec<_>>(),
            "MacAddress": "", "Speed": 0,
        })
    });
    let own = json!({
        "Cpu": {
            "CpuShares": node.capacity.cpu_mhz, "TotalCpuCores": node.cores,
            "ReservableCpuCores": node.reservable_cores().collect::<Vec<_>>(),
        },
        "Processors": processors(node),
        "Memory": { "MemoryMB": node.capacity.memory_mb },
        "Disk": { "DiskMB": node.capacity.disk_mb }, "Devices": device::of_node(&node.devices),
        "Networks": networks.collect::<Vec<_>>(), "NodeNetworks": by_device.collect::<Vec<_>>(),
        "MinDynamicPort": node.dynamic_ports.start(),
        "MaxDynamicPort": node.dynamic_ports.end(),
    });
    json!({
        "NodeResources": with_counts(own, "CustomResources", &node.custom_resources),
        "ReservedResources": {
            "Cpu": { "CpuShares": node.reserved.cpu_mhz, "ReservedCpuCores": node.reserved_cores },
            "Memory": { "MemoryMB": node.reserved.memory_mb },
            "Disk": { "DiskMB": node.reserved.disk_mb },
            "Networks": { "ReservedHostPorts": node.reserved_ports.to_string() },
        },
    })
}

/// The scheduler takes all cores for alike, and knows no NUMA nodes.
fn processors(node: &Node) -> Value {
    let speed = node.capacity.cpu_mhz / u64::from(node.cores.max(1));
    let cores = node.reservable_cores().map(|id| {
        json!({
            "ID": id, "NodeID": 0, "SocketID": 0, "Grade": true, "Disable": false,
            "BaseSpeed": speed, "MaxSpeed": 0, "GuessSpeed": 0,
        })
    });
    json!({
        "Topology": {
            "Cores": cores.collect::<Vec<_>>(), "Nodes": [0], "Distances": null,
            "OverrideTotalCompute": 0, "OverrideWitholdCompute": node.reserved.cpu_mhz,
        },
    })
}

pub(in crate::http) fn full(node: &Node, has_tls: bool) -> Value {
    let events = node.events.iter().map(|event| {
        let subsystem = if event.message.contains("drain") { "Drain" } else { "Cluster" };
        json!({
            "Message": event.message, "Subsystem": subsystem, "Details": null,
            "Timestamp": Date(event.time), "CreateIndex": event.index,
        })
    });
    let drain = node.drain.as_ref().map(|drain| {
        json!({
            "Deadline": drain.deadline.map_or(0, |deadline| if deadline.is_zero() { -1 } else { deadline.as_nanos() as i64 }),
            "IgnoreSystemJobs": drain.ignore_system_jobs, "StartedAt": Date(drain.started_at),
            "ForceDeadline": drain.force_at.map(Date),
        })
    });
    let named = node.networks.iter().filter(|network| network.name != "default");
    let host_networks = named.map(|it| (&it.name, json!({
        "Name": it.name, "Interface": it.device, "ReservedPorts": it.reserved_ports.to_string(),
    })));
    with(
        with(stub(node), resources(node)),
        json!({
            "HTTPAddr": node.http_address, "TLSEnabled": has_tls, "Attributes": node.attributes,
            "Meta": node.meta, "Links": {}, "SecretID": "",
            "DrainStrategy": drain, "StatusUpdatedAt": node.status_time.as_secs(),
            "Events": events.collect::<Vec<_>>(), "HostNetworks": map(host_networks),
            "CSIControllerPlugins": {}, "CSINodePlugins": {}, "GCVolumesOnNodeGC": false,
            "CgroupParent": "", "ComputedClass": "", "IdentitySigningKeyID": "", "NodeMaxAllocs": 0,
            "LastAllocUpdateIndex": 0, "LastMissedHeartbeatIndex": 0,
        }),
    )
}
