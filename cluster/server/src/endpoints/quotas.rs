//! How much of each quota is in use.

use std::sync::Arc;

use drover_model::QuotaSpec;
use drover_rpc::calls::{ListQuotaUsages, QuotaStatus};
use drover_state::Topic;

use super::managed::visible;
use crate::pipeline::Endpoints;

pub(super) fn add(endpoints: &mut Endpoints) {
    endpoints.watch_with_config(
        |_| Topic::QuotaUsage,
        |config, state, ListQuotaUsages { name }, caller| {
            let status = |spec: &Arc<QuotaSpec>| QuotaStatus {
                spec: Arc::clone(spec),
                region: config.region.clone(),
                used: state.quota_usage(&spec.name),
                namespaces: (state.quota_namespaces(&spec.name))
                    .filter(|namespace| caller.rights.sees_namespace(namespace))
                    .cloned()
                    .collect(),
            };
            Ok(visible(state, caller, name).map(status).collect())
        },
    );
}
