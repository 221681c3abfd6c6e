//! Holds the table and the model's job together.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::iter::once;

use drover_model::Job;
use serde::Deserialize;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::{JOB, Kind};

/// Fields of the model that no argument or block fills, by their block and name.
const NOT_WRITTEN: &[&str] = &[
    // Set by the servers, or by a flag of `job run`.
    "job.ConsulNamespace",
    "job.DispatchIdempotencyToken",
    "job.Dispatched",
    "job.ParentID",
    "job.Payload",
    "job.Stop",
    "job.VaultNamespace",
    "service.Namespace",
    // Worked out from other arguments, or a second name in Nomad's JSON.
    "expose.Path",
    "network.DynamicPorts",
    "periodic.SpecType",
    "proxy.ExposeConfig",
    "scaling.Target",
    "task.Identity",
];

/// Arguments and blocks that the model has no field of that name for.
const NOT_KEPT: &[&str] =
    &["check.Advertise", "logs.Enabled", "network.CIDR", "network.Device", "network.IP"];

/// A node ignores a field that it does not know. So before this is raised for a new field that nodes
/// act on, give that a `drover_model::job::Feature`, which keeps its jobs off older nodes.
const FIELDS: usize = 442;

/// Leads a reader along `path`, and notes the fields of the struct that it asks for there.
///
/// Writing a job out would miss the fields that are left out while they are empty.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'a str],
    found: &'a Cell<&'static [&'static str]>,
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(once(self)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(once(("x", self))))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some((name, path)) = self.path.split_first() else {
            self.found.set(fields);
            return visitor.visit_unit();
        };
        visitor.visit_map(MapDeserializer::new(once((*name, Self { path, ..self }))))
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The names of the model's fields in the block that `path` leads to.
fn model_fields(path: &[&str]) -> &'static [&'static str] {
    let found = Cell::default();
    let _fails_at_the_struct = Job::deserialize(Probe { path, found: &found });
    found.get()
}

#[test]
fn the_table_and_the_model_have_the_same_fields() {
    let mut in_model = BTreeSet::new();
    let mut in_table = BTreeSet::new();
    let mut pending = vec![(&JOB, "job", Vec::new())];
    while let Some((block, name, path)) = pending.pop() {
        in_model.extend(model_fields(&path).iter().map(|field| format!("{name}.{field}")));
        // A name in lower case is moved elsewhere by the block's `finish`.
        let is_field = |name: &str| name.starts_with(char::is_uppercase);
        let fields = block.fields.iter().filter(|field| is_field(field.json));
        let names =
            fields.clone().map(|field| field.json).chain(block.label.filter(|it| is_field(it)));
        in_table.extend(names.map(|field| format!("{name}.{field}")));
        for field in fields {
            if let Kind::One(inner) | Kind::Many(inner) | Kind::Named(inner) = field.kind {
                pending.push((inner, field.name, [&path[..], &[field.json]].concat()));
            }
        }
    }
    let set = |names: &[&str]| BTreeSet::from_iter(names.iter().map(|&name| name.to_owned()));
    assert_eq!(&in_model - &in_table, set(NOT_WRITTEN), "only in the model");
    assert_eq!(&in_table - &in_model, set(NOT_KEPT), "only in the table");
    assert_eq!(in_model.len(), FIELDS, "the job has gained or lost a field: see `FIELDS`");
}
