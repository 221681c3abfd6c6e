//! A value, with the type that it would have in Go.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use jiff::ZonedDateTime;

use super::memory::{Charge, VALUE_BYTES};
use super::{Shape, Type, time};

#[derive(Clone)]
pub(crate) enum Value {
    /// Also what a map gives for a key that it lacks, unless its values have a type.
    Nil,
    Bool(bool),
    /// With the name of its type, such as `int64` or `time.Duration`.
    Int(i64, &'static str),
    Uint(u64),
    Float(f64),
    Text(Rc<Text>),
    /// A `json.Number`, which is how Vault's numbers come.
    Number(Rc<Text>),
    Time(Rc<ZonedDateTime>),
    List(Rc<List>),
    Map(Rc<Map>),
    Struct(Rc<Record>),
    Pointer(Rc<Record>),
    NilPointer(&'static Shape),
}

pub(crate) struct Text(String, #[expect(dead_code)] Charge);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

pub(crate) struct List {
    pub(crate) kind: Type,
    pub(crate) items: Vec<Value>,
    /// Such a list is empty, but is `null` in JSON.
    pub(crate) is_nil: bool,
    _charge: Charge,
}

/// In the order in which Go prints them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Text(String),
    Int(i64),
    Bool(bool),
}

impl Key {
    pub(crate) fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(flag) => Some(Self::Bool(*flag)),
            Value::Int(number, _) => Some(Self::Int(*number)),
            other => other.as_str().map(Self::from),
        }
    }

    pub(crate) fn value(&self) -> Value {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Int(number) => Value::int(*number),
            Self::Bool(flag) => Value::Bool(*flag),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
        }
    }
}

/// As in Go, all who hold a map see a change to it.
pub(crate) struct Map {
    pub(crate) kind: Type,
    pub(crate) is_nil: bool,
    entries: RefCell<BTreeMap<Key, Value>>,
    charge: Charge,
}

impl Map {
    pub(crate) fn new(kind: Type, entries: impl IntoIterator<Item = (Key, Value)>) -> Self {
        let map = Self { kind, is_nil: false, entries: RefCell::default(), charge: Charge::new(0) };
        entries.into_iter().for_each(|(key, value)| map.insert(key, value));
        map
    }

    pub(crate) fn entries(&self) -> Ref<'_, BTreeMap<Key, Value>> {
        self.entries.borrow()
    }

    /// A copy of the entries, for a caller that may change the map meanwhile.
    pub(crate) fn pairs(&self) -> Vec<(Key, Value)> {
        self.entries().clone().into_iter().collect()
    }

    pub(crate) fn get(&self, key: impl Into<Key>) -> Option<Value> {
        self.entries().get(&key.into()).cloned()
    }

    pub(crate) fn insert(&self, key: Key, value: Value) {
        let bytes = key.bytes() + VALUE_BYTES;
        if self.entries.borrow_mut().insert(key, value).is_none() {
            self.charge.add(bytes);
        }
    }

    pub(crate) fn remove(&self, key: &Key) {
        if self.entries.borrow_mut().remove(key).is_some() {
            self.charge.subtract(key.bytes() + VALUE_BYTES);
        }
    }

    pub(crate) fn clear(&self) {
        self.entries.take();
    }
}

/// The content of a struct.
pub(crate) struct Record {
    pub(crate) shape: &'static Shape,
    /// One for each field of the shape. Any after those are for its methods.
    pub(crate) values: Vec<Value>,
    _charge: Charge,
}

impl Record {
    pub(crate) fn new(shape: &'static Shape, values: Vec<Value>) -> Rc<Self> {
        Rc::new(Self { shape, _charge: Charge::new(values.len() * VALUE_BYTES), values })
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        self.shape.fields.iter().map(|(name, _)| *name).zip(&self.values)
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Value> {
        self.fields().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    /// The field's text, or none.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.field(name).and_then(Value::as_str).unwrap_or_default()
    }
}

impl Value {
    pub(crate) fn int(number: i64) -> Self {
        Self::Int(number, "int")
    }

    pub(crate) fn int64(number: i64) -> Self {
        Self::Int(number, "int64")
    }

    pub(crate) fn number(text: String) -> Self {
        Self::Number(Rc::new(Text(text, Charge::new(0))))
    }

    /// `None` makes Go's nil slice.
    pub(crate) fn typed_list(kind: Type, items: Option<Vec<Self>>) -> Self {
        let is_nil = items.is_none();
        let items = items.unwrap_or_default();
        let _charge = Charge::new(items.len() * VALUE_BYTES);
        Self::List(Rc::new(List { kind, items, is_nil, _charge }))
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::typed_list(Type::LIST, Some(items.into_iter().collect()))
    }

    pub(crate) fn texts<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::typed_list(Type::TEXTS, Some(items.into_iter().map(Into::into).collect()))
    }

    pub(crate) fn typed_map<K: Into<Key>>(
        kind: Type,
        entries: impl IntoIterator<Item = (K, Self)>,
    ) -> Self {
        Map::new(kind, entries.into_iter().map(|(key, value)| (key.into(), value))).into()
    }

    pub(crate) fn map<K: Into<Key>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::typed_map(Type::MAP, entries)
    }

    /// The text of a string of any type.
    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_record(&self) -> Option<&Record> {
        match self {
            Self::Struct(record) | Self::Pointer(record) => Some(record),
            _ => None,
        }
    }

    /// Its items, if it is a list.
    pub(crate) fn items(&self) -> &[Self] {
        if let Self::List(list) = self { &list.items } else { &[] }
    }

    /// What its method `String` gives, if it has one.
    pub(crate) fn own_text(&self) -> Option<String> {
        match self {
            Self::Int(number, kind) => time::text_of_number(*number, kind),
            Self::Number(text) => Some(text.to_string()),
            Self::Time(moment) => Some(time::format(moment, time::PLAIN)),
            Self::Struct(record) | Self::Pointer(record) => Some(record.shape.text?(record)),
            _ => None,
        }
    }

    /// Whether `if` takes it for true.
    pub(crate) fn is_true(&self) -> bool {
        match self {
            Self::Nil | Self::NilPointer(_) => false,
            Self::Bool(flag) => *flag,
            Self::Int(number, _) => *number != 0,
            Self::Uint(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) | Self::Number(text) => !text.is_empty(),
            Self::List(list) => !list.items.is_empty(),
            Self::Map(map) => !map.entries().is_empty(),
            Self::Time(_) | Self::Struct(_) | Self::Pointer(_) => true,
        }
    }

    pub(crate) fn is_nil(&self) -> bool {
        match self {
            Self::List(list) => list.is_nil,
            Self::Map(map) => map.is_nil,
            other => matches!(other, Self::Nil | Self::NilPointer(_)),
        }
    }

    /// Whether something else holds the same list, map or struct.
    pub(crate) fn is_shared(&self) -> bool {
        match self {
            Self::List(list) => Rc::strong_count(list) > 1,
            Self::Map(map) => Rc::strong_count(map) > 1,
            Self::Struct(record) | Self::Pointer(record) => Rc::strong_count(record) > 1,
            _ => false,
        }
    }

    /// What `%T` prints.
    pub(crate) fn type_name(&self) -> String {
        match self {
            Self::Nil => "<nil>".into(),
            Self::Bool(_) => "bool".into(),
            Self::Int(_, kind) => (*kind).into(),
            Self::Uint(_) => "uint64".into(),
            Self::Float(_) => "float64".into(),
            Self::Text(_) => "string".into(),
            Self::Number(_) => "json.Number".into(),
            Self::Time(_) => "time.Time".into(),
            Self::List(list) => list.kind.name(),
            Self::Map(map) => map.kind.name(),
            Self::Struct(record) => record.shape.name.into(),
            Self::Pointer(record) => format!("*{}", record.shape.name),
            Self::NilPointer(shape) => format!("*{}", shape.name),
        }
    }

    /// Go's `reflect.DeepEqual`: the types must be the same too.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        fn all<'a>(
            ours: impl ExactSizeIterator<Item = &'a Value>,
            theirs: impl ExactSizeIterator<Item = &'a Value>,
        ) -> bool {
            ours.len() == theirs.len() && ours.zip(theirs).all(|(a, b)| a.is_same(b))
        }
        let is_alike = || self.type_name() == other.type_name() && self.is_nil() == other.is_nil();
        match (self, other) {
            (Self::Nil, Self::Nil) | (Self::NilPointer(_), Self::NilPointer(_)) => is_alike(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a, ours), Self::Int(b, theirs)) => (a, ours) == (b, theirs),
            (Self::Uint(a), Self::Uint(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Text(a), Self::Text(b)) | (Self::Number(a), Self::Number(b)) => a.0 == b.0,
            (Self::Time(a), Self::Time(b)) => a == b,
            (Self::List(a), Self::List(b)) => is_alike() && all(a.items.iter(), b.items.iter()),
            (Self::Map(a), Self::Map(b)) => {
                let a = a.entries();
                let b = b.entries();
                is_alike() && a.keys().eq(b.keys()) && all(a.values(), b.values())
            }
            (Self::Struct(a), Self::Struct(b)) | (Self::Pointer(a), Self::Pointer(b)) => {
                is_alike() && a.fields().zip(b.fields()).all(|((_, a), (_, b))| a.is_same(b))
            }
            _ => false,
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        let charge = Charge::new(text.len());
        Self::Text(Rc::new(Text(text, charge)))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<ZonedDateTime> for Value {
    fn from(moment: ZonedDateTime) -> Self {
        Self::Time(Rc::new(moment))
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(Rc::new(map))
    }
}
