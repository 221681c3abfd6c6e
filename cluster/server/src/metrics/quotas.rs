//! The limits of each quota in this region, and how much of them is in use.

use drover_model::QuotaSpec;
use drover_rpc::{Metric, Reading};
use drover_state::State;

const MOST_SERIES: usize = 4096;

pub(super) fn gauges(state: &State, region: &str) -> Vec<Metric> {
    let mut all = Vec::new();
    for quota in state.list::<QuotaSpec>() {
        let Some(limit) = quota.limit_in(region) else { continue };
        let used = state.quota_usage(&quota.name);
        for (dimension, most) in limit.resources.bounds().take((MOST_SERIES - all.len()) / 2) {
            let labels = [("quota", quota.name.clone()), ("dimension", dimension.to_string())];
            all.extend([("limit", most), ("used", used.get(&dimension))].map(|(part, amount)| {
                let reading = Reading::Gauge(dimension.in_units(amount));
                Metric::new(format!("nomad.nomad.quota.{part}"), &labels, reading)
            }));
        }
    }
    all
}
