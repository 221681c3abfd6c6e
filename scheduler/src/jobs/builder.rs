//! Choosing a scheduler's rules.

use std::fmt;
use std::sync::Arc;

use drover_model::SchedulerConfig;

use crate::jobs::policy::{AssignerFilter, Keys, Policy};
use crate::{Assigner, Filter, RuleError, Scheduler, Scorer, SetRule};

/// Builds [`Scheduler`]s. A rule added under an existing name replaces the earlier rule.
///
/// | Kind | Built in |
/// | --- | --- |
/// | Filters | `node-pool`, `datacenters`, `constraints`, `drivers`, `features`, `host-volumes`, `host-networks`, `host-devices`, `distinct-hosts`, `other-jobs`, `resources`, `custom-resources` |
/// | Assigners | `cores`, `devices`, `ports` |
/// | Scorers | `binpack`, `stranded-devices`, `job-anti-affinity`, `node-reschedule-penalty`, `node-affinity`, `device-affinity`, `job-affinity` |
/// | Set rules | `pool-resources`, `nearby-jobs`, `distinct-property`, `allocation-spread` |
#[derive(Clone)]
#[must_use]
pub struct SchedulerBuilder {
    policy: Policy,
    config: SchedulerConfig,
    has_own_rules: bool,
    checks_keys: bool,
}

impl Default for SchedulerBuilder {
    fn default() -> Self {
        let built_ins = crate::jobs::rules::add_built_ins(Self::empty());
        Self { has_own_rules: false, ..built_ins }
    }
}

impl fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchedulerBuilder").field(&Vec::from_iter(self.policy.names())).finish()
    }
}

impl SchedulerBuilder {
    /// A builder with no rules, so that even a full node takes any allocation.
    pub fn empty() -> Self {
        let (policy, config) = Default::default();
        Self { policy, config, has_own_rules: false, checks_keys: cfg!(debug_assertions) }
    }

    /// Adds a filter, after those that are there.
    pub fn filter(mut self, name: &str, filter: impl Filter + 'static) -> Self {
        let Policy { node_filters, usage_filters, .. } = &mut self.policy;
        node_filters.retain(|(held, _)| held != name);
        usage_filters.retain(|(held, _)| held != name);
        let filters = if filter.depends_on_usage() { usage_filters } else { node_filters };
        filters.push((name.into(), Arc::new(filter)));
        Self { has_own_rules: true, ..self }
    }

    /// Adds an assigner, and under the same name a filter for the nodes on which it fails.
    pub fn assigner(mut self, name: &str, assigner: impl Assigner + 'static) -> Self {
        let assigner = Arc::new(assigner);
        self.policy.assigners.retain(|(held, _)| held != name);
        self.policy.assigners.push((name.into(), assigner.clone()));
        self.filter(name, AssignerFilter(assigner))
    }

    /// Adds a scorer. Its name appears in each allocation's scores.
    pub fn scorer(mut self, name: &str, scorer: impl Scorer + 'static) -> Self {
        self.policy.scorers.retain(|(held, ..)| held != name);
        self.policy.scorers.push((name.into(), Arc::new(scorer), 1.0));
        Self { has_own_rules: true, ..self }
    }

    /// Adds a rule about sets of placements.
    pub fn set_rule(mut self, name: &str, rule: impl SetRule + 'static) -> Self {
        self.policy.set_rules.retain(|(held, ..)| held != name);
        self.policy.set_rules.push((name.into(), Arc::new(rule), 1.0));
        self
    }

    /// Removes the rule `name`.
    pub fn without(mut self, name: &str) -> Result<Self, RuleError> {
        RuleError::check_known(name, self.policy.names())?;
        let Policy { node_filters, usage_filters, assigners, scorers, set_rules, .. } =
            &mut self.policy;
        node_filters.retain(|(held, _)| held != name);
        usage_filters.retain(|(held, _)| held != name);
        assigners.retain(|(held, _)| held != name);
        scorers.retain(|(held, ..)| held != name);
        set_rules.retain(|(held, ..)| held != name);
        Ok(self)
    }

    /// Has the scores of the scorer or set rule `name` count `weight` times.
    pub fn weight(mut self, name: &str, weight: f32) -> Result<Self, RuleError> {
        RuleError::check_known(name, self.policy.names())?;
        let scorers = self.policy.scorers.iter_mut().map(|(name, _, weight)| (name, weight));
        let set_rules = self.policy.set_rules.iter_mut().map(|(name, _, weight)| (name, weight));
        let found = scorers.chain(set_rules).find(|(held, _)| **held == name);
        RuleError::check_weight(name, found.is_some(), weight)?;
        found.into_iter().for_each(|(_, held)| *held = weight);
        Ok(self)
    }

    /// Whether to compare every cached answer of your own rules with a fresh one. Debug builds do.
    ///
    /// Without it, only a node that is chosen is checked, and all nodes when none is; so a wrong
    /// [`key`](Filter::key) can cost the best score, but never breaks a filter. Once one is found,
    /// the scheduler logs an error, plans again and [stops sharing](Scheduler::has_wrong_key).
    pub fn check_keys(self, checks_keys: bool) -> Self {
        Self { checks_keys, ..self }
    }

    /// The algorithm, preemption and oversubscription to begin with.
    pub fn config(self, config: SchedulerConfig) -> Self {
        Self { config, ..self }
    }

    /// A scheduler that has seen no state yet.
    pub fn build(&self) -> Scheduler {
        let mut policy = self.policy.clone();
        policy.keys = match (self.has_own_rules, self.checks_keys) {
            (false, _) => Keys::Trusted,
            (true, false) => Keys::SpotChecked,
            (true, true) => Keys::Checked,
        };
        Scheduler::with(policy, self.config.clone())
    }
}
