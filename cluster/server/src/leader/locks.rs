//! Ending the locks on variables that are not renewed. A new leader gives each its whole time.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use drover_model::{Change, Secret, Timestamp, VariableKey, VariableLock};
use drover_state::State;
use drover_state::command::{ChangeVariable, VariableStep};

use super::agenda::{Revisit, tend};
use super::{Leading, Term};
use crate::server::lock;

/// Each lock's id, and by when it must be renewed.
#[derive(Default)]
pub(crate) struct Locks(Mutex<HashMap<VariableKey, (Secret, Timestamp)>>);

impl Locks {
    /// With `renew`, a lock that has not run out gets its whole time again.
    pub(crate) fn deadline(
        &self,
        key: &VariableKey,
        held: &VariableLock,
        now: Timestamp,
        renew: bool,
    ) -> Timestamp {
        let mut deadlines = lock(&self.0);
        let known =
            deadlines.get(key).filter(|(id, end)| *id == held.id && (!renew || *end <= now));
        let end = known.map_or(now + held.ttl, |(_, end)| *end);
        deadlines.insert(key.clone(), (held.id.clone(), end));
        end
    }
}

pub(super) async fn watch(term: Term, leading: Arc<Leading>) {
    let concerns = |state: &State, change: &Change, keys: &mut BTreeSet<VariableKey>| match change {
        Change::Variable(delta) => keys.extend(
            delta
                .before()
                .into_iter()
                .chain(delta.after())
                .filter(|side| side.lock.is_some())
                .map(|side| side.key.clone()),
        ),
        Change::Reset => keys.extend(
            state.variables().filter(|found| found.lock.is_some()).map(|found| found.key.clone()),
        ),
        _ => {}
    };
    tend(&term.core.store, concerns, |key| expire(&term, &leading.locks, key)).await;
}

async fn expire(term: &Term, locks: &Locks, key: VariableKey) -> Revisit {
    let Some(held) = term.core.store.snapshot().variable(&key).and_then(|found| found.lock.clone())
    else {
        lock(&locks.0).remove(&key);
        return Ok(None);
    };
    let now = Timestamp::now();
    match locks.deadline(&key, &held, now, false) + held.delay {
        free if free > now => Ok(Some(free)),
        _ => term
            .decide(ChangeVariable::new(key, VariableStep::Release(held.id)))
            .await
            .map(|_| None),
    }
}
