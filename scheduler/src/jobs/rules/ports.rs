//! Static and dynamic ports, which are counted for each address.

use drover_model::job::{Network, Port};
use drover_model::{HostNetwork, HostPort, Instance, Node, Shortfall};

use super::resolve;
use crate::{Ask, Assigner, Assignment, Candidate, Key, Rejection, Resident};

/// The node's addresses that `port` may be opened on.
pub(super) fn networks<'a>(
    node: &'a Node,
    port: &'a Port,
) -> impl Iterator<Item = &'a HostNetwork> {
    let name = if port.host_network.is_empty() { "default" } else { &port.host_network };
    let name = resolve(name, node);
    node.networks.iter().filter(move |network| name.as_deref() == Some(&network.name))
}

/// Gives the group its ports, or returns one that cannot be had.
fn assign_ports<'a>(candidate: &Candidate<'a>, picks: &mut Assignment<'_>) -> Result<(), &'a Port> {
    let node = candidate.node();
    let group = candidate.ask().group();
    let first = *node.dynamic_ports.start();
    let span = node.dynamic_ports.len() as u32;
    let is_static = |number| group.ports().any(|(_, other)| other.value == number);
    for (task, port) in group.ports() {
        let is_taken = networks(node, port).any(|&HostNetwork { address, .. }| {
            if port.value != 0 {
                return picks.take_port(task, port, address, port.value);
            }
            // From a random start, since a port that has just been given up may still be open.
            let start = picks.random() % span.max(1);
            let mut numbers = (0..span).map(|step| first + ((start + step) % span) as u16);
            numbers.any(|number| !is_static(number) && picks.take_port(task, port, address, number))
        });
        if !is_taken {
            return Err(port);
        }
    }
    Ok(())
}

/// Whether the ports are all dynamic and there are plenty, which spares the search.
fn has_plenty(candidate: &Candidate<'_>) -> bool {
    let ask = candidate.ask();
    ask.port_count() <= candidate.spare_ports()
        && ask.group().ports().all(|(_, port)| port.value == 0)
}

pub(super) struct Ports;

impl Assigner for Ports {
    fn assign(
        &self,
        candidate: &Candidate<'_>,
        picks: &mut Assignment<'_>,
    ) -> Result<(), Rejection> {
        if candidate.ask().port_count() == 0 {
            return Ok(());
        }
        assign_ports(candidate, picks).map_err(|Port { label, value, .. }| match value {
            0 => Rejection::exhausted("network: dynamic port selection failed"),
            _ => Rejection::exhausted(format!("network: reserved port collision {label}={value}")),
        })
    }

    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        if candidate.ask().port_count() == 0 || has_plenty(candidate) {
            return Ok(());
        }
        self.assign(candidate, &mut Assignment::trial(candidate))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        for (_, port) in ask.group().ports() {
            key.add((&port.label, port.value, &port.host_network, port.ignore_collision));
            key.add(ask.group().networks.iter().all(Network::is_host));
        }
    }

    fn shortfalls(&self, candidate: &Candidate<'_>) -> Vec<Shortfall> {
        if self.check(candidate).is_ok() {
            return Vec::new();
        }
        let node = candidate.node();
        let ports = || candidate.ask().group().ports().map(|(_, port)| port);
        let addresses = |port| networks(node, port).map(|network| network.address);
        let is_free = |address, number| {
            let port = HostPort::of(candidate.ask().group(), address, number);
            candidate.is_free(&Instance::Port(port))
        };
        let mut short = Vec::new();
        for port in ports().filter(|port| port.value != 0 && !port.ignore_collision) {
            if !addresses(port).any(|address| is_free(address, port.value)) {
                let holder = addresses(port).find_map(|at| candidate.port_holder(at, port.value));
                short.push(Shortfall::port(port.value, holder.map(Resident::name)));
            }
        }
        if let Err(port @ Port { value: 0, .. }) =
            assign_ports(candidate, &mut Assignment::trial(candidate))
        {
            let free_at = |address| {
                node.dynamic_ports.clone().filter(move |&number| is_free(address, number))
            };
            let free = addresses(port).flat_map(free_at).count() as u64;
            let wanted = ports().filter(|port| port.value == 0).count() as u64;
            short.push(Shortfall::amount("dynamic ports", "", wanted, free.min(wanted - 1)));
        }
        short
    }
}
