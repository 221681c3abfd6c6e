//! The commonest of Sprig's functions.

use base64::prelude::{BASE64_STANDARD, Engine};
use gotmpl::Value;

use super::{Call, Entry, Outcome, collections, encoding, list, maths, record, text, text_of};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_add", |call| fold(call, i64::checked_add)),
    ("sprig_add1", |call| Ok(Value::Int(whole(call.any(0)?).saturating_add(1)))),
    ("sprig_append", |call| Ok(list(call.list(0)?.iter().chain([call.any(1)?]).cloned()))),
    ("sprig_atoi", |call| Ok(Value::Int(whole(call.any(0)?)))),
    ("sprig_b64dec", |call| encoding::decode(call, &BASE64_STANDARD)),
    ("sprig_b64enc", |call| Ok(BASE64_STANDARD.encode(call.bytes(0)?).into())),
    ("sprig_cat", |call| each(call, text_of)),
    ("sprig_coalesce", |call| {
        Ok(call.args.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil))
    }),
    ("sprig_compact", |call| {
        Ok(list(call.list(0)?.iter().filter(|value| value.is_truthy()).cloned()))
    }),
    ("sprig_concat", |call| {
        call.limits().measure(call.args)?;
        Ok((0..call.args.len())
            .map(|position| call.list(position))
            .collect::<Result<Vec<_>, _>>()?
            .concat()
            .into())
    }),
    ("sprig_contains", |call| Ok(Value::Bool(call.text(1)?.contains(call.text(0)?)))),
    ("sprig_default", |call| {
        Ok(call.args.get(1).filter(|value| value.is_truthy()).unwrap_or(call.any(0)?).clone())
    }),
    ("sprig_dict", |call| {
        Ok(call
            .args
            .chunks(2)
            .map(|pair| (text_of(&pair[0]).into(), pair.get(1).cloned().unwrap_or("".into())))
            .collect::<super::Map>()
            .into())
    }),
    ("sprig_div", |call| fold(call, i64::checked_div)),
    ("sprig_empty", |call| Ok(Value::Bool(!call.any(0)?.is_truthy()))),
    ("sprig_fail", |call| Err(call.scope.shown(call.text(0)?).into())),
    ("sprig_first", |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    ("sprig_fromJson", encoding::parse_json),
    ("sprig_get", |call| Ok(call.map(0)?.get(call.text(1)?).cloned().unwrap_or("".into()))),
    ("sprig_has", |call| Ok(Value::Bool(call.list(1)?.contains(call.any(0)?)))),
    ("sprig_hasKey", |call| Ok(Value::Bool(call.map(0)?.contains_key(call.text(1)?)))),
    ("sprig_hasPrefix", |call| Ok(Value::Bool(call.text(1)?.starts_with(call.text(0)?)))),
    ("sprig_hasSuffix", |call| Ok(Value::Bool(call.text(1)?.ends_with(call.text(0)?)))),
    ("sprig_indent", |call| indent(call).map(Value::from)),
    ("sprig_int", |call| Ok(Value::Int(whole(call.any(0)?)))),
    ("sprig_join", text::join),
    ("sprig_keys", |call| Ok(list(call.map(0)?.keys().cloned()))),
    ("sprig_last", |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    ("sprig_list", |call| Ok(call.args.to_vec().into())),
    ("sprig_lower", |call| Ok(call.text(0)?.to_lowercase().into())),
    ("sprig_max", |call| fold(call, |a, b| Some(a.max(b)))),
    ("sprig_merge", |call| Ok(collections::merged(call.map(0)?, call.map(1)?).into())),
    ("sprig_min", |call| fold(call, |a, b| Some(a.min(b)))),
    ("sprig_mod", |call| fold(call, i64::checked_rem)),
    ("sprig_mul", |call| fold(call, i64::checked_mul)),
    ("sprig_nindent", |call| Ok(format!("\n{}", indent(call)?).into())),
    ("sprig_nospace", |call| Ok(call.text(0)?.replace(char::is_whitespace, "").into())),
    ("sprig_prepend", |call| Ok(list([call.any(1)?].into_iter().chain(call.list(0)?).cloned()))),
    ("sprig_quote", |call| each(call, |value| serde_json::Value::from(text_of(value)).to_string())),
    ("sprig_regexFind", |call| {
        Ok(text::pattern(call.text(0)?)?
            .find(call.text(1)?)
            .map_or("", |found| found.as_str())
            .into())
    }),
    ("sprig_regexMatch", text::is_match),
    ("sprig_regexReplaceAll", |call| {
        text::replace_matches(call, call.text(0)?, call.text(2)?, call.text(1)?)
    }),
    ("sprig_repeat", |call| {
        call.limits()
            .room_for(call.count(0)?, call.text(1)?.len())
            .and_then(|()| Ok(call.text(1)?.repeat(call.count(0)?).into()))
    }),
    ("sprig_replace", text::replace),
    ("sprig_rest", |call| Ok(list(call.list(0)?.iter().skip(1).cloned()))),
    ("sprig_reverse", |call| Ok(list(call.list(0)?.iter().rev().cloned()))),
    ("sprig_sha256sum", encoding::sha256),
    ("sprig_sortAlpha", |call| {
        let mut texts: Vec<String> = call.list(0)?.iter().map(text_of).collect();
        texts.sort();
        Ok(list(texts))
    }),
    ("sprig_split", |call| {
        let named: Vec<(String, &str)> = (0..)
            .map(|position| format!("_{position}"))
            .zip(text::pieces(call, call.text(1)?, call.text(0)?))
            .collect();
        Ok(record(named.iter().map(|(name, piece)| (name.as_str(), (*piece).into()))))
    }),
    ("sprig_splitList", |call| Ok(list(text::pieces(call, call.text(1)?, call.text(0)?)))),
    ("sprig_squote", |call| each(call, |value| format!("'{value}'"))),
    ("sprig_sub", |call| fold(call, i64::checked_sub)),
    ("sprig_substr", |call| {
        Ok(call
            .text(2)?
            .chars()
            .take(call.count(1).unwrap_or(usize::MAX))
            .skip(call.count(0).unwrap_or(0))
            .collect::<String>()
            .into())
    }),
    ("sprig_ternary", |call| call.any(usize::from(!call.any(2)?.is_truthy())).cloned()),
    ("sprig_title", text::title),
    ("sprig_toJson", |call| encoding::json_text(call, false).map(encoding::for_html)),
    ("sprig_toPrettyJson", |call| encoding::json_text(call, true).map(encoding::for_html)),
    ("sprig_toString", |call| Ok(text_of(call.any(0)?).into())),
    ("sprig_trim", |call| Ok(call.text(0)?.trim().into())),
    ("sprig_trimPrefix", text::without_prefix),
    ("sprig_trimSuffix", text::without_suffix),
    ("sprig_trunc", |call| {
        let (count, letters) = (call.int(0)?, call.text(1)?.chars());
        let kept = count.unsigned_abs() as usize;
        Ok(letters
            .clone()
            .skip(if count < 0 { letters.count().saturating_sub(kept) } else { 0 })
            .take(kept)
            .collect::<String>()
            .into())
    }),
    ("sprig_uniq", |call| {
        let mut seen = std::collections::HashSet::new();
        Ok(list(call.list(0)?.iter().filter(|item| seen.insert(format!("{item:?}"))).cloned()))
    }),
    ("sprig_until", |call| maths::numbers(call, 0, call.int(0)?)),
    ("sprig_upper", |call| Ok(call.text(0)?.to_uppercase().into())),
    ("sprig_values", |call| Ok(list(call.map(0)?.values().cloned()))),
    ("sprig_without", |call| {
        Ok(list(call.list(0)?.iter().filter(|item| !call.args[1..].contains(item)).cloned()))
    }),
];

/// Sprig takes whatever is no number for 0.
fn whole(value: &Value) -> i64 {
    value.as_int().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0)
}

fn fold(call: &Call<'_>, step: fn(i64, i64) -> Option<i64>) -> Outcome {
    call.args
        .iter()
        .skip(1)
        .map(whole)
        .try_fold(whole(call.any(0)?), step)
        .map(Value::Int)
        .ok_or("it divides by zero or overflows".into())
}

fn each(call: &Call<'_>, write: fn(&Value) -> String) -> Outcome {
    call.limits().measure(call.args)?;
    Ok(call
        .args
        .iter()
        .filter(|value| !matches!(value, Value::Nil))
        .map(write)
        .collect::<Vec<_>>()
        .join(" ")
        .into())
}

fn indent(call: &Call<'_>) -> Result<String, String> {
    let (width, text) = (call.count(0)?, call.text(1)?);
    call.limits().room_for(width, text.split('\n').count())?;
    let pad = " ".repeat(width);
    Ok(format!("{pad}{}", text.replace('\n', &format!("\n{pad}"))))
}
