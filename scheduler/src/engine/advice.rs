//! How many nodes to add, and which to give back. Each answer comes from a trial on a copy.

use std::sync::Arc;

use super::{Amount, Amounts, Engine, Placement};
use crate::core::{Load, Rankings};

/// What adding nodes of one kind would do for the work that waits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advice {
    /// How many to add.
    pub nodes: usize,
    /// The work that would still wait, with its number of copies, since no such node helps it.
    pub unplaced: Vec<(String, u32)>,
}

impl<N, W> Engine<N, W> {
    /// How many more nodes like `node` the next round needs to place all that waits, delayed work too.
    ///
    /// That many do suffice, though a better packing might need fewer.
    pub fn nodes_needed(&self, node: N, capacity: impl IntoIterator<Item = Amount>) -> Advice {
        let node = Arc::new(node);
        let capacity = Amounts::from_iter(capacity);
        let mut names = (1_u64..).map(|number| format!("new-{number}"));
        let mut grow = |trial: &mut Self| {
            names.find(|name| {
                trial.add_shared_node(name, Arc::clone(&node), capacity.clone()).is_ok()
            })
        };
        // One at a time, for as long as the new one is used.
        let mut trial = self.copy();
        trial.place_all();
        let mut nodes = 0;
        let mut left = trial.waiting_copies();
        while left > 0 {
            let name = grow(&mut trial);
            if !trial.place_all().iter().any(|placed| Some(placed.node_name()) == name.as_deref()) {
                break;
            }
            nodes += 1;
            left = trial.waiting_copies();
        }
        // All at once they may be packed worse, since the rules then have more to choose from.
        let most = nodes as u64 + self.waiting_copies();
        loop {
            let mut trial = self.copy();
            (0..nodes).for_each(|_| drop(grow(&mut trial)));
            trial.place_all();
            if trial.waiting_copies() <= left || nodes as u64 >= most {
                let named = |(work, count): (&super::Work<W>, u32)| (work.name().to_owned(), count);
                return Advice {
                    nodes,
                    unplaced: trial.waiting().into_iter().map(named).collect(),
                };
            }
            nodes += nodes.div_ceil(50).max(1);
        }
    }

    /// The nodes that run nothing, and that none of the work that waits would go to.
    pub fn spare_nodes(&self) -> Vec<&str> {
        let mut trial = self.copy();
        trial.place_all();
        let spare = self.nodes.iter().filter(|&(slot, _)| trial.nodes.load(slot).is_empty());
        spare.map(|(_, node)| node.name.as_str()).collect()
    }

    fn copy(&self) -> Self {
        Self {
            policy: Arc::clone(&self.policy),
            nodes: self.nodes.clone(),
            rankings: Rankings::default(),
            serials: self.serials.clone(),
            work: self.work.clone(),
            placements: self.placements.clone(),
            queue: self.queue.clone(),
            ..*self
        }
    }

    fn place_all(&mut self) -> Vec<Placement<N, W>> {
        self.schedule(self.queue.last_due()).keep()
    }

    fn waiting_copies(&self) -> u64 {
        self.work.values().map(|copies| u64::from(copies.waiting())).sum()
    }
}
