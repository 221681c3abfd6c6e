//! The versions that nodes report and the ranges and patterns that jobs ask for.

use drover_model::Lint;
use drover_model::job::{Constraint, Operator};
use drover_model::testing::service_job;
use drover_scheduler::ConstraintLint;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::world::World;

/// Seeded and short, unless `DROVER_FUZZ` gives a seed and `PROPTEST_CASES` a number of cases.
fn config(cases: u32) -> ProptestConfig {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    ProptestConfig {
        cases: number("PROPTEST_CASES").map_or(cases, |cases| cases as u32),
        rng_seed: RngSeed::Fixed(number("DROVER_FUZZ").unwrap_or(1)),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const VERSION: &str = r"v?[0-2](\.[0-2]){0,3}(-?(a|rc)(\.[0-2b]){0,2})?(\+x)?";
const RANGE: &str =
    r"( ?(=|!=|>|>=|<|<=|~>|=>)? ?v?[0-2.]{1,5}(-rc\.?1?)?[0-9]{0,21}[,é+(\[*{\\]?){1,3}";

/// Whether a node that reports `version` gets the job.
fn holds(version: &str, operator: Operator, value: &str) -> bool {
    let mut world = World::of(0);
    world.change_node(1, |node| node.meta = [("v".into(), version.into())].into());
    let rule = Constraint::new("${meta.v}", operator, value);
    let job = service_job("j").with(|job| job.constraints.push(rule));
    let is_readable = ConstraintLint.check(&job.clone().build()).is_empty();
    let is_placed = world.run(job).failures.is_empty();
    assert!(is_readable || !is_placed, "{value:?} is refused, and yet {version:?} meets it");
    is_placed
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn constraints(
        [left, right] in [VERSION, VERSION],
        odd in prop_oneof![RANGE, r"\PC{0,8}"],
        operator in select(&[Operator::Version, Operator::Semver, Operator::Regexp, Operator::Less][..]),
    ) {
        holds(&left, operator, &odd);
        holds(&odd, operator, &right);
        let order = ["<", "=", ">"].map(|is| holds(&left, Operator::Semver, &format!("{is} {right}")));
        prop_assert_eq!(order.iter().filter(|&&holds| holds).count(), 1);
        prop_assert_eq!(order[0], holds(&right, Operator::Semver, &format!("> {left}")));
    }
}
