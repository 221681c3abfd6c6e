//! What templates read: Consul, Vault, and the cluster's own services and variables.

mod consul;
mod consul_shapes;
mod native;

use std::sync::Arc;

use drover_alloc_runner::templates::{TemplateSource, Templates};

use crate::ClientConfig;
use crate::workload_identity::Identities;

pub(crate) fn templates(
    config: &ClientConfig,
    identities: &Identities,
    vault: Option<Arc<dyn TemplateSource>>,
) -> Templates {
    let max_stale = config.template_max_stale;
    let wait = config.template_query_wait;
    let native = native::Native { identities: identities.clone(), max_stale, wait };
    let mut sources: Vec<Arc<dyn TemplateSource>> = vec![Arc::new(native)];
    let lends_token = config.use_client_consul_token;
    let catalogue = config.consul.clone().map(|agent| consul::Catalogue {
        agent,
        lends_token,
        max_stale,
        wait,
    });
    sources.extend(catalogue.map(|catalogue| Arc::new(catalogue) as _));
    sources.extend(vault);
    Templates::with_settings(sources, config.max_template_size, config.templates.clone())
}

/// Takes `NAME@PLACE` apart.
fn located(subject: &str) -> (&str, &str) {
    subject.rsplit_once('@').unwrap_or((subject, ""))
}

/// Takes `TAG.NAME` apart.
fn tagged(subject: &str) -> (&str, &str) {
    subject.rsplit_once('.').unwrap_or(("", subject))
}
