//! A machine that runs allocations.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use crate::block::{block, words};
use crate::job::Labels;
use crate::{
    Capacity, Counts, DeviceGroup, Drain, Index, LastDrain, NodeId, PortRanges, Timestamp,
};

words! {
    /// Whether a node is in touch.
    pub enum NodeStatus {
        /// It has registered and is not yet ready.
        Initializing = "initializing",
        /// Its heartbeats arrive.
        Ready = "ready",
        /// Its heartbeats have stopped, and its allocations are lost.
        Down = "down",
        /// Its heartbeats have stopped, and some of its allocations wait for it.
        Disconnected = "disconnected",
    }
}

words! {
    /// Whether an operator lets a node take new allocations.
    pub enum Eligibility {
        /// The node may take new allocations.
        Eligible = "eligible",
        /// It keeps what it has and takes no more.
        Ineligible = "ineligible",
    }
}

block! {
    /// A machine that runs allocations. Its secret is kept apart, so that no view can show it.
    #[non_exhaustive]
    pub struct Node {
        /// Identifies it across restarts.
        id "ID": NodeId,
        /// What to call it.
        name "Name": String,
        /// Its datacenter.
        datacenter "Datacenter": String = "dc1".into(),
        /// The operator's name for its kind.
        class "NodeClass": String,
        /// The pool that it belongs to.
        pool "NodePool": String = "default".into(),
        /// The address of its HTTP API.
        http_address "HTTPAddr": String,
        /// What it found out about itself, which jobs see as `${attr.KEY}`.
        attributes "Attributes": Labels,
        /// What its operator says about it, which jobs see as `${meta.KEY}`.
        meta "Meta": Labels,
        /// Its drivers, by name.
        drivers "Drivers": BTreeMap<String, DriverStatus>,
        /// The node's total resources.
        capacity "Capacity": Capacity,
        /// The resources that are reserved, and so not available to allocations.
        reserved "Reserved": Capacity,
        /// How many cores it has.
        cores "Cores": u16,
        /// The cores, counted from 0, that no allocation may have to itself.
        reserved_cores "ReservedCores": Vec<u16>,
        /// Its devices, such as GPUs.
        devices "Devices": Vec<DeviceGroup>,
        /// How much it has of things that are only counted, such as licences.
        custom_resources "CustomResources" if set: Counts,
        /// The addresses that ports are opened on.
        networks "Networks": Vec<HostNetwork>,
        /// The numbers that dynamic ports are chosen from.
        dynamic_ports "DynamicPorts": RangeInclusive<u16> = 20_000..=32_000,
        /// The ports that are kept from allocations on every address.
        reserved_ports "ReservedPorts": PortRanges,
        /// The folders that it offers, by name.
        host_volumes "HostVolumes": BTreeMap<String, HostVolume>,
        /// The node's status. The servers set this field and all the fields after it.
        status "Status": NodeStatus = NodeStatus::Initializing,
        /// When the status last changed.
        status_time "StatusTime": Timestamp,
        /// Whether it may take new allocations.
        eligibility "SchedulingEligibility": Eligibility = Eligibility::Eligible,
        /// The drain that is under way.
        drain "Drain": Option<Box<Drain>>,
        /// The record of its latest drain.
        last_drain "LastDrain": Option<Box<LastDrain>>,
        /// The last things that happened to it, oldest first.
        events "Events": Vec<NodeEvent>,
        /// The index of the write that first registered it.
        create_index "CreateIndex": Index,
        /// The index at which it was last modified.
        modify_index "ModifyIndex": Index,
    }
}

block! {
    /// Whether a driver can run tasks on a node.
    pub struct DriverStatus {
        /// Whether what it needs is installed and switched on.
        detected "Detected": bool,
        /// Whether it works.
        healthy "Healthy": bool,
        /// `Healthy`, or why not.
        description "HealthDescription": String,
        /// What it adds to the node's attributes.
        attributes "Attributes": Labels,
        /// When this was found.
        update_time "UpdateTime": Timestamp,
    }
}

block! {
    /// An address of a node, under the name that a port's `host_network` asks for.
    pub struct HostNetwork {
        /// The name. Several addresses may share one.
        name "Name": String = "default".into(),
        /// The interface.
        device "Device": String,
        /// The address.
        address "Address": IpAddr = Ipv4Addr::LOCALHOST.into(),
        /// The ports that are kept from allocations on this address.
        reserved_ports "ReservedPorts": PortRanges,
    }
}

block! {
    /// A folder that a node offers to jobs.
    pub struct HostVolume {
        /// Where it is.
        path "Path": String,
        /// Whether jobs may only read it.
        read_only "ReadOnly": bool,
    }
}

block! {
    /// Something that happened to a node.
    pub struct NodeEvent {
        /// What happened.
        message "Message": String,
        /// When it happened.
        time "Time": Timestamp,
        /// The index of the write that recorded it.
        index "Index": Index,
    }
}

impl Node {
    /// The attribute that is `true` if a port that is forwarded into an allocation's own network is
    /// taken on every address of the node.
    pub const MAPS_ON_ALL_ADDRESSES: &str = "drover.ports.mapped_on_all_addresses";

    /// Whether it has [that attribute](Self::MAPS_ON_ALL_ADDRESSES).
    pub fn maps_ports_on_all_addresses(&self) -> bool {
        self.attributes.get(Self::MAPS_ON_ALL_ADDRESSES).is_some_and(|value| value == "true")
    }

    /// The total resources available to allocations: capacity less what is reserved.
    pub fn allocatable(&self) -> Capacity {
        self.capacity - self.reserved
    }

    /// The cores that an allocation may have to itself.
    pub fn reservable_cores(&self) -> impl Iterator<Item = u16> {
        (0..self.cores).filter(|core| !self.reserved_cores.contains(core))
    }

    /// Whether new allocations may be placed on it.
    pub fn is_schedulable(&self) -> bool {
        self.status == NodeStatus::Ready
            && self.eligibility == Eligibility::Eligible
            && self.drain.is_none()
    }

    /// Whether it can run tasks with the driver `name`.
    pub fn has_driver(&self, name: &str) -> bool {
        self.drivers.get(name).is_some_and(|driver| driver.detected && driver.healthy)
    }

    /// The value of a reference without its `${}`, such as `attr.kernel.name` or `node.class`.
    pub fn lookup(&self, reference: &str) -> Option<std::borrow::Cow<'_, str>> {
        let value = match reference.split_once('.')? {
            ("attr", key) => self.attributes.get(key)?,
            ("meta", key) => self.meta.get(key)?,
            ("node", "unique.id") => return Some(self.id.to_string().into()),
            ("node", "unique.name") => &self.name,
            ("node", "datacenter") => &self.datacenter,
            ("node", "class") => &self.class,
            ("node", "pool") => &self.pool,
            _ => return None,
        };
        Some(value.into())
    }
}
