//! The scratch pad, and calls of other templates.

use std::rc::Rc;

use super::super::exec::run;
use super::super::go::{Map, Record, Shape, Type, Value};
use super::{Call, Entry, Outcome};

const DEEPEST_EXECUTIONS: u8 = 8;

static PAD: Shape = Shape::new("template.Scratch", &[]);

pub(super) const FUNCTIONS: &[Entry] = &[
    ("scratch", 0..=0, |_| Ok(Value::Pointer(Record::new(&PAD, Vec::new())))),
    ("executeTemplate", 1..=2, execute),
];

pub(super) const METHODS: &[Entry] = &[
    ("template.Scratch.Key", 1..=1, |call| Ok(kept(call)?.is_some().into())),
    ("template.Scratch.Get", 1..=1, |call| Ok(kept(call)?.unwrap_or(Value::Nil))),
    ("template.Scratch.Set", 2..=2, |call| put(call, &call.scope.scratch, 0, true)),
    ("template.Scratch.SetX", 2..=2, |call| put(call, &call.scope.scratch, 0, false)),
    ("template.Scratch.MapSet", 3..=3, |call| {
        put(call, call.scope.change(&inner(call)?)?, 1, true)
    }),
    ("template.Scratch.MapSetX", 3..=3, |call| {
        put(call, call.scope.change(&inner(call)?)?, 1, false)
    }),
    ("template.Scratch.MapValues", 1..=1, |call| match kept(call)? {
        Some(Value::Map(map)) => Ok(Value::list(map.entries().values().cloned())),
        _ => Ok(Type::LIST.zero()),
    }),
];

fn kept(call: &Call<'_>) -> Result<Option<Value>, String> {
    Ok(call.scope.scratch.get(call.text(0)?))
}

/// The map that the first argument names, which is made if there is none.
fn inner(call: &Call<'_>) -> Result<Rc<Map>, String> {
    let Value::Map(map) = kept(call)?.unwrap_or_else(|| Map::new(Type::MAP, []).into()) else {
        return Err("that key does not hold a map".into());
    };
    call.scope.scratch.insert(call.text(0)?.into(), Value::Map(Rc::clone(&map)));
    Ok(map)
}

/// The argument `at` is the key, and the next the value.
fn put(call: &Call<'_>, map: &Map, at: usize, replaces: bool) -> Outcome {
    if replaces || map.get(call.text(at)?).is_none() {
        map.insert(call.text(at)?.into(), call.any(at + 1));
    }
    Ok("".into())
}

fn execute(call: &Call<'_>) -> Outcome {
    let open = call.scope.state().executions;
    if open >= DEEPEST_EXECUTIONS {
        return Err(format!("it is nested more than {DEEPEST_EXECUTIONS} times"));
    }
    call.scope.state().executions = open + 1;
    let text = run(call.program, call.scope, call.text(0)?, call.any(1))?;
    call.scope.state().executions = open;
    Ok(text.into())
}
