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

use super::limits::{DEEPEST, Limits, VALUE_BYTES};
use super::scope::{Map, Scope, bytes_from};

const FEW_ARGUMENTS: usize = 4;

type Outcome = Result<Value, String>;
type Entry = (&'static str, fn(&Call<'_>) -> Outcome);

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
    /// Calls `function` within the limits.
    pub(super) fn run(&self, name: &str, function: fn(&Call<'_>) -> Outcome) -> Outcome {
        let bounded = || {
            // One large value, given over and over, could be copied as often.
            if self.args.len() > FEW_ARGUMENTS {
                self.limits().measure(self.args)?;
            }
            self.limits().bounded(function(self)?)
        };
        let value = match name.starts_with('_') {
            true => function(self)?,
            false => bounded().map_err(|problem| format!("{name}: {problem}"))?,
        };
        self.scope.state().held.add(&value, self.limits()).map(|()| value)
    }

    fn limits(&self) -> Limits {
        self.scope.limits
    }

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

    fn bytes(&self, position: usize) -> Result<Vec<u8>, String> {
        self.text(position).map(bytes_from)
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
