//! Namespaces, node pools, the scheduler's settings and housekeeping.

use std::sync::Arc;

use drover_model::acl::{Capability, Scope};
use drover_model::{JobStatus, NodePool};
use drover_rpc::calls::{self, Visibility};
use drover_state::{ApplyError, State, Topic, command};

use super::listing::Visible;
use super::redaction;
use crate::leader::Leading;
use crate::log::{refusal, request};
use crate::pipeline::{Asked, Caller, Endpoints};

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch(
        |_| Topic::Namespaces,
        |state, calls::ListNamespaces { name, .. }, caller| {
            Ok(state
                .namespaces()
                .filter(|found| {
                    name.as_ref().is_none_or(|name| *name == found.name)
                        && caller.rights.sees_namespace(&found.name)
                })
                .cloned()
                .collect())
        },
    );
    endpoints.on(|core, _: calls::GetVisibility, Asked { caller, .. }| async move {
        let state = core.store.snapshot();
        let names = state.namespaces().map(|found| &found.name);
        let readable = names.filter(|name| caller.rights.in_namespace(name, Capability::ReadJob));
        let mut visibility = Visibility::default();
        visibility.is_management = caller.rights.is_management();
        visibility.namespaces = readable.cloned().collect();
        Ok(visibility)
    });
    endpoints.write(|call: calls::PutNamespace| command::PutNamespace::new(call.namespace));
    endpoints.write(|call: calls::DeleteNamespace| command::DeleteNamespace::new(call.name));
    endpoints.watch(
        |_| Topic::NodePools,
        |state, calls::ListNodePools { name, .. }, caller| {
            Ok(visible_pools(state, caller)
                .filter(|pool| name.as_ref().is_none_or(|name| *name == pool.name))
                .cloned()
                .collect())
        },
    );
    endpoints.write(|call: calls::PutNodePool| command::PutNodePool::new(call.pool));
    endpoints.on(|core, call: calls::DeleteNodePool, Asked { options, caller, .. }| async move {
        let command = command::DeleteNodePool::new(call.name.clone());
        let applied = core.log.propose(request(options.request, command.into())).await?;
        let user = || user_of_pool(&core.store.snapshot(), &call.name, &caller);
        applied
            .map(Endpoints::written)
            .map_err(|error| redaction::in_use(error, &caller.rights, user))
    });
    endpoints.read(
        |_| Topic::SchedulerConfig,
        |state, _: calls::GetSchedulerConfig| Ok(Arc::clone(state.scheduler_config())),
    );
    endpoints.on(|core, call: calls::SetSchedulerConfig, context| async move {
        let command = command::SetSchedulerConfig::new(call.config, call.expected_index);
        match core.log.propose(request(context.options.request, command.into())).await? {
            Err(ApplyError::StaleConfig { .. }) => Ok(None),
            applied => applied.map(|applied| Some(Endpoints::written(applied))).map_err(refusal),
        }
    });
    endpoints.on(|core, _: calls::CollectGarbage, _| async move {
        Leading::of(&core)?.collect_now().await
    });
    endpoints.write(|_: calls::ReconcileSummaries| command::ReconcileSummaries::default());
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

pub(super) fn visible_pools<'a>(
    state: &'a State,
    caller: &'a Caller,
) -> impl Iterator<Item = &'a Arc<NodePool>> {
    state
        .node_pools()
        .filter(|pool| caller.rights.allows(&Scope::NodePool(pool.name.clone()), Capability::Read))
}
