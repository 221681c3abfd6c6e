//! Go's types, and how JSON becomes a value of one.

use serde_json::Value as Json;

use super::{Key, Map, Record, Value, time};

#[derive(Clone, Copy)]
pub(crate) enum Type {
    /// `interface{}`, in which JSON's numbers become floats.
    Any,
    /// `interface{}`, in which JSON's numbers become `json.Number`.
    Exact,
    Bool,
    /// A signed integer with this name.
    Int(&'static str),
    Uint,
    Text,
    Time,
    TimePointer,
    List(&'static Type),
    /// Its keys and its values.
    Map(&'static Type, &'static Type),
    /// A list or a map with a name of its own.
    Named(&'static str, &'static Type),
    Struct(&'static Shape),
    Pointer(&'static Shape),
}

static TIME: Shape = Shape::new("time.Time", &[]);

/// The type of a struct.
pub(crate) struct Shape {
    pub(crate) name: &'static str,
    pub(crate) fields: &'static [(&'static str, Type)],
    /// Its method `String`, by which it is printed.
    pub(crate) text: Option<fn(&Record) -> String>,
    pub(crate) json: AsJson,
}

/// How a struct is written in JSON.
pub(crate) enum AsJson {
    Fields,
    /// As the string that it prints as.
    Text,
    /// As what this makes of each field's name and value, in that order. `None` leaves it out.
    Changed(fn(&'static str, &Value) -> Option<(&'static str, Value)>),
    /// As these names, each with the field that gives its value. A duration is written as its text.
    Listed(&'static [(&'static str, &'static str)]),
}

impl Shape {
    pub(crate) const fn new(name: &'static str, fields: &'static [(&'static str, Type)]) -> Self {
        Self { name, fields, text: None, json: AsJson::Fields }
    }

    /// A field that `json` lacks has its type's zero value.
    pub(crate) fn read(&'static self, json: &Json) -> std::rc::Rc<Record> {
        Record::new(self, self.fields.iter().map(|(name, kind)| kind.read(&json[name])).collect())
    }
}

impl Type {
    pub(crate) const INT: Self = Self::Int("int");
    pub(crate) const LIST: Self = Self::List(&Self::Any);
    pub(crate) const TEXTS: Self = Self::List(&Self::Text);
    pub(crate) const MAP: Self = Self::Map(&Self::Text, &Self::Any);
    pub(crate) const TEXT_MAP: Self = Self::Map(&Self::Text, &Self::Text);

    pub(crate) fn name(self) -> String {
        match self {
            Self::Any | Self::Exact => "interface {}".into(),
            Self::Bool => "bool".into(),
            Self::Int(name) | Self::Named(name, _) => name.into(),
            Self::Uint => "uint64".into(),
            Self::Text => "string".into(),
            Self::Time => TIME.name.into(),
            Self::List(item) => format!("[]{}", item.name()),
            Self::Map(key, item) => format!("map[{}]{}", key.name(), item.name()),
            Self::TimePointer => format!("*{}", TIME.name),
            Self::Struct(shape) => shape.name.into(),
            Self::Pointer(shape) => format!("*{}", shape.name),
        }
    }

    /// The types of the keys and of the items of a map or a list.
    pub(crate) fn parts(self) -> (Self, Self) {
        match self {
            Self::List(item) => (Self::INT, *item),
            Self::Map(key, item) => (*key, *item),
            Self::Named(_, inner) => inner.parts(),
            other => (Self::Text, other),
        }
    }

    pub(crate) fn zero(self) -> Value {
        self.read(&Json::Null)
    }

    /// What does not fit the type gives its zero value.
    pub(crate) fn read(self, json: &Json) -> Value {
        let text = json.as_str().unwrap_or_default();
        match (self, json) {
            (Self::Any | Self::Exact, Json::Null) => Value::Nil,
            (Self::TimePointer, Json::Null) => Value::NilPointer(&TIME),
            (Self::Any, Json::Number(number)) => Value::Float(number.as_f64().unwrap_or_default()),
            (Self::Exact, Json::Number(number)) => Value::number(number.to_string()),
            (Self::Any | Self::Exact, Json::Bool(_)) | (Self::Bool, _) => (*json == true).into(),
            (Self::Any | Self::Exact, Json::String(_)) | (Self::Text, _) => text.into(),
            (Self::Any | Self::Exact, Json::Array(_)) => self.read_items(Self::LIST, json),
            (Self::Any | Self::Exact, Json::Object(_)) => self.read_entries(Self::MAP, json),
            (Self::Int(name), _) => {
                Value::Int(json.as_i64().or_else(|| time::parse_duration(text)).unwrap_or(0), name)
            }
            (Self::Uint, _) => Value::Uint(json.as_u64().unwrap_or(0)),
            (Self::Time | Self::TimePointer, _) => {
                time::parse(time::RFC3339, text).unwrap_or_else(time::zero).into()
            }
            (Self::List(_) | Self::Named(_, Self::List(_)), _) => {
                self.parts().1.read_items(self, json)
            }
            (Self::Map(..) | Self::Named(..), _) => self.parts().1.read_entries(self, json),
            (Self::Struct(shape), _) => Value::Struct(shape.read(json)),
            (Self::Pointer(shape), Json::Null) => Value::NilPointer(shape),
            (Self::Pointer(shape), _) => Value::Pointer(shape.read(json)),
        }
    }

    fn read_items(self, list: Self, json: &Json) -> Value {
        let items = json.as_array().map(|all| all.iter().map(|item| self.read(item)).collect());
        Value::typed_list(list, items)
    }

    fn read_entries(self, map: Self, json: &Json) -> Value {
        let entries = json.as_object().into_iter().flatten();
        let mut map =
            Map::new(map, entries.map(|(key, item)| (Key::from(key.as_str()), self.read(item))));
        map.is_nil = !json.is_object();
        map.into()
    }
}
