//! The quotas, and how much of each is in use.

use std::sync::Arc;

use askama::Template;
use drover_model::QuotaDimension;
use drover_rpc::calls::{ListQuotaUsages, QuotaStatus, Supply};

use super::load::Bars;
use super::page;
use crate::host::Api;
use crate::router::Verb::Get;
use crate::router::{Answered, Router};

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/ui/quotas", list);
}

#[derive(Template)]
#[template(path = "quotas.html")]
struct Page<'a> {
    quotas: Vec<Card<'a>>,
}

struct Card<'a> {
    status: &'a QuotaStatus,
    /// `None` if it limits nothing in this region.
    bars: Option<Bars>,
}

fn card(status: &QuotaStatus) -> Card<'_> {
    let supply = |(dimension, most): (QuotaDimension, u64)| {
        let unit = match dimension {
            QuotaDimension::Cpu => " (MHz)",
            QuotaDimension::Memory | QuotaDimension::MemoryMax | QuotaDimension::Variables => {
                " (MiB)"
            }
            QuotaDimension::Cores | QuotaDimension::Device(_) | QuotaDimension::Custom(_) => "",
        };
        let used = (dimension.in_units(status.used.get(&dimension)) * 1000.0).round() / 1000.0;
        Supply { name: format!("{dimension}{unit}"), total: dimension.in_units(most), used }
    };
    let limit = status.spec.limit_in(&status.region).into_iter();
    let supplies = Vec::from_iter(limit.flat_map(|it| it.resources.bounds()).map(supply));
    Card { status, bars: (!supplies.is_empty()).then(|| Bars::of(&supplies)) }
}

async fn list(api: Arc<Api>) -> Answered {
    let all = api.call(ListQuotaUsages::new()).await?;
    page::show(&api.site(), "quotas", "Quotas", &Page { quotas: all.iter().map(card).collect() })
}
