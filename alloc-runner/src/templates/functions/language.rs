//! Fields, methods, the scratch pad and calls of other templates.

use std::sync::Arc;
use std::{mem, slice};

use gotmpl::Value;

use super::super::program::{explain, run};
use super::super::scope::{Map, State};
use super::{Call, Entry, Limits, Outcome, VALUE_BYTES, list, record};

const DEEPEST_CALLS: u8 = 8;
/// The most that the engine pads a value to.
const WIDEST: u64 = 65_535;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("_step", |call| {
        let (mut state, most) = (call.scope.state(), call.limits().steps);
        (state.line, state.steps) = (call.count(0)?, state.steps + 1);
        (state.steps <= most)
            .then(|| "".into())
            .ok_or_else(|| format!("the template takes more than {most} steps"))
    }),
    ("_bounded", |call| call.limits().bounded(call.any(0)?.clone())),
    ("_operands", operands),
    ("_operand", |call| {
        let (at, mut state) = (call.count(0)?, call.scope.state());
        Ok(state.operands.get_mut(at).map_or(Value::Nil, |kept| mem::replace(kept, Value::Nil)))
    }),
    ("_field", field),
    ("index", |call| {
        call.args.iter().skip(1).try_fold(call.any(0)?.clone(), |value, key| match key.as_str() {
            Some(name) if matches!(value, Value::Map(_) | Value::Nil) => {
                Ok(value.field(name).cloned().unwrap_or_else(|| absent(call, &value)))
            }
            _ => value.index(key).map_err(explain),
        })
    }),
    ("executeTemplate", execute),
    ("scratch.Key", |call| Ok(Value::Bool(call.scope.state().scratch.contains_key(call.text(0)?)))),
    ("scratch.Get", |call| {
        Ok(call.scope.state().scratch.get(call.text(0)?).cloned().unwrap_or(Value::Nil))
    }),
    ("scratch.Set", |call| set(call, true)),
    ("scratch.SetX", |call| set(call, false)),
    ("scratch.MapSet", |call| set_in_map(call, true)),
    ("scratch.MapSetX", |call| set_in_map(call, false)),
    ("scratch.MapValues", |call| match call.scope.state().scratch.get(call.text(0)?) {
        Some(Value::Map(map)) => Ok(list(map.values().cloned())),
        _ => Ok(Value::Nil),
    }),
];

/// Takes the name and the arguments of a `print` of the engine's, and fails if its result could be
/// far too large. It gives the last argument, and keeps the others for `_operand`.
fn operands(call: &Call<'_>) -> Outcome {
    let (limits, args) = (call.limits(), call.args.get(1..).unwrap_or_default());
    limits.measure(args)?;
    if let ("printf", [Value::String(format), values @ ..]) = (call.text(0)?, args) {
        room_for_format(limits, format, values)?;
    }
    let (last, others) = args.split_last().ok_or("it has no arguments")?;
    call.scope.state().operands = others.to_vec();
    Ok(last.clone())
}

/// A width may pad each item of a list, and an index may name any argument again.
fn room_for_format(limits: Limits, format: &str, values: &[Value]) -> Result<(), String> {
    let (mut largest, mut items, mut starred) = (0, 1, 0);
    for value in values {
        let size = limits.measure(slice::from_ref(value))?;
        largest = largest.max(size);
        items = items.max(if value.as_str().is_some() { 1 } else { size / VALUE_BYTES });
        starred = starred.max(value.as_int().map_or(0, i64::unsigned_abs));
    }
    let (mut padding, mut repeats) = (0_usize, 0);
    for verb in format.split('%').skip(1) {
        let flags = verb.split(char::is_alphabetic).next().unwrap_or_default();
        let numbers = flags.split(|letter: char| !letter.is_ascii_digit());
        let written = numbers.filter(|digits| !digits.is_empty());
        let widths = written.map(|digits| digits.parse().unwrap_or(WIDEST));
        let width = widths.chain(flags.contains('*').then_some(starred)).max().unwrap_or(0);
        padding = padding.saturating_add(width.min(WIDEST) as usize);
        repeats += usize::from(flags.contains('['));
    }
    limits.room_for(padding, items).and(limits.room_for(repeats, largest))
}

fn absent(call: &Call<'_>, map: &Value) -> Value {
    call.scope.fields_of(map).map_or(Value::Nil, |_| "".into())
}

fn field(call: &Call<'_>) -> Outcome {
    let (receiver, name) = (call.any(0)?, call.text(1)?);
    if let Some(found) = receiver
        .field(name)
        .cloned()
        .or_else(|| call.scope.fields_of(receiver)?.field(name).cloned())
        .filter(|_| call.args.len() == 2)
    {
        return Ok(found);
    }
    match (receiver, name) {
        (Value::List(items), "Contains") => Ok(Value::Bool(items.contains(call.any(2)?))),
        (Value::Nil, _) if !call.scope.is_strict => Ok(Value::Nil),
        _ if call.args.len() > 2 => Err(format!("{name} is not a method, and takes no arguments")),
        (Value::String(_), "Value" | "String") => Ok(receiver.clone()),
        (Value::Map(map), "Keys") => Ok(list(map.keys().cloned())),
        (Value::Map(map), "Values") => Ok(list(map.values().cloned())),
        (Value::Map(map), "Tuples") => Ok(list(
            map.iter()
                .map(|(key, value)| record([("K", key.clone().into()), ("V", value.clone())])),
        )),
        (Value::Map(_), _) if call.scope.is_strict => Err(format!("the map has no key {name:?}")),
        (Value::Map(_), _) => Ok(absent(call, receiver)),
        _ => Err(format!("a {} has no field {name}", receiver.type_name())),
    }
}

fn execute(call: &Call<'_>) -> Outcome {
    let engine = {
        let mut state = call.scope.state();
        state.depth += 1;
        state
            .engine
            .upgrade()
            .filter(|_| state.depth <= DEEPEST_CALLS)
            .ok_or(format!("it is nested more than {DEEPEST_CALLS} times"))?
    };
    let name = call.text(0)?;
    let text = match engine.lookup(name) {
        Some(_) => run(&engine, call.limits(), name, call.args.get(1).unwrap_or(&Value::Nil)),
        None => Err(format!("undefined template: {}", call.scope.shown(name))),
    };
    call.scope.state().depth -= 1;
    text.map(Value::from)
}

/// Puts `value` into `map`, which is the scratch pad or a part of it. The pad as a whole is bounded.
fn put(
    call: &Call<'_>,
    used: &mut usize,
    map: &mut Map,
    (key, value): (&str, &Value),
    replaces: bool,
) -> Outcome {
    let size = |value| call.limits().measure(slice::from_ref(value)).map(|size| size + key.len());
    let old = map.get(key);
    if replaces || old.is_none() {
        *used = used.saturating_sub(old.map_or(Ok(0), size)?) + size(value)?;
        call.limits().room_for(1, *used)?;
        map.insert(key.into(), value.clone());
    }
    Ok("".into())
}

fn set(call: &Call<'_>, replaces: bool) -> Outcome {
    let State { scratch, scratch_bytes, .. } = &mut *call.scope.state();
    put(call, scratch_bytes, scratch, (call.text(0)?, call.any(1)?), replaces)
}

fn set_in_map(call: &Call<'_>, replaces: bool) -> Outcome {
    let State { scratch, scratch_bytes, .. } = &mut *call.scope.state();
    put(call, scratch_bytes, scratch, (call.text(0)?, &Map::new().into()), false)?;
    let Some(Value::Map(map)) = scratch.get_mut(call.text(0)?) else {
        return Err("that key does not hold a map".into());
    };
    put(call, scratch_bytes, Arc::make_mut(map), (call.text(1)?, call.any(2)?), replaces)
}
