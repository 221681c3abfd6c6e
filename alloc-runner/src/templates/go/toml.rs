//! TOML, laid out as Go's usual encoder lays it out.

use super::json::{self, Style};
use super::{Value, time};

pub(crate) fn write(value: &Value, room: usize) -> Result<String, String> {
    let Some(members) = members(value) else { return inline(value) };
    let mut out = String::new();
    table(&mut out, &[], &members, room).map(|()| out)
}

/// Those of a table, without the ones that TOML has no word for.
fn members(value: &Value) -> Option<Vec<(String, Value)>> {
    let all: Vec<(String, Value)> = match value {
        Value::Map(map) => {
            map.pairs().into_iter().map(|(key, item)| (key.to_string(), item)).collect()
        }
        _ => value.as_record()?.fields().map(|(name, item)| (name.into(), item.clone())).collect(),
    };
    Some(all.into_iter().filter(|(_, item)| !item.is_nil()).collect())
}

fn is_table(value: &Value) -> bool {
    matches!(value, Value::Map(_) | Value::Struct(_) | Value::Pointer(_))
}

fn has_header(value: &Value) -> bool {
    is_table(value) || !value.items().is_empty() && value.items().iter().all(is_table)
}

fn string(text: &str) -> Result<String, String> {
    let quoted = json::write(&text.into(), Style { is_pretty: false, is_for_html: false })?;
    Ok(quoted.replace('\x7F', "\\u007f"))
}

fn key(name: &str) -> Result<String, String> {
    let is_bare = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if !name.is_empty() && name.chars().all(is_bare) { Ok(name.into()) } else { string(name) }
}

fn table(
    out: &mut String,
    path: &[String],
    all: &[(String, Value)],
    room: usize,
) -> Result<(), String> {
    let pad = "  ".repeat(path.len());
    for (name, item) in all.iter().filter(|(_, item)| !has_header(item)) {
        *out += &format!("{pad}{} = {}\n", key(name)?, inline(item)?);
    }
    for (name, item) in all.iter().filter(|(_, item)| has_header(item)) {
        let path = [path, &[key(name)?]].concat();
        let (rows, header) = match item {
            Value::List(rows) => (&rows.items[..], format!("\n{pad}[[{}]]\n", path.join("."))),
            _ if path.len() == 1 => (std::slice::from_ref(item), format!("\n[{}]\n", path[0])),
            _ => (std::slice::from_ref(item), format!("{pad}[{}]\n", path.join("."))),
        };
        for row in rows {
            // Each header repeats the names above it, so the text can be far larger than the value.
            if out.len() > room {
                return Err(format!("the text is larger than {room} bytes"));
            }
            *out += &header;
            table(out, &path, &members(row).unwrap_or_default(), room)?;
        }
    }
    Ok(())
}

fn inline(value: &Value) -> Result<String, String> {
    let joined = |all: Result<Vec<String>, String>| all.map(|all| all.join(", "));
    Ok(match value {
        Value::Nil | Value::NilPointer(_) => return Err("TOML has no word for nil".into()),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number, time::DURATION) => string(&time::duration(*number))?,
        Value::Int(number, _) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Float(number) if number.fract() == 0.0 => format!("{number}.0"),
        Value::Float(number) => number.to_string().to_lowercase(),
        Value::Number(digits) => digits.to_string(),
        Value::Text(text) => string(text)?,
        Value::Time(moment) => time::format(moment, time::RFC3339_NANO),
        Value::List(list) => format!("[{}]", joined(list.items.iter().map(inline).collect())?),
        Value::Map(_) | Value::Struct(_) | Value::Pointer(_) => {
            let mut all = members(value).unwrap_or_default();
            all.sort_by_key(|(_, item)| has_header(item));
            let pair =
                |(name, item): &(String, _)| Ok(format!("{} = {}", key(name)?, inline(item)?));
            format!("{{{}}}", joined(all.iter().map(pair).collect())?)
        }
    })
}
