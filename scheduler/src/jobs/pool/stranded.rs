//! What a pool's nodes have free, and how much of that no group can use where it lies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_model::{JobVersion, NodePool, ResourceUse, Share};
use rustc_hash::FxHashSet;

use crate::core::{Collocated, Rules};
use crate::jobs::draft::Drafter;
use crate::jobs::index::Slot;
use crate::jobs::policy::GroupRules;
use crate::jobs::rules::DeviceMatcher;
use crate::{Ask, Candidate, Key};

/// How many shapes of group are tried on a node, the smallest first.
const MOST_SHAPES: usize = 1000;

/// How a group stands with a node.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// It would not go there even if the node were empty.
    Foreign,
    /// What runs there keeps it out.
    Crowded,
    Fits,
}

/// The groups' standings with one node, worked out as needed.
struct Standings<'a> {
    asks: &'a [Ask<'a>],
    find: &'a dyn Fn(&Ask<'_>) -> Standing,
    known: Vec<Option<Standing>>,
}

impl Standings<'_> {
    /// Whether groups that ask for something could use it on the empty node, and none can as it is.
    fn strand(
        &mut self,
        asks_for_it: impl Fn(&Ask<'_>) -> bool,
        has_enough: impl Fn(&Ask<'_>) -> bool,
    ) -> bool {
        let mut is_wanted = false;
        for (ask, known) in
            self.asks.iter().zip(&mut self.known).filter(|(ask, _)| asks_for_it(ask))
        {
            match *known.get_or_insert_with(|| (self.find)(ask)) {
                Standing::Fits if has_enough(ask) => return false,
                Standing::Fits | Standing::Crowded => is_wanted = true,
                Standing::Foreign => {}
            }
        }
        is_wanted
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
        let find = |ask: &Ask<'_>| match policy.fits(&Candidate::at(ask, &site)) {
            _ if policy.suits(ask, site.node).is_err() => Standing::Foreign,
            Ok(()) => Standing::Fits,
            Err(_) if policy.fits(&Candidate::bare(ask, site.node, None)).is_ok() => {
                Standing::Crowded
            }
            Err(_) => Standing::Foreign,
        };
        let mut standings = Standings { asks: &asks, find: &find, known: vec![None; asks.len()] };
        let node = &site.node.record;
        let claims = site.load.claims();
        let all = site.node.allocatable;
        let free = all - claims.used();
        let is_idle = standings.strand(|_| true, |_| true);
        sums.add(0, "cpu", "MHz", [all.cpu_mhz as f64, free.cpu_mhz as f64], is_idle);
        sums.add(1, "memory", "MiB", [all.memory_mb as f64, free.memory_mb as f64], is_idle);
        sums.add(2, "disk", "MiB", [all.disk_mb as f64, free.disk_mb as f64], is_idle);
        for group in &node.devices {
            let asks_for_it = |ask: &Ask<'_>| matcher.wants(ask.group(), node, group);
            for device in group.instances.iter().filter(|device| device.healthy) {
                let free = claims.free_share(&group.id_of(device));
                let has_enough = |ask: &Ask<'_>| {
                    ask.group().devices().any(|(_, block)| {
                        block.share_of_each() <= free
                            && matcher.matching(block, node, group).any(|it| it.id == device.id)
                    })
                };
                let is_stranded = free > Share::NONE && standings.strand(asks_for_it, has_enough);
                sums.add(3, &group.name(), "", [1.0, free.fraction()], is_stranded);
            }
        }
        for (name, &all) in &node.custom_resources {
            let asks_for_it = |ask: &Ask<'_>| ask.custom().iter().any(|(asked, _)| asked == name);
            let free = u64::from(all).saturating_sub(claims.counted(name));
            let is_stranded = standings.strand(asks_for_it, |_| true);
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
