//! go-spew's dumps, which show a value with its types.

use super::Value;
use super::format::{ADDRESS, plain};
use super::strings::{bytes_from, quote};

fn type_of(value: &Value) -> String {
    if matches!(value, Value::Nil) { "interface {}".into() } else { value.type_name() }
}

/// Its `Sdump` of one value, without the last line break.
pub(crate) fn dump(value: &Value, depth: usize) -> String {
    let inner = |item| dump(item, depth + 1);
    let block = |lines: Vec<String>| {
        let pad = " ".repeat(depth);
        let lines: Vec<_> = lines.iter().map(|line| format!("\n{pad} {line}")).collect();
        format!("{{{}\n{pad}}}", lines.join(","))
    };
    let sized = |size, more: String| if size > 0 { format!("(len={size}{more}) ") } else { more };
    let content = match (value, value.own_text()) {
        (Value::Number(text), _) => sized(text.len(), String::new()) + text,
        (_, Some(text)) => text,
        _ if value.is_nil() => "<nil>".into(),
        (Value::Text(text), _) => {
            sized(bytes_from(text).len(), String::new()) + &quote(text, '"', false)
        }
        (Value::List(list), _) => {
            let size = list.items.len();
            let capacity = if size > 0 { format!(" cap={size}") } else { String::new() };
            sized(size, capacity) + &block(list.items.iter().map(inner).collect())
        }
        (Value::Map(map), _) => {
            let line = |(key, item): &(super::Key, Value)| {
                format!("{}: {}", dump(&key.value(), depth + 1), dump(item, depth + 1))
            };
            sized(map.entries().len(), String::new())
                + &block(map.pairs().iter().map(line).collect())
        }
        (Value::Struct(record) | Value::Pointer(record), _) => {
            block(record.fields().map(|(name, item)| format!("{name}: {}", inner(item))).collect())
        }
        _ => plain(value),
    };
    match value {
        Value::Pointer(_) => format!("({})({ADDRESS})({content})", type_of(value)),
        Value::NilPointer(_) => format!("({})({content})", type_of(value)),
        _ => format!("({}) {content}", type_of(value)),
    }
}

/// Its `%v`, with `#` for types and `+` for the names of fields.
pub(super) fn inline(value: &Value, has_types: bool, has_names: bool) -> String {
    fn write(value: &Value, (has_types, has_names): (bool, bool), shows_type: bool) -> String {
        // An item's type is shown only where that of its list or map does not tell it.
        let item = |kind: super::Type, item: &Value| {
            let is_open = matches!(kind.parts().1, super::Type::Any | super::Type::Exact);
            write(item, (has_types, has_names), is_open)
        };
        let content = match (value, value.own_text()) {
            (_, Some(text)) => text,
            _ if value.is_nil() => "<nil>".into(),
            (Value::List(list), _) => {
                let items: Vec<_> = list.items.iter().map(|one| item(list.kind, one)).collect();
                format!("[{}]", items.join(" "))
            }
            (Value::Map(map), _) => {
                let entries = map.entries();
                let pairs =
                    entries.iter().map(|(key, one)| format!("{key}:{}", item(map.kind, one)));
                format!("map[{}]", Vec::from_iter(pairs).join(" "))
            }
            (Value::Struct(record) | Value::Pointer(record), _) => {
                let fields = record.fields().map(|(name, one)| {
                    let text = write(one, (has_types, has_names), true);
                    if has_types || has_names { format!("{name}:{text}") } else { text }
                });
                format!("{{{}}}", Vec::from_iter(fields).join(" "))
            }
            _ => plain(value),
        };
        match value {
            _ if has_types && shows_type => format!("({}){content}", type_of(value)),
            Value::Pointer(_) => format!("<*>{content}"),
            _ => content,
        }
    }
    write(value, (has_types, has_names), true)
}
