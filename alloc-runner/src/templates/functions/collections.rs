//! The functions on lists and maps.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::super::go::{Key, Map, Record, Type, Value};
use super::super::limits::DEEPEST;
use super::{Call, Entry, Outcome, as_text, as_whole, shapes};

const PAIRS_BY_KEY: Type = Type::Map(&Type::Text, &Type::Pointer(&shapes::PAIR));
const BY_KEY: Type = Type::Map(&Type::Text, &PAIRS_BY_KEY);
const BY_META: Type = Type::Map(&Type::Text, &shapes::INSTANCES);

pub(super) const FUNCTIONS: &[Entry] = &[
    ("contains", 2..=2, |call| Ok(holds(&call.args[1], &call.args[0]).into())),
    ("in", 2..=2, |call| Ok(holds(&call.args[0], &call.args[1]).into())),
    ("containsAll", 2..=2, |call| Ok((held(call)? == call.list(0)?.len()).into())),
    ("containsAny", 2..=2, |call| Ok((held(call)? > 0).into())),
    ("containsNone", 2..=2, |call| Ok((held(call)? == 0).into())),
    ("containsNotAll", 2..=2, |call| Ok((held(call)? < call.list(0)?.len()).into())),
    ("byTag", 1..=1, |call| {
        grouped(call, 0, Type::Map(&Type::Text, &Type::LIST), "Tags", |tags| {
            Ok(tags.items().iter().filter_map(Key::of).collect())
        })
    }),
    ("byPort", 1..=1, |call| {
        grouped(call, 0, Type::Map(&Type::INT, &Type::LIST), "Port", |port| {
            Ok(Vec::from_iter(Key::of(port)))
        })
    }),
    ("byMeta", 2..=2, |call| {
        let names = call.text(0)?;
        grouped(call, 1, BY_META, "ServiceMeta", |meta| {
            let parts = names.split(',').map(|name| meta_part(meta, name));
            Ok(vec![Key::Text(parts.collect::<Result<Vec<_>, _>>()?.join("_"))])
        })
    }),
    ("byKey", 1..=1, by_key),
    ("explode", 1..=1, |call| {
        let pairs = key_pairs(call)?.into_iter();
        explode(call, pairs.map(|pair| (pair.text("Key").into(), pair.text("Value").into())))
    }),
    ("explodeMap", 1..=1, |call| explode(call, call.map(0)?.pairs())),
    ("mergeMap", 2..=2, |call| merge_all(call, false)),
    ("mergeMapWithOverride", 2..=2, |call| merge_all(call, true)),
];

fn holds(whole: &Value, part: &Value) -> bool {
    let is_it = |item: &Value| match (item, part) {
        (Value::Float(a), Value::Float(b)) => a == b,
        _ if as_whole(item).is_some() => as_whole(item) == as_whole(part),
        _ => as_text(item).is_some_and(|text| Some(text) == as_text(part)),
    };
    match (as_text(whole), as_text(part)) {
        (Some(text), Some(part)) => text.contains(part),
        _ => whole.items().iter().any(is_it),
    }
}

fn held(call: &Call<'_>) -> Result<usize, String> {
    Ok(call.list(0)?.iter().filter(|part| holds(&call.args[1], part)).count())
}

/// The services of the argument `at`, each under all the keys that its `field` gives.
fn grouped(
    call: &Call<'_>,
    at: usize,
    kind: Type,
    field: &str,
    keys: impl Fn(&Value) -> Result<Vec<Key>, String>,
) -> Outcome {
    let mut groups: BTreeMap<Key, Vec<Value>> = BTreeMap::new();
    for item in call.list(at)? {
        let found = item.as_record().and_then(|record| record.field(field));
        for key in keys(found.ok_or_else(|| call.wrong(at, "a list of services"))?)? {
            groups.entry(key).or_default().push(item.clone());
        }
    }
    let list = |items| Value::typed_list(kind.parts().1, Some(items));
    Ok(Value::typed_map(kind, groups.into_iter().map(|(key, items)| (key, list(items)))))
}

/// A name that ends in `|int` gives its number in five digits, so that the groups sort by it.
fn meta_part(meta: &Value, name: &str) -> Result<String, String> {
    let key = name.strip_suffix("|int").unwrap_or(name);
    let found = if let Value::Map(map) = meta { map.get(key) } else { None };
    let text = match (found.as_ref().and_then(Value::as_str).unwrap_or_default(), key == name) {
        ("", true) => format!("_no_{key}_"),
        ("", false) => "00000".into(),
        (text, true) => text.into(),
        (text, false) => format!("{:05}", text.parse::<i64>().map_err(|_| "a value is no number")?),
    };
    Ok(text.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_"))
}

fn key_pairs<'a>(call: &'a Call<'_>) -> Result<Vec<&'a Record>, String> {
    let is_pair = |record: &&Record| record.shape.name == shapes::PAIR.name;
    let pairs = call.list(0)?.iter().map(|item| item.as_record().filter(is_pair));
    pairs.collect::<Option<_>>().ok_or_else(|| call.wrong(0, "what `ls` or `tree` gives"))
}

fn by_key(call: &Call<'_>) -> Outcome {
    let folders = Rc::new(Map::new(BY_KEY, []));
    for pair in key_pairs(call)? {
        let Some((folder, rest)) = pair.text("Key").split_once('/') else { continue };
        let field =
            |(name, value): (_, &Value)| if name == "Key" { rest.into() } else { value.clone() };
        let moved = Record::new(&shapes::PAIR, pair.fields().map(field).collect());
        within(&folders, folder, PAIRS_BY_KEY)?.insert(rest.into(), Value::Pointer(moved));
    }
    Ok(Value::Map(folders))
}

/// The map that `map` has under `name`, which is made if there is none.
fn within(map: &Map, name: &str, kind: Type) -> Result<Rc<Map>, String> {
    let Value::Map(inner) = map.get(name).unwrap_or_else(|| Map::new(kind, []).into()) else {
        return Err("a name is both a key and a folder".into());
    };
    map.insert(name.into(), Value::Map(Rc::clone(&inner)));
    Ok(inner)
}

fn explode(call: &Call<'_>, pairs: impl IntoIterator<Item = (Key, Value)>) -> Outcome {
    let root = Rc::new(Map::new(Type::MAP, []));
    for (path, value) in pairs {
        let path = path.to_string();
        let mut names: Vec<&str> = path.splitn(DEEPEST + 1, '/').collect();
        let last = names.pop().filter(|_| names.len() < DEEPEST);
        let last = last.ok_or_else(|| call.limits().too_large())?;
        let folder = names
            .into_iter()
            .try_fold(Rc::clone(&root), |map, name| within(&map, name, Type::MAP))?;
        if !last.is_empty() {
            // A later path may lead into it, and must not change the argument.
            folder.insert(last.into(), copy(&value));
        }
        call.limits().admit(&Value::Nil)?;
    }
    Ok(Value::Map(root))
}

/// With new maps at every level.
pub(super) fn copy(value: &Value) -> Value {
    match value {
        _ if value.is_nil() => value.clone(),
        Value::List(list) => {
            Value::typed_list(list.kind, Some(list.items.iter().map(copy).collect()))
        }
        Value::Map(map) => Value::typed_map(
            map.kind,
            map.entries().iter().map(|(key, item)| (key.clone(), copy(item))),
        ),
        _ => value.clone(),
    }
}

/// Merges each further argument into the first, which it gives.
pub(super) fn merge_all(call: &Call<'_>, overrides: bool) -> Outcome {
    let first = Some(call.map(0)?).filter(|map| !map.is_nil);
    let target = first.unwrap_or_else(|| Rc::new(Map::new(Type::MAP, [])));
    for at in 1..call.args.len() {
        merge(call, &target, &*call.map(at)?, overrides, DEEPEST)?;
    }
    Ok(Value::Map(target))
}

/// Unless it `overrides`, it fills only what `target` lacks or has empty.
fn merge(
    call: &Call<'_>,
    target: &Rc<Map>,
    source: &Map,
    overrides: bool,
    levels: usize,
) -> Result<(), String> {
    let below = levels.checked_sub(1).ok_or_else(|| call.limits().too_large())?;
    for (key, theirs) in source.pairs() {
        call.scope.spend(1)?;
        match (target.get(key.clone()), &theirs) {
            (Some(Value::Map(ours)), Value::Map(theirs)) if !ours.is_nil => {
                merge(call, &ours, theirs, overrides, below)?
            }
            (_, Value::Nil) if !overrides => {}
            (Some(ours), _) if !overrides && ours.is_true() => {}
            _ => call.scope.change(target)?.insert(key, theirs),
        }
    }
    Ok(())
}
