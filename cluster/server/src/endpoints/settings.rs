//! Namespaces, node pools, the scheduler's settings and housekeeping.

use std::sync::Arc;

use drover_rpc::calls;
use drover_state::{ApplyError, Topic, command};

use crate::leader::collect_now;
use crate::log::{refusal, request};
use crate::pipeline::Endpoints;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.read(
        |_| Topic::Namespaces,
        |state, _: calls::ListNamespaces| Ok(state.namespaces().cloned().collect()),
    );
    endpoints.write(|call: calls::PutNamespace| command::PutNamespace::new(call.namespace));
    endpoints.write(|call: calls::DeleteNamespace| command::DeleteNamespace::new(call.name));
    endpoints.read(
        |_| Topic::NodePools,
        |state, _: calls::ListNodePools| Ok(state.node_pools().cloned().collect()),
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
