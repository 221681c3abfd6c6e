//! The cluster's variables.

use super::super::go::Type::{self, Pointer, Struct, Text, Uint};
use super::super::go::time::NANO_TIME;
use super::super::go::{AsJson, Key, Record, Shape, Value};
use super::queries::{ask, ask_one};
use super::{Call, Entry, Outcome, as_text};

/// After its two fields it holds its variable's metadata and plain items. It cannot hold the
/// variable itself, which holds it.
pub(super) static ITEM: Shape = Shape {
    text: Some(|item| item.text("Value").into()),
    json: AsJson::Text,
    ..Shape::new("dependency.NomadVarItem", &[("Key", Text), ("Value", Text)])
};
const ITEMS: Type = Type::Named("*dependency.NomadVarItems", &Type::Map(&Text, &Struct(&ITEM)));

#[rustfmt::skip]
const FIELDS: &[(&str, Type)] = &[
    ("Namespace", Text), ("Path", Text), ("CreateIndex", Uint), ("ModifyIndex", Uint),
    ("CreateTime", Type::Int(NANO_TIME)), ("ModifyTime", Type::Int(NANO_TIME)), ("Items", ITEMS),
];
static VARIABLE: Shape = Shape::new("dependency.NomadVariable", FIELDS);
static METADATA: Shape = Shape {
    text: Some(|metadata| metadata.text("Path").into()),
    ..Shape::new("dependency.NomadVarMeta", FIELDS.split_at(FIELDS.len() - 1).0)
};
static TUPLE: Shape = Shape::new("struct { K string; V string }", &[("K", Text), ("V", Text)]);
const LIST: Type = Type::List(&Pointer(&METADATA));
const TUPLES: Type = Type::List(&Struct(&TUPLE));

pub(super) const FUNCTIONS: &[Entry] = &[
    ("nomadVar", 1..=1, |call| {
        let found = ask_one(call, "nomadVar", false)?.unwrap_or_default();
        Ok(items(&Pointer(&METADATA).read(&found), &Type::MAP.read(&found["Items"])))
    }),
    ("nomadVarExists", 1..=1, |call| Ok(ask_one(call, "nomadVar", true)?.is_some().into())),
    ("nomadVarList", 0..=1, |call| list(call, true)),
    ("nomadVarListSafe", 0..=1, |call| list(call, false)),
];

pub(super) const METHODS: &[Entry] = &[
    ("dependency.NomadVarItems.Keys", 0..=0, |call| {
        Ok(Value::texts(pairs(call).map(|(key, _)| key.value())))
    }),
    ("dependency.NomadVarItems.Values", 0..=0, |call| {
        Ok(Value::texts(pairs(call).map(|(_, text)| text)))
    }),
    ("dependency.NomadVarItems.Tuples", 0..=0, |call| {
        let tuple =
            |(key, text): (Key, _)| Value::Struct(Record::new(&TUPLE, vec![key.value(), text]));
        Ok(Value::typed_list(TUPLES, Some(pairs(call).map(tuple).collect())))
    }),
    ("dependency.NomadVarItems.ItemsMap", 0..=0, |call| Ok(Value::map(pairs(call)))),
    ("dependency.NomadVarItems.Metadata", 0..=0, |call| Ok(origin(call.receiver).0)),
    ("dependency.NomadVarItems.Parent", 0..=0, parent),
    ("dependency.NomadVarItem.Metadata", 0..=0, |call| Ok(origin(call.receiver).0)),
    ("dependency.NomadVarItem.Parent", 0..=0, parent),
    ("dependency.NomadVariable.Metadata", 0..=0, |call| Ok(origin(&call.own("Items")).0)),
];

fn list(call: &Call<'_>, may_be_empty: bool) -> Outcome {
    let found = ask(call, "nomadVarList", &call.texts()?, may_be_empty);
    Ok(LIST.read(found.as_deref().unwrap_or(&serde_json::json!([]))))
}

fn items(metadata: &Value, plain: &Value) -> Value {
    let Value::Map(map) = plain else { return ITEMS.zero() };
    let item = |(key, text): (Key, Value)| {
        let values = vec![key.value(), text, metadata.clone(), plain.clone()];
        (key, Value::Struct(Record::new(&ITEM, values)))
    };
    Value::typed_map(ITEMS, map.pairs().into_iter().map(item))
}

/// The receiver's items, as plain strings.
fn pairs(call: &Call<'_>) -> impl Iterator<Item = (Key, Value)> {
    let all = if let Value::Map(map) = call.receiver { map.pairs() } else { Vec::new() };
    all.into_iter().map(|(key, item)| (key, as_text(&item).unwrap_or_default().into()))
}

/// The metadata and the plain items of the variable that an item, or a map of them, is from.
fn origin(value: &Value) -> (Value, Value) {
    let first =
        if let Value::Map(map) = value { map.entries().values().next().cloned() } else { None };
    let item = first.as_ref().unwrap_or(value).as_record();
    match item.filter(|item| item.shape.name == ITEM.name).map(|item| &item.values[..]) {
        Some([_, _, metadata, plain]) => (metadata.clone(), plain.clone()),
        _ => (Value::NilPointer(&METADATA), Value::Nil),
    }
}

fn parent(call: &Call<'_>) -> Outcome {
    let (metadata, plain) = origin(call.receiver);
    Ok(metadata.as_record().map_or(Value::NilPointer(&VARIABLE), |record| {
        let values = record.values.iter().cloned().chain([items(&metadata, &plain)]);
        Value::Pointer(Record::new(&VARIABLE, values.collect()))
    }))
}
