//! From YAML to values.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::super::format::plain;
use super::super::strings::text_from;
use super::super::{Key, Map, Type, Value};
use super::resolve;

/// The first document of `text`. `check` may refuse each list and map as it is made, and no more
/// than `deepest` of them are open at once.
pub(crate) fn read(
    text: &str,
    deepest: usize,
    check: &dyn Fn(&Value) -> Result<(), String>,
) -> Result<Value, String> {
    let mut reader = Reader { events: Parser::new_from_str(text), anchors: HashMap::new(), check };
    Ok(reader.node(deepest)?.unwrap_or(Value::Nil))
}

struct Reader<'a> {
    events: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    check: &'a dyn Fn(&Value) -> Result<(), String>,
}

fn scalar(text: String, style: TScalarStyle, tag: Option<Tag>) -> Value {
    let resolved = match (tag.as_ref().map(|tag| tag.suffix.as_str()), style) {
        (Some("binary"), _) => {
            let bytes = BASE64_STANDARD.decode(text.replace(char::is_whitespace, ""));
            bytes.ok().map(|bytes| text_from(&bytes).into())
        }
        (Some("float"), _) => text.parse().ok().map(Value::Float),
        (Some("int" | "bool" | "null"), _) | (None, TScalarStyle::Plain) => resolve(&text),
        _ => None,
    };
    resolved.unwrap_or_else(|| text.into())
}

impl Reader<'_> {
    /// `None` at the end of a list, a map or the text.
    fn node(&mut self, levels: usize) -> Result<Option<Value>, String> {
        // The parser's own message may quote the text.
        let (event, _) = self.events.next_token().map_err(|error| {
            let at = error.marker();
            format!("the text is not YAML at line {} column {}", at.line(), at.col() + 1)
        })?;
        let below = || levels.checked_sub(1).ok_or("the YAML is nested too deep");
        let (anchor, value) = match event {
            Event::StreamStart | Event::DocumentStart => return self.node(levels),
            Event::Alias(anchor) => {
                let named = self.anchors.get(&anchor).ok_or("an alias is within what it names")?;
                return Ok(Some(named.clone()));
            }
            Event::Scalar(text, style, anchor, tag) => (anchor, scalar(text, style, tag)),
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let Some(item) = self.node(below()?)? {
                    items.push(item);
                }
                (anchor, Value::list(items))
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping(below()?)?),
            _ => return Ok(None),
        };
        (self.check)(&value)?;
        self.anchors.extend((anchor > 0).then(|| (anchor, value.clone())));
        Ok(Some(value))
    }

    fn mapping(&mut self, levels: usize) -> Result<Value, String> {
        let map = Map::new(Type::Map(&Type::Any, &Type::Any), []);
        while let Some(key) = self.node(levels)? {
            let item = self.node(levels)?.unwrap_or(Value::Nil);
            if key.as_str() != Some("<<") {
                map.insert(Key::of(&key).unwrap_or_else(|| Key::Text(plain(&key))), item);
                continue;
            }
            for merged in item.items().iter().rev().chain([&item]) {
                if let Value::Map(merged) = merged {
                    merged.pairs().into_iter().for_each(|(key, item)| map.insert(key, item));
                }
            }
        }
        Ok(map.into())
    }
}
