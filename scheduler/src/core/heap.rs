//! Heaps of nodes by score, in which any node can be moved or taken out.

use super::Slot;

/// A node and its score. Of two with equal scores, the one with the lower `tie` wins, and then the lower slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranked {
    pub(crate) score: f32,
    tie: u32,
    slot: u32,
}

impl Ranked {
    pub(super) fn new(slot: Slot, tie: u32, score: f32) -> Self {
        Self { score, tie, slot: slot as u32 }
    }

    pub(crate) fn slot(self) -> Slot {
        self.slot as Slot
    }

    pub(crate) fn plus(self, bonus: f32) -> Self {
        Self { score: self.score + bonus, ..self }
    }

    pub(crate) fn beats(self, other: Self) -> bool {
        let order = |it: Self| u64::from(it.tie) << 32 | u64::from(it.slot);
        self.score > other.score || (self.score == other.score && order(self) < order(other))
    }
}

/// One heap for each bucket. A node is in at most one.
#[derive(Default)]
pub(super) struct Heaps {
    heaps: Vec<Vec<Ranked>>,
    /// For each node, its bucket and its position there.
    places: Vec<(u32, u32)>,
    len: usize,
}

const NOWHERE: (u32, u32) = (u32::MAX, 0);

impl Heaps {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The nodes of a bucket: the best is first, and the best three are among the first seven.
    pub(super) fn bucket(&self, bucket: usize) -> &[Ranked] {
        self.heaps.get(bucket).map_or(&[], Vec::as_slice)
    }

    fn place(&self, slot: Slot) -> Option<(usize, usize)> {
        let &(bucket, position) = self.places.get(slot).filter(|&&place| place != NOWHERE)?;
        Some((bucket as usize, position as usize))
    }

    pub(super) fn get(&self, slot: Slot) -> Option<(usize, Ranked)> {
        self.place(slot).map(|(bucket, position)| (bucket, self.heaps[bucket][position]))
    }

    pub(super) fn put(&mut self, bucket: usize, ranked: Ranked) {
        let slot = ranked.slot();
        if let Some((_, position)) = self.place(slot).filter(|&(held_in, _)| held_in == bucket) {
            return self.settle(bucket, position, ranked);
        }
        self.remove(slot);
        self.heaps.resize_with(self.heaps.len().max(bucket + 1), Vec::new);
        self.places.resize(self.places.len().max(slot + 1), NOWHERE);
        self.heaps[bucket].push(ranked);
        self.len += 1;
        self.settle(bucket, self.heaps[bucket].len() - 1, ranked);
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let Some((bucket, position)) = self.place(slot) else { return };
        self.places[slot] = NOWHERE;
        self.len -= 1;
        if let Some(last) = self.heaps[bucket].pop().filter(|last| last.slot() != slot) {
            self.settle(bucket, position, last);
        }
    }

    /// Puts `ranked` into the hole at `hole`, moving that up or down as far as it must go.
    fn settle(&mut self, bucket: usize, mut hole: usize, ranked: Ranked) {
        let heap = &mut self.heaps[bucket];
        let mut fill = |heap: &mut [Ranked], hole: usize, with: Ranked| {
            heap[hole] = with;
            self.places[with.slot()] = (bucket as u32, hole as u32);
        };
        while hole > 0 && ranked.beats(heap[(hole - 1) / 2]) {
            let parent = heap[(hole - 1) / 2];
            fill(heap, hole, parent);
            hole = (hole - 1) / 2;
        }
        while let Some(&left) = heap.get(2 * hole + 1) {
            let (child, best) = match heap.get(2 * hole + 2) {
                Some(&right) if right.beats(left) => (2 * hole + 2, right),
                _ => (2 * hole + 1, left),
            };
            if !best.beats(ranked) {
                break;
            }
            fill(heap, hole, best);
            hole = child;
        }
        fill(heap, hole, ranked);
    }
}
