//! Making the first root key, rotating it, and removing those that nothing needs.

use drover_model::{KeyState, Period, Timestamp};
use drover_rpc::CallError;
use drover_state::Topic;
use drover_state::command::ChangeKeyring;

use super::Term;

const RETRY: Period = Period::from_secs(1);
/// Rotation follows the wall clock, so a change of the clock is noticed within this time.
const LONGEST_WAIT: Period = Period::from_secs(60);

pub(super) async fn watch(term: Term) {
    let store = &term.leader.store;
    loop {
        let seen = store.snapshot().index_of(&Topic::Keyring);
        let wait = match step(&term).await {
            Ok(due) => due.map_or(Period::ZERO, |due| due - Timestamp::now()).min(LONGEST_WAIT),
            Err(error) => {
                tracing::debug!("a step for the keyring has failed: {error}");
                RETRY
            }
        };
        let changed = store.changed(&Topic::Keyring, seen);
        let _either_way = tokio::time::timeout(wait.as_duration(), changed).await;
    }
}

/// Returns when to look again, unless that is at once.
async fn step(term: &Term) -> Result<Option<Timestamp>, CallError> {
    let leader = &term.leader;
    let config = &term.leader.config;
    let active = leader.keyring.active().await?;
    let now = Timestamp::now();
    let keys: Vec<_> = leader.store.snapshot().root_keys().cloned().collect();
    let next = keys
        .iter()
        .filter(|key| key.state == KeyState::Prepublished)
        .min_by_key(|key| key.publish_time);
    // Those who verify identities get half of a key's life to learn of the next.
    let since = active.create_time.max(active.publish_time);
    let half = Period::from_nanos(config.key_rotation.as_nanos() / 2);
    let mut due = next.map_or(since + half, |next| next.publish_time);
    match next {
        _ if due > now => {}
        Some(next) => return term.decide(ChangeKeyring::Activate(next.id)).await.map(|_| None),
        None => return leader.keyring.add(None, Some(now + half)).await.map(|_| None),
    }
    for key in keys.iter().filter(|key| key.state == KeyState::Inactive) {
        let kept_until = key.retire_time + config.retention.root_keys;
        if kept_until <= now && leader.store.snapshot().user_of_key(key, true).is_none() {
            term.decide(ChangeKeyring::Remove(key.id, false)).await?;
        }
        due = due.min(kept_until.max(now + config.retention.interval.max(Period::from_secs(1))));
    }
    Ok(Some(due))
}
