//! An engine's rules, and how they apply to one piece of work.

use std::cmp::Reverse;
use std::fmt;
use std::mem::discriminant;
use std::sync::Arc;

use smol_str::SmolStr;

use super::load::{Load, Node};
use super::{Candidate, PlacementId, Resource, Work};
use crate::core::packing::{Mix, rounded_copies};
use crate::core::{Key, Quota, Rejection, Rules, Scope, SiteOf, Tally};

pub(super) type Attribute<N> = Box<dyn Fn(&N) -> SmolStr + Send + Sync>;
type KeyOf<W> = Box<dyn Fn(&W) -> u64 + Send + Sync>;
type OfPair<N, W> = Box<dyn Fn(&N, &W) -> bool + Send + Sync>;
type OfCandidate<N, W, T> = Box<dyn Fn(&Candidate<'_, N, W>) -> T + Send + Sync>;
type Most<W> = Box<dyn Fn(&W) -> Option<u32> + Send + Sync>;
type Total = Arc<dyn Fn(&str) -> u32 + Send + Sync>;
type Tie<N> = Box<dyn Fn(&N) -> u32 + Send + Sync>;

pub(super) enum Kind<N, W> {
    NodeFilter(OfPair<N, W>),
    UsageFilter(OfCandidate<N, W, Result<(), Rejection>>),
    Scorer(OfCandidate<N, W, f32>),
    Spread(Attribute<N>),
    Limit(Attribute<N>, Most<W>),
    Pool(Attribute<N>, Resource, Total),
    Affinity(Attribute<N>, Affinity<W>),
}

/// A rule about the other work near a node.
pub(super) struct Affinity<W> {
    pub(super) is_anti: bool,
    /// Whether it is only a preference, as it is once it has a weight.
    pub(super) is_soft: bool,
    /// Whether the work has any other in mind.
    pub(super) has_target: Box<dyn Fn(&W) -> bool + Send + Sync>,
    /// Whether the first has the second in mind.
    pub(super) names: OfPair<W, W>,
}

impl<W> Affinity<W> {
    fn counts(&self, work: &W, other: &W) -> bool {
        (self.names)(work, other) || (self.is_anti && !self.is_soft && (self.names)(other, work))
    }

    /// `None` if the rule has nothing to say about `work`.
    fn quota(&self, name: &str, attribute: String, work: &W) -> Option<Quota> {
        let Self { is_anti, is_soft, .. } = *self;
        // The first copy of work that gathers its own has nothing to go by.
        let gathers_own = !is_anti && (self.names)(work, work);
        let no = Rejection::unavailable(name);
        let judge = move |tally: &Tally<'_>| match (tally.count > 0, is_soft) {
            (true, true) => Ok(if is_anti { -1.0 } else { 1.0 }),
            (false, true) => Ok(0.0),
            (is_near, false) if is_near != is_anti || (gathers_own && tally.most == 0) => Ok(0.0),
            (_, false) => Err(no.clone()),
        };
        ((self.has_target)(work) || (is_anti && !is_soft))
            .then(|| Quota::new(attribute, Scope::Group, judge))
    }
}

impl<N, W> Kind<N, W> {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_filter = |kind: &Self| matches!(kind, Self::NodeFilter(_) | Self::UsageFilter(_));
        discriminant(self) == discriminant(other) || (is_filter(self) && is_filter(other))
    }
}

pub(super) struct Rule<N, W> {
    pub(super) name: SmolStr,
    pub(super) kind: Kind<N, W>,
    /// A number that is the same for all work that the rule treats alike.
    pub(super) key: Option<KeyOf<W>>,
    pub(super) weight: f32,
}

pub(super) struct Policy<N, W> {
    pub(super) rules: Vec<Rule<N, W>>,
    /// The resources of its pools, filled in as the engine is built.
    pub(super) pooled: Vec<Resource>,
    pub(super) tie: Option<Tie<N>>,
    pub(super) may_evict: Option<OfPair<Work<W>, Work<W>>>,
}

impl<N, W> Policy<N, W> {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name.as_str())
    }

    fn has(&self, is_it: impl Fn(&Kind<N, W>) -> bool) -> bool {
        self.rules.iter().any(|rule| is_it(&rule.kind))
    }

    /// Whether any rule refuses nodes by what runs on others of the same value.
    pub(super) fn has_limits(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::Limit(..) | Kind::Pool(..) | Kind::Affinity(..)))
    }

    /// Whether a copy of `work` that comes or goes may make a place for other work on other nodes.
    pub(super) fn reaches_far(&self, work: &Work<W>) -> bool {
        self.has(|kind| match kind {
            Kind::Pool(_, resource, _) => work.wants(resource) > 0,
            Kind::Affinity(_, rule) => !rule.is_soft,
            _ => false,
        })
    }

    /// Whether `work` must run near `other`.
    fn needs(&self, work: &W, other: &W) -> bool {
        self.has(|kind| {
            matches!(kind, Kind::Affinity(_, it) if !it.is_anti && !it.is_soft && (it.names)(work, other))
        })
    }

    pub(super) fn has_usage_filters(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::UsageFilter(_)))
    }

    /// Whether every rule says what it reads of the work, so that rankings can be kept and shared.
    pub(super) fn is_keyed(&self) -> bool {
        let counts = |rule: &Rule<N, W>| {
            matches!(rule.kind, Kind::Spread(_) | Kind::Limit(..) | Kind::Pool(..))
        };
        self.rules.iter().all(|rule| rule.key.is_some() || counts(rule))
    }

    pub(super) fn tie(&self, node: &N) -> u32 {
        self.tie.as_ref().map_or(0, |tie| tie(node))
    }

    /// The rules that count the copies of `work`, of which there are `copies` in all.
    pub(super) fn quotas(&self, work: &Work<W>, copies: usize) -> Vec<(SmolStr, Quota)> {
        // An attribute goes by its rule's position, since a spread and a limit may share a name.
        let quota = |position: usize, Rule { name, kind, weight, .. }: &Rule<N, W>| match kind {
            Kind::Spread(_) if copies > 1 => {
                let quota =
                    Quota::new(position.to_string(), Scope::Group, |tally| Ok(tally.evenly()));
                Some(Quota { weight: *weight, ..quota })
            }
            Kind::Limit(_, most) => most(work).map(|most| {
                let full = Rejection::unsuitable(name);
                Quota::new(position.to_string(), Scope::Group, move |tally| {
                    if tally.count < most { Ok(0.0) } else { Err(full.clone()) }
                })
            }),
            Kind::Pool(_, resource, total) => {
                let wanted = Some(work.wants(resource)).filter(|&wanted| wanted > 0)?;
                let total = Arc::clone(total);
                let full = Rejection::exhausted(format!("{resource} in their pool"));
                let quota = Quota::new(position.to_string(), Scope::Group, move |tally| {
                    let free =
                        tally.value.map_or(0, |pool| total(pool)).saturating_sub(tally.count);
                    if u64::from(free) >= wanted { Ok(0.0) } else { Err(full.clone()) }
                });
                Some(Quota { census: Some(position), ..quota })
            }
            Kind::Affinity(_, rule) => {
                let quota = rule.quota(name, position.to_string(), work)?;
                Some(Quota { census: Some(position), weight: *weight, ..quota })
            }
            Kind::Spread(_) | Kind::NodeFilter(_) | Kind::UsageFilter(_) | Kind::Scorer(_) => None,
        };
        let rules = self.rules.iter().enumerate();
        rules.filter_map(|(at, rule)| Some((rule.name.clone(), quota(at, rule)?))).collect()
    }
}

impl<N, W> fmt::Debug for Policy<N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

/// The policy for one piece of work, in the terms of the core.
pub(super) struct WorkRules<'a, N, W> {
    pub(super) policy: &'a Policy<N, W>,
    pub(super) work: &'a Work<W>,
    /// The last placement before this round. Later ones have not started, and are not evicted.
    pub(super) settled: PlacementId,
    pub(super) mix: &'a Mix<Resource>,
}

impl<N, W> WorkRules<'_, N, W> {
    pub(super) fn check_node(&self, node: &Node<N>) -> Result<(), Rejection> {
        if node.is_cordoned {
            return Err(Rejection::outside("cordoned"));
        }
        self.policy.rules.iter().try_for_each(|rule| match &rule.kind {
            Kind::NodeFilter(passes) if !passes(&node.value, self.work) => {
                Err(Rejection::unsuitable(&rule.name))
            }
            _ => Ok(()),
        })
    }

    fn add_keys(&self, key: &mut Key, of_node_filters: bool) {
        let rules = self.policy.rules.iter();
        for rule in rules.filter(|rule| matches!(rule.kind, Kind::NodeFilter(_)) == of_node_filters)
        {
            key.add(rule.key.as_ref().map(|key| key(self.work)));
        }
    }

    fn victims(&self, load: &Load<W>) -> impl Iterator<Item = (u16, PlacementId)> {
        self.policy.may_evict.iter().flat_map(move |may| {
            // Two that may evict each other would never stop.
            let residents = load.residents.range(..=self.settled).map(|(&id, it)| (id, &*it.work));
            let victims = residents.filter(move |(_, other)| {
                may(self.work, other)
                    && !may(other, self.work)
                    && !self.policy.needs(self.work, other)
            });
            victims.map(|(id, other)| (other.priority(), id))
        })
    }
}

impl<N, W> Rules for WorkRules<'_, N, W> {
    type NodeId = SmolStr;
    type Node = Node<N>;
    type Load = Load<W>;
    type Refusal = ();

    fn suitability_key(&self, key: &mut Key) {
        self.add_keys(key, true);
    }

    fn ranking_key(&self, key: &mut Key) {
        self.add_keys(key, false);
        key.add((&self.work.request.amounts, rounded_copies(self.work.request.count)));
    }

    fn suits(&self, node: &Node<N>) -> bool {
        self.check_node(node).is_ok()
    }

    fn fits(&self, site: &SiteOf<'_, Self>) -> Result<(), Rejection> {
        let candidate = Candidate::new(site.node, site.load, self.work, self.mix);
        if let Some(lack) = candidate.space.first_lack(&self.policy.pooled) {
            return Err(lack.resource.exhausted());
        }
        self.policy.rules.iter().try_for_each(|rule| match &rule.kind {
            Kind::UsageFilter(check) => check(&candidate),
            _ => Ok(()),
        })
    }

    fn score(&self, site: &SiteOf<'_, Self>) -> f32 {
        let candidate = Candidate::new(site.node, site.load, self.work, self.mix);
        let scores = self.policy.rules.iter().filter_map(|rule| match &rule.kind {
            Kind::Scorer(score) => Some(score(&candidate) * rule.weight),
            _ => None,
        });
        scores.filter(|score| score.is_finite()).sum()
    }

    fn attribute(&self, node: &Node<N>, position: &str) -> Option<SmolStr> {
        match &self.policy.rules.get(position.parse::<usize>().ok()?)?.kind {
            Kind::Spread(attribute)
            | Kind::Limit(attribute, _)
            | Kind::Pool(attribute, ..)
            | Kind::Affinity(attribute, _) => Some(attribute(&node.value)),
            _ => None,
        }
    }

    fn census(&self, position: usize, load: &Load<W>) -> u32 {
        let count = match &self.policy.rules[position].kind {
            Kind::Pool(_, resource, _) => {
                let wants = load.residents.values().map(|other| other.work.wants(resource));
                wants.fold(0, u64::saturating_add)
            }
            Kind::Affinity(_, rule) => {
                load.residents.values().filter(|it| rule.counts(self.work, &it.work)).count() as u64
            }
            _ => 0,
        };
        count.try_into().unwrap_or(u32::MAX)
    }

    fn evictable(&self, load: &Load<W>) -> Vec<(u16, PlacementId)> {
        let mut victims = Vec::from_iter(self.victims(load));
        // The urgent are spared first, and then those that have run longest.
        victims.sort_unstable_by_key(|&(priority, id)| (Reverse(priority), id));
        victims
    }

    fn lowest_evictable(&self, load: &Load<W>) -> Option<u16> {
        self.victims(load).map(|(priority, _)| priority).min()
    }
}
