//! A group's network and the ports that it asks for.

use std::collections::{BTreeMap, BTreeSet};

use super::check::Check;
use super::{Group, Labels};
use crate::block::job_block;

job_block! {
    /// The network of a group.
    pub struct Network {
        /// `host` (also when empty), `bridge`, `none` or `cni/NAME`.
        mode "Mode": String,
        /// Ports with a number that the job chose.
        static_ports "ReservedPorts": Vec<Port>,
        /// Ports with a number that the scheduler chooses.
        dynamic_ports "DynamicPorts": Vec<Port>,
        /// The host name inside a network of its own.
        hostname "Hostname": String,
        /// Its name resolution.
        dns "DNS": Option<Dns>,
        /// What its CNI plugins are told.
        cni "CNI": Option<Cni>,
        /// Retired: bandwidth is not scheduled.
        mbits "MBits": u32,
    }
}

job_block! {
    /// A port that a group asks for.
    pub struct Port {
        /// The name that services and `NOMAD_PORT_*` know it by.
        label "Label": String,
        /// Its number on the node; 0 for a dynamic port.
        value "Value": u16,
        /// The port inside the allocation's network; 0 or -1 to use the host port's number.
        to "To": i32,
        /// The node's network that it is opened on.
        host_network "HostNetwork": String = "default".into(),
        /// Whether other allocations may hold the same static port.
        ignore_collision "IgnoreCollision": bool,
    }
}

job_block! {
    /// The name resolution of an allocation.
    pub struct Dns {
        /// The name servers.
        servers "Servers": Vec<String>,
        /// The search domains.
        searches "Searches": Vec<String>,
        /// The resolver's options.
        options "Options": Vec<String>,
    }
}

job_block! {
    /// What CNI plugins are told.
    pub struct Cni {
        /// Their `CNI_ARGS`.
        args "Args": Labels,
    }
}

impl Network {
    /// Its static ports and then its dynamic ones.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.static_ports.iter().chain(&self.dynamic_ports)
    }

    /// Whether the tasks use the node's own network.
    pub fn is_host(&self) -> bool {
        matches!(self.mode.as_str(), "" | "host")
    }
}

pub(super) fn check_ports(group: &Group, check: &mut Check<'_>) {
    let mut labels = BTreeSet::new();
    let mut numbers = BTreeMap::new();
    check.each("Networks", &group.networks, |network, check| {
        for (list, ports) in
            [("ReservedPorts", &network.static_ports), ("DynamicPorts", &network.dynamic_ports)]
        {
            check.each(list, ports, |Port { label, value, to, host_network, .. }, check| {
                if !labels.insert(label.clone()) {
                    check.error(format!("port {label:?} is defined twice"));
                }
                if *value != 0
                    && let Some(other) =
                        numbers.insert((host_network.clone(), *value), label.clone())
                {
                    check
                        .field("Value")
                        .error(format!("static port {value} is already taken by {other:?}"));
                }
                check.require("To", (-1..=65535).contains(to), "`to` must be a port number, or -1");
            });
        }
    });
}
