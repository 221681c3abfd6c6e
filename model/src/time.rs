//! Moments and lengths of time, in nanoseconds as the API gives them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

const SECOND: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// A moment, in nanoseconds since 1970. Arithmetic saturates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Reads the system clock. Decisions take the result as an argument and never call this.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The moment `nanos` after 1970.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since 1970.
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// Whole seconds since 1970.
    pub const fn as_secs(self) -> i64 {
        self.0.div_euclid(SECOND as i64)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0) + Period::from(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl Add<Period> for Timestamp {
    type Output = Self;

    fn add(self, period: Period) -> Self {
        Self(self.0.saturating_add_unsigned(period.0))
    }
}

impl Sub<Period> for Timestamp {
    type Output = Self;

    fn sub(self, period: Period) -> Self {
        Self(self.0.saturating_sub_unsigned(period.0))
    }
}

/// The time from `earlier` to `self`, or zero if it is not earlier.
impl Sub for Timestamp {
    type Output = Period;

    fn sub(self, earlier: Self) -> Period {
        Period(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// A length of time, written like `1m30s` in job files.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Period(u64);

impl Period {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// That many nanoseconds.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// That many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// That many seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(SECOND))
    }

    /// Its length in nanoseconds.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The same length, for timers.
    pub const fn as_duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// Whether it is no time at all.
    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// Its two largest units, such as `3h5m`, `42s` or `180ms`, for people to read.
    pub fn rounded(self) -> String {
        let seconds = self.0 / SECOND;
        if seconds == 0 {
            return format!("{}ms", self.0 / 1_000_000);
        }
        let parts = [
            (seconds / 86_400, 'd'),
            (seconds / 3600 % 24, 'h'),
            (seconds / 60 % 60, 'm'),
            (seconds % 60, 's'),
        ];
        let shown = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
        shown.map(|(count, unit)| format!("{count}{unit}")).collect()
    }

    /// By how much it is longer than `other`, or zero if it is not.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// This period multiplied by `times`, saturating on overflow.
    #[must_use]
    pub const fn saturating_mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Add for Period {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// Text that is not a length of time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write a number and its unit, such as \"30s\" or \"1h15m\"")]
pub struct ParsePeriodError(String);

impl FromStr for Period {
    type Err = ParsePeriodError;

    fn from_str(text: &str) -> Result<Self, ParsePeriodError> {
        parse_nanos(text).map(Self).ok_or_else(|| ParsePeriodError(text.to_owned()))
    }
}

fn parse_nanos(text: &str) -> Option<u64> {
    let is_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: u64 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_number(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let nanos = match number.parse::<u64>() {
            Ok(whole) => whole.checked_mul(*scale)?,
            Err(_) => (number.parse::<f64>().ok()? * *scale as f64).round() as u64,
        };
        total = total.checked_add(nanos).filter(|&sum| i64::try_from(sum).is_ok())?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hours = self.0 / (3600 * SECOND);
        let minutes = self.0 / (60 * SECOND) % 60;
        let seconds = Duration::from_nanos(self.0 % (60 * SECOND));
        match (hours, minutes) {
            _ if self.0 == 0 => f.write_str("0s"),
            (0, 0) => write!(f, "{seconds:?}"),
            (0, _) => write!(f, "{minutes}m{}s", seconds.as_secs_f64()),
            _ => write!(f, "{hours}h{minutes}m{}s", seconds.as_secs_f64()),
        }
    }
}
