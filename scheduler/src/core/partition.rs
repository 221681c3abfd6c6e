//! Sorting nodes into buckets, one for each combination of the values that quotas count by.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::{NodesOf, Quota, Rules, Slot};

/// The values that one attribute has, numbered in the order in which they were met.
pub(crate) struct Values {
    attribute: String,
    numbers: FxHashMap<Option<SmolStr>, usize>,
    /// Each value, and how many suitable nodes have it.
    pub(crate) all: Vec<(Option<SmolStr>, u32)>,
    pub(super) census: Option<Census>,
}

/// What the residents of all nodes count for, by the nodes' values of one attribute.
pub(super) struct Census {
    number: usize,
    /// The number of the value, and the count, of each node that counts for anything.
    by_node: FxHashMap<Slot, (usize, u32)>,
    by_value: FxHashMap<usize, u64>,
}

impl Census {
    pub(super) fn count(&self, value: usize) -> u32 {
        self.by_value.get(&value).map_or(0, |&sum| sum.try_into().unwrap_or(u32::MAX))
    }

    fn put(&mut self, slot: Slot, new: Option<(usize, u32)>) {
        if let Some((value, count)) = self.by_node.remove(&slot) {
            *self.by_value.entry(value).or_default() -= u64::from(count);
        }
        if let Some((value, count @ 1..)) = new {
            self.by_node.insert(slot, (value, count));
            *self.by_value.entry(value).or_default() += u64::from(count);
        }
    }
}

impl Values {
    fn number(&mut self, value: Option<SmolStr>) -> usize {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.all.push((value.clone(), 0));
            self.all.len() - 1
        })
    }
}

#[derive(Default)]
pub(crate) struct Partition {
    pub(crate) attributes: Vec<Values>,
    /// For each bucket, the number of its value of each attribute.
    pub(crate) buckets: Vec<Box<[usize]>>,
    numbers: FxHashMap<Box<[usize]>, usize>,
    /// For each node, its bucket and whether it is suitable.
    members: Vec<(u32, bool)>,
}

impl Partition {
    pub(super) fn new<'a>(quotas: impl Iterator<Item = &'a Quota>) -> Self {
        let census = |number| Census {
            number,
            by_node: FxHashMap::default(),
            by_value: FxHashMap::default(),
        };
        let values = |quota: &Quota| Values {
            attribute: quota.attribute.clone(),
            numbers: FxHashMap::default(),
            all: Vec::new(),
            census: quota.census.map(census),
        };
        let attributes: Vec<_> = quotas.map(values).collect();
        let buckets = if attributes.is_empty() { vec![Box::default()] } else { Vec::new() };
        Self { attributes, buckets, ..Self::default() }
    }

    /// The bucket of a node that exists.
    pub(crate) fn bucket_of(&self, slot: Slot) -> usize {
        self.members.get(slot).map_or(0, |&(bucket, _)| bucket as usize)
    }

    pub(super) fn follow<R: Rules>(
        &mut self,
        rules: &R,
        slot: Slot,
        node: Option<&R::Node>,
        is_suitable: bool,
    ) {
        if self.attributes.is_empty() {
            return;
        }
        self.members.resize(self.members.len().max(slot + 1), (0, false));
        self.count(slot, -1);
        self.members[slot] = node.map_or((0, false), |node| {
            let number =
                |values: &mut Values| values.number(rules.attribute(node, &values.attribute));
            let values = self.attributes.iter_mut().map(number).collect();
            let bucket = *self.numbers.entry(values).or_insert_with_key(|values| {
                self.buckets.push(values.clone());
                self.buckets.len() - 1
            });
            (bucket as u32, is_suitable)
        });
        self.count(slot, 1);
    }

    /// Counts the node's residents again, for each census.
    #[inline]
    pub(super) fn recount<R: Rules>(&mut self, rules: &R, nodes: &NodesOf<R>, slot: Slot) {
        let bucket = self.bucket_of(slot);
        for (position, values) in self.attributes.iter_mut().enumerate() {
            if let Some(census) = &mut values.census {
                let value = nodes.node(slot).map(|_| self.buckets[bucket][position]);
                let count = |value| (value, rules.census(census.number, nodes.load(slot)));
                census.put(slot, value.map(count));
            }
        }
    }

    fn count(&mut self, slot: Slot, step: i32) {
        if let (bucket, true) = self.members[slot] {
            for (values, &number) in self.attributes.iter_mut().zip(&self.buckets[bucket as usize])
            {
                let (_, nodes) = &mut values.all[number];
                *nodes = nodes.saturating_add_signed(step);
            }
        }
    }
}
