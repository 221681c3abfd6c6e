//! The `filter` parameter: a condition on a record's JSON, such as `Meta.team == "red"`.

mod parse;

use regex::Regex;
use serde_json::Value;

type Selector = Vec<String>;

pub(super) enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Test(Selector, Test),
    /// `any` or `all` of a list's or a map's entries, under names for the key and the value.
    Each {
        all: bool,
        of: Selector,
        key: Option<String>,
        value: String,
        body: Box<Filter>,
    },
}

pub(super) enum Test {
    Equals(String),
    Contains(String),
    Matches(Regex),
    IsEmpty,
    IsNil,
}

/// The names that `any` and `all` have bound, innermost last.
type Bound<'a> = [(&'a str, &'a Value)];

impl Filter {
    pub(super) fn holds(&self, record: &Value) -> Result<bool, String> {
        self.holds_with(record, &[])
    }

    fn holds_with(&self, record: &Value, bound: &Bound<'_>) -> Result<bool, String> {
        match self {
            Self::Any(parts) => is_any(parts.iter().map(|part| part.holds_with(record, bound))),
            Self::All(parts) => {
                is_any(parts.iter().map(|part| part.holds_with(record, bound).map(|holds| !holds)))
                    .map(|fails| !fails)
            }
            Self::Not(inner) => inner.holds_with(record, bound).map(|holds| !holds),
            Self::Test(selector, test) => Ok(test.holds(select(selector, record, bound)?)),
            Self::Each { all, of, key, value, body } => {
                let entries: Vec<(Value, &Value)> = match select(of, record, bound)? {
                    Value::Array(items) => items
                        .iter()
                        .enumerate()
                        .map(|(position, item)| (position.into(), item))
                        .collect(),
                    Value::Object(fields) => {
                        fields.iter().map(|(name, item)| (name.as_str().into(), item)).collect()
                    }
                    _ => Vec::new(),
                };
                let decides = |(name, item): &(Value, &Value)| {
                    // A single name stands for a list's item, but for a map's key.
                    let own = key.as_deref().map_or(
                        vec![(value.as_str(), if name.is_string() { name } else { item })],
                        |key| vec![(key, name), (value, item)],
                    );
                    body.holds_with(record, &[bound, &own].concat()).map(|holds| holds != *all)
                };
                is_any(entries.iter().map(decides)).map(|is_decided| is_decided != *all)
            }
        }
    }
}

fn is_any(mut verdicts: impl Iterator<Item = Result<bool, String>>) -> Result<bool, String> {
    verdicts.find(|verdict| *verdict != Ok(false)).unwrap_or(Ok(false))
}

/// A field that records lack is a mistake; a key that one map lacks is not.
fn select<'a>(
    selector: &Selector,
    record: &'a Value,
    bound: &Bound<'a>,
) -> Result<&'a Value, String> {
    let Some((first, rest)) = selector.split_first() else { return Ok(record) };
    let start = bound
        .iter()
        .rfind(|(name, _)| name == first)
        .map(|(_, value)| *value)
        .or(record.get(first))
        .ok_or_else(|| {
            let known =
                record.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
            let hint =
                drover_model::nearest(first, known).map(|near| format!("; did you mean {near}?"));
            format!("there is no field {first}{}", hint.unwrap_or_default())
        })?;
    Ok(rest.iter().fold(start, |value, step| {
        step.parse::<usize>().ok().and_then(|position| value.get(position)).unwrap_or(&value[step])
    }))
}

fn equals(value: &Value, text: &str) -> bool {
    match value {
        Value::String(own) => own == text,
        Value::Number(own) => {
            own.to_string() == text || (own.is_f64() && own.as_f64() == text.parse().ok())
        }
        Value::Bool(own) => text.parse() == Ok(*own),
        _ => false,
    }
}

impl Test {
    fn holds(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Equals(text), _) => equals(value, text),
            (Self::Contains(text), Value::String(own)) => own.contains(text),
            (Self::Contains(text), Value::Array(items)) => {
                items.iter().any(|item| equals(item, text))
            }
            (Self::Contains(text), Value::Object(fields)) => fields.contains_key(text),
            (Self::Matches(pattern), Value::String(own)) => pattern.is_match(own),
            (Self::IsEmpty | Self::IsNil, Value::Null) => true,
            (Self::IsEmpty, Value::String(own)) => own.is_empty(),
            (Self::IsEmpty, Value::Array(items)) => items.is_empty(),
            (Self::IsEmpty, Value::Object(fields)) => fields.is_empty(),
            _ => false,
        }
    }
}
