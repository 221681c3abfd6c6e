//! Base64, CSV, JSON and URL encodings.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Call, Function, Outcome, failed, function};
use crate::value::{Text, Value};

const IN_QUERY: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');

pub(super) const FUNCTIONS: &[Function] = &[
    function("base64decode", 1..=1, base64decode),
    function("base64encode", 1..=1, |call| Ok(BASE64_STANDARD.encode(&*call.text(0)?).into())),
    function("csvdecode", 1..=1, csvdecode),
    function("jsondecode", 1..=1, jsondecode),
    function("jsonencode", 1..=1, jsonencode),
    function("urlencode", 1..=1, urlencode),
];

fn base64decode(call: &Call<'_>) -> Outcome {
    let bytes = BASE64_STANDARD.decode(call.text(0)?.replace(['\r', '\n'], "")).map_err(failed)?;
    Ok(String::from_utf8(bytes).map_err(|_| failed("the result is not UTF-8 text"))?.into())
}

fn csvdecode(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    call.budget.work(1000 + text.len())?;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = call.list(reader.headers().map_err(failed)?.iter().map(|name| Ok(name.into())))?;
    let names = header.items()?.iter().map(Value::text).collect::<Result<Vec<Text>, _>>()?;
    if names.is_empty() || Value::set(header.items()?.to_vec()).items()?.len() < names.len() {
        return Err(failed("the first line must give each column a name of its own"));
    }
    call.list(reader.records().map(|row| {
        Ok(Value::object(names.iter().cloned().zip(row.map_err(failed)?.iter().map(Value::from))))
    }))
}

fn jsondecode(call: &Call<'_>) -> Outcome {
    // Its position is within the string, not within the job file.
    let json = crate::json::parse(&call.text(0)?, &call.budget.limits)
        .map_err(|problem| failed(problem.message))?;
    Ok(Value::from_json(json))
}

fn jsonencode(call: &Call<'_>) -> Outcome {
    call.budget.work(call.args[0].size().bytes)?;
    Ok(to_json_text(&call.args[0]).into())
}

fn urlencode(call: &Call<'_>) -> Outcome {
    let text = call.text(0)?;
    call.budget.work(text.len())?;
    Ok(utf8_percent_encode(&text, IN_QUERY).to_string().replace(' ', "+").into())
}

/// JSON as Go writes it: safe inside HTML, and with no exponents.
pub(super) fn to_json_text(value: &Value) -> String {
    let mut out = String::new();
    write_json(value, &mut out);
    out
}

fn write_json(value: &Value, out: &mut String) {
    if let Value::Text(text) = value {
        for next in serde_json::Value::from(&**text).to_string().chars() {
            match next {
                '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                    out.push_str(&format!("\\u{:04x}", u32::from(next)))
                }
                _ => out.push(next),
            }
        }
    } else if let Ok(entries) = value.entries() {
        let is_map = value.as_fields().is_some();
        out.push(if is_map { '{' } else { '[' });
        for (position, (key, item)) in entries.enumerate() {
            out.extend((position > 0).then_some(','));
            if is_map {
                write_json(&key, out);
                out.push(':');
            }
            write_json(&item, out);
        }
        out.push(if is_map { '}' } else { ']' });
    } else {
        out.push_str(value.text().as_deref().unwrap_or("null"));
    }
}
