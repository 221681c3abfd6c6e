//! YAML 1.1, as Go's yaml.v2 reads and writes it.

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::write;

use super::Value;
use super::strings::parse_integer;

/// What a scalar without quotes stands for, unless that is a string.
fn resolve(text: &str) -> Option<Value> {
    let lower = text.to_ascii_lowercase();
    // A word counts in lower case, in upper case, and with a capital.
    let is_usual = text == text.to_ascii_uppercase()
        || text.trim_start_matches(['+', '-', '.']).chars().skip(1).all(char::is_lowercase);
    match lower.as_str() {
        "" | "~" | "null" if is_usual => return Some(Value::Nil),
        "y" | "yes" | "on" | "true" if is_usual => return Some(true.into()),
        "n" | "no" | "off" | "false" if is_usual => return Some(false.into()),
        ".inf" | "+.inf" if is_usual => return Some(Value::Float(f64::INFINITY)),
        "-.inf" if is_usual => return Some(Value::Float(f64::NEG_INFINITY)),
        ".nan" => return Some(Value::Float(f64::NAN)),
        _ => {}
    }
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let digits = text.replace('_', "");
    let whole = parse_integer(&digits).and_then(|number| {
        number.try_into().map(Value::int).or_else(|_| number.try_into().map(Value::Uint)).ok()
    });
    whole.or_else(|| digits.parse().ok().filter(|real: &f64| real.is_finite()).map(Value::Float))
}
