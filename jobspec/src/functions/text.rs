//! Functions of strings.

use std::collections::BTreeSet;

use regex::RegexBuilder;
use unicode_segmentation::UnicodeSegmentation;

use super::{ANY, Call, Function, Outcome, failed, function};
use crate::problem::Problem;
use crate::value::Text;

/// The most memory that a compiled pattern takes.
const PATTERN_BYTES: usize = 1 << 20;

pub(super) const FUNCTIONS: &[Function] = &[
    function("chomp", 1..=1, |call| Ok(call.text(0)?.trim_end_matches(['\r', '\n']).into())),
    function("indent", 2..=2, indent),
    function("join", 2..=ANY, join),
    function("lower", 1..=1, |call| Ok(call.text(0)?.to_lowercase().into())),
    function("regex_replace", 3..=3, regex_replace),
    function("replace", 3..=3, replace),
    function("split", 2..=2, split),
    function("strlen", 1..=1, |call| Ok((characters(call)?.graphemes(true).count() as i64).into())),
    function("strrev", 1..=1, strrev),
    function("substr", 3..=3, substr),
    function("title", 1..=1, title),
    function("trim", 2..=2, trim),
    function("trimprefix", 2..=2, |call| strip(call, |text, part| text.strip_prefix(part))),
    function("trimspace", 1..=1, |call| Ok(call.text(0)?.trim().into())),
    function("trimsuffix", 2..=2, |call| strip(call, |text, part| text.strip_suffix(part))),
    function("upper", 1..=1, |call| Ok(call.text(0)?.to_uppercase().into())),
];

/// The first argument, having paid for splitting it into what a reader sees as characters.
fn characters(call: &Call<'_>) -> Result<Text, Problem> {
    let text = call.text(0)?;
    call.budget.work(text.len()).map(|()| text)
}

fn indent(call: &Call<'_>) -> Outcome {
    let spaces = call.args[0].count()?;
    let text = call.text(1)?;
    call.room_for(text.matches('\n').count() + 1, spaces)?;
    call.budget.work(spaces / 4)?;
    Ok(text.replace('\n', &format!("\n{}", " ".repeat(spaces))).into())
}

fn join(call: &Call<'_>) -> Outcome {
    let separator = call.text(0)?;
    let mut parts = Vec::new();
    let mut bytes = 0;
    for list in &call.args[1..] {
        for item in list.items()? {
            let part = item.text()?;
            bytes += part.len() + separator.len();
            call.room_for(1, bytes)?;
            parts.push(part);
        }
    }
    Ok(parts.join(&separator).into())
}

fn regex_replace(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let pattern = call.text(1)?;
    let template = call.text(2)?;
    // Compiling is slow, and at worst each byte of the text meets each part of the pattern.
    call.budget.work(pattern.len().saturating_mul(200 + text.len() / 4).saturating_add(5000))?;
    let regex = RegexBuilder::new(&ascii_classes(&pattern))
        .size_limit(PATTERN_BYTES)
        .build()
        .map_err(failed)?;
    let mut out = String::new();
    let mut copied = 0;
    let references = template.matches('$').count();
    for found in regex.captures_iter(&text) {
        let whole = found.get_match();
        call.budget.work(16 + template.len())?;
        call.room_for(1, references.saturating_mul(whole.len()).saturating_add(out.len()))?;
        out.push_str(&text[copied..whole.start()]);
        found.expand(&template, &mut out);
        copied = whole.end();
    }
    Ok((out + &text[copied..]).into())
}

/// In Go's patterns `\d`, `\s` and `\w` match only ASCII.
fn ascii_classes(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        match (next == '\\').then(|| rest.next()).flatten() {
            Some('d') => out.push_str("[[:digit:]]"),
            Some('D') => out.push_str("[[:^digit:]]"),
            Some('s') => out.push_str("[[:space:]]"),
            Some('S') => out.push_str("[[:^space:]]"),
            Some('w') => out.push_str("[[:word:]]"),
            Some('W') => out.push_str("[[:^word:]]"),
            escaped => out.extend([next].into_iter().chain(escaped)),
        }
    }
    out
}

fn replace(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    let old = call.text(1)?;
    let new = call.text(2)?;
    call.room_for(text.matches(&*old).count(), new.len())?;
    Ok(text.replace(&*old, &new).into())
}

fn split(call: &Call<'_>) -> Outcome {
    let separator = call.text(0)?;
    let text = call.text(1)?;
    call.list(
        text.split(&*separator)
            .filter(|part| !separator.is_empty() || !part.is_empty())
            .map(|part| Ok(part.into())),
    )
}

fn strip(call: &Call<'_>, without: for<'a> fn(&'a str, &str) -> Option<&'a str>) -> Outcome {
    let text = call.text(0)?;
    Ok(without(&text, &call.text(1)?).unwrap_or(&text).into())
}

pub(super) fn strrev(call: &Call<'_>) -> Outcome {
    Ok(characters(call)?.graphemes(true).rev().collect::<String>().into())
}

fn substr(call: &Call<'_>) -> Outcome {
    let text = characters(call)?;
    let offset = call.args[1].whole()?;
    let start =
        if offset < 0 { (text.graphemes(true).count() as i64 + offset).max(0) } else { offset };
    let length = usize::try_from(call.args[2].whole()?).unwrap_or(usize::MAX);
    Ok(text.graphemes(true).skip(start as usize).take(length).collect::<String>().into())
}

fn title(call: &Call<'_>) -> Outcome {
    let mut out = String::new();
    let mut starts_word = true;
    for next in call.text(0)?.chars() {
        if starts_word {
            out.extend(next.to_uppercase())
        } else {
            out.push(next)
        }
        starts_word = next.is_whitespace()
            || (next.is_ascii() && !next.is_ascii_alphanumeric() && next != '_');
    }
    Ok(out.into())
}

fn trim(call: &Call<'_>) -> Outcome {
    let mut unwanted = BTreeSet::new();
    unwanted.extend(call.text(1)?.chars());
    Ok(call.text(0)?.trim_matches(|next| unwanted.contains(&next)).into())
}
