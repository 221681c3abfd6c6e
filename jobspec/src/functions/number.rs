//! Functions of numbers.

use super::{ANY, Call, Function, Outcome, failed, function};
use crate::value::{Number, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |call| call.number(0).map(|number| number.max(number.negated()).into())),
    function("ceil", 1..=1, |call| Ok(call.number(0)?.negated().floor().negated().into())),
    function("floor", 1..=1, |call| Ok(call.number(0)?.floor().into())),
    function("log", 2..=2, |call| on_floats(call, |number, base| number.ln() / base.ln())),
    function("max", 1..=ANY, |call| choose(call, Number::max)),
    function("min", 1..=ANY, |call| choose(call, Number::min)),
    function("parseint", 2..=2, parseint),
    function("pow", 2..=2, |call| on_floats(call, f64::powf)),
    function("signum", 1..=1, |call| Ok(call.args[0].whole()?.signum().into())),
];

fn on_floats(call: &Call<'_>, compute: fn(f64, f64) -> f64) -> Outcome {
    Number::from_f64(compute(call.number(0)?.to_f64(), call.number(1)?.to_f64())).map(Value::from)
}

fn choose(call: &Call<'_>, better: fn(Number, Number) -> Number) -> Outcome {
    call.args
        .iter()
        .try_fold(call.number(0)?, |best, next| Ok(better(best, next.number()?)))
        .map(Value::from)
}

fn parseint(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let base = call.args[1].whole()?;
    if !(2..=62).contains(&base) {
        return Err(failed("the base must be from 2 to 62"));
    }
    let digits = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let whole = digits.chars().try_fold(0_i64, |whole, written| {
        // Capitals follow the small letters where the base needs both.
        let digit = i64::from(written.to_digit(36)?)
            + if base > 36 && written.is_ascii_uppercase() { 26 } else { 0 };
        whole.checked_mul(base)?.checked_add(digit).filter(|_| digit < base)
    });
    let whole = whole.filter(|_| !digits.is_empty());
    let whole = whole
        .ok_or_else(|| call.args[0].is_not(&format!("a 64-bit whole number in base {base}")))?;
    Ok(if text.starts_with('-') { -whole } else { whole }.into())
}
