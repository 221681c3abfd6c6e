//! The functions on strings.

use unicode_segmentation::UnicodeSegmentation;

use super::super::go::format::plain;
use super::super::go::strings::{lower, upper};
use super::super::go::{Type, VALUE_BYTES, Value, pattern};
use super::{Call, Entry, Outcome};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("indent", 2..=2, |call| {
        call.limits().room_for(call.count(0)?, call.text(1)?.lines().count().max(1))?;
        let pad = " ".repeat(call.count(0)?);
        let lines = call.text(1)?.split_inclusive('\n');
        let parts = lines.flat_map(|line| [if line == "\n" { "" } else { &pad }, line]);
        Ok(String::from_iter(parts).into())
    }),
    ("join", 2..=2, |call| join(call, call.text(0)?, call.list(1)?.iter().map(plain).collect())),
    ("regexMatch", 2..=2, is_match),
    ("regexReplaceAll", 3..=3, |call| replace_matches(call, call.text(1)?, call.text(2)?)),
    ("replaceAll", 3..=3, |call| {
        let old = call.text(0)?;
        let new = call.text(1)?;
        let text = call.text(2)?;
        call.limits().room_for(text.matches(old).count(), new.len())?;
        Ok(text.replace(old, new).into())
    }),
    ("split", 2..=2, |call| Ok(Value::texts(trimmed_pieces(call, 1)?))),
    ("splitToMap", 3..=3, |call| {
        let between = call.text(1)?;
        let pairs =
            trimmed_pieces(call, 2)?.into_iter().filter_map(|pair| pair.split_once(between));
        Ok(Value::typed_map(Type::TEXT_MAP, pairs.map(|(key, value)| (key, value.into()))))
    }),
    ("toLower", 1..=1, |call| Ok(String::from_iter(call.text(0)?.chars().map(lower)).into())),
    ("toUpper", 1..=1, |call| Ok(String::from_iter(call.text(0)?.chars().map(upper)).into())),
    ("toTitle", 1..=1, |call| {
        let capital = |word: &str| match word.char_indices().find(|(_, one)| one.is_alphabetic()) {
            Some((at, first)) => {
                format!("{}{}{}", &word[..at], upper(first), &word[at + first.len_utf8()..])
            }
            None => word.to_owned(),
        };
        Ok(String::from_iter(call.text(0)?.split_word_bounds().map(capital)).into())
    }),
    ("trim", 2..=2, |call| {
        Ok(call.text(1)?.trim_matches(&*Vec::from_iter(call.text(0)?.chars())).into())
    }),
    ("trimPrefix", 2..=2, |call| {
        Ok(call.text(1)?.strip_prefix(call.text(0)?).unwrap_or(call.text(1)?).into())
    }),
    ("trimSuffix", 2..=2, |call| {
        Ok(call.text(1)?.strip_suffix(call.text(0)?).unwrap_or(call.text(1)?).into())
    }),
    ("trimSpace", 1..=1, |call| Ok(call.text(0)?.trim().into())),
];

/// `items`, unless they are more than a list may hold.
pub(super) fn bounded<T>(
    call: &Call<'_>,
    items: impl Iterator<Item = T>,
) -> Result<Vec<T>, String> {
    let all = Vec::from_iter(items.take(call.limits().bytes / VALUE_BYTES + 1));
    call.limits().room_for(all.len(), VALUE_BYTES).map(|()| all)
}

/// At most `most` pieces of `text`, cut at the first argument. An empty one gives the letters.
pub(super) fn pieces<'a>(
    call: &Call<'_>,
    text: &'a str,
    most: usize,
) -> Result<Vec<&'a str>, String> {
    match call.text(0)? {
        "" => bounded(call, text.splitn(most.saturating_add(1), "").filter(|one| !one.is_empty())),
        separator => bounded(call, text.splitn(most, separator)),
    }
}

fn trimmed_pieces<'a>(call: &'a Call<'_>, position: usize) -> Result<Vec<&'a str>, String> {
    let text = call.text(position)?.trim();
    pieces(call, text, if text.is_empty() { 0 } else { usize::MAX })
}

pub(super) fn join(call: &Call<'_>, separator: &str, items: Vec<String>) -> Outcome {
    call.limits().room_for(items.len(), separator.len()).map(|()| items.join(separator).into())
}

pub(super) fn is_match(call: &Call<'_>) -> Outcome {
    Ok(pattern::compile(call.text(0)?)?.is_match(call.text(1)?).into())
}

/// The first argument is the pattern.
pub(super) fn replace_matches(call: &Call<'_>, with: &str, text: &str) -> Outcome {
    let mut result = String::new();
    let mut end = 0;
    for found in pattern::compile(call.text(0)?)?.captures_iter(text) {
        let whole = found.get_match();
        call.limits().room_for(with.matches('$').count(), whole.len())?;
        result.push_str(&text[end..whole.start()]);
        found.expand(with, &mut result);
        call.limits().room_for(1, result.len())?;
        end = whole.end();
    }
    Ok((result + &text[end..]).into())
}
