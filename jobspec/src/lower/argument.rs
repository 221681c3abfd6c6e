//! The value of one argument, converted to its kind.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, ObjectKey};
use hcl::edit::structure::Attribute;
use serde_json::Value as Json;

use super::{Lowering, Part};
use crate::limits::Size;
use crate::problem::{Problem, Span, span_of};
use crate::table::{Field, Kind, Unset};
use crate::value::Value;

/// A number of nanoseconds below this was surely meant as seconds or milliseconds.
const LEAST_DELIBERATE_NANOS: i64 = 10_000_000;

impl<'a> Lowering<'a> {
    pub(super) fn argument(&mut self, field: &Field, line: &'a Attribute) -> Result<Part, Problem> {
        let value = self.emitted(line)?;
        let span = span_of(&line.value);
        match (field.kind, &value) {
            (Kind::Dropped(remedy), _) => {
                self.warnings.push(
                    Problem::new(format!("`{}` has no effect", field.name))
                        .at(span_of(line))
                        .help(remedy),
                );
            }
            (Kind::Duration, Value::Number(number))
                if (1..LEAST_DELIBERATE_NANOS).contains(&number.to_i64().unwrap_or(0)) =>
            {
                let problem =
                    Problem::new(format!("`{} = {number}` means {number} nanoseconds", field.name));
                self.warnings.push(
                    problem
                        .at(span.clone())
                        .help(format!("a duration needs a unit, as in \"{number}s\"")),
                );
            }
            _ => {}
        }
        let nullable = matches!(field.unset, Unset::Absent | Unset::Is(_))
            && !matches!(field.kind, Kind::Duration);
        let json = match field.kind {
            _ if nullable && value.is_null() => Ok(Json::Null),
            Kind::Counts => return counts(field, &value, &line.value),
            kind => convert(kind, &value),
        };
        Ok(located(
            json.map_err(|problem| problem.about(format_args!("`{}`", field.name)).at(span))?,
            &line.value,
        ))
    }

    /// The value of `line`, paid for as a part of the job.
    pub(super) fn emitted(&mut self, line: &'a Attribute) -> Result<Value, Problem> {
        let budget = self.evaluator.budget;
        self.evaluator.eval_as(&line.value, |value| {
            budget.emit(value.size().plus(Size::bytes(line.key.len()))).map(|()| value.clone())
        })
    }
}

pub(super) fn convert(kind: Kind, value: &Value) -> Result<Json, Problem> {
    match kind {
        Kind::Text => Ok((*value.text()?).into()),
        Kind::Flag => value.flag().map(Json::from),
        Kind::Whole => value.whole().map(Json::from),
        Kind::Number => value.number().map(|number| number.to_json()),
        Kind::Duration if matches!(value, Value::Number(_)) => value.whole().map(Json::from),
        Kind::Duration => value.nanos().map(Json::from),
        Kind::Texts => value.items()?.iter().map(|item| convert(Kind::Text, item)).collect(),
        Kind::Wholes => value.items()?.iter().map(|item| convert(Kind::Whole, item)).collect(),
        Kind::Map | Kind::LabelsOrMap => value
            .fields()?
            .iter()
            .map(|(key, item)| Ok((&**key, convert(Kind::Text, item)?)))
            .collect(),
        Kind::Dropped(_) => Ok(Json::Null),
        _ => Ok(value.to_json()),
    }
}

/// A map of whole numbers. Each has its own place, if the map is written out.
fn counts(field: &Field, value: &Value, written: &Expression) -> Result<Part, Problem> {
    let whole_map = span_of(written);
    let entries = written.as_object().into_iter().flat_map(|object| object.iter());
    let places: BTreeMap<&str, Span> = entries
        .filter_map(|(key, value)| {
            let name = match key {
                ObjectKey::Ident(name) => name.as_str(),
                ObjectKey::Expression(name) => name.as_str()?,
            };
            Some((name, span_of(value.expr())))
        })
        .collect();
    let fields = value
        .fields()
        .map_err(|problem| problem.about(format_args!("`{}`", field.name)).at(whole_map.clone()))?;
    let mut part = Part::object(whole_map.clone());
    for (name, count) in fields.iter() {
        let span = places.get(&**name).unwrap_or(&whole_map);
        let count = count
            .whole()
            .map_err(|problem| problem.about(format_args!("`{name}`")).at(span.clone()))?;
        part.set(name.to_string(), Part::new(count, span.clone()));
    }
    Ok(part)
}

/// `json` with the place of `written` and, if that is a list, of its items.
pub(super) fn located(json: Json, written: &Expression) -> Part {
    let items = written
        .as_array()
        .filter(|items| json.as_array().is_some_and(|all| all.len() == items.len()));
    Part::new(json, span_of(written))
        .with_items(items.into_iter().flat_map(|items| items.iter().map(span_of)))
}
