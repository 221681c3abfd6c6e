//! Devices, counted resources and racks: what nodes and pools have, what jobs ask for, and how that changes.

use drover_control::node::Event;
use drover_model::job::{Device, Feature, JobAffinity, Task};
use drover_model::{Counts, DeviceGroup, Job, Node, NodePool, NodeStatus};
use drover_state::State;
use drover_state::command::{PutNodePool, RegisterNode};
use drover_state::raft::ServerId;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};

use super::node::ModelNode;
use super::world::{World, trace};

pub(super) const RACK: &str = "rack";
const POOLS: [&str; 2] = [NodePool::DEFAULT, "edge"];
/// Only nodes have seats, only pools have licences, and both may have tokens.
const ON_NODES: [&str; 2] = ["seat", "token"];
const IN_POOLS: [&str; 2] = ["licence", "token"];

/// What a run uses. Most leave something out, so that the rest is fought over more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mix {
    devices: bool,
    node_counts: bool,
    pool_counts: bool,
    two_pools: bool,
    anti_affinities: bool,
    affinities: bool,
}

impl Mix {
    pub(super) fn draw(rng: &mut SmallRng) -> Self {
        Self {
            devices: rng.random(),
            node_counts: rng.random(),
            pool_counts: rng.random(),
            two_pools: rng.random_ratio(1, 3),
            anti_affinities: rng.random(),
            affinities: rng.random_ratio(1, 3),
        }
    }

    pub(super) fn equip(self, node: &mut Node, rng: &mut SmallRng) {
        let features = [Feature::Devices, Feature::CustomResources].map(Feature::name);
        node.attributes.insert(Node::FEATURES.into(), features.join(","));
        self.set_devices(node, rng);
        self.set_counts(node, rng);
        self.set_place(node, rng);
    }

    fn set_devices(self, node: &mut Node, rng: &mut SmallRng) {
        node.devices.clear();
        for (model, most) in [("small", 2), ("large", 1)].into_iter().filter(|_| self.devices) {
            let ids = (0..rng.random_range(0..=most)).map(|number| format!("{model}-{number}"));
            node.devices.push(DeviceGroup::new("acme", "gpu", model, ids));
        }
        node.devices.retain(|group| !group.instances.is_empty());
    }

    fn set_counts(self, node: &mut Node, rng: &mut SmallRng) {
        if self.node_counts {
            node.custom_resources = draw_counts(ON_NODES, 3, rng);
        }
    }

    fn set_place(self, node: &mut Node, rng: &mut SmallRng) {
        node.meta.remove(RACK);
        let rack = [Some("a"), Some("a"), Some("b"), None].choose(rng).unwrap();
        node.meta.extend(rack.map(|rack| (RACK.to_owned(), rack.to_owned())));
        node.pool = POOLS[usize::from(self.two_pools && rng.random_ratio(1, 3))].into();
    }

    /// Adds to what `job` asks for. Its rules are about `others`, which may name the job itself.
    pub(super) fn add_asks(self, job: &mut Job, others: &[&str], rng: &mut SmallRng) {
        if self.two_pools && rng.random() {
            job.node_pool = NodePool::ALL.into();
        }
        let may_prefer = !job.kind.is_system();
        let rule = |hard_in_4: u32, rng: &mut SmallRng| {
            let mut rule = JobAffinity::new(*others.choose(rng).unwrap());
            if rng.random() {
                rule.attribute = format!("${{meta.{RACK}}}");
            }
            rule.weight = (may_prefer && !rng.random_ratio(hard_in_4, 4)).then_some(50);
            rule
        };
        let group = &mut job.groups[0];
        group.tasks.iter_mut().for_each(|task| self.add_to_task(task, rng));
        if self.anti_affinities {
            group.job_anti_affinities = (0..rng.random_range(0..3)).map(|_| rule(3, rng)).collect();
        }
        if self.affinities && rng.random() {
            let beside = rule(2, rng);
            // A job that asks for both is refused before it reaches the log.
            group.job_anti_affinities.retain(|apart| apart.job != beside.job);
            group.job_affinities.push(beside);
        }
    }

    fn add_to_task(self, task: &mut Task, rng: &mut SmallRng) {
        if self.devices && rng.random_ratio(2, 3) {
            let mut device =
                Device::new(*["gpu", "acme/gpu", "acme/gpu/small"].choose(rng).unwrap());
            device.share = *[None, None, Some(0.25), Some(0.5), Some(0.75)].choose(rng).unwrap();
            device.count += u64::from(device.share.is_none() && rng.random_ratio(1, 4));
            task.resources.devices.push(device);
        }
        for (is_used, names) in [(self.node_counts, ON_NODES), (self.pool_counts, IN_POOLS)] {
            if is_used && rng.random_ratio(2, 3) {
                let name = names[usize::from(rng.random_ratio(1, 3))];
                task.resources.custom.insert(name.into(), 1 + u32::from(rng.random_ratio(1, 4)));
            }
        }
    }
}

fn draw_counts(names: [&str; 2], most: u32, rng: &mut SmallRng) -> Counts {
    let draw =
        |name: &str| rng.random_ratio(5, 6).then(|| (name.to_owned(), rng.random_range(1..=most)));
    names.into_iter().filter_map(draw).collect()
}

impl World {
    /// Gives their counts to the pools that have none.
    pub(super) fn stock_pools(&mut self, id: ServerId, state: &State) {
        let Some(mix) = self.operator.mix.filter(|mix| mix.pool_counts) else { return };
        for name in &POOLS[..=usize::from(mix.two_pools)] {
            if state.node_pool(name).is_none_or(|pool| pool.custom_resources.is_empty()) {
                self.put_pool(id, name);
            }
        }
    }

    fn put_pool(&mut self, id: ServerId, name: &str) {
        let custom_resources = draw_counts(IN_POOLS, 5, &mut self.rng);
        self.write(
            id,
            PutNodePool::new(NodePool {
                name: name.into(),
                custom_resources,
                ..NodePool::default()
            }),
        );
    }

    /// Now and then has a change enter the log just ahead of the plans that the leader `id` has made.
    pub(super) fn overtake_plans(&mut self, id: ServerId) {
        let mix = self.operator.mix.filter(|_| !self.is_calm && self.rng.random_ratio(1, 8));
        let Some(at) = mix.and_then(|mix| self.refit(mix)) else { return };
        let ModelNode { spec, secret, agent, cut, .. } = &self.nodes[at];
        let known = self.servers.state(id).and_then(|state| Some(state.node(spec.id)?.status));
        if known == Some(NodeStatus::Ready) && agent.is_some() && cut.is_none() {
            self.write(id, RegisterNode::new(spec.clone(), secret.clone()));
        }
    }

    /// Changes what a node or a pool has, and returns the node's position if it was one.
    pub(super) fn refit(&mut self, mix: Mix) -> Option<usize> {
        let rng = &mut self.rng;
        let at = rng.random_range(0..self.nodes.len());
        let node = &mut self.nodes[at].spec;
        match rng.random_range(0..12) {
            0..3 => {
                let group = node.devices.choose_mut(rng);
                let device = group.and_then(|group| group.instances.choose_mut(rng));
                device.into_iter().for_each(|device| device.healthy = !device.healthy);
            }
            3 => mix.set_devices(node, rng),
            4..6 => mix.set_counts(node, rng),
            6..8 => mix.set_place(node, rng),
            _ => {
                let name = POOLS[usize::from(mix.two_pools && rng.random())];
                let may_put = mix.pool_counts && !self.operator.must_restore;
                if let Some(id) = self.servers.leader().filter(|_| may_put) {
                    self.put_pool(id, name);
                }
                return None;
            }
        }
        trace!(self.checker, "{} now has {}", node.name, equipment(node));
        self.step_node(at, Event::Described, None);
        Some(at)
    }
}

/// All that a refit may change.
pub(super) fn equipment(node: &Node) -> String {
    let devices = node.devices.iter().flat_map(|group| &group.instances);
    let devices = Vec::from_iter(devices.map(|device| (&device.id, device.healthy)));
    format!("pool {} {:?} {:?} {devices:?}", node.pool, node.meta, node.custom_resources)
}

/// All that [`Mix::add_asks`] may add.
pub(super) fn asks(job: &Job) -> String {
    let group = &job.groups[0];
    let devices = Vec::from_iter(group.devices().map(|(_, it)| (&it.name, it.count, it.share)));
    let (counts, beside, apart) =
        (group.custom_demand(), &group.job_affinities, &group.job_anti_affinities);
    format!("pool {} {devices:?} {counts:?} beside {beside:?} apart from {apart:?}", job.node_pool)
}
