//! Any text is refused, or read as a value that comes back the same from its own text.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use drover_model::{AllocId, Period, PortRanges};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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

fn comes_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value), "{text:?}");
    }
}

fn texts() -> impl Strategy<Value = String> {
    let nearly_right = prop_oneof![
        r"\+?([0-9]{0,4}(\.[0-9]{0,12})?(ns|us|µs|μs|ms|s|m|h)){1,4}",
        r"[0-9]{5,21}(\.[0-9]{0,30})?(ns|s|h)",
        r"( ?[0-9]{1,5}( ?- ?[0-9]{1,5})?,?){0,5}",
        r"[0-9a-fA-F]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{10,13}",
    ];
    let damage = proptest::option::of((any::<usize>(), r"[-+.,e0é ]|\PC"));
    (nearly_right, damage).prop_map(|(mut text, damage)| {
        if let Some((at, piece)) = damage {
            text.insert_str(text.floor_char_boundary(at % (text.len() + 1)), &piece);
        }
        text
    })
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn durations_ports_and_ids(text in texts(), nanos in 0..i64::MAX as u64, shift in 0..63) {
        comes_back::<Period>(&text);
        comes_back::<PortRanges>(&text);
        comes_back::<AllocId>(&text);
        if let (Ok(id), Ok(range)) = (text.parse::<AllocId>(), AllocId::starting_with(&text)) {
            prop_assert_eq!(range, id..=id);
        }
        let period = Period::from_nanos(nanos >> shift);
        prop_assert_eq!(period.to_string().parse(), Ok(period));
    }
}
