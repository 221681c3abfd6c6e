//! How a node pool stands: what it has, what is stranded, and what more nodes would do.

mod growth;
mod stranded;

use std::cmp::Reverse;
use std::sync::Arc;

use drover_model::{JobVersion, Node, NodePool, PoolExplanation, WaitingGroup};

use crate::jobs::draft::Drafter;

impl Drafter<'_> {
    /// It adds nodes to the index, which must be a copy.
    pub(crate) fn explain_pool(
        &mut self,
        pool: &str,
        mut jobs: Vec<&Arc<JobVersion>>,
    ) -> PoolExplanation {
        let is_in = |other: &str| pool == NodePool::ALL || other == pool;
        let takes_work = |node: &Node| node.is_schedulable() && is_in(&node.pool);
        let nodes = self.index.iter().filter(|(_, offer)| takes_work(&offer.record));
        let slots = Vec::from_iter(nodes.map(|(slot, _)| slot));
        jobs.retain(|spec| is_in(&spec.job.node_pool) || spec.job.node_pool == NodePool::ALL);
        jobs.sort_by_key(|spec| (Reverse(spec.job.priority), spec.index));
        jobs.dedup_by_key(|spec| spec.job.key());

        let resources = stranded::resources(self, pool, &slots, &jobs);
        let waiting = self.try_all(&jobs);
        let unplaced = waiting.iter().map(|group| group.unplaced).sum();
        let advice = self.advise_growth(&slots, &jobs, unplaced);
        let nodes = slots.len() as u32;
        PoolExplanation { pool: pool.to_owned(), nodes, resources, unplaced, waiting, advice }
    }

    /// The groups that would still wait after each of `jobs` has had its turn.
    fn try_all(&mut self, jobs: &[&Arc<JobVersion>]) -> Vec<WaitingGroup> {
        let mut evals = Vec::new();
        let mut waiting = Vec::new();
        for spec in jobs {
            let (eval, groups) = self.trial(spec);
            evals.push(eval);
            let groups = groups.into_iter().filter(|&(_, unplaced)| unplaced > 0);
            waiting.extend(groups.map(|(group, unplaced)| WaitingGroup {
                job: spec.job.key(),
                group,
                unplaced,
            }));
        }
        evals.into_iter().rev().for_each(|eval| self.roll_back(eval));
        waiting
    }
}
