//! Functions of lists, sets and maps.

use std::collections::BTreeSet;

use super::{ANY, Call, Function, Outcome, failed, function, selector};
use crate::limits::Size;
use crate::problem::Problem;
use crate::value::{Fields, Number, Type, Value};

const LONGEST_RANGE: usize = 1024;

pub(super) const FUNCTIONS: &[Function] = &[
    function("chunklist", 2..=2, chunklist),
    function("coalesce", 1..=ANY, coalesce),
    function("coalescelist", 1..=ANY, coalescelist),
    function("compact", 1..=1, compact),
    function("concat", 1..=ANY, concat),
    function("contains", 2..=2, |call| Ok(call.items(0)?.contains(&call.args[1]).into())),
    function("distinct", 1..=1, distinct),
    selector("element", 2..=2, element),
    function("flatten", 1..=1, |call| Ok(Value::tuple(flatten(call.items(0)?, Vec::new())))),
    selector("index", 2..=2, |call| call.args[0].index(&call.args[1])),
    function("keys", 1..=1, |call| {
        Ok(like(&call.args[0], call.args[0].fields()?.keys().cloned().map(Value::Text)))
    }),
    selector("length", 1..=1, length),
    selector("lookup", 3..=3, |call| {
        Ok(call.args[0].fields()?.get(&call.text(1)?).unwrap_or(&call.args[2]).clone())
    }),
    function("merge", 0..=ANY, merge),
    function("range", 1..=3, range),
    function("reverse", 1..=1, reverse),
    function("setintersection", 1..=ANY, setintersection),
    function("setproduct", 2..=ANY, setproduct),
    function("setunion", 1..=ANY, |call| Ok(Value::set(sets(call)?.into_iter().flatten()))),
    function("slice", 3..=3, slice),
    function("sort", 1..=1, sort),
    function("values", 1..=1, |call| {
        Ok(like(&call.args[0], call.args[0].fields()?.values().cloned()))
    }),
    function("zipmap", 2..=2, zipmap),
];

/// `items` as a tuple if `source` mixes types, and otherwise as a list.
fn like(source: &Value, items: impl IntoIterator<Item = Value>) -> Value {
    match source {
        Value::Tuple(_) | Value::Object(_) => Value::tuple(items),
        _ => Value::list(items),
    }
}

fn chunklist(call: &Call<'_>) -> Outcome {
    let items = Type::Any.convert_each(call.items(0)?.iter())?;
    let size = match call.args[1].count()? {
        0 => usize::MAX,
        size => size,
    };
    Ok(Value::list(items.chunks(size).map(|chunk| Value::list(chunk.to_vec()))))
}

fn coalesce(call: &Call<'_>) -> Outcome {
    let first = call.args.iter().find(|value| !value.is_null());
    Type::common(call.args)?.convert(first.ok_or_else(|| failed("every argument is null"))?)
}

fn coalescelist(call: &Call<'_>) -> Outcome {
    for list in call.args.iter().filter(|list| !list.is_null()) {
        if !list.items()?.is_empty() {
            return Ok(list.clone());
        }
    }
    Err(failed("every list is empty"))
}

fn compact(call: &Call<'_>) -> Outcome {
    let texts = Type::Text.convert_each(call.items(0)?.iter())?;
    let empty = Value::from("");
    Ok(Value::list(texts.into_iter().filter(|text| !text.is_null() && *text != empty)))
}

fn concat(call: &Call<'_>) -> Outcome {
    let lists = call.args.iter().map(Value::items).collect::<Result<Vec<_>, _>>()?;
    call.budget.admit(Size::values(lists.iter().map(|list| list.len()).sum()))?;
    let items = lists.concat();
    let all_lists = call.args.iter().all(|list| matches!(list, Value::List(_)));
    Ok(match all_lists.then(|| Type::Any.convert_each(items.iter())) {
        Some(Ok(converted)) => Value::list(converted),
        _ => Value::tuple(items),
    })
}

fn distinct(call: &Call<'_>) -> Outcome {
    let items = Type::Any.convert_each(call.items(0)?.iter())?;
    let mut seen = BTreeSet::new();
    Ok(Value::list(items.iter().filter(|&item| seen.insert(item)).cloned()))
}

fn element(call: &Call<'_>) -> Outcome {
    let items = call.items(0)?;
    let position = call.args[1].whole()?.checked_rem_euclid(items.len() as i64);
    Ok(items[position.ok_or_else(|| failed("the list is empty"))? as usize].clone())
}

fn flatten(items: &[Value], flat: Vec<Value>) -> Vec<Value> {
    items.iter().fold(flat, |mut flat, item| match item.as_items() {
        Some(inner) => flatten(inner, flat),
        None => {
            flat.push(item.clone());
            flat
        }
    })
}

fn length(call: &Call<'_>) -> Outcome {
    let value = &call.args[0];
    let length = value.as_items().map(<[_]>::len).or(value.as_fields().map(Fields::len));
    let refusal = || value.is_not("a list or a map").help("`strlen` gives the length of a string");
    Ok((length.ok_or_else(refusal)? as i64).into())
}

fn merge(call: &Call<'_>) -> Outcome {
    let mut merged = Fields::new();
    for map in call.args.iter().filter(|map| !map.is_null()) {
        merged.extend(map.fields()?.iter().map(|(key, value)| (key.clone(), value.clone())));
    }
    Ok(Value::Object(merged.into()))
}

fn range(call: &Call<'_>) -> Outcome {
    let zero = Number::from(0);
    let (mut next, end) = if call.args.len() == 1 {
        (zero, call.number(0)?)
    } else {
        (call.number(0)?, call.number(1)?)
    };
    let step = if call.args.len() == 3 {
        call.number(2)?
    } else {
        Number::from(if end < next { -1 } else { 1 })
    };
    if step == zero || (next != end && (step > zero) != (end > next)) {
        return Err(failed(format!("steps of {step} never lead from {next} to {end}")));
    }
    let mut numbers = Vec::new();
    while if step > zero { next < end } else { next > end } {
        if numbers.len() == LONGEST_RANGE {
            return Err(failed(format!(
                "the range is longer than the limit of {LONGEST_RANGE} numbers"
            )));
        }
        numbers.push(next.into());
        next = next.plus(step)?;
    }
    Ok(Value::list(numbers))
}

/// Nomad's manual reverses lists with it, and Nomad itself strings.
fn reverse(call: &Call<'_>) -> Outcome {
    match call.args[0].as_items() {
        Some(items) => Ok(like(&call.args[0], items.iter().rev().cloned())),
        None => super::text::strrev(call),
    }
}

/// The arguments as sets of one type.
fn sets(call: &Call<'_>) -> Result<Vec<BTreeSet<Value>>, Problem> {
    let lists = call.args.iter().map(Value::items).collect::<Result<Vec<_>, _>>()?;
    call.budget.admit(Size::values(lists.iter().map(|list| list.len()).sum()))?;
    let common = Type::common(lists.iter().copied().flatten())?;
    lists.iter().map(|list| list.iter().map(|item| common.convert(item)).collect()).collect()
}

fn setintersection(call: &Call<'_>) -> Outcome {
    Ok(Value::set(sets(call)?.into_iter().reduce(|shared, set| &shared & &set).unwrap_or_default()))
}

fn setproduct(call: &Call<'_>) -> Outcome {
    let lists = call.args.iter().map(|list| Type::Any.convert_each(list.items()?.iter()));
    let lists = lists.collect::<Result<Vec<_>, _>>()?;
    let count = lists.iter().fold(1, |count: usize, list| count.saturating_mul(list.len()));
    call.budget.admit(Size::values(count.saturating_mul(lists.len() + 1)))?;
    let rows = (0..count).map(|row| {
        let mut stride = count;
        Value::tuple(lists.iter().map(|list| {
            stride /= list.len();
            list[row / stride % list.len()].clone()
        }))
    });
    let product = call.list(rows.map(Ok))?;
    let has_set = call.args.iter().any(|list| matches!(list, Value::Set(_)));
    Ok(if has_set { Value::set(product.items()?.to_vec()) } else { product })
}

fn slice(call: &Call<'_>) -> Outcome {
    let items = call.items(0)?;
    let start = call.args[1].count()?;
    let end = call.args[2].count()?;
    let outside = || failed(format!("a list of {} has no part from {start} to {end}", items.len()));
    Ok(like(&call.args[0], items.get(start..end).ok_or_else(outside)?.to_vec()))
}

fn sort(call: &Call<'_>) -> Outcome {
    let mut texts = call.items(0)?.iter().map(Value::text).collect::<Result<Vec<_>, _>>()?;
    texts.sort();
    Ok(Value::list(texts.into_iter().map(Value::Text)))
}

fn zipmap(call: &Call<'_>) -> Outcome {
    let keys = call.items(0)?;
    let values = call.items(1)?;
    if keys.len() != values.len() {
        return Err(failed(format!("there are {} keys for {} values", keys.len(), values.len())));
    }
    let fields = keys.iter().zip(values).map(|(key, value)| Ok((key.text()?, value.clone())));
    Ok(Value::Object(fields.collect::<Result<Fields, Problem>>()?.into()))
}
