//! Limits on what several pieces of work may take together, on whichever nodes.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{Amount, Engine, EngineError, Resource, Work};
use crate::core::packing::WHOLE;

/// An engine's quotas, by name.
#[derive(Clone, Default)]
pub(super) struct QuotaSpecs(BTreeMap<SmolStr, Account>);

#[derive(Clone, Default)]
struct Account {
    limits: Vec<Amount>,
    /// What its running copies take, in millionths.
    used: BTreeMap<Resource, u128>,
    /// Whether it has kept work back since it was last freed.
    is_awaited: bool,
}

fn millionths(amount: &Amount) -> u128 {
    u128::from(amount.quantity) * u128::from(amount.share)
}

impl QuotaSpecs {
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn limits(&self) -> Vec<(SmolStr, Vec<Amount>)> {
        self.0.iter().map(|(name, account)| (name.clone(), account.limits.clone())).collect()
    }

    /// The first resource in which another copy of `work` would exceed its quota.
    pub(super) fn exhausted<W>(&self, work: &Work<W>) -> Option<&Resource> {
        let Account { limits, used, .. } = self.0.get(work.request.quota.as_ref()?)?;
        let is_exceeded = |limit: &&Amount| {
            let wanted = work.request.amounts.find(&limit.resource).map_or(0, millionths);
            let used = used.get(&limit.resource).copied().unwrap_or(0);
            wanted > 0 && used.saturating_add(wanted) > millionths(limit)
        };
        limits.iter().find(is_exceeded).map(|limit| &limit.resource)
    }

    /// Whether another copy of `work` is within its quota. If not, the quota notes that work waits.
    pub(super) fn admits<W>(&mut self, work: &Work<W>) -> bool {
        let is_exhausted = self.exhausted(work).is_some();
        if is_exhausted && let Some(account) = self.account(work) {
            account.is_awaited = true;
        }
        !is_exhausted
    }

    pub(super) fn take<W>(&mut self, work: &Work<W>) {
        let Some(account) = self.account(work) else { return };
        for amount in work.request.amounts.iter() {
            let used = account.used.entry(amount.resource.clone()).or_default();
            *used = used.saturating_add(millionths(amount));
        }
    }

    /// Returns whether any work waits for what this frees.
    pub(super) fn release<W>(&mut self, work: &Work<W>) -> bool {
        let Some(account) = self.account(work) else { return false };
        for amount in work.request.amounts.iter() {
            if let Some(used) = account.used.get_mut(&amount.resource) {
                *used = used.saturating_sub(millionths(amount));
            }
        }
        std::mem::take(&mut account.is_awaited)
    }

    fn account<W>(&mut self, work: &Work<W>) -> Option<&mut Account> {
        self.0.get_mut(work.request.quota.as_ref()?)
    }
}

impl<N, W> Engine<N, W> {
    /// Adds or changes a quota. The work that [names it](super::Request::quota) takes no more than
    /// `limits` in all, and any amount of other resources.
    ///
    /// What runs stays, even if that is more. Nothing is evicted to make room in a quota.
    ///
    /// ```
    /// # use std::time::SystemTime;
    /// # use drover_scheduler::{Engine, Request, Resource};
    /// const CORES: Resource = Resource::new("cores");
    /// let mut farm = Engine::<(), ()>::builder().build();
    /// farm.add_node("large", (), [CORES.of(64)])?;
    /// farm.set_quota("lab", [CORES.of(10)])?;
    /// farm.submit("sweep", (), Request::new([CORES.of(4)]).count(5).quota("lab"))?;
    /// assert_eq!(farm.schedule(SystemTime::now()).commit().len(), 2);
    /// # Ok::<(), drover_scheduler::EngineError>(())
    /// ```
    pub fn set_quota(
        &mut self,
        name: &str,
        limits: impl IntoIterator<Item = Amount>,
    ) -> Result<(), EngineError> {
        let limits = Vec::from_iter(super::Amounts::from_iter(limits).iter().cloned());
        if let Some(bad) = limits.iter().find(|limit| !limit.is_sound()) {
            return Err(EngineError::BadShare(name.to_owned(), bad.resource.clone()));
        }
        self.quota_specs.0.entry(name.into()).or_default().limits = limits;
        self.queue.blocked.wake_all();
        Ok(())
    }

    /// Removes a quota that no work names any more.
    pub fn remove_quota(&mut self, name: &str) -> Result<(), EngineError> {
        if self.work.values().any(|copies| copies.work.request.quota.as_deref() == Some(name)) {
            return Err(EngineError::QuotaInUse(name.to_owned()));
        }
        let removed = self.quota_specs.0.remove(name);
        removed.map(drop).ok_or_else(|| EngineError::UnknownQuota(name.to_owned()))
    }

    /// How much of `resource` the running copies under a quota take; `None` if there is no such quota.
    pub fn quota_usage(&self, name: &str, resource: &Resource) -> Option<f64> {
        let used = self.quota_specs.0.get(name)?.used.get(resource).copied().unwrap_or(0);
        Some(used as f64 / f64::from(WHOLE))
    }
}
