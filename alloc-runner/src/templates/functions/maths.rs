//! The functions on numbers. The value that is piped in comes last, so `subtract 2 5` is 3.

use std::str::FromStr;

use gotmpl::Value;

use super::{Call, Entry, Outcome, VALUE_BYTES, list};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("add", |call| work_out(call, i64::checked_add, |a, b| a + b)),
    ("subtract", |call| work_out(call, i64::checked_sub, |a, b| a - b)),
    ("multiply", |call| work_out(call, i64::checked_mul, |a, b| a * b)),
    ("divide", |call| work_out(call, i64::checked_div, |a, b| a / b)),
    ("modulo", |call| work_out(call, i64::checked_rem, |a, b| a % b)),
    ("minimum", |call| work_out(call, |a, b| Some(a.min(b)), f64::min)),
    ("maximum", |call| work_out(call, |a, b| Some(a.max(b)), f64::max)),
    ("loop", |call| {
        if call.args.len() > 1 {
            numbers(call, whole(call, 0)?, whole(call, 1)?)
        } else {
            numbers(call, 0, whole(call, 0)?)
        }
    }),
    ("parseInt", |call| parse(call, 0).map(Value::Int)),
    ("parseUint", |call| parse(call, 0).map(Value::Uint)),
    ("parseFloat", |call| parse(call, 0).map(Value::Float)),
    ("parseBool", |call| match call.text(0)? {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Value::Bool(true)),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Value::Bool(false)),
        _ => Err("the text is neither true nor false".into()),
    }),
];

fn parse<T: FromStr + Default>(call: &Call<'_>, position: usize) -> Result<T, String> {
    Some(call.text(position)?).filter(|text| !text.is_empty()).map_or(Ok(T::default()), |text| {
        text.parse().map_err(|_| "the text is not such a number".into())
    })
}

fn whole(call: &Call<'_>, position: usize) -> Result<i64, String> {
    call.int(position).or_else(|_| parse(call, position))
}

pub(super) fn numbers(call: &Call<'_>, from: i64, until: i64) -> Outcome {
    call.limits()
        .room_for(until.saturating_sub(from).try_into().unwrap_or(0), VALUE_BYTES)
        .map(|()| list((from..until).map(Value::Int)))
}

fn work_out(
    call: &Call<'_>,
    whole: fn(i64, i64) -> Option<i64>,
    real: fn(f64, f64) -> f64,
) -> Outcome {
    let number = |position: usize| {
        call.any(position)?.as_float().ok_or_else(|| call.wrong(position, "a number"))
    };
    let (a, b) = (number(1)?, number(0)?);
    if call.args.iter().any(|arg| matches!(arg, Value::Float(_))) {
        return Ok(Value::Float(real(a, b)));
    }
    whole(call.int(1)?, call.int(0)?)
        .map(Value::Int)
        .ok_or("it divides by zero or overflows".into())
}
