//! Reads typed values from job JSON as leniently as Nomad does, and notes every problem.
//!
//! Keys match whatever their case, and `null` or `""` means that a field is not set. A value of
//! the wrong kind is noted and replaced by an empty one, so one pass finds all such mistakes.

use std::cell::Cell;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::check::{Check, Trail, note};
use crate::{Diagnostic, nearest};

/// The memory that the items of a job's lists and maps may take. Three bytes of JSON can stand for
/// a task of a thousand, so a limit on a request's size is not enough.
const MOST_BYTES: usize = 64 << 20;

/// Fields of Nomad's job JSON that the server fills in or has retired. They are not settings.
const NOT_SETTINGS: [&str; 12] = [
    "ID",
    "Status",
    "StatusDescription",
    "Stable",
    "Version",
    "VersionTag",
    "SubmitTime",
    "CreateIndex",
    "ModifyIndex",
    "JobModifyIndex",
    "NomadTokenID",
    "Advertise",
];

pub(super) fn decode<T: DeserializeOwned + Default>(value: &Value, check: &mut Check<'_>) -> T {
    let room = &Cell::new(MOST_BYTES);
    let decoder = Decoder { value, trail: check.trail, found: check.found, room };
    T::deserialize(decoder).unwrap_or_else(|error| {
        check.push(Diagnostic::error(error.to_string()));
        T::default()
    })
}

/// The value of `object`'s field `name`, if it is set.
pub(super) fn field<'a>(object: Option<&'a Value>, name: &str) -> Option<&'a Value> {
    let object = object?.as_object()?;
    let any_case = || Some(object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1);
    object.get(name).or_else(any_case).filter(|value| is_set(value))
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

/// Whether `value` is what a Go client sends for a field that nobody set.
pub(super) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

/// Takes the memory of one `T` from what is left of [`MOST_BYTES`].
fn pay_for<T>(room: &Cell<usize>) -> Result<(), Error> {
    let too_large = || {
        serde::de::Error::custom(format!(
            "the job's blocks take more than the limit of {MOST_BYTES} bytes"
        ))
    };
    room.set(room.get().checked_sub(size_of::<T>()).ok_or_else(too_large)?);
    Ok(())
}

struct Decoder<'a> {
    value: &'a Value,
    trail: Trail<'a>,
    found: &'a mut Vec<Diagnostic>,
    room: &'a Cell<usize>,
}

impl Decoder<'_> {
    fn mismatch(&self, expected: &str) -> Diagnostic {
        let got = match self.value {
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "an object".to_owned(),
            scalar => format!("{:.80}", scalar.to_string()),
        };
        Diagnostic::error(format!("{} must be {expected}, not {got}", self.trail.subject()))
            .at(self.trail.path())
    }

    /// `found`, or else an empty value after noting that `expected` was not there.
    fn or_note<T: Default>(&mut self, found: Option<T>, expected: &str) -> T {
        if found.is_none() && !self.value.is_null() {
            let mismatch = self.mismatch(expected);
            note(self.found, mismatch);
        }
        found.unwrap_or_default()
    }

    fn integer(&mut self, least: i64, most: i64) -> i64 {
        let whole = |float: f64| (float.fract() == 0.0).then_some(float as i64);
        match self.value.as_i64().or_else(|| self.value.as_f64().and_then(whole)) {
            Some(number) if (least..=most).contains(&number) => number,
            Some(..0) if least == 0 => self.or_note(None, "0 or more"),
            Some(_) => self.or_note(None, &format!("from {least} to {most}")),
            None => self.or_note(None, "a whole number"),
        }
    }

    fn object<'de, V: Visitor<'de>>(
        mut self,
        names: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let object = self.or_note(self.value.as_object().map(Some), "an object");
        let Self { trail, found, room, .. } = self;
        visitor.visit_map(Fields {
            object,
            rest: object.map(Map::iter),
            names,
            next: None,
            trail,
            found,
            room,
        })
    }
}

macro_rules! integers {
    ($($method:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
            let most = i64::try_from(i128::from(<$type>::MAX)).unwrap_or(i64::MAX);
            visitor.visit_i64(self.integer(<$type>::MIN as i64, most))
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = Error;

    integers! {
        deserialize_i8 i8, deserialize_i16 i16, deserialize_i32 i32, deserialize_i64 i64,
        deserialize_u8 u8, deserialize_u16 u16, deserialize_u32 u32, deserialize_u64 u64,
    }

    serde::forward_to_deserialize_any! {
        f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.clone().deserialize_any(visitor).map_err(serde::de::Error::custom)
    }

    fn deserialize_f64<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(self.or_note(self.value.as_f64(), "a number"))
    }

    fn deserialize_bool<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.or_note(self.value.as_bool(), "true or false"))
    }

    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.or_note(self.value.as_str(), "a string"))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let items = self.or_note(self.value.as_array().map(Vec::as_slice), "a list");
        visitor.visit_seq(Items {
            items,
            next: 0,
            trail: self.trail,
            found: self.found,
            room: self.room,
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.object(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.object(Some(names), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let written = self.value.as_str().unwrap_or_default();
        let known = words.iter().find(|word| word.eq_ignore_ascii_case(written));
        if known.is_none() {
            let choices: Vec<_> = words
                .iter()
                .filter(|word| !word.is_empty())
                .map(|word| format!("{word:?}"))
                .collect();
            let mismatch = self.mismatch(&format!("one of {}", choices.join(", ")));
            note(self.found, mismatch.suggest(written, words.iter().copied()));
        }
        visitor.visit_enum(StrDeserializer::new(known.or(words.first()).unwrap_or(&"")))
    }
}

struct Items<'a> {
    items: &'a [Value],
    next: usize,
    trail: Trail<'a>,
    found: &'a mut Vec<Diagnostic>,
    room: &'a Cell<usize>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(value) = self.items.get(self.next) else { return Ok(None) };
        let trail = Trail::Item(&self.trail, self.next);
        self.next += 1;
        pay_for::<S::Value>(self.room)?;
        seed.deserialize(Decoder { value, trail, found: self.found, room: self.room }).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len() - self.next)
    }
}

struct Fields<'a> {
    object: Option<&'a Map<String, Value>>,
    rest: Option<serde_json::map::Iter<'a>>,
    /// The fields of the struct that is being read; `None` for a map, which takes any key.
    names: Option<&'static [&'static str]>,
    next: Option<(&'a str, &'a Value)>,
    trail: Trail<'a>,
    found: &'a mut Vec<Diagnostic>,
    room: &'a Cell<usize>,
}

impl<'a> Fields<'a> {
    fn advance(&mut self) -> Option<(&'a str, &'a Value)> {
        loop {
            let (key, value) = self.rest.as_mut()?.next()?;
            let Some(names) = self.names else { return Some((key, value)) };
            if !is_set(value) {
                continue;
            }
            match names.iter().find(|name| name.eq_ignore_ascii_case(key)) {
                Some(name) if name == key || !self.object?.contains_key(*name) => {
                    return Some((name, value));
                }
                _ if NOT_SETTINGS.contains(&key.as_str()) => {}
                // Go sends a zero for each field that it has, but never a misspelt one.
                _ if is_zero(value) && nearest(key, names.iter().copied()).is_none() => {}
                _ => note(
                    self.found,
                    Diagnostic::warning(format!("unknown field `{key}` has no effect"))
                        .at(self.trail.path().field(key))
                        .suggest(key, names.iter().copied()),
                ),
            }
        }
    }
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.next = self.advance();
        self.next.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (name, value) = self.next.take().unwrap_or(("", &Value::Null));
        if self.names.is_none() {
            pay_for::<S::Value>(self.room)?;
        }
        seed.deserialize(Decoder {
            value,
            trail: Trail::Field(&self.trail, name),
            found: self.found,
            room: self.room,
        })
    }
}
