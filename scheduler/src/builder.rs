//! Choosing a scheduler's rules.

use std::sync::Arc;

use drover_model::SchedulerConfig;

use crate::policy::{AssignerFilter, Policy};
use crate::{Assigner, Filter, Scheduler, Scorer, SetRule};

/// Builds [`Scheduler`]s. A rule added under an existing name replaces the earlier rule.
///
/// The built-in filters are `node-pool`, `datacenters`, `constraints`, `drivers`, `host-volumes`,
/// `host-networks`, `distinct-hosts` and `resources`; the assigners `cores` and `ports`; the scorers
/// `binpack`, `job-anti-affinity`, `node-reschedule-penalty` and `node-affinity`; the set rules
/// `distinct-property` and `allocation-spread`.
#[derive(Clone)]
#[must_use]
pub struct SchedulerBuilder {
    policy: Policy,
    config: SchedulerConfig,
}

impl Default for SchedulerBuilder {
    fn default() -> Self {
        let policy = Policy::default();
        let config = SchedulerConfig::default();
        crate::rules::add_built_ins(Self { policy, config })
    }
}

impl SchedulerBuilder {
    /// Adds a filter, after those that are there.
    pub fn filter(mut self, name: &str, filter: impl Filter + 'static) -> Self {
        let Policy { node_filters, usage_filters, .. } = &mut self.policy;
        node_filters.retain(|(held, _)| held != name);
        usage_filters.retain(|(held, _)| held != name);
        let filters = if filter.depends_on_usage() { usage_filters } else { node_filters };
        filters.push((name.into(), Arc::new(filter)));
        self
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
        self.policy.scorers.retain(|(held, _)| held != name);
        self.policy.scorers.push((name.into(), Arc::new(scorer)));
        self
    }

    /// Adds a rule about sets of placements.
    pub fn set_rule(mut self, name: &str, rule: impl SetRule + 'static) -> Self {
        self.policy.set_rules.retain(|(held, _)| held != name);
        self.policy.set_rules.push((name.into(), Arc::new(rule)));
        self
    }

    /// The algorithm, preemption and oversubscription to begin with.
    pub fn config(self, config: SchedulerConfig) -> Self {
        Self { config, ..self }
    }

    /// A scheduler that has seen no state yet.
    pub fn build(&self) -> Scheduler {
        Scheduler::with(self.policy.clone(), self.config.clone())
    }
}
