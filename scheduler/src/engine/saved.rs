//! An engine's state as a value for serde.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::devices::Device;
use super::load::Node;
use super::resource::MOST_DEVICES;
use super::work::Copies;
use super::{Amount, Engine, EngineError, Placement, PlacementId, Request};

/// Raised when an earlier version could not load what is saved.
const FORMAT: u32 = 1;

/// An engine's nodes, work and placements, without its rules. Serialize it in any format.
///
/// ```
/// # use drover_scheduler::Engine;
/// # let farm = Engine::<String, String>::builder().build();
/// let text = serde_json::to_string(&farm.save())?;
/// let farm = Engine::<String, String>::builder().load(serde_json::from_str(&text)?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved<N, W> {
    format: u32,
    last_placement: u64,
    nodes: Vec<Node<N>>,
    work: Vec<(Copies<W>, Vec<Running>)>,
    #[serde(default)]
    quotas: Vec<(SmolStr, Vec<Amount>)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Running {
    id: PlacementId,
    index: u32,
    node: SmolStr,
    devices: Box<[Device]>,
    time: SystemTime,
}

impl Running {
    fn has_devices_for(&self, request: &Request) -> bool {
        let wanted = request.amounts.iter().filter(|amount| amount.resource.is_device());
        let wanted = wanted.flat_map(|it| std::iter::repeat_n(&it.resource, it.quantity as usize));
        let held = BTreeSet::from_iter(&self.devices);
        held.len() == self.devices.len()
            && held.iter().all(|device| u64::from(device.number) < MOST_DEVICES)
            && held.iter().map(|device| &device.resource).eq(wanted)
    }
}

impl<N, W> Engine<N, W> {
    /// Its state as it is now, for [`EngineBuilder::load`](super::EngineBuilder::load).
    pub fn save(&self) -> Saved<N, W> {
        let running = |it: &Placement<N, W>| Running {
            id: it.id,
            index: it.index,
            node: it.node_name.clone(),
            devices: it.devices.clone(),
            time: it.time,
        };
        let with_running = |copies: &Copies<W>| {
            (copies.clone(), self.placements_of(copies.work.name()).map(running).collect())
        };
        let mut work = Vec::from_iter(self.work.values().map(with_running));
        work.sort_unstable_by_key(|(copies, _)| copies.work.serial);
        let nodes = self.nodes.iter().map(|(_, node)| node.clone()).collect();
        let quotas = self.quota_specs.limits();
        Saved { format: FORMAT, last_placement: self.last_placement, nodes, work, quotas }
    }
}

impl<N, W> Saved<N, W> {
    pub(super) fn restore(self, mut engine: Engine<N, W>) -> Result<Engine<N, W>, EngineError> {
        /// No engine gets this far, and one that began here could overflow.
        const TOO_HIGH: u64 = u64::MAX / 2;
        if self.format > FORMAT {
            return Err(EngineError::Format(self.format));
        }
        for Node { name, value, capacity, is_cordoned, unhealthy } in self.nodes {
            engine.add_shared_node(&name, value, capacity)?;
            engine.cordon(&name, is_cordoned)?;
            for Device { resource, number } in unhealthy {
                engine.set_device_health(&name, &resource, number, false)?;
            }
        }
        for (name, limits) in self.quotas {
            engine.set_quota(&name, limits)?;
        }
        engine.last_placement = self.last_placement.min(TOO_HIGH);
        for (copies, running) in self.work {
            let work = Arc::clone(&copies.work);
            let damaged = || EngineError::Damaged(work.name().to_owned());
            let mut seen = BTreeSet::new();
            let mut indexes = copies.again.iter().chain(running.iter().map(|it| &it.index));
            let is_whole = (engine.last_serial + 1..TOO_HIGH).contains(&work.serial)
                && work.request.amounts.check(work.name(), true).is_ok()
                && running.iter().all(|it| it.has_devices_for(&work.request))
                && work.request.quota.as_ref().is_none_or(|quota| engine.quota_specs.has(quota))
                && engine.copies(work.name()).is_none()
                && indexes.all(|&index| index < copies.fresh.start && seen.insert(index))
                && (copies.waiting() > 0 || !running.is_empty())
                && (copies.waiting() == 0 || !copies.is_cancelled);
            is_whole.then_some(()).ok_or_else(damaged)?;
            engine.last_serial = work.serial;
            engine.admit(copies);
            for Running { id, index, node: node_name, devices, time } in running {
                let is_new = id.0 <= engine.last_placement && !engine.placements.contains_key(&id);
                let node = engine.nodes.node(engine.slot(&node_name)?).filter(|_| is_new);
                let node = Arc::clone(&node.ok_or_else(damaged)?.value);
                engine.put_on(Placement {
                    id,
                    work: Arc::clone(&work),
                    index,
                    node_name,
                    node,
                    devices,
                    time,
                });
            }
        }
        Ok(engine)
    }
}
