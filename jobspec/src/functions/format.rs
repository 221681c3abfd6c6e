//! `format` and `formatlist`, with the verbs of Go's `printf`.

use std::sync::LazyLock;

use regex::Regex;

use super::encoding::to_json_text;
use super::{ANY, Call, Function, Outcome, failed, function};
use crate::problem::Problem;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("format", 1..=ANY, |call| format(call, &call.text(0)?, &call.args[1..])),
    function("formatlist", 1..=ANY, formatlist),
];

static VERB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^%([-+ #0]*)([0-9]{0,9})(\.[0-9]{0,3}|)(\[[0-9]{1,9}\]|)([a-zA-Z%])")
        .expect("a constant pattern")
});

fn formatlist(call: &Call<'_>) -> Outcome {
    let pattern = call.text(0)?;
    let args = &call.args[1..];
    let mut lengths = args.iter().filter_map(Value::as_items).map(<[_]>::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err(failed("the lists differ in length"));
    }
    call.list((0..rows).map(|row| {
        call.budget.work(args.len() + pattern.len() / 4)?;
        let args: Vec<_> = args
            .iter()
            .map(|arg| arg.as_items().map_or(arg, |items| &items[row]).clone())
            .collect();
        format(call, &pattern, &args)
    }))
}

fn format(call: &Call<'_>, mut rest: &str, args: &[Value]) -> Outcome {
    let mut out = String::new();
    let mut next = 1;
    let mut used = 0;
    while let Some(start) = rest.find('%') {
        out.push_str(&rest[..start]);
        let verb = VERB
            .captures(&rest[start..])
            .ok_or_else(|| failed("a `%` starts no verb").help("write `%%` for a percent sign"))?;
        let (whole, [flags, width, precision, position, letter]) = verb.extract();
        rest = &rest[start + whole.len()..];
        call.budget.work(16)?;
        if letter == "%" {
            out.push('%');
            continue;
        }
        let position: usize = position.trim_matches(['[', ']']).parse().unwrap_or(next);
        let arg = args
            .get(position.wrapping_sub(1))
            .ok_or_else(|| failed(format!("there is no argument for `{whole}`")))?;
        next = position + 1;
        used = used.max(position);
        let precision = precision.strip_prefix('.').map(|digits| digits.parse().unwrap_or(0));
        let text = render(arg, letter, flags, precision)?;
        let width = width.parse().unwrap_or(0);
        call.budget.work((width + text.len()) / 4)?;
        call.room_for(1, out.len() + width + text.len())?;
        let gap = width.saturating_sub(text.chars().count());
        if flags.contains('-') {
            out.extend([&text, &" ".repeat(gap)].map(String::as_str));
        } else if flags.contains('0') {
            let (sign, digits) =
                text.split_at(usize::from(letter != "s" && text.starts_with(['-', '+', ' '])));
            out.extend([sign, &"0".repeat(gap), digits]);
        } else {
            out.extend([" ".repeat(gap), text]);
        }
    }
    if used < args.len() {
        return Err(failed(format!("the format uses {used} of its {} arguments", args.len())));
    }
    Ok((out + rest).into())
}

fn render(
    arg: &Value,
    letter: &str,
    flags: &str,
    precision: Option<usize>,
) -> Result<String, Problem> {
    let sign = |negative| {
        if negative {
            "-"
        } else {
            ["+", " "].into_iter().find(|flag| flags.contains(flag)).unwrap_or("")
        }
    };
    let cut = || {
        Ok::<String, Problem>(arg.text()?.chars().take(precision.unwrap_or(usize::MAX)).collect())
    };
    let text = match (letter, arg) {
        ("v", Value::Text(text)) if !flags.contains('#') => text.to_string(),
        ("v", Value::Number(_)) if !flags.contains('#') => render(arg, "g", "", None)?,
        ("v", _) => to_json_text(arg),
        ("t", _) => arg.flag()?.to_string(),
        ("s", _) => cut()?,
        ("q", _) => to_json_text(&cut()?.into()),
        ("b" | "d" | "o" | "x" | "X", _) => {
            let whole = arg.whole()?;
            let size = whole.unsigned_abs();
            let (prefix, digits) = match letter {
                "b" => ("0b", format!("{size:b}")),
                "d" => ("", size.to_string()),
                "o" => ("0", format!("{size:o}")),
                _ => ("0x", format!("{size:x}")),
            };
            let prefix = if flags.contains('#') { prefix } else { "" };
            format!("{}{prefix}{digits:0>least$}", sign(whole < 0), least = precision.unwrap_or(0))
        }
        ("e" | "E" | "f" | "g" | "G", _) => {
            let float = arg.number()?.to_f64();
            let size = float.abs();
            let places = precision.unwrap_or(6);
            let digits = match letter {
                "f" => format!("{size:.places$}"),
                "e" | "E" => with_exponent(&format!("{size:.places$e}")),
                _ => shortest(size, precision),
            };
            format!("{}{digits}", sign(float < 0.0))
        }
        _ => return Err(failed(format!("there is no verb `%{letter}`"))),
    };
    Ok(if matches!(letter, "X" | "E" | "G") { text.to_uppercase() } else { text })
}

/// Rust's `1e3` as Go's `1e+03`.
fn with_exponent(text: &str) -> String {
    let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}

/// `%g`: an exponent only for very small and large numbers.
fn shortest(size: f64, digits: Option<usize>) -> String {
    let rounded = digits
        .and_then(|digits| format!("{size:.*e}", digits.max(1) - 1).parse().ok())
        .unwrap_or(size);
    let too_large = 10_f64.powi(digits.map_or(6, |digits| digits.max(1) as i32));
    if rounded == 0.0 || (1e-4..too_large).contains(&rounded) {
        rounded.to_string()
    } else {
        with_exponent(&format!("{rounded:e}"))
    }
}
