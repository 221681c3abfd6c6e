//! A node, and what is on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Amounts, PlacementId, Work};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Node<N> {
    pub(super) name: SmolStr,
    pub(super) value: Arc<N>,
    pub(super) capacity: Amounts,
    pub(super) is_cordoned: bool,
}

impl<N> Clone for Node<N> {
    fn clone(&self) -> Self {
        let Self { name, value, capacity, is_cordoned } = self;
        Self {
            name: name.clone(),
            value: Arc::clone(value),
            capacity: capacity.clone(),
            is_cordoned: *is_cordoned,
        }
    }
}

pub(super) type Resident<W> = (PlacementId, Arc<Work<W>>);
pub(super) type Residents<W> = BTreeMap<PlacementId, Arc<Work<W>>>;

pub(super) struct Load<W> {
    pub(super) used: Amounts,
    pub(super) residents: Residents<W>,
}

impl<W> Default for Load<W> {
    fn default() -> Self {
        Self { used: Amounts::default(), residents: Residents::new() }
    }
}

impl<W> Clone for Load<W> {
    fn clone(&self) -> Self {
        Self { used: self.used.clone(), residents: self.residents.clone() }
    }
}

impl<W> crate::core::Load for Load<W> {
    type Id = PlacementId;
    type Removed = Resident<W>;

    fn is_empty(&self) -> bool {
        self.residents.is_empty()
    }

    fn remove(&mut self, id: PlacementId) -> Option<Resident<W>> {
        let work = self.residents.remove(&id)?;
        work.request.amounts.iter().for_each(|amount| self.used.subtract(amount));
        Some((id, work))
    }

    fn put_back(&mut self, (id, work): Resident<W>) {
        work.request.amounts.iter().for_each(|amount| self.used.add(amount));
        self.residents.insert(id, work);
    }
}
