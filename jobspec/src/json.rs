//! JSON with limits, and the positions of its fields.

use drover_model::Step;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use crate::Limits;
use crate::limits::{Budget, MAX_DEPTH, Size, too_deep};
use crate::problem::{Problem, Span};
use crate::value::OBJECT_BYTES;

pub(crate) fn parse(text: &str, limits: &Limits) -> Result<Value, Problem> {
    measure(text, limits)?;
    serde_json::from_str(text).map_err(|error| {
        let line_start: usize =
            text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let at = line_start + error.column().saturating_sub(1);
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        Problem::new(format!("invalid JSON: {cause}")).at(at..at + 1)
    })
}

/// Refuses text that is too deep or too large before any of it is built.
fn measure(text: &str, limits: &Limits) -> Result<(), Problem> {
    let budget = Budget::new(*limits);
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
    for (at, byte) in text.bytes().enumerate() {
        let mut cost = Size::default();
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' => {
                depth += 1;
                cost = Size { values: 1, bytes: OBJECT_BYTES };
            }
            b'[' => {
                depth += 1;
                cost = Size::values(1);
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => cost = Size::values(1),
            _ => {}
        }
        if cost.values > 0 {
            let within = if depth > MAX_DEPTH { Err(too_deep()) } else { budget.compute(cost) };
            within.map_err(|problem| problem.at(at..at + 1))?;
        }
    }
    Ok(())
}

/// Where the value at `path` is in valid JSON, or else the nearest value above it.
pub(crate) fn span_at(text: &str, path: &[Step]) -> Span {
    span_below(text, skip(text, 0), path)
}

/// Like `span_at`, for a path within a job, which may have `{"Job": ...}` around it.
pub(crate) fn span_in_job(text: &str, path: &[Step]) -> Span {
    let root = skip(text, 0);
    span_below(text, child(text, root, &Step::Field("Job".into())).unwrap_or(root), path)
}

fn span_below(text: &str, mut at: usize, path: &[Step]) -> Span {
    for step in path {
        match child(text, at, step) {
            Some(below) => at = below,
            None => break,
        }
    }
    at..end_of_value(text, at).unwrap_or(at)
}

/// The offset of the next value or closing bracket.
fn skip(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches([' ', '\t', '\r', '\n', ',', ':']).len()
}

fn end_of_value(text: &str, at: usize) -> Option<usize> {
    let mut values = Deserializer::from_str(&text[at..]).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| at + values.byte_offset())
}

fn child(text: &str, parent: usize, step: &Step) -> Option<usize> {
    let next = |at| end_of_value(text, at).map(|end| skip(text, end));
    match (text.as_bytes().get(parent)?, step) {
        (b'[', Step::Item(position)) => {
            (0..*position).try_fold(skip(text, parent + 1), |at, _| next(at))
        }
        (b'{', Step::Field(name)) => {
            let mut at = skip(text, parent + 1);
            loop {
                let key: String = serde_json::from_str(&text[at..end_of_value(text, at)?]).ok()?;
                at = next(at)?;
                if key.eq_ignore_ascii_case(name.as_str()) {
                    return Some(at);
                }
                at = next(at)?;
            }
        }
        _ => None,
    }
}
