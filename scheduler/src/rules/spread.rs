//! The `spread` blocks.

use drover_model::job::{Spread, SpreadTarget};

use crate::{Ask, Quota, Scope, SetRule, Tally};

/// The cost of one allocation too many on a value. It outweighs job anti-affinity and packing, or
/// a value with few nodes would never get its share.
const ONE_TOO_MANY: f32 = 1.5;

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
                return Quota::new(attribute, Scope::Group, move |it| Ok(weight * evenly(it)));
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

fn evenly(tally: &Tally<'_>) -> f32 {
    // A node without the attribute comes after all that have it.
    let count = if tally.value.is_some() { tally.count } else { tally.most + 2 };
    1.0 - ONE_TOO_MANY * count.saturating_sub(tally.fewest) as f32
}

fn aimed(tally: &Tally<'_>, targets: &[SpreadTarget], count: f32) -> f32 {
    let Some(value) = tally.value else { return -2.0 * ONE_TOO_MANY };
    let percent = |value: &str| {
        targets.iter().find(|target| target.value == value).map(|target| f32::from(target.percent))
    };
    let left_over = || 100.0 - targets.iter().map(|target| f32::from(target.percent)).sum::<f32>();
    let wanted = percent(value).or_else(|| percent("*")).unwrap_or_else(left_over) * count / 100.0;
    let missing = wanted - tally.count as f32;
    if missing > 0.0 { missing / wanted } else { missing / count - ONE_TOO_MANY }
}
