//! The scheduler's settings and housekeeping.

use std::sync::Arc;

use drover_model::acl::{Capability, Scope};
use drover_model::{JobStatus, QuotaSpec};
use drover_rpc::Permission;
use drover_rpc::calls::{self, Visibility};
use drover_state::Store;
use drover_state::{ApplyError, State, Topic};

use super::listing::Visible;
use super::managed::visible;
use super::redaction;
use crate::leader::Leadership;
use crate::leader::Leading;
use crate::log::Log;
use crate::log::{refusal, request};
use crate::parts::uses;
use crate::pipeline::{CallContext, Caller, Endpoints};

uses! {
    struct Settings { store: Store, log: Arc<Log>, leading: Leadership }
}

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.on(
        |parts: Settings, _: calls::GetVisibility, CallContext { caller, .. }| async move {
            let state = parts.store.snapshot();
            let names = state.namespaces().map(|found| &found.name);
            let readable =
                names.filter(|name| caller.rights.in_namespace(name, Capability::ReadJob));
            let pools = state.node_pools().map(|pool| &pool.name).filter(|name| {
                caller.require(&state, &Permission::READ_NODES.and_pool(Some(name))).is_ok()
            });
            Ok(Visibility {
                is_management: caller.rights.is_management(),
                namespaces: readable.cloned().collect(),
                pools: pools.cloned().collect(),
                quotas: visible::<QuotaSpec>(&state, &caller, None)
                    .map(|it| it.name.clone())
                    .collect(),
            })
        },
    );
    // Overrides the generic handler, whose error would not say what uses the pool.
    endpoints.on(|parts: Settings, call: calls::DeleteNodePool, CallContext { options, caller, .. }| async move {
        let applied = parts.log.propose(request(options.request, call.clone().into())).await?;
        let user = || user_of_pool(&parts.store.snapshot(), &call.name, &caller);
        applied
            .map(Endpoints::written)
            .map_err(|error| redaction::in_use(error, &caller.rights, user))
    });
    endpoints.read(
        |_| Topic::SchedulerConfig,
        |state, _: calls::GetSchedulerConfig| Ok(Arc::clone(state.scheduler_config())),
    );
    endpoints.on(|parts: Settings, call: calls::SetSchedulerConfig, context| async move {
        match parts.log.propose(request(context.options.request, call.into())).await? {
            Err(ApplyError::StaleConfig { .. }) => Ok(None),
            applied => applied.map(|applied| Some(Endpoints::written(applied))).map_err(refusal),
        }
    });
    endpoints.on(|parts: Settings, _: calls::CollectGarbage, _| async move {
        Leading::of(&parts.leading)?.collect_now().await
    });
    endpoints.write::<calls::ReconcileSummaries>();
}

/// Names a node or a live job in `pool`, if `caller` may see one.
fn user_of_pool(state: &State, pool: &str, caller: &Caller) -> String {
    let reads_nodes = caller.rights.allows(&Scope::Nodes, Capability::Read);
    if let Some(node) = state.nodes(..).find(|node| reads_nodes && node.pool == pool) {
        return format!("node {:?}", node.name);
    }
    Visible::to(state, None, caller, Capability::ListJobs)
        .jobs(state, "")
        .find(|record| record.status != JobStatus::Dead && record.job().node_pool == pool)
        .map_or_else(
            || "a node or a job".to_owned(),
            |record| format!("job {}", record.job().key()),
        )
}
