//! What an expression evaluates to, and HCL's conversions between its simple types.

mod constraint;
mod number;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

pub(crate) use constraint::Type;
pub(crate) use number::Number;

use crate::limits::Size;
use crate::problem::Problem;

pub(crate) type Text = Rc<str>;
pub(crate) type Fields = BTreeMap<Text, Value>;

/// Copies share their content.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    Bool(bool),
    Number(Number),
    Text(Text),
    /// Items of any types.
    Tuple(Shared<Vec<Value>>),
    /// Items of one type.
    List(Shared<Vec<Value>>),
    /// Items of one type, sorted and distinct.
    Set(Shared<Vec<Value>>),
    /// Fields of any types.
    Object(Shared<Fields>),
    /// Fields of one type.
    Map(Shared<Fields>),
    Null,
}

/// A collection that knows its size, which sharing can make far larger than its memory.
#[derive(Debug)]
pub(crate) struct Shared<T>(Rc<(T, Size, usize)>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T: Ord> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        T::cmp(self, other)
    }
}

impl<T: Ord> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        T::eq(self, other)
    }
}

impl<T: Ord> Eq for Shared<T> {}

fn measure<'a>(items: impl Iterator<Item = &'a Value>) -> (Size, usize) {
    items.fold((Size::values(1), 1), |(size, depth), item| {
        (size.plus(item.size()), depth.max(item.depth() + 1))
    })
}

impl From<Vec<Value>> for Shared<Vec<Value>> {
    fn from(items: Vec<Value>) -> Self {
        let (size, depth) = measure(items.iter());
        Self(Rc::new((items, size, depth)))
    }
}

impl From<Fields> for Shared<Fields> {
    fn from(fields: Fields) -> Self {
        let (size, depth) = measure(fields.values());
        // A tree's node is large however few fields it holds.
        let own = Size::bytes(fields.keys().map(|key| key.len()).sum::<usize>() + OBJECT_BYTES);
        Self(Rc::new((fields, size.plus(own), depth)))
    }
}

/// What an object or a block counts for against the limit on bytes.
pub(crate) const OBJECT_BYTES: usize = 256;

impl Value {
    pub(crate) fn tuple(items: impl IntoIterator<Item = Self>) -> Self {
        Self::Tuple(Vec::from_iter(items).into())
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Vec::from_iter(items).into())
    }

    pub(crate) fn set(items: impl IntoIterator<Item = Self>) -> Self {
        let mut items = Vec::from_iter(items);
        items.sort();
        items.dedup();
        Self::Set(items.into())
    }

    pub(crate) fn object(fields: impl IntoIterator<Item = (Text, Self)>) -> Self {
        Self::Object(Fields::from_iter(fields).into())
    }

    pub(crate) fn size(&self) -> Size {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => items.0.1,
            Self::Object(fields) | Self::Map(fields) => fields.0.1,
            Self::Text(text) => Size { values: 1, bytes: text.len() },
            _ => Size::values(1),
        }
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => items.0.2,
            Self::Object(fields) | Self::Map(fields) => fields.0.2,
            _ => 0,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The complaint that it is not `expected`.
    pub(crate) fn is_not(&self, expected: &str) -> Problem {
        let found = match self {
            Self::Null => "null".into(),
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) => format!("{:?}", &text[..text.floor_char_boundary(60)]),
            Self::Tuple(_) | Self::List(_) => "a list".into(),
            Self::Set(_) => "a set".into(),
            Self::Object(_) => "an object".into(),
            Self::Map(_) => "a map".into(),
        };
        let problem = Problem::new(format!("expected {expected}, found {found}"));
        match self {
            Self::Text(text) if text.starts_with("${") => {
                problem.help("a name that starts with neither `var` nor `local` stays text until the task starts")
            }
            _ => problem,
        }
    }

    pub(crate) fn text(&self) -> Result<Text, Problem> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Number(number) => Ok(number.to_string().into()),
            Self::Bool(flag) => Ok(flag.to_string().into()),
            _ => Err(self.is_not("a string")),
        }
    }

    pub(crate) fn number(&self) -> Result<Number, Problem> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) if text.len() <= 1024 => Number::parse(text),
            _ => None,
        }
        .ok_or_else(|| self.is_not("a number"))
    }

    pub(crate) fn whole(&self) -> Result<i64, Problem> {
        self.number()?.to_i64().ok_or_else(|| self.is_not("a whole number"))
    }

    pub(crate) fn count(&self) -> Result<usize, Problem> {
        usize::try_from(self.whole()?).map_err(|_| self.is_not("0 or more"))
    }

    /// A duration such as `"1m30s"`, which may be negative, in nanoseconds.
    pub(crate) fn nanos(&self) -> Result<i64, Problem> {
        let refusal = || {
            self.is_not("a duration")
                .help("a duration needs a unit: ns, us, ms, s, m or h, as in \"30s\"")
        };
        let text = self.text().map_err(|_| refusal())?;
        let (sign, size) = text.strip_prefix('-').map_or((1, &*text), |size| (-1, size));
        Ok(sign * size.parse::<drover_model::Period>().map_err(|_| refusal())?.as_nanos() as i64)
    }

    pub(crate) fn flag(&self) -> Result<bool, Problem> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Text(text) if matches!(&**text, "true" | "1") => Ok(true),
            Self::Text(text) if matches!(&**text, "false" | "0") => Ok(false),
            _ => Err(self.is_not("true or false")),
        }
    }

    pub(crate) fn as_items(&self) -> Option<&[Self]> {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn as_fields(&self) -> Option<&Fields> {
        match self {
            Self::Object(fields) | Self::Map(fields) => Some(fields),
            _ => None,
        }
    }

    pub(crate) fn items(&self) -> Result<&[Self], Problem> {
        self.as_items().ok_or_else(|| self.is_not("a list"))
    }

    pub(crate) fn fields(&self) -> Result<&Fields, Problem> {
        self.as_fields().ok_or_else(|| self.is_not("a map"))
    }

    /// The keys and values that `for` and `dynamic` go through.
    pub(crate) fn entries(&self) -> Result<Box<dyn Iterator<Item = (Self, Self)> + '_>, Problem> {
        Ok(match self {
            Self::Set(items) => Box::new(items.iter().map(|item| (item.clone(), item.clone()))),
            Self::Tuple(items) | Self::List(items) => {
                Box::new((0_i64..).map(Self::from).zip(items.iter().cloned()))
            }
            Self::Object(fields) | Self::Map(fields) => {
                Box::new(fields.iter().map(|(key, value)| (Self::Text(key.clone()), value.clone())))
            }
            _ => return Err(self.is_not("a list or a map")),
        })
    }

    /// `self[key]`.
    pub(crate) fn index(&self, key: &Self) -> Result<Self, Problem> {
        match self {
            Self::Tuple(items) | Self::List(items) => {
                let position = key.count()?;
                let missing = || {
                    Problem::new(format!(
                        "there is no item {position} in a list of {}",
                        items.len()
                    ))
                };
                items.get(position).cloned().ok_or_else(missing)
            }
            Self::Object(_) | Self::Map(_) => self.field(&key.text()?),
            _ => Err(self.is_not("a list or a map")),
        }
    }

    /// `self.name`.
    pub(crate) fn field(&self, name: &str) -> Result<Self, Problem> {
        let fields = self.fields()?;
        let missing = || {
            Problem::new(format!("there is no key `{name:.80}`"))
                .suggest(name, fields.keys().map(|key| &**key))
        };
        fields.get(name).cloned().ok_or_else(missing)
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.to_json(),
            Self::Text(text) => (**text).into(),
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => {
                items.iter().map(Self::to_json).collect()
            }
            Self::Object(fields) | Self::Map(fields) => {
                fields.iter().map(|(key, value)| (&**key, value.to_json())).collect()
            }
        }
    }

    pub(crate) fn from_json(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => {
                Number::parse(&number.to_string()).map_or(Self::Null, Self::Number)
            }
            Json::String(text) => text.into(),
            Json::Array(items) => Self::tuple(items.into_iter().map(Self::from_json)),
            Json::Object(fields) => Self::object(
                fields.into_iter().map(|(key, value)| (key.into(), Self::from_json(value))),
            ),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(whole: i64) -> Self {
        Self::Number(whole.into())
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}
