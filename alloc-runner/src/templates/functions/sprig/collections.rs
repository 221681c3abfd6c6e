//! Sprig's functions on lists and maps.

use std::collections::HashMap;

use crate::templates::functions::built_in::slice;
use crate::templates::functions::collections::merge_all;
use crate::templates::functions::{Call, Entry, MANY, Outcome};
use crate::templates::go::format::plain;
use crate::templates::go::{Key, Type, Value};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_list", 0..=MANY, |call| Ok(list(call.args))),
    ("sprig_first", 1..=1, |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    ("sprig_last", 1..=1, |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    ("sprig_rest", 1..=1, |call| {
        Ok(call.list(0)?.split_first().map_or(Type::LIST.zero(), |(_, rest)| list(rest)))
    }),
    ("sprig_initial", 1..=1, |call| {
        Ok(call.list(0)?.split_last().map_or(Type::LIST.zero(), |(_, rest)| list(rest)))
    }),
    ("sprig_append", 2..=2, |call| Ok(list(call.list(0)?.iter().chain(&call.args[1..])))),
    ("sprig_prepend", 2..=2, |call| Ok(list(call.args[1..].iter().chain(call.list(0)?)))),
    ("sprig_concat", 0..=MANY, |call| {
        let all = (0..call.args.len()).map(|at| call.list(at)).collect::<Result<Vec<_>, _>>()?;
        Ok(Value::typed_list(Type::LIST, Some(all.concat()).filter(|all| !all.is_empty())))
    }),
    ("sprig_reverse", 1..=1, |call| Ok(list(call.list(0)?.iter().rev()))),
    ("sprig_compact", 1..=1, |call| Ok(list(call.list(0)?.iter().filter(|item| item.is_true())))),
    ("sprig_has", 2..=2, |call| Ok(has(call.list(1)?, &call.args[0]).into())),
    ("sprig_without", 1..=MANY, |call| {
        Ok(list(call.list(0)?.iter().filter(|item| !has(&call.args[1..], item))))
    }),
    ("sprig_uniq", 1..=1, |call| {
        // Only those that print alike can be the same.
        let mut seen: HashMap<String, Vec<Value>> = HashMap::new();
        let is_new = |item: &&Value| {
            let alike = seen.entry(plain(item)).or_default();
            (!has(alike, item)).then(|| alike.push((*item).clone())).is_some()
        };
        Ok(list(call.list(0)?.iter().filter(is_new)))
    }),
    (
        "sprig_slice",
        1..=3,
        |call| if call.list(0)?.is_empty() { Ok(Value::Nil) } else { slice(call) },
    ),
    ("sprig_chunk", 2..=2, |call| {
        let size = Some(call.count(0)?).filter(|size| *size > 0).ok_or("the size cannot be 0")?;
        let chunks = call.list(1)?.chunks(size).map(list);
        Ok(Value::typed_list(Type::List(&Type::LIST), Some(chunks.collect())))
    }),
    ("sprig_dict", 0..=MANY, |call| {
        let entry = |pair: &[Value]| {
            (Key::Text(plain(&pair[0])), pair.get(1).cloned().unwrap_or("".into()))
        };
        Ok(Value::map(call.args.chunks(2).map(entry)))
    }),
    ("sprig_get", 2..=2, |call| Ok(call.map(0)?.get(call.text(1)?).unwrap_or("".into()))),
    ("sprig_hasKey", 2..=2, |call| Ok(call.map(0)?.get(call.text(1)?).is_some().into())),
    ("sprig_set", 3..=3, |call| {
        let map = call.map(0)?;
        call.scope.change(&map)?.insert(call.text(1)?.into(), call.any(2));
        Ok(Value::Map(map))
    }),
    ("sprig_unset", 2..=2, |call| {
        let map = call.map(0)?;
        map.remove(&call.text(1)?.into());
        Ok(Value::Map(map))
    }),
    ("sprig_keys", 0..=MANY, |call| {
        Ok(Value::texts(entries(call, 0)?.iter().map(|(key, _)| key.value())))
    }),
    ("sprig_values", 1..=1, |call| Ok(list(call.map(0)?.entries().values()))),
    ("sprig_pluck", 1..=MANY, |call| {
        let wanted = Key::from(call.text(0)?);
        Ok(list(entries(call, 1)?.iter().filter(|(key, _)| *key == wanted).map(|(_, item)| item)))
    }),
    ("sprig_pick", 1..=MANY, |call| select(call, true)),
    ("sprig_omit", 1..=MANY, |call| select(call, false)),
    ("sprig_dig", 3..=MANY, |call| {
        let last = call.args.len() - 1;
        let mut value = call.any(last);
        for at in 0..last - 1 {
            let Value::Map(map) = &value else {
                return Err("a key leads to what is no map".into());
            };
            let Some(inner) = map.get(call.text(at)?) else { return Ok(call.any(last - 1)) };
            value = inner;
        }
        Ok(value)
    }),
    ("sprig_mustMerge", 1..=MANY, |call| merge_all(call, false)),
    ("sprig_mustMergeOverwrite", 1..=MANY, |call| merge_all(call, true)),
];

fn list<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    Value::list(items.into_iter().cloned())
}

fn has(items: &[Value], wanted: &Value) -> bool {
    items.iter().any(|item| item.is_same(wanted))
}

/// Those of all arguments from `first` on.
fn entries(call: &Call<'_>, first: usize) -> Result<Vec<(Key, Value)>, String> {
    let maps = (first..call.args.len()).map(|at| call.map(at).map(|map| map.pairs()));
    Ok(maps.collect::<Result<Vec<_>, _>>()?.concat())
}

fn select(call: &Call<'_>, keeps_named: bool) -> Outcome {
    let named = (1..call.args.len()).map(|at| call.text(at).map(Key::from));
    let named = named.collect::<Result<Vec<_>, _>>()?;
    let pairs = call.map(0)?.pairs().into_iter();
    Ok(Value::map(pairs.filter(|(key, _)| named.contains(key) == keeps_named)))
}
