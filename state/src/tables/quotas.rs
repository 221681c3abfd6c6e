//! Quotas, and what counts against each.

use std::sync::Arc;

use drover_model::{
    Allocation, Delta, Index, JobKey, Namespace, QuotaExcess, QuotaSpec, QuotaUsage, Variable,
};
use imbl::OrdMap;

use super::State;

/// What the namespaces of each quota use. A namespace without a quota is not counted.
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaUsages {
    /// The quota of each namespace that has one.
    pub(crate) attached: OrdMap<Namespace, String>,
    /// It has no entry for a quota of which nothing is used.
    pub(crate) used: OrdMap<String, QuotaUsage>,
    /// The last write that changed either.
    pub(crate) index: Index,
}

impl State {
    /// The quota with this name.
    pub fn quota(&self, name: &str) -> Option<&Arc<QuotaSpec>> {
        self.quotas.0.get(name)
    }

    /// The quota of `namespace`, if it has one.
    pub fn quota_of(&self, namespace: &Namespace) -> Option<&Arc<QuotaSpec>> {
        self.quota(self.quota_usages.attached.get(namespace)?)
    }

    /// The namespaces that have the quota `name`.
    pub fn quota_namespaces<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Namespace> {
        let attached = self.quota_usages.attached.iter();
        attached.filter(move |(_, quota)| *quota == name).map(|(namespace, _)| namespace)
    }

    /// What counts against the quota `name`. Allocations that have been told to stop do not.
    pub fn quota_usage(&self, name: &str) -> QuotaUsage {
        self.quota_usages.used.get(name).cloned().unwrap_or_default()
    }

    /// The first limit of `quota` in `region` that a write exceeds which frees and takes so much.
    pub(crate) fn quota_excess(
        &self,
        quota: &QuotaSpec,
        region: &str,
        freed: &QuotaUsage,
        taken: &QuotaUsage,
    ) -> Option<QuotaExcess> {
        let allowed = &quota.limit_in(region)?.resources;
        allowed.exceeded_by(&self.quota_usage(&quota.name), freed, taken).into_iter().next()
    }

    /// Has all in `namespace` count against `quota` from now on; against none if that is empty.
    pub(crate) fn attach_quota(&mut self, namespace: &Namespace, quota: &str) {
        if self.quota_usages.attached.get(namespace).map_or("", String::as_str) == quota {
            return;
        }
        let usage = self.count_namespace(namespace);
        self.change_usage(namespace, |used| *used -= &usage);
        self.quota_usages.attached.remove(namespace);
        if !quota.is_empty() {
            self.quota_usages.attached.insert(namespace.clone(), quota.to_owned());
            self.change_usage(namespace, |used| *used += &usage);
        }
    }

    /// Counts the usage of all quotas anew, from the records.
    pub(crate) fn recount_quotas(&mut self) {
        self.quota_usages = QuotaUsages::default();
        let limited = self.namespaces().filter(|namespace| !namespace.quota.is_empty());
        for namespace in Vec::from_iter(limited.cloned()) {
            self.attach_quota(&namespace.name, &namespace.quota);
        }
    }

    fn count_namespace(&self, namespace: &Namespace) -> QuotaUsage {
        let jobs = self.by_job.range(JobKey::new(namespace.clone(), "")..).map(|(job, _)| job);
        let jobs = jobs.take_while(|job| job.namespace == *namespace);
        let mut usage = QuotaUsage::default();
        for alloc in jobs.flat_map(|job| self.job_allocs(job)).filter(|it| it.holds_resources()) {
            usage += &QuotaUsage::of_group(alloc.group());
        }
        for variable in self.variables_in(namespace, "") {
            usage += &QuotaUsage::of_variable(variable);
        }
        usage
    }

    pub(super) fn count_alloc_in_quota(&mut self, delta: &Delta<Allocation>) {
        let [held, holds] =
            [delta.before(), delta.after()].map(|it| it.filter(|it| it.holds_resources()));
        if held.map(|it| it.spec.index) != holds.map(|it| it.spec.index) {
            self.change_usage(&delta.latest().job().namespace, |used| {
                held.inspect(|it| *used -= &QuotaUsage::of_group(it.group()));
                holds.inspect(|it| *used += &QuotaUsage::of_group(it.group()));
            });
        }
    }

    /// Notes that a variable, which counted for `before`, is about to be stored as `after`.
    pub(crate) fn count_variable_in_quota(&mut self, before: &QuotaUsage, after: &Variable) {
        self.change_usage(&after.key.namespace, |used| {
            *used -= before;
            *used += &QuotaUsage::of_variable(after);
        });
    }

    /// Calls `change` with the usage of the quota of `namespace`, if it has one.
    pub(crate) fn change_usage(
        &mut self,
        namespace: &Namespace,
        change: impl FnOnce(&mut QuotaUsage),
    ) {
        let QuotaUsages { attached, used, index } = &mut self.quota_usages;
        let Some(quota) = attached.get(namespace) else { return };
        let mut usage = used.remove(quota).unwrap_or_default();
        change(&mut usage);
        if usage != QuotaUsage::default() {
            used.insert(quota.clone(), usage);
        }
        *index = self.index;
    }
}
