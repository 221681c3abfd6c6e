//! Namespaces, node pools, the scheduler's settings and housekeeping.

use std::sync::Arc;

use drover_model::NodePool;
use drover_model::acl::{Capability, Scope};
use drover_rpc::calls;
use drover_state::{ApplyError, State, Topic, command};

use crate::leader::collect_now;
use crate::log::{refusal, request};
use crate::pipeline::{Caller, Endpoints};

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
    endpoints.write(|call: calls::DeleteNodePool| command::DeleteNodePool::new(call.name));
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
    endpoints.on(|core, _: calls::CollectGarbage, _| async move { collect_now(&core).await });
    endpoints.write(|_: calls::ReconcileSummaries| command::ReconcileSummaries::default());
}

pub(super) fn visible_pools<'a>(
    state: &'a State,
    caller: &'a Caller,
) -> impl Iterator<Item = &'a Arc<NodePool>> {
    state
        .node_pools()
        .filter(|pool| caller.rights.allows(&Scope::NodePool(pool.name.clone()), Capability::Read))
}
