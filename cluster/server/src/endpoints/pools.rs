//! What a node pool has, and what it lacks.

use drover_model::PoolExplanation;
use drover_rpc::CallError;
use drover_rpc::calls::{ExplainPool, GetPoolUsage};
use drover_state::{Store, Topic};

use super::redaction;
use crate::leader::{Leadership, Leading};
use crate::parts::uses;
use crate::pipeline::{CallContext, Endpoints};
use crate::supply;

uses! {
    struct Pools { store: Store, leading: Leadership }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.read(
        |_| Topic::Allocs,
        |state, GetPoolUsage { pool }| {
            let found = state.node_pool(&pool).map(AsRef::as_ref);
            Ok(supply::of_pools(state, found).into_values().next())
        },
    );
    endpoints.on(Pools::explain);
}

impl Pools {
    async fn explain(
        self,
        ExplainPool { pool }: ExplainPool,
        CallContext { caller, .. }: CallContext,
    ) -> Result<PoolExplanation, CallError> {
        if self.store.snapshot().node_pool(&pool).is_none() {
            return Err(CallError::not_found(format!("node pool {pool:?} not found")));
        }
        let mut explanation = Leading::of(&self.leading)?.explain_pool(pool).await?;
        redaction::pool(&caller.rights, &mut explanation);
        Ok(explanation)
    }
}
