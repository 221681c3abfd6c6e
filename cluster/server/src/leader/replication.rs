//! Copying the global tables and tokens from the authoritative region.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drover_model::acl::Token;
use drover_model::{Index, Managed, Period, Record, tables};
use drover_rpc::calls::{GlobalRecords, ReadGlobal};
use drover_rpc::{CallError, Credential, Options};
use drover_state::command::{
    self, DeletePolicy, DeleteRole, DeleteTokens, PutPolicy, PutRole, PutToken,
};
use drover_state::{Command, State, Stored};
use futures_util::{StreamExt, stream};

use super::Term;

const RETRY: Duration = Duration::from_secs(1);
/// All is compared this often, which also mends a restore here and a silent connection.
const LONGEST_WAIT: Period = Period::from_secs(30);
const WRITES_AT_ONCE: usize = 64;

pub(super) async fn follow(term: Term, region: String) {
    let region = region.as_str();
    let mut seen = Index(0);
    let mut said = String::new();
    loop {
        match copy(&term, region, seen).await {
            Ok(index) => {
                seen = index;
                said = String::new();
            }
            Err(error) => {
                if std::mem::replace(&mut said, error.to_string()) != said {
                    tracing::warn!("cannot copy from the authoritative region {region:?}: {error}");
                }
                seen = Index(0);
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn copy(term: &Term, region: &str, seen: Index) -> Result<Index, CallError> {
    let token = term.leader.config.acl.as_ref().and_then(|acl| acl.replication_token.clone());
    let mut options = Options::after(seen);
    options.credential = Credential::Token(
        token.ok_or_else(|| CallError::invalid("`acl.replication_token` is not set"))?,
    );
    options.region = Some(region.to_owned());
    options.wait = Some(LONGEST_WAIT);
    options.hops = 1;
    let peer = term.leader.own.peer();
    let asking =
        tokio::time::timeout(LONGEST_WAIT.as_duration() * 2, peer.ask(ReadGlobal::new(), options));
    let answer = asking.await.map_err(CallError::unreachable)??;
    let commands = differences(&term.leader.store.snapshot(), &answer.reply);
    // One that is refused, such as the removal of a namespace in use, holds up no other.
    let outcomes: Vec<_> = stream::iter(commands)
        .map(|command| async move {
            term.leader.log.supports_record(&command)?;
            term.decide(command).await
        })
        .buffered(WRITES_AT_ONCE)
        .collect()
        .await;
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| answer.meta.index)
}

/// Whether two records differ in more than their indexes, which are local to each region.
fn differs<R: Record>(held: Option<&Arc<R>>, wanted: &R) -> bool {
    held.is_none_or(|held| {
        let mut held = R::clone(held);
        let (create_index, modify_index) = wanted.indexes();
        held.set_indexes(create_index, modify_index);
        held != *wanted
    })
}

/// The keys that `state` has and `wanted` lacks.
fn surplus<R: Stored>(state: &State, wanted: &[Arc<R>]) -> impl Iterator<Item = R::Key> {
    let wanted: BTreeSet<R::Key> = wanted.iter().map(|record| record.key()).collect();
    let held = state.list::<R>().take_while(|_| R::IS_GLOBAL);
    held.map(|record| record.key()).filter(move |key| !wanted.contains(key))
}

/// The records of `wanted` that are missing from `state`, or differ there.
fn changed<R: Stored>(state: &State, wanted: &[Arc<R>]) -> impl Iterator<Item = R> {
    wanted.iter().filter(|it| differs::<R>(state.get(&it.key()), it)).map(|it| R::clone(it))
}

macro_rules! managed_differences {
    ($($variant:ident($record:ty) $field:ident $topic:ident {
        $wire:literal $list:ident $put:ident($put_field:ident) $delete:ident
    })*) => {
        fn managed_differences(state: &State, wanted: &GlobalRecords, commands: &mut Vec<Command>) {
            $(commands.extend(surplus(state, &wanted.$field).map(|name| command::$delete { name }.into()));)*
            $(let made = changed(state, &wanted.$field).filter(|it| !<$record>::FIXED.contains(&it.name()));
            commands.extend(made.map(|$put_field| command::$put { $put_field }.into()));)*
        }
    };
}

tables!(managed => managed_differences);

/// The writes that make `state` hold `wanted`. Rights are taken away before any are given.
fn differences(state: &State, wanted: &GlobalRecords) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    let kept: BTreeSet<_> = wanted.tokens.iter().map(|(token, _)| token.accessor).collect();
    let revoked = state.tokens().filter(|token| token.global && !kept.contains(&token.accessor));
    let revoked: Vec<_> = revoked.map(|token| token.accessor).collect();
    commands.extend((!revoked.is_empty()).then(|| DeleteTokens::new(revoked).into()));
    commands.extend(surplus(state, &wanted.roles).map(|id| DeleteRole { id }.into()));
    commands.extend(surplus(state, &wanted.policies).map(|name| DeletePolicy { name }.into()));
    managed_differences(state, wanted, &mut commands);
    // A pool that a node here has named is this region's own.
    commands.retain(|command| {
        let Command::DeleteNodePool(pool) = command else { return true };
        state.nodes(..).all(|node| node.pool != pool.name)
    });
    commands.extend(changed(state, &wanted.policies).map(|policy| PutPolicy { policy }.into()));
    commands.extend(changed(state, &wanted.roles).map(|role| PutRole::copy(role).into()));
    for (token, secret) in &wanted.tokens {
        let Token { create_index, modify_index, .. } = **token;
        let held = state.token(token.accessor).map(|held| Token::clone(held));
        if held.is_none_or(|held| Token { create_index, modify_index, ..held } != **token) {
            commands.push(PutToken::copy(Token::clone(token), secret.clone()).into());
        }
    }
    commands
}
