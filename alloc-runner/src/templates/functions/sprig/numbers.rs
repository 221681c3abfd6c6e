//! Sprig's functions on numbers. They take whatever is no number for 0.

use crate::templates::functions::maths::{BY_ZERO, numbers};
use crate::templates::functions::{Call, Entry, MANY, Outcome, as_real, as_whole};
use crate::templates::go::format::plain;
use crate::templates::go::strings::parse_integer;
use crate::templates::go::{Type, Value};

/// The places that a quotient is rounded to.
const QUOTIENT_PLACES: usize = 16;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_int", 1..=1, |call| Ok(Value::int(whole(&call.args[0])))),
    ("sprig_int64", 1..=1, |call| Ok(Value::int64(whole(&call.args[0])))),
    ("sprig_float64", 1..=1, |call| Ok(Value::Float(real(&call.args[0])))),
    ("sprig_atoi", 1..=1, |call| Ok(Value::int(call.text(0)?.parse().unwrap_or(0)))),
    ("sprig_toDecimal", 1..=1, |call| {
        Ok(Value::int64(i64::from_str_radix(&plain(&call.args[0]), 8).unwrap_or(0)))
    }),
    ("sprig_add1", 1..=1, |call| Ok(Value::int64(whole(&call.args[0]).wrapping_add(1)))),
    ("sprig_add", 0..=MANY, |call| fold(call, |a, b| Some(a.wrapping_add(b)))),
    ("sprig_sub", 2..=2, |call| fold(call, |a, b| Some(a.wrapping_sub(b)))),
    ("sprig_mul", 1..=MANY, |call| fold(call, |a, b| Some(a.wrapping_mul(b)))),
    ("sprig_div", 2..=2, |call| fold(call, i64::checked_div)),
    ("sprig_mod", 2..=2, |call| fold(call, i64::checked_rem)),
    ("sprig_max", 1..=MANY, |call| fold(call, |a, b| Some(a.max(b)))),
    ("sprig_min", 1..=MANY, |call| fold(call, |a, b| Some(a.min(b)))),
    ("sprig_add1f", 1..=1, |call| Ok(Value::Float(sum(real(&call.args[0]), 1.0)))),
    ("sprig_addf", 0..=MANY, |call| fold_reals(call, sum)),
    ("sprig_subf", 1..=MANY, |call| fold_reals(call, |a, b| sum(a, -b))),
    ("sprig_mulf", 1..=MANY, |call| fold_reals(call, |a, b| rounded(a * b, places(a) + places(b)))),
    ("sprig_divf", 1..=MANY, |call| {
        if call.args[1..].iter().any(|divisor| real(divisor) == 0.0) {
            return Err(BY_ZERO.into());
        }
        fold_reals(call, |a, b| rounded(a / b, QUOTIENT_PLACES))
    }),
    ("sprig_maxf", 1..=MANY, |call| fold_reals(call, f64::max)),
    ("sprig_minf", 1..=MANY, |call| fold_reals(call, f64::min)),
    ("sprig_floor", 1..=1, |call| Ok(Value::Float(real(&call.args[0]).floor()))),
    ("sprig_ceil", 1..=1, |call| Ok(Value::Float(real(&call.args[0]).ceil()))),
    ("sprig_round", 2..=3, |call| {
        let scale = 10_f64.powf(call.int(1)? as f64);
        let scaled = real(&call.args[0]) * scale;
        let from = call.args.get(2).map_or(0.5, real);
        Ok(Value::Float(
            if scaled.fract() >= from { scaled.ceil() } else { scaled.floor() } / scale,
        ))
    }),
    ("sprig_randInt", 2..=2, |call| {
        let range = Some(call.int(0)?..call.int(1)?).filter(|range| !range.is_empty());
        range.map(|range| Value::int(fastrand::i64(range))).ok_or("the range is empty".into())
    }),
    ("sprig_until", 1..=1, |call| {
        numbers(call, 0, call.int(0)?, call.int(0)?.signum(), &Type::INT)
    }),
    ("sprig_untilStep", 3..=3, |call| {
        numbers(call, call.int(0)?, call.int(1)?, call.int(2)?, &Type::INT)
    }),
    ("sprig_seq", 0..=3, sequence),
];

fn whole(value: &Value) -> i64 {
    let Some(text) = value.as_str() else {
        return as_whole(value).map_or(real(value) as i64, |number| number as i64);
    };
    let without_zeros =
        text.split_once('.').filter(|(_, zeros)| zeros.bytes().all(|it| it == b'0'));
    let number = parse_integer(without_zeros.map_or(text, |(digits, _)| digits));
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

fn real(value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => u8::from(*flag).into(),
        Value::Text(text) => text.replace('_', "").parse().unwrap_or(0.0),
        other => as_real(other).unwrap_or(0.0),
    }
}

fn fold(call: &Call<'_>, step: fn(i64, i64) -> Option<i64>) -> Outcome {
    let result = call.args.iter().skip(1).map(whole).try_fold(whole(&call.any(0)), step);
    result.map(Value::int64).ok_or(BY_ZERO.into())
}

fn fold_reals(call: &Call<'_>, step: fn(f64, f64) -> f64) -> Outcome {
    Ok(Value::Float(call.args.iter().map(real).reduce(step).unwrap_or(0.0)))
}

fn places(number: f64) -> usize {
    number.to_string().split_once('.').map_or(0, |(_, digits)| digits.len())
}

fn rounded(number: f64, places: usize) -> f64 {
    format!("{number:.places$}").parse().unwrap_or(number)
}

/// Sprig works in decimals, so that 0.1 and 0.2 make 0.3.
fn sum(a: f64, b: f64) -> f64 {
    rounded(a + b, places(a).max(places(b)))
}

/// As the `seq` command: the last number is included.
fn sequence(call: &Call<'_>) -> Outcome {
    let Some(last) = call.args.len().checked_sub(1) else { return Ok("".into()) };
    let start = if last > 0 { call.int(0)? } else { 1 };
    let end = call.int(last)?;
    let direction = if end < start { -1 } else { 1 };
    let step = if last == 2 { call.int(1)? } else { direction };
    let all = numbers(call, start, end.saturating_add(direction), step, &Type::INT)?;
    Ok(Vec::from_iter(all.items().iter().map(plain)).join(" ").into())
}
