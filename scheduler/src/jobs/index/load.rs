//! What is on one node: its allocations, and their claims.

use std::sync::Arc;

use drover_model::job::{Group, JobAffinity};
use drover_model::{AllocId, Allocation, Capacity, Job, JobVersion, Ledger, ReleasedClaims};

/// An allocation that holds room on a node, or is planned to.
#[derive(Clone, Debug)]
pub struct Resident {
    id: AllocId,
    spec: Arc<JobVersion>,
    demand: Capacity,
    position: u32,
    index: u32,
}

impl Resident {
    /// The allocation's id.
    pub fn id(&self) -> AllocId {
        self.id
    }

    /// Its job.
    pub fn job(&self) -> &Job {
        &self.spec.job
    }

    /// Its group, unless the allocation names one that its job lacks.
    pub fn group(&self) -> Option<&Group> {
        self.spec.job.groups.get(self.position as usize)
    }

    /// Its name, such as `shop.web[2]`.
    pub fn name(&self) -> String {
        let group = self.group().map_or("", |group| &group.name);
        format!("{}.{group}[{}]", self.job().id, self.index)
    }

    /// What it takes from the node.
    pub fn demand(&self) -> Capacity {
        self.demand
    }

    /// Whether `rule`, in the job `own`, is about it.
    pub fn is_selected_by(&self, rule: &JobAffinity, own: &Job) -> bool {
        self.group().is_some_and(|group| rule.selects(own, self.job(), group))
    }

    /// Its job's version, and the position of its group there.
    pub(crate) fn origin(&self) -> (&Arc<JobVersion>, u32) {
        (&self.spec, self.position)
    }

    pub(super) fn is_of(&self, spec: &Arc<JobVersion>) -> bool {
        Arc::ptr_eq(&self.spec, spec)
    }

    pub(super) fn follow(&mut self, alloc: &Allocation) {
        self.spec = Arc::clone(&alloc.spec);
        self.position = alloc.group_position;
    }
}

/// A resident that has been taken off its node, with all that is needed to put it back.
#[derive(Debug)]
pub(crate) struct Holding {
    pub(crate) resident: Resident,
    claims: ReleasedClaims,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Load {
    /// A rollback can leave one port claimed twice until the plan that took it is refused.
    claims: Ledger,
    residents: Vec<Resident>,
}

impl Load {
    pub(crate) fn claims(&self) -> &Ledger {
        &self.claims
    }

    pub(crate) fn residents(&self) -> &[Resident] {
        &self.residents
    }

    /// Searches from the newest, which are the ones that a commit asks about.
    fn position(&self, id: AllocId) -> Option<usize> {
        self.residents.iter().rposition(|resident| resident.id == id)
    }

    pub(super) fn has(&self, id: AllocId) -> bool {
        self.position(id).is_some()
    }

    pub(super) fn resident_mut(&mut self, id: AllocId) -> Option<&mut Resident> {
        self.position(id).map(|position| &mut self.residents[position])
    }

    pub(crate) fn add(&mut self, alloc: &Allocation) {
        self.residents.push(Resident {
            id: alloc.id,
            spec: Arc::clone(&alloc.spec),
            demand: self.claims.take(alloc),
            position: alloc.group_position,
            index: alloc.index,
        });
    }
}

impl crate::core::Load for Load {
    type Id = AllocId;
    type Removed = Holding;

    fn len(&self) -> usize {
        self.residents.len()
    }

    fn remove(&mut self, id: AllocId) -> Option<Holding> {
        let resident = self.residents.swap_remove(self.position(id)?);
        let claims = self.claims.release(id, resident.demand);
        Some(Holding { resident, claims })
    }

    fn put_back(&mut self, Holding { resident, claims }: Holding) {
        self.claims.put_back(claims);
        self.residents.push(resident);
    }
}
