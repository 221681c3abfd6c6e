//! The policy for one group, in the terms of the core.

use std::cmp::Reverse;

use drover_model::{AllocId, NodeId, PlacementFailure};
use smol_str::SmolStr;

use super::{Censuses, Keys, Policy};
use crate::core::{Rules, SiteOf};
use crate::jobs::index::{Load, Offer};
use crate::jobs::rules::resolve;
use crate::jobs::snapshot::Records;
use crate::{Ask, Candidate, Key, Rejection, Resident};

/// By how much a job's priority must exceed another's to evict it.
const PRIORITY_GAP: u16 = 10;

pub(crate) struct GroupRules<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) ask: &'a Ask<'a>,
    pub(crate) snapshot: &'a dyn Records,
    pub(crate) censuses: Censuses,
}

impl GroupRules<'_> {
    fn outranks(&self, priority: u16) -> bool {
        priority.saturating_add(PRIORITY_GAP) <= self.ask.job().priority
    }

    /// Whether the group must run near this allocation.
    fn needs(&self, other: &Resident) -> bool {
        let mut rules = self.ask.group().job_affinities.iter();
        rules.any(|rule| rule.is_hard() && other.is_selected_by(rule, self.ask.job()))
    }
}

impl Rules for GroupRules<'_> {
    type NodeId = NodeId;
    type Node = Offer;
    type Load = Load;
    type Refusal = PlacementFailure;

    fn suitability_key(&self, key: &mut Key) {
        let Self { policy, ask, .. } = self;
        // Nothing checks the nodes that a system job passes over, and it looks at all nodes anyway.
        if policy.keys == Keys::Wrong
            || (policy.keys != Keys::Trusted && ask.job().kind.is_system())
        {
            key.add_identity(ask);
        }
        policy.node_filters.iter().for_each(|(_, filter)| key.section(|key| filter.key(ask, key)));
    }

    fn ranking_key(&self, key: &mut Key) {
        let Self { policy, ask, .. } = self;
        policy.usage_filters.iter().for_each(|(_, filter)| key.section(|key| filter.key(ask, key)));
        policy.scorers.iter().for_each(|(_, scorer, _)| key.section(|key| scorer.key(ask, key)));
        key.extend(&self.censuses.key);
    }

    fn suits(&self, offer: &Offer) -> bool {
        offer.record.is_schedulable() && self.policy.suits(self.ask, offer).is_ok()
    }

    #[inline]
    fn fits(&self, site: &SiteOf<'_, Self>) -> Result<(), Rejection> {
        self.policy.fits(&Candidate::at(self.ask, site))
    }

    #[inline]
    fn score(&self, site: &SiteOf<'_, Self>) -> f32 {
        self.policy.scores(&Candidate::at(self.ask, site)).map(|(_, score)| score).sum()
    }

    fn attribute(&self, offer: &Offer, name: &str) -> Option<SmolStr> {
        resolve(name, &offer.record).map(SmolStr::new)
    }

    fn census(&self, number: usize, load: &Load) -> u32 {
        load.residents().iter().map(&self.censuses.weighs[number]).fold(0, u32::saturating_add)
    }

    fn evictable(&self, load: &Load) -> Vec<(u16, AllocId)> {
        // An allocation that is only planned cannot be stopped yet.
        let is_evictable = |it: &&Resident| {
            self.outranks(it.job().priority)
                && it.job().key() != self.ask.job().key()
                && self.snapshot.alloc(it.id()).is_some()
                && !self.needs(it)
        };
        let mut residents: Vec<&Resident> = load.residents().iter().filter(is_evictable).collect();
        // The urgent are spared first, and then the large.
        residents.sort_by_key(|it| {
            (Reverse((it.job().priority, it.demand().memory_mb, it.demand().cpu_mhz)), it.id())
        });
        residents.into_iter().map(|it| (it.job().priority, it.id())).collect()
    }

    fn lowest_evictable(&self, load: &Load) -> Option<u16> {
        load.residents().iter().map(|it| it.job().priority).min().filter(|&it| self.outranks(it))
    }
}
