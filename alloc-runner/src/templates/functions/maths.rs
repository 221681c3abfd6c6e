//! The functions on numbers. The value that is piped in comes last, so `subtract 2 5` is 3.

use std::cmp::Ordering;
use std::str::FromStr;

use super::super::go::{Type, VALUE_BYTES, Value};
use super::{Call, Entry, Outcome, as_number, as_real, as_whole};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("add", 2..=2, |call| work_out(call, i128::checked_add, Some(|a, b| a + b))),
    ("subtract", 2..=2, |call| work_out(call, i128::checked_sub, Some(|a, b| a - b))),
    ("multiply", 2..=2, |call| work_out(call, |a, b| Some(a.wrapping_mul(b)), Some(|a, b| a * b))),
    ("divide", 2..=2, |call| work_out(call, i128::checked_div, Some(|a, b| a / b))),
    ("modulo", 2..=2, |call| work_out(call, i128::checked_rem, None)),
    ("minimum", 2..=2, |call| pick(call, Ordering::Less)),
    ("maximum", 2..=2, |call| pick(call, Ordering::Greater)),
    ("loop", 1..=2, |call| {
        let bound = |at| call.int(at).or_else(|_| parse(call, at));
        let from = if call.args.len() > 1 { bound(0)? } else { 0 };
        numbers(call, from, bound(call.args.len() - 1)?, 1, &Type::Int("int64"))
    }),
    ("parseInt", 1..=1, |call| parse(call, 0).map(Value::int64)),
    ("parseUint", 1..=1, |call| match call.text(0)? {
        text if text.starts_with('+') => Err(NO_NUMBER.into()),
        _ => parse(call, 0).map(Value::Uint),
    }),
    ("parseFloat", 1..=1, |call| parse(call, 0).map(Value::Float)),
    ("parseBool", 1..=1, |call| match call.text(0)? {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true.into()),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false.into()),
        _ => Err("the text is neither true nor false".into()),
    }),
];

const NO_NUMBER: &str = "the text is not such a number";
pub(super) const BY_ZERO: &str = "it divides by zero";

fn parse<T: FromStr + Default>(call: &Call<'_>, position: usize) -> Result<T, String> {
    let text = Some(call.text(position)?).filter(|text| !text.is_empty());
    text.map_or(Ok(T::default()), |text| text.parse().map_err(|_| NO_NUMBER.into()))
}

/// A list of the integers of this `kind` that come before `until`.
pub(super) fn numbers(
    call: &Call<'_>,
    from: i64,
    until: i64,
    step: i64,
    kind: &'static Type,
) -> Outcome {
    let span = i128::from(until) - i128::from(from);
    let step = i128::from(step);
    let count = (span + step - step.signum()).checked_div(step).unwrap_or(0).max(0);
    call.limits().room_for(count.try_into().unwrap_or(usize::MAX), VALUE_BYTES)?;
    let name = if let Type::Int(name) = kind { name } else { "int" };
    let items = (0..count).map(|at| Value::Int((i128::from(from) + at * step) as i64, name));
    Ok(Value::typed_list(Type::List(kind), Some(items.collect())))
}

/// The piped one first.
fn operands(call: &Call<'_>) -> Result<(Value, Value), String> {
    let number = |at: usize| as_number(&call.args[at]).ok_or_else(|| call.wrong(at, "a number"));
    Ok((number(1)?, number(0)?))
}

/// Integers wrap around, as in Go.
fn work_out(
    call: &Call<'_>,
    whole: fn(i128, i128) -> Option<i128>,
    real: Option<fn(f64, f64) -> f64>,
) -> Outcome {
    let (a, b) = operands(call)?;
    let Some((left, right)) = as_whole(&a).zip(as_whole(&b)) else {
        let result = real.zip(as_real(&a).zip(as_real(&b))).map(|(real, (a, b))| real(a, b));
        return result.map(Value::Float).ok_or("it takes only whole numbers".into());
    };
    let result = whole(left, right).ok_or(BY_ZERO)?;
    Ok(match (a, b) {
        (Value::Uint(_), Value::Uint(_)) => Value::Uint(result as u64),
        _ => Value::int64(result as i64),
    })
}

fn pick(call: &Call<'_>, wanted: Ordering) -> Outcome {
    let (a, b) = operands(call)?;
    let order = match as_whole(&a).zip(as_whole(&b)) {
        Some((a, b)) => Some(a.cmp(&b)),
        None => as_real(&a).partial_cmp(&as_real(&b)),
    };
    Ok(match if order == Some(wanted) { a } else { b } {
        Value::Int(number, _) => Value::int64(number),
        other => other,
    })
}
