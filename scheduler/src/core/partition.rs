//! Sorting nodes into buckets, one for each combination of the values that quotas count by.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::{Rules, Slot};

/// The values that one attribute has, numbered in the order in which they were met.
pub(crate) struct Values {
    attribute: String,
    numbers: FxHashMap<Option<SmolStr>, usize>,
    /// Each value, and how many suitable nodes have it.
    pub(crate) all: Vec<(Option<SmolStr>, u32)>,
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
    pub(super) fn new<'a>(attributes: impl Iterator<Item = &'a str>) -> Self {
        let values = |attribute: &str| Values {
            attribute: attribute.to_owned(),
            numbers: FxHashMap::default(),
            all: Vec::new(),
        };
        let attributes: Vec<_> = attributes.map(values).collect();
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
