//! A device's attribute, and comparing values that have units.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The value of a device's attribute. A unit may be empty.
///
/// ```
/// # use drover_model::DeviceAttribute;
/// let memory = DeviceAttribute::parse("8 GB");
/// assert!(memory.compare(&DeviceAttribute::parse("8000 MiB")).is_some_and(|it| it.is_lt()));
/// assert_eq!(memory.compare(&DeviceAttribute::parse("1 MHz")), None);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceAttribute {
    /// A whole number with its unit.
    Int(i64, String),
    /// A fraction with its unit.
    Float(f64, String),
    /// True or false.
    Bool(bool),
    /// Any text.
    Text(String),
}

/// What a unit measures, and how many of the smallest unit of that it is.
fn measure(unit: &str) -> Option<(&'static str, f64)> {
    let (size, is_rate) = unit.strip_suffix("/s").map_or((unit, false), |size| (size, true));
    let power = |units: &[&str], unit: &str, base: f64| {
        units.iter().position(|known| *known == unit).map(|at| base.powi(at as i32))
    };
    let size = if size == "KB" { "kB" } else { size };
    let bytes = power(&["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"], size, 1024.0)
        .or_else(|| power(&["B", "kB", "MB", "GB", "TB", "PB", "EB"], size, 1000.0));
    let hertz = || power(&["Hz", "kHz", "MHz", "GHz"], unit, 1000.0);
    let watts = || power(&["mW", "W", "kW", "MW", "GW"], unit, 1000.0);
    (bytes.map(|factor| (if is_rate { "B/s" } else { "B" }, factor)))
        .or_else(|| Some(("Hz", hertz()?)))
        .or_else(|| Some(("W", watts()?)))
}

impl DeviceAttribute {
    /// Reads a number with or without a known unit, such as `16 GiB`, or `true` or `false`. All else is text.
    pub fn parse(text: &str) -> Self {
        let trimmed = text.trim();
        let number = trimmed.trim_end_matches(|it: char| it.is_ascii_alphabetic() || it == '/');
        let unit = &trimmed[number.len()..];
        let number = Some(number.trim_end()).filter(|_| unit.is_empty() || measure(unit).is_some());
        if let Some(whole) = number.and_then(|number| number.parse().ok()) {
            Self::Int(whole, unit.to_owned())
        } else if let Some(real) =
            number.and_then(|it| it.parse().ok().filter(|it: &f64| it.is_finite()))
        {
            Self::Float(real, unit.to_owned())
        } else {
            trimmed.parse().map_or_else(|_| Self::Text(text.to_owned()), Self::Bool)
        }
    }

    /// The order of two values; `None` if they are of different kinds, or their units measure different things.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(this), Self::Text(that)) => Some(this.cmp(that)),
            (Self::Bool(this), Self::Bool(that)) => Some(this.cmp(that)),
            (Self::Int(this, unit), Self::Int(that, same)) if unit == same => Some(this.cmp(that)),
            _ => {
                let (of, this) = self.in_smallest_unit()?;
                let (_, that) = other.in_smallest_unit().filter(|(same, _)| *same == of)?;
                // 1.1 GHz is not exactly 1,100 MHz in binary.
                let is_equal = (this - that).abs() <= 4.0 * f64::EPSILON * this.abs();
                if is_equal { Some(Ordering::Equal) } else { this.partial_cmp(&that) }
            }
        }
    }

    fn in_smallest_unit(&self) -> Option<(&str, f64)> {
        let (number, unit) = match self {
            Self::Int(whole, unit) => (*whole as f64, unit),
            Self::Float(real, unit) => (*real, unit),
            Self::Bool(_) | Self::Text(_) => return None,
        };
        let (of, factor) = measure(unit).unwrap_or((unit, 1.0));
        Some((of, number * factor))
    }
}

impl fmt::Display for DeviceAttribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(whole, unit) => f.write_str(format!("{whole} {unit}").trim_end()),
            Self::Float(real, unit) => f.write_str(format!("{real} {unit}").trim_end()),
            Self::Bool(flag) => flag.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}
