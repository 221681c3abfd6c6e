//! How many nodes of each kind would place what waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use drover_model::{AllocId, Allocation, Capacity, JobVersion, Node, NodeAdvice, NodeId};

use crate::jobs::draft::Drafter;
use crate::jobs::index::Slot;

/// How many kinds of node are tried, the most common first.
const MOST_KINDS: usize = 16;
/// How many nodes of a kind are tried.
const MOST_NODES: u32 = 1 << 14;

/// Up to so many jobs times nodes, it looks whether fewer nodes than it first found would do.
const MOST_FOR_FEWEST: usize = 10_000;

/// What the node has, in the words that tell its kind.
fn kind_of(node: &Node) -> String {
    let Capacity { cpu_mhz, memory_mb, .. } = node.allocatable();
    let mut parts = vec![format!("{cpu_mhz} MHz"), format!("{memory_mb} MiB")];
    parts.extend(node.devices.iter().map(|it| format!("{} {}", it.instances.len(), it.name())));
    parts.extend(node.custom_resources.iter().map(|(name, count)| format!("{count} {name}")));
    parts.extend((!node.class.is_empty()).then(|| format!("class {}", node.class)));
    parts.push(format!("in {}", node.datacenter));
    parts.join(", ")
}

/// Copies of one node, which are added to the index and taken out again.
struct Copies {
    model: Arc<Node>,
    /// The model's allocations of system jobs, which each copy would get too.
    system: Vec<Allocation>,
    made: Vec<Arc<Node>>,
    present: usize,
}

impl Drafter<'_> {
    pub(super) fn advise_growth(
        &mut self,
        slots: &[Slot],
        jobs: &[&Arc<JobVersion>],
        unplaced: u32,
    ) -> Vec<NodeAdvice> {
        let mut kinds = BTreeMap::<String, Vec<(Arc<Node>, Slot)>>::new();
        for &slot in slots.iter().filter(|_| unplaced > 0) {
            if let Some(node) = self.index.node(slot).map(|offer| &offer.record) {
                kinds.entry(kind_of(node)).or_default().push((Arc::clone(node), slot));
            }
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
        // A system job waits for the nodes that are there, and no other helps it.
        let (system, others): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|it| it.job.kind.is_system());
        let stuck = self.count_unplaced(&system);
        let advise = |(kind, nodes): (String, Vec<(Arc<Node>, Slot)>)| {
            let (model, slot) = nodes.iter().min_by_key(|(node, _)| &node.name)?;
            let residents = self.index.load(*slot).residents().iter();
            let system = residents.filter(|it| it.job().kind.is_system());
            let system = system.filter_map(|it| self.snapshot.alloc(it.id()));
            let system = system.map(|alloc| Allocation::clone(alloc)).collect();
            let mut copies = Copies { model: model.clone(), system, made: Vec::new(), present: 0 };
            let (add, left) = self.fewest(&mut copies, &others);
            self.set_copies(&mut copies, 0);
            let present = nodes.len() as u32;
            Some(NodeAdvice {
                like: model.name.clone(),
                kind,
                present,
                add,
                unplaced: stuck + left,
            })
        };
        kinds.into_iter().take(MOST_KINDS).filter_map(advise).collect()
    }

    /// A number of copies that places as much as any does, and how many allocations are then left.
    fn fewest(&mut self, copies: &mut Copies, jobs: &[&Arc<JobVersion>]) -> (u32, u32) {
        let (mut enough, least) = self.add_as_needed(copies, jobs);
        let mut left_with = |count: u32| {
            self.set_copies(copies, count as usize);
            self.count_unplaced(jobs)
        };
        // All at once they may be packed worse than one by one, since the rules have more to choose from.
        let mut left = left_with(enough);
        while left > least && enough < MOST_NODES {
            let more = enough + (left - least).min(enough / 8).max(1);
            match left_with(more) {
                fewer if fewer < left => (enough, left) = (more, fewer),
                _ => break,
            }
        }
        let is_cheap = jobs.len() * enough as usize <= MOST_FOR_FEWEST;
        let mut too_few = if is_cheap { 0 } else { enough };
        while too_few < enough {
            let middle = too_few.midpoint(enough);
            match left_with(middle) {
                as_few if as_few <= left => (enough, left) = (middle, as_few),
                _ => too_few = middle + 1,
            }
        }
        (enough, left)
    }

    /// Gives each job its turn, with more copies while that helps it. Returns their number, and how many allocations are left.
    fn add_as_needed(&mut self, copies: &mut Copies, jobs: &[&Arc<JobVersion>]) -> (u32, u32) {
        let (mut count, mut all_left) = (0, 0);
        let mut evals = Vec::new();
        for spec in jobs {
            let mut try_with = |this: &mut Self, count: u32| {
                this.set_copies(copies, count as usize);
                let (eval, unplaced) = this.trial(spec);
                (eval, unplaced.values().sum::<u32>())
            };
            let (mut eval, mut left) = try_with(self, count);
            let mut step = 1;
            while left > 0 && count + step <= MOST_NODES {
                self.roll_back(eval);
                let before = left;
                (eval, left) = try_with(self, count + step);
                if left >= before {
                    self.roll_back(eval);
                    (eval, left) = try_with(self, count);
                    break;
                }
                count += step;
                step = (step + step.div_ceil(4)).min(left.max(1));
            }
            evals.push(eval);
            all_left += left;
        }
        evals.into_iter().rev().for_each(|eval| self.roll_back(eval));
        (count, all_left)
    }

    fn count_unplaced(&mut self, jobs: &[&Arc<JobVersion>]) -> u32 {
        self.try_all(jobs).iter().map(|group| group.unplaced).sum()
    }

    fn set_copies(&mut self, copies: &mut Copies, count: usize) {
        while copies.made.len() < count {
            let mut node = Node::clone(&copies.model);
            let suffix = format!("-{}", copies.made.len() + 1);
            node.id = NodeId::random(self.rng);
            node.name += &suffix;
            let labels = node.attributes.iter_mut().chain(&mut node.meta);
            labels.filter(|(key, _)| key.starts_with("unique.")).for_each(|(_, it)| *it += &suffix);
            let devices = node.devices.iter_mut().flat_map(|group| &mut group.instances);
            devices.for_each(|device| device.healthy = true);
            let slot = self.index.slot_or_new(node.id);
            for alloc in &mut copies.system {
                alloc.id = AllocId::random(self.rng);
                self.index.load_mut(slot).add(alloc);
            }
            copies.made.push(Arc::new(node));
        }
        for position in count.min(copies.present)..count.max(copies.present) {
            let node = &copies.made[position];
            self.index.follow_node(node.id, Some(node).filter(|_| position < count));
        }
        copies.present = count;
    }
}
