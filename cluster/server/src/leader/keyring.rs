//! Making the first root key, rotating it, and removing those that nothing needs.

use std::collections::BTreeSet;

use drover_model::{Change, KeyState, Period, Timestamp};
use drover_state::State;
use drover_state::command::ChangeKeyring;

use super::Term;
use super::agenda::{Revisit, tend};
use crate::keyring;

pub(super) async fn watch(term: Term) {
    let concerns = |_: &State, change: &Change, due: &mut BTreeSet<()>| {
        due.extend(matches!(change, Change::RootKey(_) | Change::Reset).then_some(()))
    };
    tend(&term.core.store, concerns, |()| step(&term)).await;
}

async fn step(term: &Term) -> Revisit {
    let (core, config) = (&term.core, &term.core.config);
    let (active, now) = (keyring::active(core).await?, Timestamp::now());
    let keys: Vec<_> = core.store.snapshot().root_keys().cloned().collect();
    let next = keys
        .iter()
        .filter(|key| key.state == KeyState::Prepublished)
        .min_by_key(|key| key.publish_time);
    // Those who verify identities get half of a key's life to learn of the next.
    let (since, half) = (
        active.create_time.max(active.publish_time),
        Period::from_nanos(config.key_rotation.as_nanos() / 2),
    );
    let mut due = next.map_or(since + half, |next| next.publish_time);
    match next {
        _ if due > now => {}
        Some(next) => return term.decide(ChangeKeyring::Activate(next.id)).await.map(|_| None),
        None => return keyring::add(core, None, Some(now + half)).await.map(|_| None),
    }
    for key in keys.iter().filter(|key| key.state == KeyState::Inactive) {
        let kept_until = key.retire_time + config.retention.root_keys;
        if kept_until <= now && core.store.snapshot().user_of_key(key, true).is_none() {
            term.decide(ChangeKeyring::Remove(key.id, false)).await?;
        }
        due = due.min(kept_until.max(now + config.retention.interval.max(Period::from_secs(1))));
    }
    Ok(Some(due))
}
