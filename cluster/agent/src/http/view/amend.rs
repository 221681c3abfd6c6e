//! Showing a record with a few of its fields replaced, without making a tree of values of it.

use drover_model::Fields;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// `base` with `value` as its field `name`, or without that field.
pub(super) struct Amended<B, V> {
    base: B,
    name: &'static str,
    value: Option<V>,
}

pub(super) trait Amend: Fields + Sized {
    fn set<V: Serialize>(self, name: &'static str, value: V) -> Amended<Self, V> {
        self.set_or_omit(name, Some(value))
    }

    fn set_or_omit<V: Serialize>(self, name: &'static str, value: Option<V>) -> Amended<Self, V> {
        Amended { base: self, name, value }
    }

    fn omit(self, name: &'static str) -> Amended<Self, ()> {
        self.set_or_omit(name, None)
    }
}

impl<B: Fields> Amend for B {}

impl<B: Fields, V: Serialize> Fields for Amended<B, V> {
    fn write_fields<M: SerializeMap>(
        &self,
        map: &mut M,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), M::Error> {
        self.base.write_fields(map, |name| name != self.name && is_wanted(name))?;
        let value = self.value.as_ref().filter(|_| is_wanted(self.name));
        value.map_or(Ok(()), |value| map.serialize_entry(self.name, value))
    }
}

impl<B: Fields, V: Serialize> Serialize for Amended<B, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.write_fields(&mut map, |_| true)?;
        map.end()
    }
}
