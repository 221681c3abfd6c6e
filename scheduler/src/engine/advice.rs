//! How many nodes to add, and which to give back. Each answer comes from a trial on a copy.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Amount, Amounts, Engine, Work};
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
    /// How many more nodes the next round needs to place all that waits, delayed work too.
    ///
    /// `node` makes the new nodes from their numbers, which begin at 0. That many do suffice, though
    /// a better packing might need fewer. It costs as much as placing that work a few times.
    pub fn nodes_needed(
        &self,
        node: impl Fn(usize) -> N,
        capacity: impl IntoIterator<Item = Amount>,
    ) -> Advice {
        let capacity = Amounts::from_iter(capacity);
        let time = self.last_due();
        let mut nodes = 0;
        // All at once they may be packed worse than one by one, since the rules have more to choose from.
        loop {
            let mut trial = self.copy();
            let mut names = (0_u64..).map(|number| format!("new-{number}"));
            let mut add = |trial: &mut Self, number: usize| {
                let node = Arc::new(node(number));
                names.find(|name| {
                    trial.add_shared_node(name, Arc::clone(&node), capacity.clone()).is_ok()
                })
            };
            (0..nodes).for_each(|number| drop(add(&mut trial, number)));
            trial.schedule(time).keep();
            let named = |(work, count): (&Work<W>, u32)| (work.name().to_owned(), count);
            let unplaced = trial.waiting().into_iter().map(named).collect();
            let is_used = |&number: &usize| {
                let name = add(&mut trial, number);
                let placed = trial.schedule(time).keep();
                placed.iter().any(|placed| Some(placed.node_name()) == name.as_deref())
            };
            match (nodes..).take_while(is_used).count() {
                0 => return Advice { nodes, unplaced },
                more => nodes += more.max(nodes / 50),
            }
        }
    }

    /// The nodes that run nothing, and that none of the work that waits would go to.
    pub fn spare_nodes(&self) -> Vec<&str> {
        let mut trial = self.copy();
        trial.schedule(self.last_due()).keep();
        let spare = self.nodes.iter().filter(|&(slot, _)| trial.nodes.load(slot).is_empty());
        spare.map(|(_, node)| node.name.as_str()).collect()
    }

    fn copy(&self) -> Self {
        Self {
            policy: Arc::clone(&self.policy),
            nodes: self.nodes.clone(),
            rankings: Rankings::default(),
            learner: self.learner.clone(),
            mix: Arc::clone(&self.mix),
            serials: self.serials.clone(),
            work: self.work.clone(),
            placements: self.placements.clone(),
            queue: self.queue.clone(),
            quota_specs: self.quota_specs.clone(),
            ..*self
        }
    }

    /// A time at which nothing is delayed any more.
    fn last_due(&self) -> SystemTime {
        let times = self.work.values().filter_map(|copies| copies.work.request.not_before);
        times.max().unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
