//! Sprig's functions that cut, join and search strings. Positions count bytes, as in Go.

use crate::templates::functions::text::{bounded, is_match, join, pieces, replace_matches};
use crate::templates::functions::{Call, Entry, MANY, Outcome};
use crate::templates::go::format::plain;
use crate::templates::go::strings::{quote, text_from};
use crate::templates::go::{Key, Type, Value, pattern};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_hello", 0..=0, |_| Ok("Hello!".into())),
    ("sprig_contains", 2..=2, |call| Ok(call.text(1)?.contains(call.text(0)?).into())),
    ("sprig_hasPrefix", 2..=2, |call| Ok(call.text(1)?.starts_with(call.text(0)?).into())),
    ("sprig_hasSuffix", 2..=2, |call| Ok(call.text(1)?.ends_with(call.text(0)?).into())),
    ("sprig_nospace", 1..=1, |call| Ok(call.text(0)?.replace(char::is_whitespace, "").into())),
    ("sprig_plural", 3..=3, |call| Ok(call.text(usize::from(call.int(2)? != 1))?.into())),
    ("sprig_cat", 0..=MANY, |call| each(call, |text| text)),
    ("sprig_quote", 0..=MANY, |call| each(call, |text| quote(&text, '"', false))),
    ("sprig_squote", 0..=MANY, |call| each(call, |text| format!("'{text}'"))),
    ("sprig_indent", 2..=2, |call| indent(call).map(Value::from)),
    ("sprig_nindent", 2..=2, |call| Ok(format!("\n{}", indent(call)?).into())),
    ("sprig_repeat", 2..=2, |call| {
        call.limits().room_for(call.count(0)?, call.text(1)?.len())?;
        Ok(call.text(1)?.repeat(call.count(0)?).into())
    }),
    ("sprig_shuffle", 1..=1, |call| {
        let mut letters = Vec::from_iter(call.text(0)?.chars());
        fastrand::shuffle(&mut letters);
        Ok(String::from_iter(letters).into())
    }),
    ("sprig_substr", 3..=3, |call| {
        let start = call.int(0)?.max(0) as usize;
        let bytes = call.bytes(2)?;
        let end = usize::try_from(call.int(1)?).unwrap_or(usize::MAX).min(bytes.len());
        bytes.get(start..end).map(|part| text_from(part).into()).ok_or("index out of range".into())
    }),
    ("sprig_trunc", 2..=2, |call| {
        let count = call.int(0)?;
        let bytes = call.bytes(1)?;
        let kept = bytes.len().min(count.unsigned_abs() as usize);
        Ok(text_from(if count < 0 { &bytes[bytes.len() - kept..] } else { &bytes[..kept] }).into())
    }),
    ("sprig_abbrev", 2..=2, |call| abbreviate(&call.bytes(1)?, 0, call.int(0)?)),
    ("sprig_abbrevboth", 3..=3, |call| abbreviate(&call.bytes(2)?, call.int(0)?, call.int(1)?)),
    ("sprig_wrap", 2..=2, |call| wrap(call, "\n", false)),
    ("sprig_wrapWith", 3..=3, |call| {
        wrap(call, Some(call.text(1)?).filter(|end| !end.is_empty()).unwrap_or("\n"), true)
    }),
    ("sprig_split", 2..=2, |call| Ok(numbered(pieces(call, call.text(1)?, usize::MAX)?))),
    ("sprig_splitn", 3..=3, |call| Ok(numbered(pieces(call, call.text(2)?, most(call, 1)?)?))),
    ("sprig_splitList", 2..=2, |call| Ok(Value::texts(pieces(call, call.text(1)?, usize::MAX)?))),
    ("sprig_join", 2..=2, |call| join(call, call.text(0)?, strings(&call.args[1]))),
    ("sprig_toString", 1..=1, |call| Ok(plain(&call.args[0]).into())),
    ("sprig_toStrings", 1..=1, |call| Ok(Value::texts(strings(&call.args[0])))),
    ("sprig_sortAlpha", 1..=1, |call| {
        let mut all = strings(&call.args[0]);
        all.sort();
        Ok(Value::texts(all))
    }),
    // Sprig takes a pattern that is not valid for one that matches nothing.
    ("sprig_regexMatch", 2..=2, |call| {
        call.texts().map(|_| is_match(call).unwrap_or(false.into()))
    }),
    ("sprig_regexFind", 2..=2, |call| {
        let found = pattern::compile(call.text(0)?)?.find(call.text(1)?);
        Ok(found.map_or("", |found| found.as_str()).into())
    }),
    ("sprig_regexFindAll", 3..=3, |call| {
        let pattern = pattern::compile(call.text(0)?)?;
        let found = pattern.find_iter(call.text(1)?).take(most(call, 2)?);
        Ok(or_nil(bounded(call, found.map(|found| found.as_str()))?))
    }),
    ("sprig_regexReplaceAll", 3..=3, |call| replace_matches(call, call.text(2)?, call.text(1)?)),
    ("sprig_regexReplaceAllLiteral", 3..=3, |call| {
        replace_matches(call, &call.text(2)?.replace('$', "$$"), call.text(1)?)
    }),
    ("sprig_regexSplit", 3..=3, split_at_matches),
    ("sprig_regexQuoteMeta", 1..=1, |call| {
        let escape = |letter| [r"\.+*?()|[]{}^$".contains(letter).then_some('\\'), Some(letter)];
        Ok(String::from_iter(call.text(0)?.chars().flat_map(escape).flatten()).into())
    }),
];

/// A count, where a negative one stands for all.
fn most(call: &Call<'_>, position: usize) -> Result<usize, String> {
    Ok(call.int(position)?.try_into().unwrap_or(usize::MAX))
}

fn or_nil(texts: Vec<&str>) -> Value {
    if texts.is_empty() { Type::TEXTS.zero() } else { Value::texts(texts) }
}

fn printed(values: &[Value]) -> impl Iterator<Item = String> {
    values.iter().filter(|value| !matches!(value, Value::Nil)).map(plain)
}

/// The items of a list, or else the one value.
fn strings(value: &Value) -> Vec<String> {
    let is_list = matches!(value, Value::List(_));
    printed(if is_list { value.items() } else { std::slice::from_ref(value) }).collect()
}

fn each(call: &Call<'_>, write: fn(String) -> String) -> Outcome {
    Ok(Vec::from_iter(printed(call.args).map(write)).join(" ").into())
}

fn numbered(pieces: Vec<&str>) -> Value {
    let keys = (0..).map(|at| Key::Text(format!("_{at}")));
    Value::typed_map(Type::TEXT_MAP, keys.zip(pieces.into_iter().map(Value::from)))
}

fn indent(call: &Call<'_>) -> Result<String, String> {
    let width = call.count(0)?;
    let text = call.text(1)?;
    call.limits().room_for(width, text.split('\n').count())?;
    let pad = " ".repeat(width);
    Ok(format!("{pad}{}", text.replace('\n', &format!("\n{pad}"))))
}

/// `width` bytes with the dots, from near `start`.
fn abbreviate(text: &[u8], start: i64, width: i64) -> Outcome {
    let start = start.max(0) as usize;
    let width = width.max(0) as usize;
    if width < if start > 0 { 7 } else { 4 } || text.len() <= width {
        return Ok(text_from(text).into());
    }
    let kept = width - 3;
    let last = text.len() + 3 - width;
    let parts: [&[u8]; 3] = match start.min(last) {
        ..=4 => [b"", &text[..kept], b"..."],
        start if start == last => [b"...", &text[last..], b""],
        start => [b"...", &text[start..start + kept - 3], b"..."],
    };
    Ok(text_from(&parts.concat()).into())
}

fn wrap(call: &Call<'_>, line_end: &str, cuts_words: bool) -> Outcome {
    let width = call.int(0)?.max(1) as usize;
    let text = call.bytes(call.args.len() - 1)?;
    let mut rest = &text[..];
    let mut out = Vec::new();
    let is_space = |byte: &u8| *byte == b' ';
    while rest.len() > width {
        let (end, skipped) = match rest[..=width].iter().rposition(is_space) {
            _ if is_space(&rest[0]) => (0, 1),
            Some(space) => (space, 1),
            None if cuts_words => (width, 0),
            None => match rest.iter().position(is_space) {
                Some(space) => (space, 1),
                None => break,
            },
        };
        if end > 0 {
            out.extend(rest[..end].iter().chain(line_end.as_bytes()));
            call.limits().room_for(1, out.len())?;
        }
        rest = &rest[end + skipped..];
    }
    out.extend(rest);
    Ok(text_from(&out).into())
}

/// An empty match at either end cuts nothing off.
fn split_at_matches(call: &Call<'_>) -> Outcome {
    let pattern = pattern::compile(call.text(0)?)?;
    let text = call.text(1)?;
    let most = most(call, 2)?;
    let cuts = pattern.find_iter(text).filter(|cut| cut.end() > 0 && cut.start() < text.len());
    let mut start = 0;
    let before =
        |cut: regex::Match<'_>| &text[std::mem::replace(&mut start, cut.end())..cut.start()];
    let mut all = bounded(call, cuts.take(most.saturating_sub(1)).map(before))?;
    all.extend((most > 0).then_some(&text[start..]));
    Ok(or_nil(all))
}
