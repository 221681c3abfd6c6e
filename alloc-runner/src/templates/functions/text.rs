//! The functions on strings.

use gotmpl::Value;
use regex::Regex;

use super::{Call, Entry, Outcome, list, text_of};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("indent", |call| {
        call.limits().room_for(call.count(0)?, call.text(1)?.lines().count().max(1))?;
        let pad = " ".repeat(call.count(0)?);
        Ok(call
            .text(1)?
            .split_inclusive('\n')
            .flat_map(|line| [if line == "\n" { "" } else { &pad }, line])
            .collect::<String>()
            .into())
    }),
    ("join", join),
    ("regexMatch", is_match),
    ("regexReplaceAll", |call| replace_matches(call, call.text(0)?, call.text(1)?, call.text(2)?)),
    ("replaceAll", replace),
    ("split", |call| {
        Ok(list(
            Some(call.text(1)?.trim())
                .filter(|text| !text.is_empty())
                .into_iter()
                .zip(Some(call.text(0)?))
                .flat_map(|(text, separator)| pieces(call, text, separator)),
        ))
    }),
    ("splitToMap", |call| {
        let between = call.text(1)?;
        let pairs = call
            .text(2)?
            .trim()
            .split(call.text(0)?)
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once(between).map(|(key, value)| (key, value.into())));
        pairs
            .collect::<Option<Vec<_>>>()
            .map(super::record)
            .ok_or("a part lacks the separator of key and value".into())
    }),
    ("toLower", |call| Ok(call.text(0)?.to_lowercase().into())),
    ("toTitle", title),
    ("toUpper", |call| Ok(call.text(0)?.to_uppercase().into())),
    ("trim", |call| {
        Ok(call.text(1)?.trim_matches(&*call.text(0)?.chars().collect::<Vec<_>>()).into())
    }),
    ("trimPrefix", without_prefix),
    ("trimSpace", |call| Ok(call.text(0)?.trim().into())),
    ("trimSuffix", without_suffix),
];

pub(super) fn pieces<'a>(
    call: &Call<'_>,
    text: &'a str,
    separator: &'a str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    text.split(separator)
        .filter(move |piece| !separator.is_empty() || !piece.is_empty())
        .take(call.limits().bytes / super::VALUE_BYTES)
}

pub(super) fn pattern(text: &str) -> Result<Regex, String> {
    // The error quotes the pattern, which may be made of a secret. Its last line is the cause alone.
    Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the pattern is not valid: {cause}")
    })
}

pub(super) fn is_match(call: &Call<'_>) -> Outcome {
    Ok(Value::Bool(pattern(call.text(0)?)?.is_match(call.text(1)?)))
}

pub(super) fn replace_matches(
    call: &Call<'_>,
    expression: &str,
    with: &str,
    text: &str,
) -> Outcome {
    let (mut result, mut end) = (String::new(), 0);
    for found in pattern(expression)?.captures_iter(text) {
        let whole = found.get_match();
        call.limits().room_for(with.matches('$').count(), whole.len())?;
        result.push_str(&text[end..whole.start()]);
        found.expand(with, &mut result);
        end = (result.len() <= call.limits().bytes)
            .then_some(whole.end())
            .ok_or_else(|| call.limits().too_large())?;
    }
    Ok((result + &text[end..]).into())
}

pub(super) fn replace(call: &Call<'_>) -> Outcome {
    let (old, new, text) = (call.text(0)?, call.text(1)?, call.text(2)?);
    call.limits()
        .room_for(text.matches(old).count(), new.len())
        .map(|()| text.replace(old, new).into())
}

pub(super) fn join(call: &Call<'_>) -> Outcome {
    let (separator, items) = (call.text(0)?, call.list(1)?);
    call.limits()
        .room_for(items.len(), separator.len())
        .map(|()| items.iter().map(text_of).collect::<Vec<_>>().join(separator).into())
}

pub(super) fn title(call: &Call<'_>) -> Outcome {
    let words =
        call.text(0)?.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    Ok(words
        .flat_map(|word| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1))
        })
        .collect::<String>()
        .into())
}

pub(super) fn without_prefix(call: &Call<'_>) -> Outcome {
    Ok(call.text(1)?.strip_prefix(call.text(0)?).unwrap_or(call.text(1)?).into())
}

pub(super) fn without_suffix(call: &Call<'_>) -> Outcome {
    Ok(call.text(1)?.strip_suffix(call.text(0)?).unwrap_or(call.text(1)?).into())
}
