//! The methods of times, durations, Vault's numbers and Consul's values.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, ZonedDateTime};

use super::super::go::Value;
use super::super::go::time::{self, DURATION, MONTH, SECOND, WEEKDAY};
use super::{Call, Entry, Outcome, as_number, as_real, as_whole};

const OUT_OF_RANGE: &str = "the time is out of range";

pub(super) const METHODS: &[Entry] = &[
    ("String", 0..=0, |call| Ok(call.receiver.own_text().unwrap_or_default().into())),
    ("dependency.PemEncoded.Data", 0..=0, |call| Ok(call.receiver.clone())),
    ("dependency.ServiceTags.Contains", 1..=1, |call| {
        let wanted = call.text(0)?;
        Ok(call.receiver.items().iter().any(|tag| tag.as_str() == Some(wanted)).into())
    }),
    ("api.HealthChecks.AggregatedStatus", 0..=0, |call| Ok(status(call.receiver.items()).into())),
    ("api.ReadableDuration.Duration", 0..=0, |call| Ok(Value::Int(nanos(call), DURATION))),
    ("json.Number.Int64", 0..=0, |call| {
        let whole = as_number(call.receiver).filter(|number| as_whole(number).is_some());
        whole.ok_or("the number is not whole".into())
    }),
    ("json.Number.Float64", 0..=0, |call| Ok(Value::Float(as_real(call.receiver).unwrap_or(0.0)))),
    ("dependency.nanoTime.Time", 0..=0, |call| Ok(time::from_nanos(nanos(call)).into())),
    ("time.Duration.Hours", 0..=0, |call| Ok(Value::Float(nanos(call) as f64 / 3.6e12))),
    ("time.Duration.Minutes", 0..=0, |call| Ok(Value::Float(nanos(call) as f64 / 6e10))),
    ("time.Duration.Seconds", 0..=0, |call| Ok(Value::Float(nanos(call) as f64 / 1e9))),
    ("time.Duration.Milliseconds", 0..=0, |call| Ok(Value::int64(nanos(call) / 1_000_000))),
    ("time.Duration.Microseconds", 0..=0, |call| Ok(Value::int64(nanos(call) / 1_000))),
    ("time.Duration.Nanoseconds", 0..=0, |call| Ok(Value::int64(nanos(call)))),
    ("time.Time.Format", 1..=1, |call| Ok(time::format(own(call)?, call.text(0)?).into())),
    ("time.Time.UTC", 0..=0, |call| Ok(own(call)?.with_time_zone(TimeZone::UTC).into())),
    ("time.Time.Local", 0..=0, |call| Ok(own(call)?.with_time_zone(TimeZone::system()).into())),
    ("time.Time.IsZero", 0..=0, |call| Ok((*own(call)? == time::zero()).into())),
    ("time.Time.Unix", 0..=0, |call| unix(call, SECOND)),
    ("time.Time.UnixMilli", 0..=0, |call| unix(call, 1_000_000)),
    ("time.Time.UnixMicro", 0..=0, |call| unix(call, 1_000)),
    ("time.Time.UnixNano", 0..=0, |call| unix(call, 1)),
    ("time.Time.Year", 0..=0, |call| Ok(Value::int(own(call)?.year().into()))),
    ("time.Time.Month", 0..=0, |call| Ok(Value::Int(own(call)?.month().into(), MONTH))),
    ("time.Time.Day", 0..=0, |call| Ok(Value::int(own(call)?.day().into()))),
    ("time.Time.YearDay", 0..=0, |call| Ok(Value::int(own(call)?.day_of_year().into()))),
    ("time.Time.Weekday", 0..=0, |call| {
        Ok(Value::Int(own(call)?.weekday().to_sunday_zero_offset().into(), WEEKDAY))
    }),
    ("time.Time.Hour", 0..=0, |call| Ok(Value::int(own(call)?.hour().into()))),
    ("time.Time.Minute", 0..=0, |call| Ok(Value::int(own(call)?.minute().into()))),
    ("time.Time.Second", 0..=0, |call| Ok(Value::int(own(call)?.second().into()))),
    ("time.Time.Nanosecond", 0..=0, |call| Ok(Value::int(own(call)?.subsec_nanosecond().into()))),
    ("time.Time.Before", 1..=1, |call| Ok((own(call)? < moment(call, 0)?).into())),
    ("time.Time.After", 1..=1, |call| Ok((own(call)? > moment(call, 0)?).into())),
    ("time.Time.Equal", 1..=1, |call| Ok((own(call)? == moment(call, 0)?).into())),
    ("time.Time.Sub", 1..=1, |call| {
        Ok(Value::Int(between(moment(call, 0)?, own(call)?), DURATION))
    }),
    ("time.Time.Add", 1..=1, |call| later(own(call)?, call.int(0)?)),
    ("time.Time.Truncate", 1..=1, |call| {
        let since = own(call)?.duration_since(&time::zero()).as_nanos();
        later(own(call)?, -(since.rem_euclid(call.int(0)?.max(1).into()) as i64))
    }),
    ("time.Time.AddDate", 3..=3, add_date),
];

fn nanos(call: &Call<'_>) -> i64 {
    if let Value::Int(nanos, _) = call.receiver { *nanos } else { 0 }
}

fn own<'a>(call: &'a Call<'_>) -> Result<&'a ZonedDateTime, String> {
    if let Value::Time(moment) = call.receiver { Ok(moment) } else { Err("it is no time".into()) }
}

pub(super) fn moment<'a>(call: &'a Call<'_>, position: usize) -> Result<&'a ZonedDateTime, String> {
    match call.args.get(position) {
        Some(Value::Time(moment)) => Ok(moment),
        _ => Err(call.wrong(position, "a time")),
    }
}

fn unix(call: &Call<'_>, unit: i64) -> Outcome {
    Ok(Value::int64(own(call)?.timestamp().as_nanosecond().div_euclid(unit.into()) as i64))
}

/// In nanoseconds, as many as a duration can hold.
pub(super) fn between(start: &ZonedDateTime, end: &ZonedDateTime) -> i64 {
    end.duration_since(start).as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(super) fn later(moment: &ZonedDateTime, nanos: i64) -> Outcome {
    let sum = moment.checked_add(SignedDuration::from_nanos(nanos));
    sum.map(Value::from).map_err(|_| OUT_OF_RANGE.into())
}

/// A day that the month lacks carries over into the next.
fn add_date(call: &Call<'_>) -> Outcome {
    let moment = own(call)?;
    let days = call.int(2)?;
    let months = call.int(0)?.saturating_mul(12).saturating_add(call.int(1)?);
    let sum = || {
        let first =
            moment.datetime().first_of_month().checked_add(Span::new().try_months(months)?)?;
        let days = Span::new().try_days(days.saturating_add(i64::from(moment.day()) - 1))?;
        first.checked_add(days)?.to_zoned_datetime(moment.time_zone().clone())
    };
    sum().map(Value::from).map_err(|_| OUT_OF_RANGE.into())
}

fn status(checks: &[Value]) -> &'static str {
    let all = || checks.iter().filter_map(Value::as_record);
    let is_maintenance =
        |id: &str| id == "_node_maintenance" || id.starts_with("_service_maintenance:");
    if all().any(|check| is_maintenance(check.text("CheckID"))) {
        return "maintenance";
    }
    let is_shown = |status: &&str| all().any(|check| check.text("Status") == *status);
    ["critical", "warning"].into_iter().find(is_shown).unwrap_or("passing")
}
