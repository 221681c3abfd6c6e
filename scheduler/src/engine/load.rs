//! A node, and what is on it.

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

pub(super) struct Load<W> {
    pub(super) used: Amounts,
    pub(super) residents: Vec<Resident<W>>,
}

impl<W> Load<W> {
    pub(super) fn ids(&self) -> impl Iterator<Item = PlacementId> {
        self.residents.iter().map(|&(id, _)| id)
    }
}

impl<W> Default for Load<W> {
    fn default() -> Self {
        Self { used: Amounts::default(), residents: Vec::new() }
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
        let position = self.residents.iter().rposition(|&(held, _)| held == id)?;
        let resident = self.residents.swap_remove(position);
        resident.1.request.amounts.iter().for_each(|amount| self.used.subtract(amount));
        Some(resident)
    }

    fn put_back(&mut self, resident: Resident<W>) {
        resident.1.request.amounts.iter().for_each(|amount| self.used.add(amount));
        self.residents.push(resident);
    }
}
