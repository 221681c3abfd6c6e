//! Functions of RFC 3339 timestamps.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::{Call, Function, Outcome, failed, function};
use crate::problem::Problem;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] =
    &[function("formatdate", 2..=2, formatdate), function("timeadd", 2..=2, timeadd)];

fn moment(value: &Value) -> Result<ZonedDateTime, Problem> {
    let text = value.text()?;
    let invalid = || value.is_not("a time such as \"2030-01-31T12:00:00Z\"");
    let instant: Timestamp = text.parse().map_err(|_| invalid())?;
    let offset =
        jiff::fmt::temporal::Pieces::parse(&*text).map_err(|_| invalid())?.to_numeric_offset();
    Ok(instant.to_zoned_datetime(TimeZone::fixed(offset.ok_or_else(invalid)?)))
}

fn timeadd(call: &Call<'_>) -> Outcome {
    let later = moment(&call.args[0])?
        .checked_add(SignedDuration::from_nanos(call.args[1].nanos()?))
        .map_err(failed)?;
    let layout =
        if later.offset() == Offset::UTC { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" };
    Ok(later.strftime(layout).to_string().into())
}

fn formatdate(call: &Call<'_>) -> Outcome {
    let layout = call.text(0)?;
    let time = moment(&call.args[1])?;
    call.budget.work(layout.len() * 4)?;
    let mut rest = &*layout;
    let mut out = String::new();
    let mut quoted = false;
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        if rest.starts_with("''") {
            length = 2;
            out.push('\'');
        } else if next == '\'' {
            quoted = !quoted;
        } else if quoted || !next.is_ascii_alphabetic() {
            out.push(next);
        } else {
            length = rest.len() - rest.trim_start_matches(next).len();
            out.push_str(
                &time
                    .strftime(directive(&rest[..length], time.offset() == Offset::UTC)?)
                    .to_string(),
            );
        }
        rest = &rest[length..];
    }
    if quoted { Err(failed("a `'` is never closed")) } else { Ok(out.into()) }
}

fn directive(letters: &str, is_utc: bool) -> Result<&'static str, Problem> {
    Ok(match letters {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if is_utc => "Z",
        "ZZZ" if is_utc => "UTC",
        "ZZZZZ" | "Z" => "%:z",
        "ZZZZ" | "ZZZ" => "%z",
        _ => {
            return Err(failed(format!("`{letters:.20}` is no part of a date"))
                .help("put other letters in single quotes"));
        }
    })
}
