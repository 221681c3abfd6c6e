//! Static and dynamic ports, which are counted for each address.

use std::net::IpAddr;

use drover_model::job::Port;
use drover_model::{AssignedPort, HostNetwork, Node, Shortfall};
use smallvec::SmallVec;

use super::resolve;
use crate::{Ask, Candidate, Filter, Key, Rejection, Resident};

/// The node's addresses that `port` may be opened on.
pub(super) fn networks<'a>(
    node: &'a Node,
    port: &'a Port,
) -> impl Iterator<Item = &'a HostNetwork> {
    let name = if port.host_network.is_empty() { "default" } else { &port.host_network };
    let name = resolve(name, node);
    node.networks.iter().filter(move |network| name.as_deref() == Some(&network.name))
}

fn is_reserved(node: &Node, address: IpAddr, number: u16) -> bool {
    let mut same_address = node.networks.iter().filter(|network| network.address == address);
    node.reserved_ports.contains(number)
        || same_address.any(|network| network.reserved_ports.contains(number))
}

fn is_free(candidate: &Candidate<'_>, address: IpAddr, number: u16) -> bool {
    candidate.port_holder(address, number).is_none()
        && !is_reserved(candidate.node(), address, number)
}

/// Gives the group its ports, or returns one that cannot be had.
///
/// The search for a dynamic port begins at `start`, which should be random: a port that has just
/// been given up may still be open.
pub(crate) fn assign_ports<'a>(
    candidate: &Candidate<'a>,
    mut start: impl FnMut() -> u32,
) -> Result<SmallVec<[AssignedPort; 1]>, &'a Port> {
    let (node, group) = (candidate.node(), candidate.ask().group());
    let (first, span) = (*node.dynamic_ports.start(), node.dynamic_ports.len() as u32);
    let mut assigned = SmallVec::<[AssignedPort; 1]>::with_capacity(candidate.ask().port_count());
    for (task, port) in group.ports() {
        let is_open = |address, number| {
            is_free(candidate, address, number)
                && !assigned
                    .iter()
                    .any(|own| !own.shared && (own.address, own.value) == (address, number))
        };
        let is_static = |number| group.ports().any(|(_, other)| other.value == number);
        let found = networks(node, port).find_map(|&HostNetwork { address, .. }| {
            let number = if port.value == 0 {
                let start = start() % span.max(1);
                let mut numbers = (0..span).map(|step| first + ((start + step) % span) as u16);
                numbers.find(|&number| is_open(address, number) && !is_static(number))
            } else {
                Some(port.value).filter(|&number| port.ignore_collision || is_open(address, number))
            };
            Some((address, number?))
        });
        let (address, number) = found.ok_or(port)?;
        assigned.push(AssignedPort::new(task, port, address, number));
    }
    Ok(assigned)
}

/// Whether the ports are all dynamic and there are plenty, which spares the search.
fn has_plenty(candidate: &Candidate<'_>) -> bool {
    let ask = candidate.ask();
    ask.port_count() <= candidate.spare_ports()
        && ask.group().ports().all(|(_, port)| port.value == 0)
}

pub(super) struct Ports;

impl Filter for Ports {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        if candidate.ask().port_count() == 0 || has_plenty(candidate) {
            return Ok(());
        }
        assign_ports(candidate, || 0).map(drop).map_err(|Port { label, value, .. }| match value {
            0 => Rejection::exhausted("network: dynamic port selection failed"),
            _ => Rejection::exhausted(format!("network: reserved port collision {label}={value}")),
        })
    }

    fn depends_on_usage(&self) -> bool {
        true
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        for (_, port) in ask.group().ports() {
            key.add((&port.label, port.value, &port.host_network, port.ignore_collision));
        }
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        if self.check(candidate).is_ok() {
            return Vec::new();
        }
        let node = candidate.node();
        let ports = || candidate.ask().group().ports().map(|(_, port)| port);
        let addresses = |port| networks(node, port).map(|network| network.address);
        let mut short = Vec::new();
        for port in ports().filter(|port| port.value != 0 && !port.ignore_collision) {
            if !addresses(port).any(|address| is_free(candidate, address, port.value)) {
                let holder = addresses(port).find_map(|at| candidate.port_holder(at, port.value));
                short.push(Shortfall::port(port.value, holder.map(Resident::name)));
            }
        }
        if let Err(port @ Port { value: 0, .. }) = assign_ports(candidate, || 0) {
            let free_at = |address| {
                node.dynamic_ports
                    .clone()
                    .filter(move |&number| is_free(candidate, address, number))
            };
            let free = addresses(port).flat_map(free_at).count() as u64;
            let wanted = ports().filter(|port| port.value == 0).count() as u64;
            short.push(Shortfall::amount("dynamic ports", "", wanted, free.min(wanted - 1)));
        }
        short
    }
}
