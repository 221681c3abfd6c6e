//! Types, as a `variable` declares them, and the conversion of a value to one.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, ObjectKey};

use super::{Fields, Text, Value};
use crate::problem::{Problem, span_of};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Any,
    Bool,
    Number,
    Text,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<Text, Type>),
}

impl Type {
    /// Reads a type such as `list(string)`. Nomad takes `any` in `convert` but not in a variable.
    pub(crate) fn parse(written: &Expression, allow_any: bool) -> Result<Self, Problem> {
        let inner = |written| Self::parse(written, allow_any);
        let invalid = || {
            Problem::new("this is not a type").at(span_of(written)).help(
                "use string, number, bool, list(...), set(...), map(...), tuple([...]) or object({...}), without quotes",
            )
        };
        let call = match written {
            Expression::Variable(name) => {
                return match name.as_str() {
                    "string" => Ok(Self::Text),
                    "number" => Ok(Self::Number),
                    "bool" => Ok(Self::Bool),
                    "any" if allow_any => Ok(Self::Any),
                    "any" => Err(invalid()
                        .help("a variable needs an exact type; leave `type` out to take any")),
                    _ => Err(invalid()),
                };
            }
            Expression::FuncCall(call) if call.args.len() == 1 => call,
            _ => return Err(invalid()),
        };
        match (call.name.name.as_str(), call.args.get(0).ok_or_else(invalid)?) {
            ("list", item) => Ok(Self::List(inner(item)?.into())),
            ("set", item) => Ok(Self::Set(inner(item)?.into())),
            ("map", item) => Ok(Self::Map(inner(item)?.into())),
            ("tuple", Expression::Array(items)) => {
                items.iter().map(inner).collect::<Result<_, _>>().map(Self::Tuple)
            }
            ("object", Expression::Object(fields)) => {
                let field = |key: &ObjectKey| {
                    key.as_ident().map(|name| Text::from(name.as_str())).ok_or_else(invalid)
                };
                let fields =
                    fields.iter().map(|(key, value)| Ok((field(key)?, inner(value.expr())?)));
                fields.collect::<Result<_, _>>().map(Self::Object)
            }
            // An object with many keys reaches here as a list of keys and values.
            ("object", Expression::Array(flat)) if flat.len() % 2 == 0 && !flat.is_empty() => {
                let field = |key: &Expression| {
                    key.as_variable().map(|name| Text::from(name.as_str())).ok_or_else(invalid)
                };
                let fields = flat.iter().step_by(2).zip(flat.iter().skip(1).step_by(2));
                fields
                    .map(|(key, value)| Ok((field(key)?, inner(value)?)))
                    .collect::<Result<_, _>>()
                    .map(Self::Object)
            }
            _ => Err(invalid()),
        }
    }

    pub(crate) fn of(value: &Value) -> Self {
        let first = |item: Option<&Value>| Box::new(item.map_or(Self::Any, Self::of));
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::Text(_) => Self::Text,
            Value::List(items) => Self::List(first(items.first())),
            Value::Set(items) => Self::Set(first(items.first())),
            Value::Map(fields) => Self::Map(first(fields.values().next())),
            Value::Tuple(items) => Self::Tuple(items.iter().map(Self::of).collect()),
            Value::Object(fields) => Self::Object(
                fields.iter().map(|(key, value)| (key.clone(), Self::of(value))).collect(),
            ),
        }
    }

    /// The type that all of `values` convert to.
    pub(crate) fn common<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Self, Problem> {
        Self::unify_all(values.into_iter().map(Self::of))
            .ok_or_else(|| Problem::new("the values have no type in common"))
    }

    fn unify_all(types: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut types: Vec<_> = types.into_iter().collect();
        // A number and a bool agree only by way of a string, so strings go first.
        types.sort_by_key(|found| *found != Self::Text);
        types.into_iter().try_fold(Self::Any, Self::unify)
    }

    fn unify(self, other: Self) -> Option<Self> {
        use Type::*;
        Some(match (self, other) {
            (Any, only) | (only, Any) => only,
            (left, right) if left == right => left,
            (Text, Number | Bool) | (Number | Bool, Text) => Text,
            (Tuple(left), Tuple(right)) if left.len() == right.len() => Tuple(
                left.into_iter()
                    .zip(right)
                    .map(|(left, right)| left.unify(right))
                    .collect::<Option<_>>()?,
            ),
            (Object(left), Object(right)) if left.keys().eq(right.keys()) => {
                let pairs = left.into_iter().zip(right.into_values());
                Object(
                    pairs
                        .map(|((key, left), right)| Some((key, left.unify(right)?)))
                        .collect::<Option<_>>()?,
                )
            }
            (Set(left), right @ (Set(_) | Tuple(_))) | (right @ Tuple(_), Set(left)) => {
                Set(Set(left).unify_parts(right)?)
            }
            (left @ (List(_) | Set(_) | Tuple(_)), right @ (List(_) | Set(_) | Tuple(_))) => {
                List(left.unify_parts(right)?)
            }
            (left @ (Map(_) | Object(_)), right @ (Map(_) | Object(_))) => {
                Map(left.unify_parts(right)?)
            }
            _ => return None,
        })
    }

    fn unify_parts(self, other: Self) -> Option<Box<Self>> {
        let parts = |whole| match whole {
            Self::List(item) | Self::Set(item) | Self::Map(item) => vec![*item],
            Self::Tuple(items) => items,
            Self::Object(fields) => fields.into_values().collect(),
            _ => Vec::new(),
        };
        Self::unify_all(parts(self).into_iter().chain(parts(other))).map(Box::new)
    }

    pub(crate) fn convert(&self, value: &Value) -> Result<Value, Problem> {
        Ok(match self {
            _ if value.is_null() => Value::Null,
            Self::Any => value.clone(),
            Self::Bool => value.flag()?.into(),
            Self::Number => value.number()?.into(),
            Self::Text => Value::Text(value.text()?),
            Self::List(item) => Value::list(item.convert_each(value.items()?.iter())?),
            Self::Set(item) => Value::set(item.convert_each(value.items()?.iter())?),
            Self::Map(item) => {
                let fields = value.fields()?;
                Value::Map(
                    Fields::from_iter(
                        fields.keys().cloned().zip(item.convert_each(fields.values())?),
                    )
                    .into(),
                )
            }
            Self::Tuple(types) => {
                let items = value.items()?;
                if items.len() != types.len() {
                    return Err(Problem::new(format!(
                        "expected {} items, found {}",
                        types.len(),
                        items.len()
                    )));
                }
                Value::tuple(
                    types
                        .iter()
                        .zip(items)
                        .map(|(wanted, item)| wanted.convert(item))
                        .collect::<Result<Vec<_>, _>>()?,
                )
            }
            Self::Object(types) => {
                value.fields()?;
                let field = |(key, wanted): (&Text, &Self)| {
                    let converted = wanted.convert(&value.field(key)?);
                    Ok((
                        key.clone(),
                        converted.map_err(|problem| problem.about(format_args!("`{key}`")))?,
                    ))
                };
                Value::object(types.iter().map(field).collect::<Result<Vec<_>, Problem>>()?)
            }
        })
    }

    /// Converts the items of a collection; `Any` stands for the type that they have in common.
    pub(crate) fn convert_each<'a>(
        &self,
        items: impl Iterator<Item = &'a Value> + Clone,
    ) -> Result<Vec<Value>, Problem> {
        let common = (*self == Self::Any).then(|| Self::common(items.clone())).transpose()?;
        items.map(|item| common.as_ref().unwrap_or(self).convert(item)).collect()
    }
}
