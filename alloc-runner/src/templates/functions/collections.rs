//! The functions on lists and maps.

use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::Value;

use super::super::scope::Map;
use super::{Call, DEEPEST, Entry, Outcome, list, record, text_of};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("contains", |call| Ok(Value::Bool(holds(call.any(1)?, call.any(0)?)))),
    ("in", |call| Ok(Value::Bool(holds(call.any(0)?, call.any(1)?)))),
    ("containsAll", |call| Ok(Value::Bool(held(call)? == call.list(0)?.len()))),
    ("containsAny", |call| Ok(Value::Bool(held(call)? > 0))),
    ("containsNone", |call| Ok(Value::Bool(held(call)? == 0))),
    ("containsNotAll", |call| Ok(Value::Bool(held(call)? < call.list(0)?.len()))),
    ("byTag", |call| {
        let tags = |item: &Value| match item.field("Tags").or(item.field("ServiceTags")) {
            Some(Value::List(tags)) => tags.iter().map(text_of).collect(),
            _ => Vec::new(),
        };
        Ok(grouped(
            call.list(0)?
                .iter()
                .flat_map(|item| tags(item).into_iter().map(|tag| (tag, item.clone()))),
        ))
    }),
    ("byMeta", |call| {
        let keys = call.text(0)?;
        let name = |item: &Value, key: &str| {
            item.field("ServiceMeta")
                .and_then(|meta| meta.field(key.split('|').next()?))
                .map_or(format!("_no_{key}_"), text_of)
        };
        Ok(grouped(call.list(1)?.iter().map(|item| {
            (keys.split(',').map(|key| name(item, key)).collect::<Vec<_>>().join("_"), item.clone())
        })))
    }),
    ("byKey", by_key),
    ("explode", |call| {
        explode(
            call,
            call.list(0)?
                .iter()
                .filter_map(|pair| Some((pair.field("Key")?.as_str()?, pair.field("Value")?))),
        )
    }),
    ("explodeMap", |call| explode(call, call.map(0)?.iter().map(|(key, value)| (&**key, value)))),
    ("mergeMap", |call| Ok(merged(call.map(0)?, call.map(1)?).into())),
    ("mergeMapWithOverride", |call| Ok(merged(call.map(1)?, call.map(0)?).into())),
];

fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::List(items), _) => items.contains(part),
        (Value::String(text), Value::String(part)) => text.contains(&**part),
        _ => false,
    }
}

fn held(call: &Call<'_>) -> Result<usize, String> {
    let whole = call.any(1)?;
    Ok(call.list(0)?.iter().filter(|part| holds(whole, part)).count())
}

fn grouped(items: impl Iterator<Item = (String, Value)>) -> Value {
    let mut groups: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    items.for_each(|(name, item)| groups.entry(name).or_default().push(item));
    record(groups.iter().map(|(name, items)| (name.as_str(), list(items.iter().cloned()))))
}

fn by_key(call: &Call<'_>) -> Outcome {
    let mut folders = Map::new();
    for pair in call.list(0)? {
        if let (Value::Map(fields), Some((folder, rest))) =
            (pair, pair.field("Key").and_then(|key| key.as_str()?.split_once('/')))
        {
            let mut fields = Map::clone(fields);
            fields.insert("Key".into(), rest.into());
            within(&mut folders, folder)?.insert(rest.into(), fields.into());
        }
    }
    Ok(folders.into())
}

fn within<'a>(map: &'a mut Map, name: &str) -> Result<&'a mut Map, String> {
    match map.entry(name.into()).or_insert_with(|| Map::new().into()) {
        Value::Map(inner) => Ok(Arc::make_mut(inner)),
        _ => Err("a name is both a key and a folder".into()),
    }
}

fn explode<'a>(call: &Call<'_>, pairs: impl Iterator<Item = (&'a str, &'a Value)>) -> Outcome {
    let mut root = Map::new();
    for (path, value) in pairs {
        let mut names: Vec<&str> = path.split('/').collect();
        let last = names
            .pop()
            .filter(|_| names.len() < DEEPEST)
            .ok_or_else(|| call.limits().too_large())?;
        names
            .into_iter()
            .try_fold(&mut root, within)?
            .extend((!last.is_empty()).then(|| (last.into(), value.clone())));
    }
    Ok(root.into())
}

/// Where both have a value, `first` wins.
pub(super) fn merged(first: &Map, second: &Map) -> Map {
    let mut all = second.clone();
    all.extend(first.iter().map(|(key, value)| match (value, second.get(key)) {
        (Value::Map(ours), Some(Value::Map(theirs))) => (key.clone(), merged(ours, theirs).into()),
        _ => (key.clone(), value.clone()),
    }));
    all
}
