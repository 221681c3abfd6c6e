//! The `filter` parameter: a condition on a record's JSON, such as `Meta.team == "red"`.

mod parse;

use regex::Regex;
use serde_json::Value;

type Selector = Vec<String>;

pub(crate) enum Filter {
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

pub(crate) enum Test {
    Equals(String),
    Contains(String),
    Matches(Regex),
    IsEmpty,
    IsNil,
}

/// The work that a filter may still do on one list. Loops within loops could take hours.
pub(crate) struct Budget(usize);

impl Budget {
    const AT_FIRST: usize = 1_000_000;
    const FOR_A_RECORD: usize = 1000;

    pub(crate) fn new() -> Self {
        Self(Self::AT_FIRST)
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.checked_sub(steps).ok_or_else(|| {
            format!(
                "it is limited to {} steps and {} more for each record",
                Self::AT_FIRST,
                Self::FOR_A_RECORD
            )
        })?;
        Ok(())
    }
}

/// The names that `any` and `all` have bound, innermost last.
type Bound<'a> = [(&'a str, &'a Value)];

impl Filter {
    pub(crate) fn holds(&self, record: &Value, budget: &mut Budget) -> Result<bool, String> {
        budget.0 += Budget::FOR_A_RECORD;
        self.holds_with(record, &[], budget)
    }

    /// Whether any selector begins with a name for which `is_it` holds.
    pub(crate) fn reads(&self, is_it: &dyn Fn(&str) -> bool) -> bool {
        let begins = |selector: &Selector| selector.first().is_none_or(|name| is_it(name));
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().any(|part| part.reads(is_it)),
            Self::Not(inner) => inner.reads(is_it),
            Self::Test(selector, _) => begins(selector),
            Self::Each { of, body, .. } => begins(of) || body.reads(is_it),
        }
    }

    fn holds_with(
        &self,
        record: &Value,
        bound: &Bound<'_>,
        budget: &mut Budget,
    ) -> Result<bool, String> {
        let mut holds = |part: &Self| part.holds_with(record, bound, budget);
        match self {
            Self::Any(parts) => combine(false, parts.iter().map(holds)),
            Self::All(parts) => combine(true, parts.iter().map(holds)),
            Self::Not(inner) => holds(inner).map(|holds| !holds),
            Self::Test(selector, test) => {
                let value = select(selector, record, bound)?;
                budget.spend(selector.len() + test.steps(value))?;
                Ok(test.holds(value))
            }
            Self::Each { all, of, key, value, body } => {
                budget.spend(of.len())?;
                let found = select(of, record, bound)?;
                let items = found.as_array().into_iter().flatten().enumerate();
                let fields = found.as_object().into_iter().flatten();
                let entries = items
                    .map(|(position, item)| (Value::from(position), item))
                    .chain(fields.map(|(name, item)| (name.as_str().into(), item)));
                let verdicts = entries.map(|(name, item)| {
                    let mut bound = bound.to_vec();
                    match key {
                        Some(key) => bound.extend([(&**key, &name), (&**value, item)]),
                        // A single name stands for a list's item, but for a map's key.
                        None => bound.push((value, if name.is_string() { &name } else { item })),
                    }
                    body.holds_with(record, &bound, budget)
                });
                combine(*all, verdicts)
            }
        }
    }
}

/// Whether `all` of the verdicts hold, or else any. It looks no further than it must.
fn combine(
    all: bool,
    mut verdicts: impl Iterator<Item = Result<bool, String>>,
) -> Result<bool, String> {
    verdicts.find(|verdict| *verdict != Ok(all)).unwrap_or(Ok(all))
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
    fn steps(&self, value: &Value) -> usize {
        match (self, value) {
            (Self::Contains(_), Value::Array(items)) => items.len(),
            (Self::Contains(_) | Self::Matches(_), Value::String(own)) => own.len() / 64,
            _ => 0,
        }
    }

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
