//! Go's `encoding/json`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value as Json;

use super::strings::raw_byte;
use super::{AsJson, Record, Type, Value, time};

#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) is_pretty: bool,
    /// Whether `<`, `>` and `&` are escaped.
    pub(crate) is_for_html: bool,
}

/// Each number becomes the float that is nearest to it.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    static TOKENS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(-?[0-9][0-9.eE+-]*)"#).ok());
    fn restore(json: &mut Json, numbers: &[f64]) {
        match json {
            Json::Array(items) => items.iter_mut().for_each(|item| restore(item, numbers)),
            Json::Object(map) => map.values_mut().for_each(|item| restore(item, numbers)),
            Json::Number(at) => {
                *json = at.as_u64().and_then(|at| numbers.get(at as usize)).copied().into()
            }
            _ => {}
        }
    }
    let parse = |text: &str| serde_json::from_str::<Json>(text).map_err(|error| error.to_string());
    parse(text)?;
    // serde_json may miss a float's last bit, so it is given each number's position in its place.
    let mut numbers = Vec::new();
    let position = |token: &Captures<'_>| match token.get(1) {
        Some(number) => {
            numbers.push(number.as_str().parse().unwrap_or_default());
            (numbers.len() - 1).to_string()
        }
        None => token[0].to_owned(),
    };
    let mut json = parse(&TOKENS.as_ref().ok_or("no pattern")?.replace_all(text, position))?;
    restore(&mut json, &numbers);
    Ok(Type::Any.read(&json))
}

pub(crate) fn write(value: &Value, style: Style) -> Result<String, String> {
    let mut writer = Writer { out: String::new(), style };
    writer.value(value, 0).map(|()| writer.out)
}

struct Writer {
    out: String,
    style: Style,
}

fn members(record: &Record) -> Vec<(Option<String>, Value)> {
    let named = |(name, value): (&str, Value)| (Some(name.to_owned()), value);
    match record.shape.json {
        AsJson::Changed(change) => {
            record.fields().filter_map(|(name, value)| change(name, value)).map(named).collect()
        }
        AsJson::Listed(names) => {
            let member = |&(name, field)| {
                let value = record.field(field)?;
                Some(named((name, value.own_text().map_or(value.clone(), Value::from))))
            };
            names.iter().filter_map(member).collect()
        }
        AsJson::Fields | AsJson::Text => {
            record.fields().map(|(name, value)| named((name, value.clone()))).collect()
        }
    }
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        match value {
            Value::Nil | Value::NilPointer(_) => self.out += "null",
            _ if value.is_nil() => self.out += "null",
            Value::Bool(flag) => self.out += &flag.to_string(),
            Value::Int(number, _) => self.out += &number.to_string(),
            Value::Uint(number) => self.out += &number.to_string(),
            Value::Float(number) if !number.is_finite() => {
                return Err("JSON has no number that is infinite or NaN".into());
            }
            Value::Float(number) if number.abs() >= 1e21 => {
                self.out += &format!("{number:e}").replace('e', "e+")
            }
            Value::Float(number) if number.abs() < 1e-6 && *number != 0.0 => {
                self.out += &format!("{number:e}")
            }
            Value::Float(number) => self.out += &number.to_string(),
            Value::Number(digits) => self.out += digits,
            Value::Text(text) => self.string(text),
            Value::Time(moment) => self.string(&time::format(moment, time::RFC3339_NANO)),
            Value::List(list) => {
                let items = list.items.iter().map(|item| (None, item.clone()));
                self.group(['[', ']'], items.collect(), depth)?
            }
            Value::Map(map) => {
                let pairs =
                    map.pairs().into_iter().map(|(key, item)| (Some(key.to_string()), item));
                let mut pairs: Vec<_> = pairs.collect();
                pairs.sort_by(|one, other| one.0.cmp(&other.0));
                self.group(['{', '}'], pairs, depth)?
            }
            Value::Struct(record) | Value::Pointer(record) => match record.shape.json {
                AsJson::Text => self.string(&value.own_text().unwrap_or_default()),
                _ => self.group(['{', '}'], members(record), depth)?,
            },
        }
        Ok(())
    }

    fn group(
        &mut self,
        [open, close]: [char; 2],
        members: Vec<(Option<String>, Value)>,
        depth: usize,
    ) -> Result<(), String> {
        self.out.push(open);
        for (at, (name, item)) in members.iter().enumerate() {
            self.out += if at > 0 { "," } else { "" };
            self.new_line(depth + 1);
            if let Some(name) = name {
                self.string(name);
                self.out += if self.style.is_pretty { ": " } else { ":" };
            }
            self.value(item, depth + 1)?;
        }
        if !members.is_empty() {
            self.new_line(depth);
        }
        self.out.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if self.style.is_pretty {
            self.out.push('\n');
            self.out += &"  ".repeat(depth);
        }
    }

    fn string(&mut self, text: &str) {
        self.out.push('"');
        for letter in text.chars() {
            let is_markup = self.style.is_for_html && matches!(letter, '<' | '>' | '&');
            match letter {
                '"' | '\\' => self.out.extend(['\\', letter]),
                '\n' => self.out += "\\n",
                '\r' => self.out += "\\r",
                '\t' => self.out += "\\t",
                '\x08' => self.out += "\\b",
                '\x0C' => self.out += "\\f",
                _ if is_markup || matches!(letter, ..' ' | '\u{2028}' | '\u{2029}') => {
                    self.out += &format!("\\u{:04x}", u32::from(letter))
                }
                _ if raw_byte(letter).is_some() => self.out += "\\ufffd",
                _ => self.out.push(letter),
            }
        }
        self.out.push('"');
    }
}
