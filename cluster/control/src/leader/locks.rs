//! Ending the locks on variables that are not renewed.

use std::collections::{BTreeSet, HashMap};

use drover_model::{Change, Period, Secret, VariableKey, VariableLock};
use drover_state::State;
use drover_state::command::{ChangeVariable, VariableStep};

use super::{Context, Controller, Step, Time};

#[derive(Debug)]
struct Lease {
    lock: Secret,
    /// `None` once its release has been proposed.
    renewed: Option<Period>,
}

/// Releases a lock once its TTL and its delay have passed. A new leader restarts every TTL.
#[derive(Debug, Default)]
pub struct Locks {
    leases: HashMap<VariableKey, Lease>,
}

impl Locks {
    /// Restarts the TTL of the lock `held` on `key`. Returns false if it has already expired.
    pub fn renew(&mut self, key: &VariableKey, held: &VariableLock, time: Time) -> bool {
        let renewed = &mut self.lease(key, held, time).renewed;
        let runs = renewed.is_some_and(|at| time.lease_end(at, held.ttl) > time.elapsed);
        if runs {
            *renewed = Some(time.elapsed);
        }
        runs
    }

    fn lease(&mut self, key: &VariableKey, held: &VariableLock, time: Time) -> &mut Lease {
        let new = || Lease { lock: held.id.clone(), renewed: Some(time.elapsed) };
        let lease = self.leases.entry(key.clone()).or_insert_with(new);
        if lease.lock != held.id {
            *lease = new();
        }
        lease
    }
}

impl Controller for Locks {
    type Key = VariableKey;

    fn observe(&mut self, state: &State, change: &Change, due: &mut BTreeSet<VariableKey>) {
        match change {
            Change::Variable(delta) => {
                let key = &delta.latest().key;
                let is_held = delta.after().is_some_and(|after| after.lock.is_some());
                // Its holder may take it again under the same id, before the next step.
                if is_held || self.leases.remove(key).is_some() {
                    due.insert(key.clone());
                }
            }
            Change::Reset => {
                self.leases.clear();
                let locked = state.variables().filter(|variable| variable.lock.is_some());
                due.extend(locked.map(|variable| variable.key.clone()));
            }
            _ => {}
        }
    }

    fn step(&mut self, key: &VariableKey, Context { state, time }: Context<'_>) -> Step {
        let Some(held) = state.variable(key).and_then(|variable| variable.lock.as_ref()) else {
            self.leases.remove(key);
            return Step::Idle;
        };
        let renewed = &mut self.lease(key, held, time).renewed;
        match renewed.and_then(|at| time.until(time.lease_end(at, held.ttl + held.delay))) {
            Some(left) => Step::Wait(left),
            None => {
                *renewed = None;
                Step::write(ChangeVariable::new(
                    key.clone(),
                    VariableStep::Release(held.id.clone()),
                ))
            }
        }
    }
}
