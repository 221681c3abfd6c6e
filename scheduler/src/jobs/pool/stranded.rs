//! What a pool's nodes have free, and how much of that no group can use where it lies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{DeviceGroup, JobVersion, NodePool, ResourceUse, Share};
use rustc_hash::FxHashSet;

use crate::core::{Collocated, Rules};
use crate::jobs::draft::Drafter;
use crate::jobs::index::Slot;
use crate::jobs::policy::GroupRules;
use crate::jobs::rules::DeviceMatcher;
use crate::{Ask, Candidate, Key};

/// How many shapes of group are tried on a node, the smallest first.
const MOST_SHAPES: usize = 1000;

/// Whether a group that asks for something has been found, and one that can use it here.
fn is_stranded<'a>(
    all: &'a [Ask<'a>],
    fitting: &mut Fitting<'_>,
    asks_for_it: impl Fn(&Ask<'_>) -> bool,
    has_enough: impl Fn(&Ask<'_>) -> bool,
) -> bool {
    let mut asking = all.iter().enumerate().filter(|(_, ask)| asks_for_it(ask)).peekable();
    asking.peek().is_some() && !asking.any(|(at, ask)| has_enough(ask) && fitting.contains(at))
}

/// Which of the groups fit on one node, worked out as needed.
struct Fitting<'a> {
    fits: &'a dyn Fn(usize) -> bool,
    known: Vec<Option<bool>>,
}

impl Fitting<'_> {
    fn contains(&mut self, position: usize) -> bool {
        *self.known[position].get_or_insert_with(|| (self.fits)(position))
    }
}

/// The sums, by the order in which they are shown and then by name.
#[derive(Default)]
struct Sums(BTreeMap<(u8, String), ResourceUse>);

impl Sums {
    fn add(
        &mut self,
        order: u8,
        name: &str,
        unit: &str,
        [total, free]: [f64; 2],
        is_stranded: bool,
    ) {
        let sum = self.0.entry((order, name.to_owned())).or_insert_with(|| ResourceUse {
            name: name.to_owned(),
            unit: unit.to_owned(),
            ..ResourceUse::default()
        });
        // Shares are exact to a millionth, and their sums should read so.
        let add = |sum: &mut f64, more: f64| *sum = ((*sum + more) * 1e6).round() / 1e6;
        add(&mut sum.total, total);
        add(&mut sum.free, free);
        add(&mut sum.stranded, if is_stranded { free } else { 0.0 });
    }
}

pub(super) fn resources(
    drafter: &Drafter<'_>,
    pool: &str,
    slots: &[Slot],
    waiting: &[&Arc<JobVersion>],
) -> Vec<ResourceUse> {
    let Drafter { index, policy, context, .. } = drafter;
    let asks = shapes(drafter, slots, waiting);
    let matcher = DeviceMatcher::default();
    let mut sums = Sums::default();
    for site in slots.iter().filter_map(|&slot| index.site(slot, Collocated::default())) {
        let fits = |at: usize| {
            policy.fits(&Candidate::at(&asks[at], &site)).is_ok()
                && policy.suits(&asks[at], site.node).is_ok()
        };
        let fitting = &mut Fitting { fits: &fits, known: vec![None; asks.len()] };
        let node = &site.node.record;
        let claims = site.load.claims();
        let all = site.node.allocatable;
        let free = all - claims.used();
        let is_idle = is_stranded(&asks, fitting, |_| true, |_| true);
        sums.add(0, "cpu", "MHz", [all.cpu_mhz as f64, free.cpu_mhz as f64], is_idle);
        sums.add(1, "memory", "MiB", [all.memory_mb as f64, free.memory_mb as f64], is_idle);
        sums.add(2, "disk", "MiB", [all.disk_mb as f64, free.disk_mb as f64], is_idle);
        for group in &node.devices {
            let asks_for_it = |ask: &Ask<'_>| names(ask, group);
            for device in group.instances.iter().filter(|device| device.healthy) {
                let free = claims.free_share(&group.id_of(device));
                let has_enough = |ask: &Ask<'_>| {
                    ask.group().devices().any(|(_, block)| {
                        block.share_of_each() <= free
                            && matcher.matching(block, node, group).any(|it| it.id == device.id)
                    })
                };
                let is_stranded =
                    free > Share::NONE && is_stranded(&asks, fitting, asks_for_it, has_enough);
                sums.add(3, &group.name(), "", [1.0, free.fraction()], is_stranded);
            }
        }
        for (name, &all) in &node.custom_resources {
            let asks_for_it = |ask: &Ask<'_>| ask.custom().iter().any(|(asked, _)| asked == name);
            let free = u64::from(all).saturating_sub(claims.counted(name));
            let is_stranded = is_stranded(&asks, fitting, asks_for_it, |_| true);
            sums.add(4, name, "", [all.into(), free as f64], is_stranded);
        }
    }
    for counting in context.pools.values().filter(|it| pool == NodePool::ALL || it.name == pool) {
        for (name, &all) in &counting.custom_resources {
            let members = index.iter().filter(|(_, offer)| offer.record.pool == counting.name);
            let used = members.map(|(slot, _)| index.load(slot).claims().counted(name)).sum();
            let free = u64::from(all).saturating_sub(used);
            let name = format!("{name} of node pool {:?}", counting.name);
            sums.add(5, &name, "", [all.into(), free as f64], false);
        }
    }
    sums.0.into_values().collect()
}

fn names(ask: &Ask<'_>, group: &DeviceGroup) -> bool {
    ask.group().devices().any(|(_, block)| block.names(group))
}

/// One of each shape of group that runs on these nodes or waits. System jobs take no more room.
fn shapes<'a>(
    drafter: &'a Drafter<'_>,
    slots: &[Slot],
    waiting: &[&'a Arc<JobVersion>],
) -> Vec<Ask<'a>> {
    let Drafter { index, policy, context, snapshot, .. } = drafter;
    let running = slots.iter().flat_map(|&slot| index.load(slot).residents());
    let running = running.map(|resident| resident.origin());
    let waiting = waiting
        .iter()
        .flat_map(|&spec| (0..spec.job.groups.len() as u32).map(move |at| (spec, at)));
    let mut groups = BTreeSet::new();
    let mut keys = FxHashSet::default();
    let is_new = |ask: &Ask<'_>| {
        let rules = GroupRules { policy, ask, snapshot: *snapshot, censuses: Default::default() };
        let mut key = Key::default();
        rules.suitability_key(&mut key);
        rules.ranking_key(&mut key);
        keys.insert(key)
    };
    let mut asks: Vec<Ask<'a>> = (running.chain(waiting))
        .filter(|(spec, at)| !spec.job.kind.is_system() && groups.insert((Arc::as_ptr(spec), *at)))
        .filter_map(|(spec, position)| Ask::new(spec, position, 0, context))
        .filter(is_new)
        .collect();
    asks.sort_by_key(|ask| {
        let is_plain = !ask.has_devices() && ask.custom().is_empty();
        (is_plain, ask.demand().memory_mb, ask.demand().cpu_mhz)
    });
    // Half of them for those that ask for more than the usual, if there are so many.
    let special = asks.partition_point(|ask| ask.has_devices() || !ask.custom().is_empty());
    asks.drain(special.min(MOST_SHAPES / 2)..special);
    asks.truncate(MOST_SHAPES);
    asks
}
