//! Choosing an engine's rules.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use smol_str::format_smolstr;

use super::policy::{Affinity, Attribute, Kind, Policy, Rule};
use super::{Candidate, Engine, EngineError, Resource, Room, Saved, Work};
use crate::{Rejection, RuleError};

/// How many values of a rule's key are remembered. One that is forgotten only costs a new ranking.
const KEPT_KEYS: usize = 4096;

/// The rules of an [`Engine`]. A filter replaces an earlier filter of its name, and so does each other kind.
///
/// A node must have room for the work, pass all filters and be within all limits. Of those, the
/// one with the highest sum of scores wins. Filters and scorers each come in three forms:
///
/// | Form | Sees | Costs each piece of work |
/// | --- | --- | --- |
/// | [`filter`](Self::filter), [`scorer`](Self::scorer) | The node and the work | A pass over the nodes |
/// | [`filter_with`](Self::filter_with), [`scorer_with`](Self::scorer_with) | Also what is free and what runs there | The same |
/// | [`filter_by`](Self::filter_by), [`scorer_by`](Self::scorer_by) | The node, and of the work only a key | Next to nothing, once all rules have this form |
///
/// A rule's answer must follow from its arguments; if it reads anything else, call
/// [`Engine::reconsider`] when that changes.
#[must_use]
pub struct EngineBuilder<N, W>(Policy<N, W>);

impl<N: 'static, W: 'static> EngineBuilder<N, W> {
    /// A builder with no rules: work goes to the first node that has room.
    pub fn empty() -> Self {
        Self(Policy { rules: Vec::new(), pooled: Vec::new(), tie: None, may_evict: None })
    }

    /// Lets work go only to the nodes for which `passes` returns true.
    pub fn filter(
        self,
        name: &str,
        passes: impl Fn(&N, &W) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rule(name, Kind::NodeFilter(Box::new(passes)))
    }

    /// A filter that also sees what runs on the node, and gives its own reason.
    ///
    /// ```
    /// # use drover_scheduler::{Engine, Rejection};
    /// let builder = Engine::<(), ()>::builder().filter_with("alone", |candidate| {
    ///     if candidate.siblings() == 0 { Ok(()) } else { Err(Rejection::unsuitable("one to a node")) }
    /// });
    /// ```
    pub fn filter_with(
        self,
        name: &str,
        check: impl Fn(&Candidate<'_, N, W>) -> Result<(), Rejection> + Send + Sync + 'static,
    ) -> Self {
        self.rule(name, Kind::UsageFilter(Box::new(check)))
    }

    /// A filter that sees only the work's `key`, so that work with equal keys shares its answers.
    ///
    /// ```
    /// # use drover_scheduler::Engine;
    /// # struct Host { arch: String }
    /// # struct Build { arch: String }
    /// let builder = Engine::<Host, Build>::builder()
    ///     .filter_by("arch", |build| build.arch.clone(), |host, arch| host.arch == *arch);
    /// ```
    pub fn filter_by<K: Eq + Hash + Send + 'static>(
        self,
        name: &str,
        key: impl Fn(&W) -> K + Send + Sync + 'static,
        passes: impl Fn(&N, &K) -> bool + Send + Sync + 'static,
    ) -> Self {
        let key = Arc::new(key);
        let of_work = Arc::clone(&key);
        self.filter(name, move |node, work| passes(node, &of_work(work))).keyed(key)
    }

    /// Prefers the nodes to which `score` gives more, from about -1 to 1. One that is not finite counts as 0.
    pub fn scorer(self, name: &str, score: impl Fn(&N, &W) -> f32 + Send + Sync + 'static) -> Self {
        self.scorer_with(name, move |candidate| score(candidate.node(), candidate.work()))
    }

    /// A scorer that also sees what is free and what runs on the node.
    pub fn scorer_with(
        self,
        name: &str,
        score: impl Fn(&Candidate<'_, N, W>) -> f32 + Send + Sync + 'static,
    ) -> Self {
        self.rule(name, Kind::Scorer(Box::new(score)))
    }

    /// A scorer that sees the node's amounts, and of the work only its amounts and its `key`.
    pub fn scorer_by<K: Eq + Hash + Send + 'static>(
        self,
        name: &str,
        key: impl Fn(&W) -> K + Send + Sync + 'static,
        score: impl Fn(&Room<'_, N>, &K) -> f32 + Send + Sync + 'static,
    ) -> Self {
        let key = Arc::new(key);
        let of_work = Arc::clone(&key);
        self.scorer_with(name, move |candidate| score(candidate, &of_work(candidate.work())))
            .keyed(key)
    }

    /// Spreads the copies of each piece of work evenly over the values of `attribute`, such as racks.
    ///
    /// One copy too many on a value costs 1.5, which outweighs `pack`. A full value is passed over.
    pub fn spread<V: Display>(
        self,
        name: &str,
        attribute: impl Fn(&N) -> V + Send + Sync + 'static,
    ) -> Self {
        self.rule(name, Kind::Spread(as_text(attribute)))
    }

    /// Lets the nodes with one value of `attribute` have only `most` copies of a piece of work.
    pub fn limit<V: Display>(
        self,
        name: &str,
        attribute: impl Fn(&N) -> V + Send + Sync + 'static,
        most: impl Fn(&W) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        self.rule(name, Kind::Limit(as_text(attribute), Box::new(most)))
    }

    /// Counts `resource` for all nodes with one value of `attribute` together, as floating licences
    /// are counted. `total` gives how much a value has. A node that has the resource itself is held to that too.
    ///
    /// ```
    /// # use drover_scheduler::{Engine, Resource};
    /// # struct Host { site: String }
    /// const LICENCE: Resource = Resource::new("licence");
    /// let builder = Engine::<Host, ()>::builder()
    ///     .pool(LICENCE, |host| host.site.clone(), |site| if site == "oslo" { 10 } else { 2 });
    /// ```
    pub fn pool<V: Display>(
        self,
        resource: Resource,
        attribute: impl Fn(&N) -> V + Send + Sync + 'static,
        total: impl Fn(&str) -> u32 + Send + Sync + 'static,
    ) -> Self {
        let name = resource.to_string();
        self.rule(&name, Kind::Pool(as_text(attribute), resource, Arc::new(total)))
    }

    /// Places work only where other work runs whose `label` is the one that it `needs`, on a node
    /// with the same value of `attribute`. With a [`weight`](Self::weight), that is only preferred.
    ///
    /// It is tested when a copy is placed. The first copy of work that needs its own label goes anywhere.
    ///
    /// ```
    /// # use drover_scheduler::Engine;
    /// # struct Host { rack: u32 }
    /// # struct Service { name: String, cache: Option<String> }
    /// let builder = Engine::<Host, Service>::builder()
    ///     .affinity("cache", |host| host.rack, |it| it.name.clone(), |it| it.cache.clone());
    /// ```
    pub fn affinity<V: Display, K: Eq + Hash + Send + 'static>(
        self,
        name: &str,
        attribute: impl Fn(&N) -> V + Send + Sync + 'static,
        label: impl Fn(&W) -> K + Send + Sync + 'static,
        needs: impl Fn(&W) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.between_work(name, as_text(attribute), false, label, needs)
    }

    /// Like [`Self::affinity`], but keeps work away from that which it `avoids`. Unless the rule has
    /// a weight, that other work is kept away from it too.
    pub fn anti_affinity<V: Display, K: Eq + Hash + Send + 'static>(
        self,
        name: &str,
        attribute: impl Fn(&N) -> V + Send + Sync + 'static,
        label: impl Fn(&W) -> K + Send + Sync + 'static,
        avoids: impl Fn(&W) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.between_work(name, as_text(attribute), true, label, avoids)
    }

    /// Removes the rules called `name`.
    pub fn without(mut self, name: &str) -> Result<Self, RuleError> {
        RuleError::check_known(name, self.0.names())?;
        self.0.rules.retain(|rule| rule.name != name);
        Ok(self)
    }

    /// Has the scores of the scorer or spread `name` count `weight` times. Below 0, they are reversed.
    ///
    /// An affinity or an anti-affinity becomes a preference, whose score is `weight`.
    pub fn weight(mut self, name: &str, weight: f32) -> Result<Self, RuleError> {
        RuleError::check_known(name, self.0.names())?;
        let mut weighed = 0;
        for rule in self.0.rules.iter_mut().filter(|rule| rule.name == name) {
            match &mut rule.kind {
                Kind::Affinity(_, affinity) => affinity.is_soft = true,
                Kind::Scorer(_) | Kind::Spread(_) => {}
                Kind::NodeFilter(_) | Kind::UsageFilter(_) | Kind::Limit(..) | Kind::Pool(..) => {
                    continue;
                }
            }
            rule.weight = weight;
            weighed += 1;
        }
        RuleError::check_weight(name, weighed > 0, weight)?;
        Ok(self)
    }

    /// Among nodes of equal score, prefers the lowest `rank`, and then the one that was first added.
    pub fn tie_break(mut self, rank: impl Fn(&N) -> u32 + Send + Sync + 'static) -> Self {
        self.0.tie = Some(Box::new(rank));
        self
    }

    /// Lets work that finds no room evict the work for which `may_evict(it, other)` returns true,
    /// unless that also holds the other way round. Without this, nothing is evicted.
    ///
    /// It takes the node whose victims have the lowest priority and are the fewest. They are
    /// queued again.
    ///
    /// ```
    /// # use drover_scheduler::Engine;
    /// let builder = Engine::<(), ()>::builder().preemption(|it, other| it.priority() > other.priority());
    /// ```
    pub fn preemption(
        mut self,
        may_evict: impl Fn(&Work<W>, &Work<W>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.may_evict = Some(Box::new(may_evict));
        self
    }

    /// An engine with no nodes and no work.
    pub fn build(self) -> Engine<N, W> {
        let pooled = self.0.rules.iter().filter_map(|rule| match &rule.kind {
            Kind::Pool(_, resource, _) => Some(resource.clone()),
            _ => None,
        });
        Engine::new(Arc::new(Policy { pooled: pooled.collect(), ..self.0 }))
    }

    /// An engine that goes on from what [`Engine::save`] gave, under these rules.
    pub fn load(self, saved: Saved<N, W>) -> Result<Engine<N, W>, EngineError> {
        saved.restore(self.build())
    }

    fn between_work<K: Eq + Hash + Send + 'static>(
        self,
        name: &str,
        attribute: Attribute<N>,
        is_anti: bool,
        label: impl Fn(&W) -> K + Send + Sync + 'static,
        target: impl Fn(&W) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let key = Arc::new(move |work: &W| (label(work), target(work)));
        let [of_one, of_pair] = [Arc::clone(&key), Arc::clone(&key)];
        let affinity = Affinity {
            is_anti,
            is_soft: false,
            has_target: Box::new(move |work| of_one(work).1.is_some()),
            names: Box::new(move |work, other| {
                of_pair(work).1.is_some_and(|it| it == of_pair(other).0)
            }),
        };
        self.rule(name, Kind::Affinity(attribute, affinity)).keyed(key)
    }

    fn rule(mut self, name: &str, kind: Kind<N, W>) -> Self {
        self.0.rules.retain(|rule| rule.name != name || !rule.kind.is_like(&kind));
        self.0.rules.push(Rule { name: name.into(), kind, key: None, weight: 1.0 });
        self
    }

    /// Gives the last rule its key. Values are numbered, since equal hashes would prove nothing.
    fn keyed<K: Eq + Hash + Send + 'static>(
        mut self,
        key: Arc<impl Fn(&W) -> K + Send + Sync + 'static>,
    ) -> Self {
        let seen = Mutex::new((HashMap::new(), 0));
        let number = move |work: &W| {
            let key = key(work);
            let (numbers, last) = &mut *seen.lock().unwrap_or_else(PoisonError::into_inner);
            if numbers.len() > KEPT_KEYS {
                numbers.clear();
            }
            *last += 1;
            *numbers.entry(key).or_insert(*last)
        };
        if let Some(rule) = self.0.rules.last_mut() {
            rule.key = Some(Box::new(number));
        }
        self
    }
}

fn as_text<N, V: Display>(attribute: impl Fn(&N) -> V + Send + Sync + 'static) -> Attribute<N> {
    Box::new(move |node| format_smolstr!("{}", attribute(node)))
}

impl<N, W> fmt::Debug for EngineBuilder<N, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EngineBuilder").field(&self.0).finish()
    }
}
