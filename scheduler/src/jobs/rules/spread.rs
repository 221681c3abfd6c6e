//! The `spread` blocks.

use drover_model::job::{Spread, SpreadTarget};

use crate::{Ask, Quota, Scope, SetRule, Tally};

pub(super) struct Spreads;

impl SetRule for Spreads {
    fn quotas(&self, ask: &Ask<'_>) -> Vec<Quota> {
        let spreads = || ask.job().spreads.iter().chain(&ask.group().spreads);
        let all: f32 = spreads().map(|spread| f32::from(spread.weight)).sum();
        let count = ask.group().count.max(1) as f32;
        let quota = |spread: &Spread| {
            let attribute = &spread.attribute;
            let weight = f32::from(spread.weight) / all.max(1.0);
            if spread.targets.is_empty() {
                return Quota::new(attribute, Scope::Group, move |it| Ok(weight * it.evenly()));
            }
            let targets = spread.targets.clone();
            let named = spread.targets.clone();
            // The values without a target share what is left over.
            Quota::new(attribute, Scope::Group, move |it| Ok(weight * aimed(it, &targets, count)))
                .pooling(move |value| named.iter().all(|target| target.value != value))
        };
        spreads().map(quota).collect()
    }
}

fn aimed(tally: &Tally<'_>, targets: &[SpreadTarget], count: f32) -> f32 {
    let Some(value) = tally.value else { return -2.0 * Tally::ONE_TOO_MANY };
    let percent = |value: &str| {
        targets.iter().find(|target| target.value == value).map(|target| f32::from(target.percent))
    };
    let left_over = || 100.0 - targets.iter().map(|target| f32::from(target.percent)).sum::<f32>();
    let wanted = percent(value).or_else(|| percent("*")).unwrap_or_else(left_over) * count / 100.0;
    let missing = wanted - tally.count as f32;
    if missing > 0.0 { missing / wanted } else { missing / count - Tally::ONE_TOO_MANY }
}
