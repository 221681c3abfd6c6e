//! Go's times and durations. A layout is how one particular moment, in January 2006, looks in it.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

pub(crate) const RFC3339: &str = "2006-01-02T15:04:05Z07:00";
pub(crate) const RFC3339_NANO: &str = "2006-01-02T15:04:05.999999999Z07:00";
/// How a time prints.
pub(crate) const PLAIN: &str = "2006-01-02 15:04:05.999999999 -0700 MST";

pub(crate) const DURATION: &str = "time.Duration";
pub(crate) const MONTH: &str = "time.Month";
pub(crate) const WEEKDAY: &str = "time.Weekday";
/// A variable's times, in nanoseconds.
pub(crate) const NANO_TIME: &str = "dependency.nanoTime";
pub(crate) const SECOND: i64 = 1_000_000_000;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];
const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Where one begins with another, the longer is first.
#[rustfmt::skip]
const PARTS: [&str; 32] = [
    "January", "Jan", "Monday", "Mon", "MST", "2006", "002", "01", "02", "03", "04", "05", "06",
    "15", "1", "2", "__2", "_2", "3", "4", "5", "PM", "pm", "-07:00:00", "-070000", "-07:00",
    "-0700", "-07", "Z07:00:00", "Z07:00", "Z0700", "Z07",
];

/// Cuts a layout into its parts and the single letters between them.
fn parts(mut layout: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let is_part = |part: &&str| match layout.strip_prefix(part) {
            Some(after) if matches!(*part, "Jan" | "Mon") => !after.starts_with(char::is_lowercase),
            Some(after) if *part == "_2" => !after.starts_with("006"),
            after => after.is_some(),
        };
        let fraction = layout.strip_prefix(['.', ',']).and_then(|digits| {
            let first = digits.chars().next().filter(|first| matches!(first, '0' | '9'))?;
            let after = digits.trim_start_matches(first);
            let is_whole = !after.starts_with(|next: char| next.is_ascii_digit());
            is_whole.then_some(layout.len() - after.len())
        });
        let known = fraction.or_else(|| PARTS.into_iter().find(is_part).map(str::len));
        let (part, rest) = layout.split_at(known.or(layout.chars().next().map(char::len_utf8))?);
        layout = rest;
        Some(part)
    })
}

fn is_fraction(part: &str) -> bool {
    part.len() > 1 && part.starts_with(['.', ','])
}

fn is_offset(part: &str) -> bool {
    part.len() > 1 && part.starts_with(['-', 'Z'])
}

fn offset(seconds: i32, part: &str) -> String {
    let sign = if seconds < 0 { '-' } else { '+' };
    let size = seconds.abs();
    let full = format!("{sign}{:02}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60);
    let full = if part.contains(':') { full } else { full.replace(':', "") };
    if seconds == 0 && part.starts_with('Z') { "Z".into() } else { full[..part.len()].into() }
}

pub(crate) fn format(moment: &ZonedDateTime, layout: &str) -> String {
    let month = MONTHS[moment.month() as usize - 1];
    let weekday = WEEKDAYS[moment.weekday().to_sunday_zero_offset() as usize];
    let hour = (moment.hour() + 11) % 12 + 1;
    let seconds = moment.offset().seconds();
    let write = |part: &str| match part {
        "January" => month.into(),
        "Jan" => month[..3].into(),
        "Monday" => weekday.into(),
        "Mon" => weekday[..3].into(),
        "2006" => format!("{:04}", moment.year()),
        "06" => format!("{:02}", moment.year() % 100),
        "002" => format!("{:03}", moment.day_of_year()),
        "__2" => format!("{:3}", moment.day_of_year()),
        "_2" => format!("{:2}", moment.day()),
        "15" => format!("{:02}", moment.hour()),
        "1" | "01" => format!("{:01$}", moment.month(), part.len()),
        "2" | "02" => format!("{:01$}", moment.day(), part.len()),
        "3" | "03" => format!("{hour:00$}", part.len()),
        "4" | "04" => format!("{:01$}", moment.minute(), part.len()),
        "5" | "05" => format!("{:01$}", moment.second(), part.len()),
        "PM" if moment.hour() < 12 => "AM".into(),
        "pm" if moment.hour() < 12 => "am".into(),
        "MST" if seconds != 0 && moment.time_zone().to_fixed_offset().is_ok() => {
            offset(seconds, "-0700")
        }
        "MST" => moment.time_zone().to_offset_info(moment.timestamp()).abbreviation().into(),
        _ if is_offset(part) => offset(seconds, part),
        _ if is_fraction(part) => {
            let all = format!("{}{:09}", &part[..1], moment.subsec_nanosecond());
            let digits = &all[..part.len().min(all.len())];
            let short = digits.trim_end_matches('0').trim_end_matches(['.', ',']);
            if part.ends_with('9') { short } else { digits }.into()
        }
        _ => String::from(part),
    };
    parts(layout).map(write).collect()
}

/// What is left of a text that is being parsed.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(taken)
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i32> {
        let length = self.0.bytes().take(most).take_while(u8::is_ascii_digit).count();
        self.take(length).filter(|_| length >= least)?.parse().ok()
    }

    /// Which of `names` is next, where each is cut to `length`.
    fn name(&mut self, names: &[&str], length: usize) -> Option<i32> {
        let short = |at: usize| names[at].get(..length).unwrap_or(names[at]);
        let is_next = |name: &str| {
            self.0.get(..name.len()).is_some_and(|next| next.eq_ignore_ascii_case(name))
        };
        let at = (0..names.len()).find(|&at| is_next(short(at)))?;
        self.take(short(at).len()).map(|_| at as i32)
    }

    /// The nanoseconds of a fraction of a second, if one is next.
    fn fraction(&mut self) -> Option<i32> {
        let digits = self.0.strip_prefix(['.', ','])?;
        let length = digits.bytes().take_while(u8::is_ascii_digit).count();
        let digits = &self.take(Some(length).filter(|length| *length > 0)? + 1)?[1..];
        format!("{digits:0<9.9}").parse().ok()
    }

    fn offset(&mut self, part: &str) -> Option<i32> {
        if part.starts_with('Z') && self.0.starts_with('Z') {
            return self.take(1).map(|_| 0);
        }
        let sign = [1, -1][self.name(&["+", "-"], 1)? as usize];
        let mut digits = self.take(part.len() - 1)?.replace(':', "");
        digits += "0000";
        let mut digits = Input(&digits);
        let seconds = [3600, 60, 1].into_iter().map(|unit| Some(digits.number(2, 2)? * unit));
        seconds.sum::<Option<i32>>().map(|seconds| sign * seconds)
    }
}

/// A time that names no zone is in the node's.
pub(crate) fn parse(layout: &str, text: &str) -> Option<ZonedDateTime> {
    let mut year = 0;
    let mut month = 1;
    let mut day = 1;
    let mut day_of_year = None;
    let [mut hour, mut minute, mut second, mut nanos] = [0; 4];
    let mut input = Input(text);
    let mut half = None;
    let mut seconds_east = None;
    let mut parts = parts(layout).peekable();
    while let Some(part) = parts.next() {
        let length = if part.len() == 3 { 3 } else { usize::MAX };
        if part.len() > 1 && part.starts_with('_') {
            input.0 = input.0.trim_start_matches(' ');
        }
        match part {
            "January" | "Jan" => month = input.name(&MONTHS, length)? + 1,
            "Monday" | "Mon" => drop(input.name(&WEEKDAYS, length)?),
            "2006" => year = input.number(4, 4)?,
            "06" => year = (input.number(2, 2)? + 31) % 100 + 1969,
            "002" | "__2" => day_of_year = Some(input.number(1, 3)?),
            "1" | "01" => month = input.number(part.len(), 2)?,
            "2" | "02" => day = input.number(part.len(), 2)?,
            "_2" => day = input.number(1, 2)?,
            "15" => hour = input.number(1, 2)?,
            "3" | "03" => hour = input.number(part.len(), 2).filter(|hour| *hour <= 12)?,
            "4" | "04" => minute = input.number(part.len(), 2)?,
            "5" | "05" => {
                second = input.number(part.len(), 2)?;
                if !parts.peek().is_some_and(|next| is_fraction(next)) {
                    nanos = input.fraction().unwrap_or(0);
                }
            }
            "PM" | "pm" => half = Some(input.name(&["AM", "PM"], 2)?),
            "MST" => {
                let length = input.0.bytes().take_while(u8::is_ascii_uppercase).count();
                input.take(length).filter(|name| name.len() >= 3)?;
                seconds_east.get_or_insert(0);
            }
            " " => input.0 = input.0.strip_prefix(' ')?,
            _ if is_offset(part) => seconds_east = Some(input.offset(part)?),
            _ if is_fraction(part) => {
                nanos = input.fraction().or(part.ends_with('9').then_some(0))?
            }
            _ => input.0 = input.0.strip_prefix(part)?,
        }
    }
    let hour = half.map_or(hour, |half| hour % 12 + half * 12);
    // None has more than two digits.
    let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(|n| n as i8);
    let mut civil = DateTime::new(year as i16, month, day, hour, minute, second, nanos).ok()?;
    if let Some(day) = day_of_year {
        civil = civil.with().day_of_year(day as i16).build().ok()?;
    }
    let zone = match seconds_east {
        Some(seconds) => TimeZone::fixed(Offset::from_seconds(seconds).ok()?),
        None => TimeZone::system(),
    };
    civil.to_zoned_datetime(zone).ok().filter(|_| input.0.is_empty())
}

/// Go's zero time, at the start of the year 1.
pub(crate) fn zero() -> ZonedDateTime {
    Timestamp::constant(-62_135_596_800, 0).to_zoned_datetime(TimeZone::UTC)
}

/// In the node's zone.
pub(crate) fn from_nanos(nanos: i64) -> ZonedDateTime {
    Timestamp::from_nanosecond(nanos.into())
        .unwrap_or_default()
        .to_zoned_datetime(TimeZone::system())
}

/// How an integer of the type `kind` prints, if not by its digits.
pub(super) fn text_of_number(number: i64, kind: &str) -> Option<String> {
    let name =
        |names: &[&str], at: i64| names.get(usize::try_from(at).ok()?).map(|name| name.to_string());
    match kind {
        DURATION => Some(duration(number)),
        MONTH => name(&MONTHS, number - 1),
        WEEKDAY => name(&WEEKDAYS, number),
        NANO_TIME => Some(format(&from_nanos(number), PLAIN)),
        _ => None,
    }
}

/// Such as `1h2m0.5s`.
pub(crate) fn duration(nanos: i64) -> String {
    let decimal = |size: u64, places: usize| {
        let unit = 10_u64.pow(places as u32);
        let text = format!("{}.{:0places$}", size / unit, size % unit);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let sign = if nanos < 0 { "-" } else { "" };
    let size = nanos.unsigned_abs();
    let minutes = size / 60_000_000_000;
    let seconds = decimal(size % 60_000_000_000, 9);
    match (size, minutes) {
        (1..1_000, _) => format!("{sign}{size}ns"),
        (1_000..1_000_000, _) => format!("{sign}{}µs", decimal(size, 3)),
        (1_000_000..1_000_000_000, _) => format!("{sign}{}ms", decimal(size, 6)),
        (_, 0) => format!("{sign}{seconds}s"),
        (_, ..60) => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

/// The nanoseconds of such a text.
pub(crate) fn parse_duration(text: &str) -> Option<i64> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut sum = 0_i64;
    if rest == "0" {
        return Some(0);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let number: f64 = number.parse().ok()?;
        let part = (number.fract() * unit as f64).round() as i64;
        sum = sum.checked_add((number as i64).checked_mul(unit)?)?.checked_add(part)?;
        if after.is_empty() {
            return Some(if text.starts_with('-') { -sum } else { sum });
        }
        rest = after;
    }
}
