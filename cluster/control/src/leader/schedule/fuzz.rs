//! Any schedule is refused by name, or gives launches that move forward.

use drover_model::Timestamp;
use drover_model::job::Periodic;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::Schedule;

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

/// Zones, each with a moment at which its clocks were changed.
const ZONES: &[(&str, i64)] = &[
    ("UTC", 1_709_164_800),
    ("America/New_York", 1_710_054_000),
    ("America/New_York", 1_730_613_600),
    ("America/Havana", 1_730_610_000),
    ("America/Sao_Paulo", 1_541_300_400),
    ("Australia/Lord_Howe", 1_712_415_600),
    ("Australia/Lord_Howe", 1_728_142_200),
    ("Pacific/Apia", 1_325_239_200),
    ("../Mars/Olympus", 0),
];

fn field(values: &str) -> impl Strategy<Value = String> + use<> {
    let list = format!(r"(({values})(-({values}))?(/[1-9][0-9]?)?,)?({values})|\*/[0-9]{{1,2}}");
    prop_oneof![Just("*".to_owned()), proptest::string::string_regex(&list).unwrap()]
}

fn expressions() -> impl Strategy<Value = String> {
    let fields = [
        field("[0-5]?[0-9]"),
        field("[0-5]?[0-9]"),
        field("[0-3]|1[0-9]|23"),
        field(r"[1-9]|2[89]|3[01]|L|LW|15W|\?"),
        field("[1-9]|1[0-2]|FEB|nov"),
        field("[0-7]|SUN|fri|5L|1#[1-6]"),
        field("1970|2024|2025|2099|2263|5000"),
    ];
    let whole =
        (fields, select(&[1..6, 1..6, 1..7, 0..7][..])).prop_map(|(all, part)| all[part].join(" "));
    let damage = (any::<usize>(), r"[-*/,#LW?@+ é]|[0-9]{1,22}|\PC");
    let named = "@(yearly|annually|monthly|weekly|daily|hourly|reboot)";
    (prop_oneof![9 => whole, 1 => named], proptest::option::weighted(0.3, damage)).prop_map(
        |(mut text, damage)| {
            if let Some((at, piece)) = damage {
                text.insert_str(at % (text.len() + 1), &piece);
            }
            text
        },
    )
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn cron(
        text in expressions(),
        (zone, change) in select(ZONES),
        offset in prop_oneof![-7200..7200_i64, -100_000_000..100_000_000_i64],
    ) {
        let mut periodic = Periodic::default();
        periodic.crons = vec![text]; periodic.time_zone = zone.into();
        let schedule = match Schedule::of(&periodic) {
            Ok(schedule) => schedule,
            Err(wrong) => {
                prop_assert!(wrong.to_string().starts_with("Periodic."));
                return Ok(());
            }
        };
        let mut now = Timestamp::from_nanos((change + offset) * 1_000_000_000);
        prop_assert!(schedule.latest_until(now).is_none_or(|latest| latest <= now));
        for _ in 0..3 {
            let Some(next) = schedule.next_after(now) else { break };
            prop_assert!(next > now, "{next:?} does not follow {now:?}");
            // The leader sleeps until `next`, and then asks which launch has come due.
            prop_assert_eq!(schedule.latest_until(next), Some(next));
            now = next;
        }
    }
}
