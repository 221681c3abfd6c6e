//! The promises about devices, counted resources and anti-affinities.
//!
//! All is counted here anew, so that a fault of the ledger or of an index cannot hide itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::job::{Device, JobAffinity};
use drover_model::{
    AllocId, Allocation, Change, ClientStatus, Counts, Delta, Job, Node, NodeId, NodePool,
};
use drover_state::State;

use super::resources::RACK;

/// What the log has said so far.
#[derive(Default)]
pub(super) struct Limits {
    nodes: BTreeMap<NodeId, Arc<Node>>,
    pools: BTreeMap<String, Counts>,
    /// The allocations that hold resources.
    booked: BTreeMap<AllocId, Arc<Allocation>>,
    /// For every allocation that was ever placed.
    terms: BTreeMap<AllocId, Terms>,
}

/// The mildest limits that have held for an allocation. A count that is lowered stops nothing.
struct Terms {
    /// Its node, as it was placed.
    node: Arc<Node>,
    /// The highest counts since then. What was undeclared at some time is left out.
    of_node: Counts,
    of_pool: Counts,
    /// The rules that no update has dropped.
    rules: Vec<JobAffinity>,
    /// Whether it is lost, or its node has been removed or has changed its pool or rack.
    is_out_of_sight: bool,
}

fn relax(highest: &mut Counts, now: &Counts) {
    highest.retain(|name, count| now.get(name).map(|now| *count = *now.max(count)).is_some());
}

/// How much of `name` the allocations of these jobs take.
fn taken<'a>(name: &str, jobs: impl IntoIterator<Item = &'a Job>) -> u32 {
    let tasks = jobs.into_iter().flat_map(|job| &job.groups[0].tasks);
    tasks.filter_map(|task| task.resources.custom.get(name)).sum()
}

/// The first of `counts` that `new` takes, and that is exceeded beside `others`.
fn exceeded<'a>(counts: &'a Counts, new: &Job, others: &[&Job]) -> Option<&'a String> {
    let is_exceeded = |name: &str, count: u32| {
        let own = taken(name, [new]);
        own > 0 && own + taken(name, others.iter().copied()) > count
    };
    counts.iter().find(|(name, count)| is_exceeded(name, **count)).map(|(name, _)| name)
}

/// Whether `rule`, on the node `here`, is hard and is about `job` on the node `there`.
fn reaches(rule: &JobAffinity, here: &Node, job: &Job, there: &Node) -> bool {
    let rack = here.meta.get(RACK).filter(|_| !rule.attribute.is_empty());
    rule.weight.is_none()
        && [&job.id, &job.parent_id].iter().any(|id| id.as_str() == rule.job)
        && (here.id == there.id || (rack.is_some() && rack == there.meta.get(RACK)))
}

fn thousandths(share: f64) -> u32 {
    (share * 1000.0).round() as u32
}

/// The thousandths of each device that `allocs` take, by what their tasks have asked for.
fn device_use<'a>(allocs: impl IntoIterator<Item = &'a Allocation>) -> BTreeMap<&'a str, u32> {
    let mut used = BTreeMap::new();
    for alloc in allocs {
        for task in &alloc.group().tasks {
            let held = Vec::from_iter(alloc.devices_of(&task.name));
            assert_eq!(held.len(), task.resources.devices.len(), "the devices of {}", alloc.id);
            for (held, asked) in held.into_iter().zip(&task.resources.devices) {
                let is_as_asked =
                    held.ids.len() as u64 == asked.count && held.name().contains(&asked.name);
                assert!(is_as_asked, "{} has {held:?} for {asked:?}", alloc.id);
                for id in &held.ids {
                    *used.entry(id.as_str()).or_default() +=
                        thousandths(asked.share.unwrap_or(1.0));
                }
            }
        }
    }
    used
}

impl Limits {
    pub(super) fn take_in(&mut self, change: &Change) {
        match change {
            Change::Alloc(delta) => self.alloc(delta),
            Change::Node(delta) => self.node(delta.latest().id, delta.after()),
            Change::NodePool(delta) => self.pool(delta.latest()),
            _ => {}
        }
    }

    pub(super) fn restored(&mut self, state: &State) {
        let ids = self.nodes.keys().copied().chain(state.nodes(..).map(|node| node.id));
        Vec::from_iter(ids).into_iter().for_each(|id| self.node(id, state.node(id)));
        self.pools.clear();
        state.list::<NodePool>().for_each(|pool| self.pool(pool));
        let booked = state.allocs().filter(|alloc| !alloc.is_terminal());
        self.booked = booked.map(|alloc| (alloc.id, Arc::clone(alloc))).collect();
        for (&id, terms) in &mut self.terms {
            terms.is_out_of_sight |= state.alloc(id).is_none();
        }
    }

    fn alloc(&mut self, delta: &Delta<Allocation>) {
        let Some(alloc) = delta.after() else { return };
        let rules = &alloc.group().job_anti_affinities;
        if delta.before().is_none() {
            let node = Arc::clone(&self.nodes[&alloc.node_id]);
            // A restore shows the writes that were applied together with it beforehand.
            if !self.booked.contains_key(&alloc.id) {
                self.is_placed(alloc, &node);
            }
            let terms = Terms {
                of_node: node.custom_resources.clone(),
                of_pool: self.pools.get(&node.pool).cloned().unwrap_or_default(),
                rules: rules.clone(),
                is_out_of_sight: false,
                node,
            };
            self.terms.insert(alloc.id, terms);
        }
        let terms = self.terms.get_mut(&alloc.id).unwrap();
        terms.rules.retain(|rule| rules.contains(rule));
        terms.is_out_of_sight |= alloc.status == ClientStatus::Lost;
        if alloc.is_terminal() {
            self.booked.remove(&alloc.id);
        } else if let Some(before) = self.booked.insert(alloc.id, Arc::clone(alloc)) {
            assert_eq!(before.devices, alloc.devices, "{} gets other devices", alloc.id);
        }
    }

    fn node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        self.nodes.remove(&id);
        self.nodes.extend(node.map(|node| (id, Arc::clone(node))));
        for terms in self.terms.values_mut().filter(|terms| terms.node.id == id) {
            let has_moved =
                |now: &Arc<Node>| now.pool != terms.node.pool || now.meta != terms.node.meta;
            terms.is_out_of_sight |= node.is_none_or(has_moved);
            node.inspect(|node| relax(&mut terms.of_node, &node.custom_resources));
        }
    }

    fn pool(&mut self, pool: &NodePool) {
        self.pools.insert(pool.name.clone(), pool.custom_resources.clone());
        for terms in self.terms.values_mut().filter(|terms| terms.node.pool == pool.name) {
            relax(&mut terms.of_pool, &pool.custom_resources);
        }
    }

    fn is_placed(&self, alloc: &Allocation, node: &Node) {
        if let Some(why) = self.obstacle(alloc.job(), node) {
            panic!("{} is placed on {}, though {why}", alloc.id, node.name);
        }
        assert!(has_its_devices(alloc, node), "{} gets a device that is of no use", alloc.id);
    }

    /// The booked allocations whose node is known.
    fn placed(&self) -> impl Iterator<Item = (&Allocation, &Node)> {
        self.booked.values().filter_map(|it| Some((&**it, &**self.nodes.get(&it.node_id)?)))
    }

    /// The count or anti-affinity that keeps another allocation of `job` from `node`.
    fn obstacle(&self, job: &Job, node: &Node) -> Option<String> {
        let group = &job.groups[0];
        let of_pool = self.pools.get(&node.pool).cloned().unwrap_or_default();
        let is_declared = |name: &&String| {
            node.custom_resources.contains_key(*name) || of_pool.contains_key(*name)
        };
        let mut names = group.tasks.iter().flat_map(|task| task.resources.custom.keys());
        let jobs = |is_inside: &dyn Fn(&Node) -> bool| {
            Vec::from_iter(self.placed().filter(|(_, at)| is_inside(at)).map(|(it, _)| it.job()))
        };
        let is_rival = |&(other, there): &(&Allocation, &Node)| {
            let theirs = &other.group().job_anti_affinities;
            group.job_anti_affinities.iter().any(|rule| reaches(rule, node, other.job(), there))
                || theirs.iter().any(|rule| reaches(rule, there, job, node))
        };
        if let Some(name) = names.find(|name| !is_declared(name)) {
            Some(format!("nobody declares {name}"))
        } else if let Some(name) =
            exceeded(&node.custom_resources, job, &jobs(&|at| at.id == node.id))
        {
            Some(format!("the node lacks {name}"))
        } else if let Some(name) = exceeded(&of_pool, job, &jobs(&|at| at.pool == node.pool)) {
            Some(format!("the pool lacks {name}"))
        } else {
            self.placed().find(is_rival).map(|(other, _)| format!("{} is too near", other.id))
        }
    }

    /// Whether `node` surely has room for another allocation of `job`. It has one task, with no cores.
    pub(super) fn has_room(&self, job: &Job, node: &Node) -> bool {
        let group = &job.groups[0];
        let here =
            Vec::from_iter(self.placed().filter(|(_, at)| at.id == node.id).map(|(it, _)| it));
        let amounts = here.iter().fold(group.demand(), |sum, alloc| sum + alloc.demand());
        let mut ports = here.iter().flat_map(|alloc| &alloc.ports);
        let used = device_use(here.iter().copied());
        let has_devices = |asked: &Device| {
            let most = 1000 - thousandths(asked.share.unwrap_or(1.0));
            node.devices.iter().filter(|it| it.name().contains(&asked.name)).any(|model| {
                let healthy = model.instances.iter().filter(|device| device.healthy);
                let free =
                    healthy.filter(|it| used.get(it.id.as_str()).is_none_or(|&it| it <= most));
                free.count() as u64 >= asked.count
            })
        };
        let is_met = |rule: &JobAffinity| {
            rule.weight.is_some() || self.placed().any(|(it, at)| reaches(rule, node, it.job(), at))
        };
        [NodePool::ALL, &node.pool].contains(&job.node_pool.as_str())
            && node.allocatable().short_of(amounts).is_none()
            && !ports.any(|held| group.ports().any(|(_, port)| port.value == held.value))
            && group.tasks[0].resources.devices.iter().all(has_devices)
            && group.job_affinities.iter().all(is_met)
            && self.obstacle(job, node).is_none()
    }

    /// `alloc` starts on `node`, as that really is, while the processes of `live` exist.
    pub(super) fn starts(&self, alloc: &Allocation, node: &Node, live: &[&Allocation]) {
        let (id, own) = (alloc.id, &self.terms[&alloc.id]);
        let here = live.iter().copied().filter(|other| other.node_id == node.id);
        for (device, used) in device_use(here.clone().chain([alloc])) {
            assert!(used <= 1000, "{used} thousandths of {device} are used on {}", node.name);
        }
        let mut of_node = own.of_node.clone();
        relax(&mut of_node, &node.custom_resources);
        if let Some(name) =
            exceeded(&of_node, alloc.job(), &Vec::from_iter(here.map(|it| it.job())))
        {
            panic!("{id} starts, and its node has too little {name}");
        }
        let mut in_pool = Vec::new();
        for other in live {
            let theirs = &self.terms[&other.id];
            let is_excused = own.is_out_of_sight || theirs.is_out_of_sight;
            let shuns = |this: &Terms, job: &Job, that: &Terms| {
                this.rules.iter().any(|rule| reaches(rule, &this.node, job, &that.node))
            };
            let is_near = shuns(own, other.job(), theirs) || shuns(theirs, alloc.job(), own);
            let is_allowed = !is_near || (is_excused && other.node_id != node.id);
            assert!(is_allowed, "{id} starts too near to {}", other.id);
            in_pool
                .extend((!is_excused && theirs.node.pool == own.node.pool).then_some(other.job()));
        }
        if let Some(name) = exceeded(&own.of_pool, alloc.job(), &in_pool) {
            panic!("{id} starts, and its pool has too little {name}");
        }
    }
}

/// Whether all the devices of `alloc` are there, and healthy.
pub(super) fn has_its_devices(alloc: &Allocation, node: &Node) -> bool {
    let all = node.devices.iter().flat_map(|group| &group.instances);
    let mut ids = alloc.devices.iter().flat_map(|held| &held.ids);
    ids.all(|id| all.clone().any(|device| device.id == *id && device.healthy))
}
