//! Go's own functions.

use std::cmp::Ordering;
use std::rc::Rc;

use super::super::exec::NO_VALUE;
use super::super::go::format::{Printer, TooLong};
use super::super::go::strings::{bytes_from, is_printable, percent_encode, text_from};
use super::super::go::{Key, Type, Value};
use super::{Call, Entry, MANY, Outcome, as_number, as_real, as_text, as_whole};

pub(super) const FUNCTIONS: &[Entry] = &[
    // With any arguments, these two are worked out as they are read, and may stop early.
    ("and", 1..=MANY, |call| Ok(call.any(0))),
    ("or", 1..=MANY, |call| Ok(call.any(0))),
    ("not", 1..=1, |call| Ok((!call.any(0).is_true()).into())),
    ("call", 1..=MANY, |call| Err(call.wrong(0, "a function"))),
    ("eq", 2..=MANY, |call| {
        let mut all = call.args[1..].iter().map(|other| is_equal(&call.args[0], other));
        all.find(|found| *found != Ok(false)).unwrap_or(Ok(false)).map(Value::from)
    }),
    ("ne", 2..=2, |call| is_equal(&call.args[0], &call.args[1]).map(|same| (!same).into())),
    ("lt", 2..=2, |call| ordered(call, Ordering::is_lt)),
    ("le", 2..=2, |call| ordered(call, Ordering::is_le)),
    ("gt", 2..=2, |call| ordered(call, Ordering::is_gt)),
    ("ge", 2..=2, |call| ordered(call, Ordering::is_ge)),
    ("len", 1..=1, |call| {
        let length = match &call.args[0] {
            Value::List(list) => list.items.len(),
            Value::Map(map) => map.entries().len(),
            _ => call.bytes(0).map_err(|_| call.wrong(0, "a string, a list or a map"))?.len(),
        };
        Ok(Value::int(length as i64))
    }),
    ("index", 1..=MANY, |call| {
        (1..call.args.len()).try_fold(call.any(0), |of, at| index(call, &of, at))
    }),
    ("slice", 1..=4, slice),
    ("print", 0..=MANY, |call| printed(call, |printer| printer.print(call.args))),
    ("println", 0..=MANY, |call| printed(call, |printer| printer.println(call.args))),
    ("printf", 1..=MANY, |call| {
        let format = call.text(0)?;
        printed(call, |printer| printer.printf(format, &call.args[1..]))
    }),
    ("html", 0..=MANY, |call| escaped(call, html)),
    ("js", 0..=MANY, |call| escaped(call, js)),
    ("urlquery", 0..=MANY, |call| {
        escaped(call, |text| percent_encode(text, " ").replace(' ', "+"))
    }),
];

pub(super) fn printed(
    call: &Call<'_>,
    print: impl FnOnce(Printer) -> Result<String, TooLong>,
) -> Outcome {
    let text = print(Printer::new(call.limits().bytes));
    text.map(Value::from).map_err(|TooLong| call.limits().too_large())
}

/// `None` unless both are strings or both are numbers. Then `None` within is for NaN.
fn compare(a: &Value, b: &Value) -> Option<Option<Ordering>> {
    if let (Some(a), Some(b)) = (as_text(a), as_text(b)) {
        return Some(Some(a.cmp(b)));
    }
    let a = as_number(a)?;
    let b = as_number(b)?;
    match (as_whole(&a), as_whole(&b)) {
        (Some(a), Some(b)) => Some(Some(a.cmp(&b))),
        _ => Some(as_real(&a)?.partial_cmp(&as_real(&b)?)),
    }
}

fn incomparable(a: &Value, b: &Value) -> String {
    format!("{} cannot be compared with {}", a.type_name(), b.type_name())
}

fn is_equal(a: &Value, b: &Value) -> Result<bool, String> {
    match (a, b) {
        _ if a.is_nil() || b.is_nil() => Ok(a.is_nil() && b.is_nil()),
        (Value::Pointer(a), Value::Pointer(b)) => Ok(Rc::ptr_eq(a, b) || {
            // The same entry of a source is a new value each time that it is asked for.
            Value::Struct(a.clone()).is_same(&Value::Struct(b.clone()))
        }),
        (Value::Bool(_), Value::Bool(_))
        | (Value::Time(_), Value::Time(_))
        | (Value::Struct(_), Value::Struct(_)) => Ok(a.is_same(b)),
        _ => compare(a, b)
            .map(|order| order.is_some_and(Ordering::is_eq))
            .ok_or_else(|| incomparable(a, b)),
    }
}

fn ordered(call: &Call<'_>, holds: fn(Ordering) -> bool) -> Outcome {
    let a = &call.args[0];
    let b = &call.args[1];
    Ok(compare(a, b).ok_or_else(|| incomparable(a, b))?.is_some_and(holds).into())
}

const OUT_OF_RANGE: &str = "index out of range";

fn position(call: &Call<'_>, at: usize) -> Result<usize, String> {
    call.int(at)?.try_into().map_err(|_| OUT_OF_RANGE.into())
}

/// The part of `of` that the argument `at` names.
fn index(call: &Call<'_>, of: &Value, at: usize) -> Outcome {
    let found = match of {
        Value::List(list) => list.items.get(position(call, at)?).cloned(),
        Value::Text(text) => bytes_from(text)
            .get(position(call, at)?)
            .map(|byte| Value::Int((*byte).into(), "uint8")),
        Value::Map(map) => {
            let (keys, items) = map.kind.parts();
            let key = match keys {
                Type::Text => call.text(at)?.into(),
                Type::Int(_) => Key::Int(call.int(at)?),
                _ => Key::of(&call.args[at]).ok_or_else(|| call.wrong(at, "a key"))?,
            };
            Some(map.get(key).unwrap_or_else(|| items.zero()))
        }
        Value::Nil => return Err("there is no value to look into".into()),
        other => return Err(format!("a {} has no items", other.type_name())),
    };
    found.ok_or_else(|| OUT_OF_RANGE.into())
}

/// Of a list or a string. It is Sprig's too.
pub(super) fn slice(call: &Call<'_>) -> Outcome {
    let bound = |at, usual| if at < call.args.len() { position(call, at) } else { Ok(usual) };
    let part = match &call.args[0] {
        Value::List(list) => {
            let items = list.items.get(bound(1, 0)?..bound(2, list.items.len())?);
            items.map(|items| Value::typed_list(list.kind, Some(items.to_vec())))
        }
        _ => {
            let bytes = call.bytes(0)?;
            bytes.get(bound(1, 0)?..bound(2, bytes.len())?).map(|part| text_from(part).into())
        }
    };
    part.ok_or_else(|| OUT_OF_RANGE.into())
}

fn escaped(call: &Call<'_>, escape: fn(&str) -> String) -> Outcome {
    let named = |arg: &Value| if matches!(arg, Value::Nil) { NO_VALUE.into() } else { arg.clone() };
    let args: Vec<Value> = call.args.iter().map(named).collect();
    printed(call, |printer| printer.print(&args).map(|text| escape(&text)))
}

fn html(text: &str) -> String {
    [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&#34;"),
        ('\'', "&#39;"),
        ('\0', "\u{FFFD}"),
    ]
    .into_iter()
    .fold(text.to_owned(), |text, (letter, name)| text.replace(letter, name))
}

fn js(text: &str) -> String {
    let mut out = String::new();
    for letter in text.chars() {
        match letter {
            '\\' | '\'' | '"' => out.extend(['\\', letter]),
            _ if "<>&=".contains(letter) || letter != '\x7F' && !is_printable(letter) => {
                out += &format!("\\u{:04X}", u32::from(letter))
            }
            _ => out.push(letter),
        }
    }
    out
}
