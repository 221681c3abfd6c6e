//! YAML 1.1, written byte for byte as Nomad writes it, since the result lands in the job.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::{Call, Function, Outcome, failed, function};
use crate::limits::{Budget, MAX_DEPTH, Size, too_deep};
use crate::problem::Problem;
use crate::value::{Fields, Number, OBJECT_BYTES, Value};

/// The column after which a quoted string goes on in the next line.
const WIDTH: usize = 80;

pub(super) const FUNCTIONS: &[Function] =
    &[function("yamldecode", 1..=1, yamldecode), function("yamlencode", 1..=1, yamlencode)];

fn yamldecode(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    // The scanner can hold a token for each byte of a line before it gives an event.
    call.budget.work(text.len().saturating_mul(8))?;
    let mut reader = Reader {
        events: Parser::new_from_str(&text),
        anchors: HashMap::new(),
        budget: call.budget,
    };
    let value = reader.next(0)?.unwrap_or(Value::Null);
    if reader.next(0)?.is_some() {
        Err(failed("there is more than one document"))
    } else {
        Ok(value)
    }
}

struct Reader<'a> {
    events: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    budget: &'a Budget,
}

impl Reader<'_> {
    /// The next value, or `None` at the end of what holds it.
    fn next(&mut self, depth: usize) -> Result<Option<Value>, Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (anchor, value) = match self.events.next_token().map_err(failed)?.0 {
            Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {
                return self.next(depth);
            }
            Event::StreamEnd | Event::SequenceEnd | Event::MappingEnd => return Ok(None),
            Event::Alias(anchor) => (
                0,
                self.anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| failed("an alias refers to itself"))?,
            ),
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = tag.map_or(style != TScalarStyle::Plain, |tag| tag.suffix == "str");
                (anchor, if is_text { text.into() } else { scalar(text) })
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.next(depth + 1).transpose());
                (anchor, Value::tuple(items.collect::<Result<Vec<_>, _>>()?))
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping(depth + 1)?),
        };
        if value.depth() > MAX_DEPTH {
            return Err(too_deep());
        }
        self.budget.admit(value.size())?;
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn mapping(&mut self, depth: usize) -> Outcome {
        self.budget.compute(Size::bytes(OBJECT_BYTES))?;
        let mut fields = Fields::new();
        while let Some(key) = self.next(depth)? {
            let key = key.text()?;
            let value = self.next(depth)?.unwrap_or(Value::Null);
            if &*key == "<<" {
                self.budget.compute(Size::values(value.fields()?.len()))?;
                fields.extend(value.fields()?.clone());
            } else {
                fields.insert(key, value);
            }
        }
        Ok(Value::Object(fields.into()))
    }
}

fn scalar(text: String) -> Value {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        date if date.len() == 10 && date.parse::<jiff::civil::Date>().is_ok() => {
            format!("{date}T00:00:00Z").into()
        }
        _ => {
            let in_base = |prefix, base| {
                i64::from_str_radix(text.strip_prefix(prefix)?, base).ok().map(Number::from)
            };
            in_base("0x", 16)
                .or_else(|| in_base("0o", 8))
                .or_else(|| Number::parse(&text))
                .map_or_else(|| text.into(), Value::from)
        }
    }
}

fn yamlencode(call: &Call<'_>) -> Outcome {
    let value = &call.args[0];
    let mut out = String::new();
    // Each line is indented by its depth.
    call.budget
        .work((value.size().bytes + value.size().values).saturating_mul(1 + value.depth() / 2))?;
    write(value, 0, &mut out);
    if matches!(value, Value::Null | Value::Bool(_) | Value::Number(_)) {
        out.push_str("\n...");
    }
    new_line(0, &mut out);
    Ok(out.into())
}

fn new_line(indent: usize, out: &mut String) {
    out.extend((!out.ends_with('\n')).then_some('\n'));
    out.extend(std::iter::repeat_n(' ', indent));
}

/// Writes `value` where `out` ends, with any further lines at `indent`.
fn write(value: &Value, indent: usize, out: &mut String) {
    match (value, value.as_items(), value.as_fields()) {
        (Value::Text(text), ..) => write_text(text, indent.max(2), out),
        (_, Some([]), _) => out.push_str("[]"),
        (_, Some(items), _) => {
            for (position, item) in items.iter().enumerate() {
                if position > 0 {
                    new_line(indent, out);
                }
                out.push_str("- ");
                write(item, indent + 2, out);
            }
        }
        (.., Some(fields)) if fields.is_empty() => out.push_str("{}"),
        (.., Some(fields)) => {
            for (position, (key, item)) in fields.iter().enumerate() {
                if position > 0 {
                    new_line(indent, out);
                }
                write_quoted(key, None, out);
                out.push(':');
                let is_list = item.as_items().is_some_and(|items| !items.is_empty());
                let inner = if is_list { indent } else { indent + 2 };
                if is_list || item.as_fields().is_some_and(|fields| !fields.is_empty()) {
                    new_line(inner, out);
                } else {
                    out.push(' ');
                }
                write(item, inner, out);
            }
        }
        _ => out.push_str(value.text().as_deref().unwrap_or("null")),
    }
}

fn needs_escape(next: char) -> bool {
    next.is_control() || matches!(next, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}'..)
}

fn write_text(text: &str, indent: usize, out: &mut String) {
    let is_block = text.contains('\n')
        && !text.ends_with(' ')
        && !text.contains(" \n")
        && !text.contains(|next| next != '\n' && needs_escape(next));
    if !is_block {
        return write_quoted(text, Some(indent), out);
    }
    out.push_str(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
    out.push_str(match text.strip_suffix('\n') {
        None => "-\n",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+\n",
        Some(_) => "\n",
    });
    for line in text.split_inclusive('\n') {
        new_line(if line == "\n" { 0 } else { indent }, out);
        out.push_str(line);
    }
}

/// Writes `text` in double quotes, folded at spaces if there is an `indent` for further lines.
fn write_quoted(text: &str, indent: Option<usize>, out: &mut String) {
    out.push('"');
    let mut column = out.chars().rev().take_while(|&next| next != '\n').take(WIDTH + 1).count();
    let mut after_space = true;
    for (at, next) in text.char_indices() {
        let before = out.len();
        match (next, indent) {
            (' ', Some(indent)) if column > WIDTH && !after_space && at + 1 < text.len() => {
                new_line(indent, out);
                out.extend(text[at + 1..].starts_with(' ').then_some('\\'));
                column = out.len() - before - 1;
                after_space = true;
                continue;
            }
            ('"' | '\\', _) => out.extend(['\\', next]),
            ('\n' | '\r' | '\t', _) => out.extend(next.escape_default()),
            (..='\u{ff}', _) if needs_escape(next) => {
                out.push_str(&format!("\\x{:02X}", u32::from(next)))
            }
            (..='\u{ffff}', _) if needs_escape(next) => {
                out.push_str(&format!("\\u{:04X}", u32::from(next)))
            }
            _ if needs_escape(next) => out.push_str(&format!("\\U{:08X}", u32::from(next))),
            _ => out.push(next),
        }
        column += out[before..].chars().count();
        after_space = next == ' ';
    }
    out.push('"');
}
