//! The functions that templates can call.

mod collections;
mod encoding;
mod language;
mod maths;
mod queries;
mod sprig;
mod text;

use std::sync::Arc;

use gotmpl::Value;

use super::scope::{LARGEST, Map, Scope};

type Outcome = Result<Value, String>;
type Entry = (&'static str, fn(&Call<'_>) -> Outcome);

const DEEPEST: usize = 64;

pub(super) fn all() -> impl Iterator<Item = &'static Entry> {
    [
        collections::FUNCTIONS,
        encoding::FUNCTIONS,
        language::FUNCTIONS,
        maths::FUNCTIONS,
        queries::FUNCTIONS,
        sprig::FUNCTIONS,
        text::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// Those that a template may name.
pub(super) fn public() -> impl Iterator<Item = &'static Entry> {
    all().filter(|(name, _)| !name.starts_with('_'))
}

/// Refuses a value that is too large or too deep to go on with.
pub(super) fn bounded(value: Value) -> Outcome {
    fn spend(value: &Value, room: usize, depth: usize) -> Option<usize> {
        let (room, depth) = (room.checked_sub(32)?, depth.checked_sub(1)?);
        match value {
            Value::String(text) => room.checked_sub(text.len()),
            Value::List(items) => {
                items.iter().try_fold(room, |room, item| spend(item, room, depth))
            }
            Value::Map(map) => map.iter().try_fold(room, |room, (key, item)| {
                spend(item, room.checked_sub(key.len())?, depth)
            }),
            _ => Some(room),
        }
    }
    spend(&value, LARGEST, DEEPEST).map(|_| value).ok_or_else(too_large)
}

fn too_large() -> String {
    format!("a value is larger than {} MiB or deeper than {DEEPEST} levels", LARGEST >> 20)
}

/// For a function that can tell the size of its result before it makes it.
fn room_for(count: usize, each: usize) -> Result<(), String> {
    (count.saturating_mul(each) <= LARGEST).then_some(()).ok_or_else(too_large)
}

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}

fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    fields.into_iter().map(|(name, value)| (Arc::from(name), value)).collect::<Map>().into()
}

fn text_of(value: &Value) -> String {
    if matches!(value, Value::Nil) { String::new() } else { value.to_string() }
}

pub(super) struct Call<'a> {
    pub(super) args: &'a [Value],
    pub(super) scope: &'a Scope,
}

impl Call<'_> {
    fn any(&self, position: usize) -> Result<&Value, String> {
        self.args.get(position).ok_or_else(|| format!("argument {} is missing", position + 1))
    }

    fn wrong(&self, position: usize, kind: &str) -> String {
        format!(
            "argument {} must be {kind}, and is a {}",
            position + 1,
            self.args[position].type_name()
        )
    }

    fn text(&self, position: usize) -> Result<&str, String> {
        let value = self.any(position)?;
        value
            .as_str()
            .or(matches!(value, Value::Nil).then_some(""))
            .ok_or_else(|| self.wrong(position, "a string"))
    }

    fn texts(&self) -> Result<Vec<String>, String> {
        (0..self.args.len()).map(|position| self.text(position).map(str::to_owned)).collect()
    }

    fn int(&self, position: usize) -> Result<i64, String> {
        self.any(position)?.as_int().ok_or_else(|| self.wrong(position, "a whole number"))
    }

    fn count(&self, position: usize) -> Result<usize, String> {
        self.int(position)?
            .try_into()
            .map_err(|_| format!("argument {} cannot be negative", position + 1))
    }

    fn list(&self, position: usize) -> Result<&[Value], String> {
        match self.any(position)? {
            Value::List(items) => Ok(items),
            Value::Nil => Ok(&[]),
            _ => Err(self.wrong(position, "a list")),
        }
    }

    fn map(&self, position: usize) -> Result<&Map, String> {
        match self.any(position)? {
            Value::Map(map) => Ok(map),
            Value::Nil => Ok(const { &Map::new() }),
            _ => Err(self.wrong(position, "a map")),
        }
    }
}
