//! The functions and methods that templates can call.

mod built_in;
mod collections;
mod encoding;
mod maths;
mod methods;
mod queries;
mod scratch;
mod shapes;
mod sprig;
mod text;
mod variables;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::LazyLock;

use super::go::strings::bytes_from;
use super::go::{Map, Type, Value};
use super::limits::Limits;
use super::program::Program;
use super::scope::Scope;

pub(super) type Outcome = Result<Value, String>;
/// A name, how many arguments it takes, and what it does.
pub(super) type Entry = (&'static str, RangeInclusive<usize>, fn(&Call<'_>) -> Outcome);
pub(super) type Table = HashMap<&'static str, &'static Entry>;

const MANY: usize = usize::MAX;
const FEW_ARGUMENTS: usize = 4;

/// Functions of Nomad's that are not here, each with the reason.
pub(super) const LEFT_OUT: [(&str, &str); 1] =
    [("plugin", "it would run a program with the agent's rights; use a prestart task")];

/// The functions that look no further into an argument than its first level.
#[rustfmt::skip]
const SHALLOW: [&str; 9] = [
    "index", "len", "sprig_get", "sprig_hasKey", "sprig_set", "sprig_unset",
    "template.Scratch.Set", "template.Scratch.SetX", "template.Scratch.MapSet",
];

/// The functions of a job's templates.
pub(super) static ALL: LazyLock<Table> = LazyLock::new(|| {
    let own = [
        collections::FUNCTIONS,
        encoding::FUNCTIONS,
        maths::FUNCTIONS,
        queries::FUNCTIONS,
        scratch::FUNCTIONS,
        text::FUNCTIONS,
        variables::FUNCTIONS,
    ];
    let mut all = with_built_ins(own.into_iter().chain(sprig::FUNCTIONS).flatten());
    all.extend(sprig::ALIASES.iter().map(|(alias, name)| (*alias, all[name])).collect::<Table>());
    all
});

/// A table of `entries` and Go's own functions.
pub(super) fn with_built_ins(entries: impl IntoIterator<Item = &'static Entry>) -> Table {
    built_in::FUNCTIONS.iter().chain(entries).map(|entry| (entry.0, entry)).collect()
}

pub(super) fn is_built_in(function: &str) -> bool {
    built_in::FUNCTIONS.iter().any(|(name, ..)| *name == function)
}

/// The method `name` of `receiver`, if it has one.
pub(super) fn method(receiver: &Value, name: &str) -> Option<&'static Entry> {
    static METHODS: LazyLock<Table> = LazyLock::new(|| {
        let all = [methods::METHODS, scratch::METHODS, sprig::METHODS, variables::METHODS];
        all.into_iter().flatten().map(|entry| (entry.0, entry)).collect()
    });
    if matches!(receiver, Value::Map(map) if !matches!(map.kind, Type::Named(..))) {
        return None;
    }
    let kind = receiver.type_name();
    let own = METHODS.get(format!("{}.{name}", kind.trim_start_matches('*')).as_str());
    let is_printer = || name == "String" && receiver.own_text().is_some();
    own.or_else(|| METHODS.get(name).filter(|_| is_printer())).copied()
}

pub(super) struct Call<'a> {
    pub(super) args: &'a [Value],
    /// What a method is called on.
    pub(super) receiver: &'a Value,
    pub(super) scope: &'a Scope,
    pub(super) program: &'a Program,
}

impl Call<'_> {
    /// Makes the call within the limits.
    pub(super) fn run(&self, (name, counts, function): &Entry) -> Outcome {
        let checked = || {
            let count = self.args.len();
            let least = *counts.start();
            let most = *counts.end();
            if !counts.contains(&count) {
                return Err(match most {
                    MANY => format!("it takes {least} or more arguments, and has {count}"),
                    1 if least == 1 => format!("it takes 1 argument, and has {count}"),
                    _ if least == most => format!("it takes {least} arguments, and has {count}"),
                    _ => format!("it takes {least} to {most} arguments, and has {count}"),
                });
            }
            // One large value, given over and over, could be copied as often.
            if count > FEW_ARGUMENTS {
                self.limits().measure(self.args)?;
            } else if !SHALLOW.contains(name) {
                self.scope.measure_anew(self.args)?;
            }
            let value = function(self)?;
            self.limits().admit(&value).map(|()| value)
        };
        let short = name.rsplit('.').next().unwrap_or(name);
        checked().map_err(|problem| format!("{short}: {problem}"))
    }

    pub(super) fn limits(&self) -> Limits {
        self.scope.limits
    }

    /// One that may be left out is nil.
    pub(super) fn any(&self, position: usize) -> Value {
        self.args.get(position).cloned().unwrap_or(Value::Nil)
    }

    pub(super) fn wrong(&self, position: usize, kind: &str) -> String {
        match self.any(position) {
            Value::Nil => format!("argument {} must be {kind}, and has no value", position + 1),
            other => format!("argument {} must be {kind}, not {}", position + 1, other.type_name()),
        }
    }

    pub(super) fn text(&self, position: usize) -> Result<&str, String> {
        self.args.get(position).and_then(as_text).ok_or_else(|| self.wrong(position, "a string"))
    }

    fn bytes(&self, position: usize) -> Result<Vec<u8>, String> {
        self.text(position).map(bytes_from)
    }

    fn texts(&self) -> Result<Vec<&str>, String> {
        (0..self.args.len()).map(|position| self.text(position)).collect()
    }

    fn flag(&self, position: usize) -> Result<bool, String> {
        match self.any(position) {
            Value::Bool(flag) => Ok(flag),
            _ => Err(self.wrong(position, "true or false")),
        }
    }

    pub(super) fn int(&self, position: usize) -> Result<i64, String> {
        match as_number(&self.any(position)) {
            Some(Value::Int(number, _)) => Some(number),
            Some(Value::Uint(number)) => number.try_into().ok(),
            Some(Value::Float(number)) => Some(number as i64).filter(|_| number.fract() == 0.0),
            _ => None,
        }
        .ok_or_else(|| self.wrong(position, "a whole number"))
    }

    pub(super) fn count(&self, position: usize) -> Result<usize, String> {
        let negative = |_| format!("argument {} cannot be negative", position + 1);
        self.int(position)?.try_into().map_err(negative)
    }

    pub(super) fn list(&self, position: usize) -> Result<&[Value], String> {
        match self.args.get(position) {
            Some(Value::List(list)) => Ok(&list.items),
            Some(Value::Nil) => Ok(&[]),
            _ => Err(self.wrong(position, "a list")),
        }
    }

    fn map(&self, position: usize) -> Result<Rc<Map>, String> {
        match self.any(position) {
            Value::Map(map) => Ok(map),
            Value::Nil => Ok(Rc::new(Map::new(Type::MAP, []))),
            _ => Err(self.wrong(position, "a map")),
        }
    }

    /// A field of the receiver.
    fn own(&self, field: &str) -> Value {
        let found = self.receiver.as_record().and_then(|record| record.field(field));
        found.cloned().unwrap_or(Value::Nil)
    }
}

/// A variable's item serves as its text, which Go would refuse.
fn as_text(value: &Value) -> Option<&str> {
    let item = value.as_record().filter(|record| record.shape.name == variables::ITEM.name);
    value.as_str().or(item.map(|item| item.text("Value")))
}

/// One of Vault's numbers serves as a number, which Go would refuse.
fn as_number(value: &Value) -> Option<Value> {
    match value {
        Value::Int(..) | Value::Uint(_) | Value::Float(_) => Some(value.clone()),
        Value::Number(digits) => {
            digits.parse().map(Value::int64).or_else(|_| digits.parse().map(Value::Float)).ok()
        }
        _ => None,
    }
}

/// The value of an integer of any type.
fn as_whole(value: &Value) -> Option<i128> {
    match value {
        Value::Int(number, _) => Some((*number).into()),
        Value::Uint(number) => Some((*number).into()),
        _ => None,
    }
}

/// The value of a number of any type.
fn as_real(value: &Value) -> Option<f64> {
    match as_number(value)? {
        Value::Float(number) => Some(number),
        other => as_whole(&other).map(|number| number as f64),
    }
}
