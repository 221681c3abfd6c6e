//! One node pool: what it has, what is stranded, and what waits.

use std::sync::Arc;

use askama::Template;
use drover_model::PoolExplanation;
use drover_rpc::calls::{ExplainPool, GetPoolUsage};

use super::load::Bars;
use super::{links, page};
use crate::host::{Api, Refusal};
use crate::router::Verb::Get;
use crate::router::{Answered, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/pools/:pool", show);
}

/// It does not refresh itself, since an explanation can take seconds.
#[derive(Template)]
#[template(path = "pool.html")]
struct Page<'a> {
    explanation: &'a PoolExplanation,
    /// Its own custom resources, if it has any.
    own: Option<Bars>,
}

async fn show(api: Arc<Api>) -> Answered {
    let name = api.part("pool");
    let usage = api.call(GetPoolUsage::new(name.to_owned())).await?;
    let own = usage.ok_or_else(|| Refusal::not_found("node pool"))?.pool_resources;
    let explanation = api.call(ExplainPool::new(name.to_owned())).await?;
    let content =
        Page { explanation: &explanation, own: (!own.is_empty()).then(|| Bars::of(&own)) };
    page::show(&api.site(), "clients", name, &content)
}
