//! What a node must offer by name: drivers, features, host volumes and host networks.

use drover_model::FieldPath;
use drover_model::job::{Volume, VolumeType};

use crate::{Ask, Candidate, Filter, Key, Rejection};

pub(super) struct Drivers;

impl Filter for Drivers {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let node = candidate.node();
        if candidate.ask().group().tasks.iter().all(|task| node.has_driver(&task.driver)) {
            return Ok(());
        }
        // A driver that is restarting must not cost its node every system job.
        let working = node.drivers.keys().filter(|name| node.has_driver(name));
        let working: Vec<_> = working.map(String::as_str).collect();
        Err(Rejection::unavailable("missing drivers").found(working.join(",")))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().tasks.iter().for_each(|task| key.add(&task.driver));
    }
}

pub(super) struct Features;

impl Filter for Features {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let used = candidate.ask().group().features(&FieldPath::root());
        match used.iter().find(|(feature, _)| !candidate.node().has_feature(*feature)) {
            Some((lacking, _)) => {
                Err(Rejection::unsuitable(format!("missing support for {lacking}")))
            }
            None => Ok(()),
        }
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().features(&FieldPath::root()).iter().for_each(|(used, _)| key.add(used.name()));
    }
}

pub(super) struct HostVolumes;

/// The volume's name on the node, and whether the group writes to it.
fn wanted(ask: &Ask<'_>, volume: &Volume) -> (String, bool) {
    let source = match ask.index().filter(|_| volume.per_alloc) {
        Some(index) => format!("{}[{index}]", volume.source),
        None => volume.source.clone(),
    };
    (source, !volume.read_only)
}

impl Filter for HostVolumes {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let ask = candidate.ask();
        let offered = &candidate.node().host_volumes;
        let is_offered = |volume: &Volume| {
            let (source, writes) = wanted(ask, volume);
            volume.kind == VolumeType::Host
                && offered.get(&source).is_some_and(|offer| !(offer.read_only && writes))
        };
        if ask.group().volumes.values().all(is_offered) {
            return Ok(());
        }
        Err(Rejection::unsuitable("missing compatible host volumes"))
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().volumes.values().for_each(|volume| key.add((volume.kind, wanted(ask, volume))));
    }
}

pub(super) struct HostNetworks;

impl Filter for HostNetworks {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), Rejection> {
        let node = candidate.node();
        for (_, port) in candidate.ask().group().ports() {
            if super::ports::networks(node, port).next().is_none() {
                let network = &port.host_network;
                let label = &port.label;
                let rule = format!("missing host network {network:?} for port {label:?}");
                return Err(Rejection::unsuitable(rule));
            }
        }
        Ok(())
    }

    fn key(&self, ask: &Ask<'_>, key: &mut Key) {
        ask.group().ports().for_each(|(_, port)| key.add((&port.host_network, &port.label)));
    }
}
