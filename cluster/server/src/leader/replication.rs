//! Copying policies, roles, global tokens, namespaces and node pools from the authoritative region.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Index, Namespace, NodePool, Period};
use drover_rpc::calls::{GlobalRecords, ReadGlobal};
use drover_rpc::{CallError, Credential, Options};
use drover_state::command::{
    DeleteNamespace, DeleteNodePool, DeletePolicy, DeleteRole, DeleteTokens, PutNamespace,
    PutNodePool, PutPolicy, PutRole, PutToken,
};
use drover_state::{Command, State};
use futures_util::{StreamExt, stream};

use super::Term;
use crate::pipeline::Pipeline;

const RETRY: Duration = Duration::from_secs(1);
/// All is compared this often, which also mends a restore here and a silent connection.
const LONGEST_WAIT: Period = Period::from_secs(30);
const WRITES_AT_ONCE: usize = 64;

pub(super) async fn follow(term: Term, region: String) {
    let region = region.as_str();
    let (mut seen, mut said) = (Index(0), String::new());
    loop {
        match copy(&term, region, seen).await {
            Ok(index) => (seen, said) = (index, String::new()),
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
    let token = term.core.config.acl.as_ref().and_then(|acl| acl.replication_token.clone());
    let mut options = Options::after(seen);
    options.credential = Credential::Token(
        token.ok_or_else(|| CallError::invalid("`acl.replication_token` is not set"))?,
    );
    (options.region, options.wait, options.hops) = (Some(region.to_owned()), Some(LONGEST_WAIT), 1);
    let peer = Pipeline::peer(&term.core);
    let asking =
        tokio::time::timeout(LONGEST_WAIT.as_duration() * 2, peer.ask(ReadGlobal::new(), options));
    let answer = asking.await.map_err(CallError::unreachable)??;
    let commands = differences(&term.core.store.snapshot(), &answer.reply);
    // One that is refused, such as the removal of a namespace in use, holds up no other.
    let outcomes: Vec<_> = stream::iter(commands)
        .map(|command| term.decide(command))
        .buffered(WRITES_AT_ONCE)
        .collect()
        .await;
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| answer.meta.index)
}

/// Whether two records differ in more than their indexes, which each region has its own of.
macro_rules! differs {
    ($held:expr, $wanted:expr) => {
        $held.is_none_or(|held| {
            let mut held = Arc::unwrap_or_clone(Arc::clone(held));
            (held.create_index, held.modify_index) = ($wanted.create_index, $wanted.modify_index);
            held != **$wanted
        })
    };
}

/// The writes that make `state` hold `wanted`. Rights are taken away before any are given.
fn differences(state: &State, wanted: &GlobalRecords) -> Vec<Command> {
    fn absent<'a, T: 'a, K: Ord>(
        held: impl Iterator<Item = &'a Arc<T>>,
        wanted: impl Iterator<Item = &'a Arc<T>>,
        key: fn(&T) -> K,
    ) -> Vec<K> {
        let wanted: BTreeSet<K> = wanted.map(|record| key(record)).collect();
        held.map(|record| key(record)).filter(|key| !wanted.contains(key)).collect()
    }
    fn own<T: Clone>(record: &Arc<T>) -> T {
        T::clone(record)
    }
    let GlobalRecords { policies, roles, tokens, namespaces, pools, .. } = wanted;
    let mut commands: Vec<Command> = Vec::new();
    let revoked = absent(
        state.tokens().filter(|token| token.global),
        tokens.iter().map(|(token, _)| token),
        |token| token.accessor,
    );
    commands.extend((!revoked.is_empty()).then(|| DeleteTokens::new(revoked).into()));
    commands.extend(
        absent(state.roles(), roles.iter(), |role| role.id)
            .into_iter()
            .map(|id| DeleteRole::new(id).into()),
    );
    commands.extend(
        absent(state.policies(), policies.iter(), |policy| policy.name.clone())
            .into_iter()
            .map(|name| DeletePolicy::new(name).into()),
    );
    commands.extend(
        absent::<_, Namespace>(state.namespaces(), namespaces.iter(), |found| found.name.clone())
            .into_iter()
            .map(|name| DeleteNamespace::new(name).into()),
    );
    // A pool that a node here has named is this region's own.
    let unused = absent(state.node_pools(), pools.iter(), |pool| pool.name.clone())
        .into_iter()
        .filter(|name| state.nodes(..).all(|node| node.pool != *name));
    commands.extend(unused.map(|name| DeleteNodePool::new(name).into()));

    commands.extend(
        namespaces
            .iter()
            .filter(|&it| differs!(state.namespace(&it.name), it))
            .map(|it| PutNamespace::new(own(it)).into()),
    );
    let made =
        pools.iter().filter(|it| ![NodePool::ALL, NodePool::DEFAULT].contains(&it.name.as_str()));
    commands.extend(
        made.filter(|&it| differs!(state.node_pool(&it.name), it))
            .map(|it| PutNodePool::new(own(it)).into()),
    );
    commands.extend(
        policies
            .iter()
            .filter(|&it| differs!(state.policy(&it.name), it))
            .map(|it| PutPolicy::new(own(it)).into()),
    );
    commands.extend(
        roles
            .iter()
            .filter(|&it| differs!(state.role(it.id), it))
            .map(|it| PutRole::copy(own(it)).into()),
    );
    commands.extend(
        tokens
            .iter()
            .filter(|(it, _)| differs!(state.token(it.accessor), it))
            .map(|(it, secret)| PutToken::copy(own(it), secret.clone()).into()),
    );
    commands
}
