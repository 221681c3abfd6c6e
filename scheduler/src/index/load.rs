//! What is on one node: its allocations, and the room, ports and cores that they hold.

use std::net::IpAddr;
use std::sync::Arc;

use drover_model::job::Group;
use drover_model::{AllocId, Allocation, Capacity, Job, JobVersion};

/// An allocation that holds room on a node, or is planned to.
#[derive(Clone, Debug)]
pub struct Resident {
    id: AllocId,
    spec: Arc<JobVersion>,
    demand: Capacity,
    position: u32,
    index: u32,
    /// Marks its claims on this node.
    ticket: u32,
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

    pub(super) fn follow(&mut self, alloc: &Allocation) {
        (self.spec, self.position) = (Arc::clone(&alloc.spec), alloc.group_position);
    }
}

/// A port or a core that is held.
#[derive(Clone, Copy, Debug)]
struct Claim {
    /// The position of the port's address, or [`CORES`], and then the number.
    what: (u16, u16),
    ticket: u32,
}

const CORES: u16 = u16::MAX;

/// A resident that has been taken off its node, with all that is needed to put it back.
#[derive(Debug)]
pub(crate) struct Holding {
    pub(crate) resident: Resident,
    claims: Vec<Claim>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Load {
    used: Capacity,
    residents: Vec<Resident>,
    /// Sorted. A rollback can leave one port claimed twice until the plan that took it is refused.
    claims: Vec<Claim>,
    addresses: Vec<IpAddr>,
    tickets: u32,
}

impl Load {
    pub(crate) fn used(&self) -> Capacity {
        self.used
    }

    pub(crate) fn residents(&self) -> &[Resident] {
        &self.residents
    }

    pub(crate) fn claim_count(&self) -> usize {
        self.claims.len()
    }

    pub(crate) fn holds_core(&self, core: u16) -> bool {
        self.find((CORES, core)).is_ok()
    }

    pub(crate) fn port_holder(&self, address: IpAddr, port: u16) -> Option<&Resident> {
        let address = self.addresses.iter().position(|&known| known == address)?;
        let ticket = self.claims[self.find((address as u16, port)).ok()?].ticket;
        self.residents.iter().find(|resident| resident.ticket == ticket)
    }

    fn find(&self, what: (u16, u16)) -> Result<usize, usize> {
        self.claims.binary_search_by_key(&what, |claim| claim.what)
    }

    fn claim(&mut self, claim: Claim) {
        let (Ok(position) | Err(position)) = self.find(claim.what);
        self.claims.insert(position, claim);
    }

    /// Searches from the newest, which are the ones that a commit asks about.
    fn position(&self, id: AllocId) -> Option<usize> {
        self.residents.iter().rposition(|resident| resident.id == id)
    }

    pub(super) fn resident_mut(&mut self, id: AllocId) -> Option<&mut Resident> {
        self.position(id).map(|position| &mut self.residents[position])
    }

    pub(crate) fn add(&mut self, alloc: &Allocation, demand: Capacity) {
        self.tickets = self.tickets.wrapping_add(1);
        let ticket = self.tickets;
        for port in alloc.ports.iter().filter(|port| !port.shared) {
            let known = self.addresses.iter().position(|&known| known == port.address);
            let address = known.unwrap_or_else(|| {
                self.addresses.push(port.address);
                self.addresses.len() - 1
            });
            self.claim(Claim { what: (address as u16, port.value), ticket });
        }
        for &core in alloc.cores.iter().flat_map(|cores| &cores.ids) {
            self.claim(Claim { what: (CORES, core), ticket });
        }
        self.used += demand;
        let (id, spec) = (alloc.id, Arc::clone(&alloc.spec));
        let (position, index) = (alloc.group_position, alloc.index);
        self.residents.push(Resident { id, spec, demand, position, index, ticket });
    }

    pub(crate) fn remove(&mut self, id: AllocId) -> Option<Holding> {
        let resident = self.residents.swap_remove(self.position(id)?);
        self.used -= resident.demand;
        let claims = self.claims.extract_if(.., |claim| claim.ticket == resident.ticket).collect();
        Some(Holding { resident, claims })
    }

    pub(crate) fn put_back(&mut self, Holding { resident, claims }: Holding) {
        claims.into_iter().for_each(|claim| self.claim(claim));
        self.used += resident.demand;
        self.residents.push(resident);
    }
}
