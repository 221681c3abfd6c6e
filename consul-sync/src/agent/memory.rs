//! An agent that exists only in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::{AgentInfo, ConsulAgent, ConsulError};
use crate::{Check, CheckState, Checks, Found, Op, Services};

/// Stands in for Consul in tests. Its clones are the same agent.
///
/// Like Consul it adds tagged addresses and refuses metadata whose key begins with `consul-`. It
/// runs no check: [`set_status`](Self::set_status) gives the results.
#[derive(Clone, Debug, Default)]
pub struct MemoryConsul(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    held: Found,
    away: bool,
    calls: usize,
    writes: usize,
}

impl MemoryConsul {
    /// Makes every call fail, or work again.
    pub fn set_away(&self, away: bool) {
        self.state().away = away;
    }

    /// Gives a check, if it exists, the status `passing`, `warning` or `critical`.
    pub fn set_status(&self, check_id: &str, status: &str) {
        if let Some(check) = self.state().held.checks.get_mut(check_id) {
            (check.status, check.output) = (status.to_owned(), format!("set to {status}"));
        }
    }

    /// How many calls it has had, those that failed included.
    pub fn calls(&self) -> usize {
        self.state().calls
    }

    /// How many writes it has taken.
    pub fn writes(&self) -> usize {
        self.state().writes
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self) -> Result<MutexGuard<'_, State>, ConsulError> {
        let mut state = self.state();
        state.calls += 1;
        if state.away {
            return Err(ConsulError::unreachable("memory", "it is away"));
        }
        Ok(state)
    }
}

#[async_trait]
impl ConsulAgent for MemoryConsul {
    async fn describe(&self) -> Result<AgentInfo, ConsulError> {
        let (version, datacenter) = ("1.8.7".into(), "dc1".into());
        self.reach().map(|_| AgentInfo { version, datacenter, ..AgentInfo::default() })
    }

    async fn services(&self) -> Result<Services, ConsulError> {
        Ok(self.reach()?.held.services.clone())
    }

    async fn checks(&self) -> Result<Checks, ConsulError> {
        Ok(self.reach()?.held.checks.clone())
    }

    async fn report(&self, result: &drover_model::CheckResult) -> Result<(), ConsulError> {
        let mut state = self.reach()?;
        let unknown = || {
            ConsulError::refused(
                format!("update check {}", result.id),
                500,
                "there is no such check",
            )
        };
        let check = state.held.checks.get_mut(&result.id).ok_or_else(unknown)?;
        (check.status, check.output) =
            (crate::check::word(result.status).into(), result.output.clone());
        Ok(())
    }

    async fn apply(&self, op: &Op) -> Result<(), ConsulError> {
        let mut state = self.reach()?;
        let Found { services, checks } = &mut state.held;
        let refuse = |status, answer: &str| Err(ConsulError::refused(op, status, answer));
        let entry = |check: &Check| {
            let (service_id, status) = (op.service_id().into(), check.first_status().into());
            (check.id().to_owned(), CheckState { service_id, status, output: String::new() })
        };
        match op {
            Op::Register { service, .. }
                if service.meta.keys().any(|k| k.starts_with("consul-")) =>
            {
                return refuse(400, "metadata keys that begin with consul- are reserved");
            }
            Op::Register { service, checks: own } => {
                let mut service = service.clone();
                service.derive_addresses();
                services.insert(service.id.clone(), *service);
                checks.extend(own.iter().map(entry));
            }
            Op::Deregister { service_id } => {
                services.remove(service_id);
                checks.retain(|_, check| check.service_id != *service_id);
            }
            Op::RegisterCheck { service_id, .. } if !services.contains_key(service_id) => {
                return refuse(500, "there is no such service");
            }
            Op::RegisterCheck { check, .. } => {
                let (id, new) = entry(check);
                checks.entry(id).or_insert(new).service_id = op.service_id().into();
            }
            Op::DeregisterCheck { check_id, .. } => drop(checks.remove(check_id)),
        }
        state.writes += 1;
        Ok(())
    }
}
