//! Sprig's functions for defaults, types and encodings.

use base64::alphabet::STANDARD;
use data_encoding::BASE32;

use crate::templates::functions::collections::copy;
use crate::templates::functions::encoding::decode;
use crate::templates::functions::{Entry, MANY};
use crate::templates::go::strings::text_from;
use crate::templates::go::{Value, json};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_default", 1..=MANY, |call| {
        Ok(Some(call.any(1)).filter(Value::is_true).unwrap_or(call.any(0)))
    }),
    ("sprig_empty", 1..=1, |call| Ok((!call.args[0].is_true()).into())),
    ("sprig_coalesce", 0..=MANY, |call| {
        Ok(call.args.iter().find(|value| value.is_true()).cloned().unwrap_or(Value::Nil))
    }),
    ("sprig_all", 0..=MANY, |call| Ok(call.args.iter().all(Value::is_true).into())),
    ("sprig_any", 0..=MANY, |call| Ok(call.args.iter().any(Value::is_true).into())),
    ("sprig_ternary", 3..=3, |call| Ok(call.any(usize::from(!call.flag(2)?)))),
    ("sprig_fail", 1..=1, |call| Err(call.scope.shown(call.text(0)?).into())),
    ("sprig_typeOf", 1..=1, |call| Ok(call.args[0].type_name().into())),
    ("sprig_typeIs", 2..=2, |call| Ok((call.args[1].type_name() == call.text(0)?).into())),
    ("sprig_typeIsLike", 2..=2, |call| {
        let name = call.args[1].type_name();
        let wanted = call.text(0)?;
        Ok((name == wanted || name.strip_prefix('*') == Some(wanted)).into())
    }),
    ("sprig_kindOf", 1..=1, |call| Ok(kind(&call.args[0]).into())),
    ("sprig_kindIs", 2..=2, |call| Ok((kind(&call.args[1]) == call.text(0)?).into())),
    ("sprig_deepEqual", 2..=2, |call| Ok(call.args[0].is_same(&call.args[1]).into())),
    ("sprig_deepCopy", 1..=1, |call| Ok(copy(&call.args[0]))),
    ("sprig_fromJson", 1..=1, |call| Ok(json::read(call.text(0)?).unwrap_or(Value::Nil))),
    ("sprig_mustFromJson", 1..=1, |call| json::read(call.text(0)?)),
    ("sprig_b64dec", 1..=1, |call| {
        let text = call.text(0)?;
        let is_digit = |digit: char| digit.is_ascii_alphanumeric() || "+/".contains(digit);
        Ok(decoded(text, decode(text, &STANDARD).ok(), 64, is_digit))
    }),
    ("sprig_b32enc", 1..=1, |call| Ok(BASE32.encode(&call.bytes(0)?).into())),
    ("sprig_b32dec", 1..=1, |call| {
        let bytes = BASE32.decode(call.text(0)?.replace(['\r', '\n'], "").as_bytes());
        Ok(decoded(call.text(0)?, bytes.ok(), 32, |digit| matches!(digit, 'A'..='Z' | '2'..='7')))
    }),
];

/// As Go's `reflect` names it.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::Bool(_) => "bool",
        Value::Int(_, name) => {
            if name.contains('.') {
                "int64"
            } else {
                name
            }
        }
        Value::Uint(_) => "uint64",
        Value::Float(_) => "float64",
        Value::Text(_) | Value::Number(_) => "string",
        Value::List(_) => "slice",
        Value::Map(_) => "map",
        Value::Time(_) | Value::Struct(_) => "struct",
        Value::Pointer(_) | Value::NilPointer(_) => "ptr",
    }
}

/// Sprig gives the error's text in place of what does not decode.
fn decoded(text: &str, bytes: Option<Vec<u8>>, base: u8, is_digit: fn(char) -> bool) -> Value {
    let group = if base == 64 { 4 } else { 8 };
    let wrong = text.find(|digit| !is_digit(digit) && !"\r\n".contains(digit));
    let at = wrong.unwrap_or(text.len() - text.len() % group);
    bytes.map_or(format!("illegal base{base} data at input byte {at}"), |it| text_from(&it)).into()
}
