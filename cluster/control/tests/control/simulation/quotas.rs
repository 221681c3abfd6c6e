//! A quota that comes, changes and goes, and the promise that usage never grows beyond it.

use drover_model::{
    Allocation, Index, Namespace, NamespaceRecord, QuotaDevice, QuotaResources, QuotaSpec,
};
use drover_state::State;
use drover_state::command::{DeleteQuota, PutNamespace, PutQuota};
use drover_state::raft::ServerId;
use rand::RngExt;

use super::jobs;
use super::world::{World, trace};

const NAME: &str = "shared";
const REGION: &str = "global";

impl World {
    /// In a run with a quota, now and then changes it. That may overtake plans in flight.
    pub(super) fn change_quota(&mut self, id: ServerId, state: &State) {
        let rng = &mut self.rng;
        if !self.operator.has_quota || !rng.random_ratio(1, 4) {
            return;
        }
        let namespace = |quota: &str| {
            PutNamespace::new(NamespaceRecord { quota: quota.into(), ..NamespaceRecord::default() })
        };
        let is_attached = state.quota_of(&Namespace::default()).is_some();
        match rng.random_range(0..12) {
            0 => self.write(id, namespace("")),
            1 => self.write(id, DeleteQuota::new(NAME.into())),
            _ if !is_attached && state.quota(NAME).is_some() => self.write(id, namespace(NAME)),
            _ => {
                let one = jobs::steady().groups[0].demand();
                let gpus = QuotaDevice { name: "gpu".into(), count: rng.random_range(0..4) };
                let seats = ("seat".to_owned(), rng.random_range(0..4));
                let allowed = QuotaResources {
                    memory_mb: one.memory_mb as i64 * rng.random_range(0..16),
                    devices: Vec::from_iter(rng.random::<bool>().then_some(gpus)),
                    custom: rng.random::<bool>().then_some(seats).into_iter().collect(),
                    ..QuotaResources::default()
                };
                trace!(self.checker, "the quota is now {allowed:?}");
                self.write(id, PutQuota::new(QuotaSpec::new(NAME, REGION, allowed)))
            }
        };
    }
}

/// MiB, millionths of a GPU, and seats. It goes by the devices that were given, not those asked for.
fn amounts<'a>(allocs: impl Iterator<Item = &'a Allocation>) -> [u64; 3] {
    allocs.fold([0; 3], |[memory, gpus, seats], alloc| {
        let given = alloc.devices.iter();
        let given = given.map(|it| it.ids.len() as u64 * u64::from(it.share.millionths()));
        let seat = alloc.group().custom_demand_of("seat");
        [memory + alloc.demand().memory_mb, gpus + given.sum::<u64>(), seats + seat]
    })
}

fn used(state: &State) -> [u64; 3] {
    amounts(state.allocs().filter(|alloc| alloc.holds_resources()).map(|alloc| &**alloc))
}

fn limits(state: &State) -> Option<[u64; 3]> {
    let allowed = &state.quota_of(&Namespace::default())?.limit_in(REGION)?.resources;
    let all = [
        Some(allowed.memory_mb as u64).filter(|&most| most > 0),
        allowed.devices.first().map(|gpus| u64::from(gpus.count) * 1_000_000),
        allowed.custom.get("seat").map(|&seats| seats.into()),
    ];
    Some(all.map(|most| most.unwrap_or(u64::MAX)))
}

/// Whether the quota is used up so far that it may be what keeps one more copy of `job` back.
pub(super) fn may_keep_back(state: &State, job: &drover_model::Job) -> bool {
    let group = &job.groups[0];
    let gpus = group.devices().map(|(_, it)| it.count * u64::from(it.share_of_each().millionths()));
    let wanted = [group.demand().memory_mb, gpus.sum(), group.custom_demand_of("seat")];
    let used = used(state);
    limits(state)
        .is_some_and(|most| (0..3).any(|at| wanted[at] > 0 && used[at] + wanted[at] > most[at]))
}

/// What was in use when the checker last looked.
#[derive(Default)]
pub(super) struct QuotaWatch([u64; 3]);

impl QuotaWatch {
    /// Looks at the writes after `since`, if the same quota has held for all of them.
    pub(super) fn observe(&mut self, state: &State, since: Index) {
        let Some(limits) = limits(state) else { return };
        let before = std::mem::replace(&mut self.0, used(state));
        let namespace = state.namespace(&Namespace::default()).unwrap();
        let changed = namespace.modify_index.max(state.quota(NAME).unwrap().modify_index);
        if changed.max(state.rewound_at()) <= since {
            let now = self.0;
            let is_within = (0..3).all(|at| now[at] <= limits[at].max(before[at]));
            assert!(is_within, "usage has grown from {before:?} to {now:?}, beyond {limits:?}");
        }
    }
}
