//! The functions for data formats, encodings and digests.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use gotmpl::Value;
use serde_json::Value as Json;
use sha2::Digest;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::{Call, DEEPEST, Entry, Outcome, list, record};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("base64Decode", |call| decode(call, &BASE64_STANDARD)),
    ("base64Encode", |call| Ok(BASE64_STANDARD.encode(call.bytes(0)?).into())),
    ("base64URLDecode", |call| decode(call, &BASE64_URL_SAFE)),
    ("base64URLEncode", |call| Ok(BASE64_URL_SAFE.encode(call.bytes(0)?).into())),
    ("md5sum", |call| Ok(hex::encode(md5::Md5::digest(call.bytes(0)?)).into())),
    ("sha256Hex", sha256),
    ("parseJSON", parse_json),
    ("parseYAML", parse_yaml),
    ("toJSON", |call| json_text(call, false).map(for_html)),
    ("toJSONPretty", |call| json_text(call, true).map(for_html)),
    ("toUnescapedJSON", |call| json_text(call, false).map(Value::from)),
    ("toUnescapedJSONPretty", |call| json_text(call, true).map(Value::from)),
    ("toTOML", |call| {
        toml::to_string(&to_json(call.any(0)?))
            .map(|text| text.trim().into())
            .map_err(|error| error.to_string())
    }),
    ("toYAML", |call| Ok(yaml_lines(&to_json(call.any(0)?)).join("\n").into())),
];

pub(super) fn decode(call: &Call<'_>, alphabet: &GeneralPurpose) -> Outcome {
    let bytes = alphabet
        .decode(call.text(0)?.replace(['\r', '\n'], ""))
        .map_err(|_| "the text is not in base64")?;
    Ok(super::super::scope::text_from(&bytes).into())
}

pub(super) fn sha256(call: &Call<'_>) -> Outcome {
    Ok(hex::encode(sha2::Sha256::digest(call.bytes(0)?)).into())
}

pub(super) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => number
            .as_i64()
            .map(Value::Int)
            .or(number.as_u64().map(Value::Uint))
            .unwrap_or(Value::Float(number.as_f64().unwrap_or_default())),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => list(items.iter().map(from_json)),
        Json::Object(map) => record(map.iter().map(|(key, item)| (key.as_str(), from_json(item)))),
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            (*number as i64).into()
        }
        Value::Float(number) => (*number).into(),
        Value::String(text) => (**text).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(map) => map.iter().map(|(key, item)| (key.to_string(), to_json(item))).collect(),
        _ => Json::Null,
    }
}

pub(super) fn json_text(call: &Call<'_>, is_pretty: bool) -> Result<String, String> {
    let json = to_json(call.any(0)?);
    Ok(if is_pretty { format!("{json:#}") } else { json.to_string() })
}

/// As Go writes JSON.
pub(super) fn for_html(json: String) -> Value {
    json.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026").into()
}

pub(super) fn parse_json(call: &Call<'_>) -> Outcome {
    let text = Some(call.text(0)?).filter(|text| !text.is_empty()).unwrap_or("{}");
    serde_json::from_str(text).map(|json| from_json(&json)).map_err(|error| error.to_string())
}

/// The parser's own message may quote the text.
fn not_yaml(error: yaml_rust2::ScanError) -> String {
    let at = error.marker();
    format!("the text is not YAML at line {} column {}", at.line(), at.col() + 1)
}

fn parse_yaml(call: &Call<'_>) -> Outcome {
    fn convert(yaml: &Yaml) -> Value {
        match yaml {
            Yaml::Boolean(flag) => Value::Bool(*flag),
            Yaml::Integer(number) => Value::Int(*number),
            Yaml::Real(_) => yaml.as_f64().map_or(Value::Nil, Value::Float),
            Yaml::String(text) => text.as_str().into(),
            Yaml::Array(items) => list(items.iter().map(convert)),
            Yaml::Hash(map) => map
                .iter()
                .map(|(key, item)| (convert(key).to_string().into(), convert(item)))
                .collect::<super::Map>()
                .into(),
            _ => Value::Nil,
        }
    }
    // The loader copies what an alias names, so a few lines could ask for any amount of memory.
    let (text, mut depth, mut aliases) = (call.text(0)?, 0, 0);
    let mut events = Parser::new_from_str(text);
    loop {
        match events.next_token().map_err(not_yaml)?.0 {
            Event::StreamEnd => break,
            Event::Alias(_) => aliases += 1,
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth -= 1,
            _ => {}
        }
        (depth <= DEEPEST && aliases <= 16).then_some(()).ok_or_else(|| {
            format!("there are more than 16 aliases, or {}", call.limits().too_large())
        })?;
    }
    Ok(YamlLoader::load_from_str(text).map_err(not_yaml)?.first().map_or(record([]), convert))
}

fn yaml_lines(json: &Json) -> Vec<String> {
    let nested = |first: &'static str, item: &Json| {
        yaml_lines(item).into_iter().enumerate().map(move |(position, line)| {
            format!("{}{line}", if position == 0 { first } else { "  " })
        })
    };
    match json {
        Json::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| nested("- ", item)).collect()
        }
        Json::Object(map) if !map.is_empty() => map
            .iter()
            .flat_map(|(key, item)| {
                let key = yaml_text(key);
                match item {
                    Json::Array(items) if !items.is_empty() => {
                        [vec![format!("{key}:")], yaml_lines(item)].concat()
                    }
                    Json::Object(map) if !map.is_empty() => {
                        [format!("{key}:")].into_iter().chain(nested("  ", item)).collect()
                    }
                    _ => vec![format!("{key}: {}", yaml_lines(item).concat())],
                }
            })
            .collect(),
        Json::String(text) => vec![yaml_text(text)],
        other => vec![other.to_string()],
    }
}

/// Bare, if no version of YAML could take it for anything but this text.
fn yaml_text(text: &str) -> String {
    let is_word = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .contains(&text.to_lowercase().as_str());
    let is_bare = text.starts_with(|first: char| first.is_alphabetic() || first == '/')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(char::is_control);
    if is_bare && !is_word { text.to_owned() } else { Json::from(text).to_string() }
}
