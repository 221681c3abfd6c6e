//! Sprig's functions on times and durations.

use jiff::ZonedDateTime;

use crate::templates::functions::Entry;
use crate::templates::functions::methods::{between, later, moment};
use crate::templates::go::Value;
use crate::templates::go::time::{self, SECOND};

const DAY: i64 = 24 * 3600;
#[rustfmt::skip]
const UNITS: [(i64, &str); 6] =
    [(365 * DAY, "y"), (30 * DAY, "mo"), (DAY, "d"), (3600, "h"), (60, "m"), (1, "s")];

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_toDate", 2..=2, |call| {
        Ok(time::parse(call.text(0)?, call.text(1)?).unwrap_or_else(time::zero).into())
    }),
    ("sprig_mustToDate", 2..=2, |call| {
        let parsed = time::parse(call.text(0)?, call.text(1)?);
        parsed.map(Value::from).ok_or("the text does not fit the layout".into())
    }),
    ("sprig_unixEpoch", 1..=1, |call| {
        Ok(moment(call, 0)?.timestamp().as_second().to_string().into())
    }),
    ("sprig_mustDateModify", 2..=2, |call| {
        later(
            moment(call, 1)?,
            time::parse_duration(call.text(0)?).ok_or("the text is no duration")?,
        )
    }),
    ("sprig_ago", 1..=1, |call| {
        let nanos = match &call.args[0] {
            Value::Time(then) => between(then, &ZonedDateTime::now()),
            Value::Int(then, _) => {
                between(&time::from_nanos(then.saturating_mul(SECOND)), &ZonedDateTime::now())
            }
            _ => 0,
        };
        Ok(time::duration(nanos.saturating_add(nanos.signum() * SECOND / 2) / SECOND * SECOND)
            .into())
    }),
    // Like the next, it takes any other kind of number for 0.
    ("sprig_duration", 1..=1, |call| {
        let seconds = match &call.args[0] {
            Value::Text(digits) => digits.parse().unwrap_or(0),
            Value::Int(seconds, "int64") => *seconds,
            _ => 0_i64,
        };
        Ok(time::duration(seconds.wrapping_mul(SECOND)).into())
    }),
    ("sprig_durationRound", 1..=1, |call| {
        let nanos = match &call.args[0] {
            Value::Text(text) => time::parse_duration(text).unwrap_or(0),
            Value::Int(nanos, "int64") => *nanos,
            Value::Time(then) => between(then, &ZonedDateTime::now()),
            _ => 0,
        };
        let nanos = nanos.saturating_abs();
        let unit = UNITS.into_iter().find(|(seconds, _)| nanos > seconds * SECOND);
        Ok(unit
            .map_or("0s".into(), |(seconds, name)| format!("{}{name}", nanos / SECOND / seconds))
            .into())
    }),
];
