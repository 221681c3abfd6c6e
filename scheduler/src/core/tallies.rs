//! The counts that set rules judge by, and the best nodes once their verdicts are added.

use std::ops::Deref;

use smol_str::SmolStr;

use super::partition::{Partition, Values};
use super::rank::Ranking;
use super::{GroupCounts, Quota, Ranked, Rejection, Scope, Slot, Tally};

/// One quota's count and verdict for each value of its attribute.
struct Sheet {
    name: SmolStr,
    quota: Quota,
    counts: Vec<u32>,
    verdicts: Vec<Result<f32, Rejection>>,
}

pub(super) struct Tallies(Vec<Sheet>);

/// One to three nodes, best first.
pub(crate) struct TopScores {
    nodes: [Ranked; 3],
    len: usize,
}

impl TopScores {
    fn of(winner: Ranked) -> Self {
        Self { nodes: [winner; 3], len: 1 }
    }

    fn offer(&mut self, mut ranked: Ranked) {
        for held in &mut self.nodes[..self.len] {
            if ranked.beats(*held) {
                std::mem::swap(held, &mut ranked);
            }
        }
        if let Some(free) = self.nodes.get_mut(self.len) {
            *free = ranked;
            self.len += 1;
        }
    }

    fn would_take(&self, ranked: Ranked) -> bool {
        self.get(2).is_none_or(|&third| ranked.beats(third))
    }
}

impl Deref for TopScores {
    type Target = [Ranked];

    fn deref(&self) -> &[Ranked] {
        &self.nodes[..self.len]
    }
}

/// The number of each attribute's value in a bucket.
fn values(partition: &Partition, bucket: usize) -> &[usize] {
    partition.buckets.get(bucket).map_or(&[], AsRef::as_ref)
}

impl Tallies {
    pub(super) fn new(
        quotas: Vec<(SmolStr, Quota)>,
        partition: &Partition,
        group_counts: &GroupCounts,
        group: usize,
    ) -> Self {
        let sheet = |((name, quota), values): ((SmolStr, Quota), &Values)| Sheet {
            name,
            quota,
            counts: vec![0; values.all.len()],
            verdicts: Vec::new(),
        };
        let mut sheets: Vec<Sheet> =
            quotas.into_iter().zip(&partition.attributes).map(sheet).collect();
        for slot in group_counts.slots() {
            let collocated = group_counts.collocated(slot, group);
            for (sheet, &value) in
                sheets.iter_mut().zip(values(partition, partition.bucket_of(slot)))
            {
                sheet.counts[value] += if sheet.quota.scope == Scope::Job {
                    collocated.of_job
                } else {
                    collocated.of_group
                };
            }
        }
        Self(sheets)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn count(&mut self, partition: &Partition, slot: Slot, step: i32) {
        for (sheet, &value) in self.0.iter_mut().zip(values(partition, partition.bucket_of(slot))) {
            sheet.counts[value] = sheet.counts[value].saturating_add_signed(step);
        }
    }

    /// Brings the verdicts up to date with the counts.
    pub(super) fn judge(&mut self, partition: &Partition) {
        for (Sheet { quota, counts, verdicts, .. }, values) in
            self.0.iter_mut().zip(&partition.attributes)
        {
            if let Some(census) = &values.census {
                counts.iter_mut().enumerate().for_each(|(value, it)| *it = census.count(value));
            }
            let all = || values.all.iter().zip(counts.iter().copied());
            let in_use = || {
                all()
                    .filter(|((value, nodes), _)| value.is_some() && *nodes > 0)
                    .map(|(_, count)| count)
            };
            let fewest = in_use().min().unwrap_or(0);
            let most = in_use().max().unwrap_or(0);
            let is_pooled = |value: &Option<SmolStr>| {
                quota.is_pooled.as_ref().zip(value.as_ref()).is_some_and(|(is, value)| is(value))
            };
            let pool = all().filter(|((value, _), _)| is_pooled(value)).map(|(_, n)| n).sum();
            verdicts.clear();
            verdicts.extend(all().map(|((value, _), count)| {
                let count = if is_pooled(value) { pool } else { count };
                (quota.judge)(&Tally { value: value.as_deref(), count, fewest, most })
                    .map(|score| score * quota.weight)
            }));
        }
    }

    fn verdicts(
        &self,
        partition: &Partition,
        bucket: usize,
    ) -> impl Iterator<Item = (&SmolStr, &Result<f32, Rejection>)> {
        self.0
            .iter()
            .zip(values(partition, bucket))
            .map(|(sheet, &value)| (&sheet.name, &sheet.verdicts[value]))
    }

    fn bonus(&self, partition: &Partition, bucket: usize) -> Option<f32> {
        self.verdicts(partition, bucket).map(|(_, verdict)| verdict.as_ref().ok()).sum()
    }

    pub(super) fn rejection(&self, partition: &Partition, slot: Slot) -> Option<Rejection> {
        self.verdicts(partition, partition.bucket_of(slot))
            .find_map(|(_, verdict)| verdict.clone().err())
    }

    /// What each rule adds to the node's score.
    pub(super) fn parts(
        &self,
        partition: &Partition,
        slot: Slot,
    ) -> impl Iterator<Item = (&SmolStr, f32)> {
        let verdicts = self.verdicts(partition, partition.bucket_of(slot));
        verdicts.filter_map(|(name, verdict)| {
            Some((name, *verdict.as_ref().ok().filter(|score| **score != 0.0)?))
        })
    }

    pub(super) fn only<M>(&self, ranking: &Ranking<M>, slot: Slot) -> Option<TopScores> {
        let (bucket, ranked) = ranking.get(slot)?;
        Some(TopScores::of(ranked.plus(self.bonus(&ranking.partition, bucket)?)))
    }

    pub(super) fn best<M>(&self, ranking: &Ranking<M>) -> Option<TopScores> {
        let mut top_scores: Option<TopScores> = None;
        for bucket in 0..ranking.partition.buckets.len() {
            let Some(bonus) = self.bonus(&ranking.partition, bucket) else { continue };
            let Some((top, rest)) = ranking.bucket(bucket).split_first() else { continue };
            let top_scores = match &mut top_scores {
                None => top_scores.insert(TopScores::of(top.plus(bonus))),
                Some(top_scores) if top_scores.would_take(top.plus(bonus)) => {
                    top_scores.offer(top.plus(bonus));
                    top_scores
                }
                Some(_) => continue,
            };
            for ranked in rest.iter().take(6).map(|ranked| ranked.plus(bonus)) {
                if top_scores.would_take(ranked) {
                    top_scores.offer(ranked);
                }
            }
        }
        top_scores
    }
}
