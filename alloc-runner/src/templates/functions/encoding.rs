//! The functions for data formats, encodings and digests.

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use base64::{Engine, alphabet};
use ring::hmac;
use sha2::Digest;

use super::super::go::json::{self, Style};
use super::super::go::strings::text_from;
use super::super::go::{Map, Type, Value, spew, toml, yaml};
use super::super::limits::DEEPEST;
use super::built_in::printed;
use super::{Call, Entry, MANY, Outcome};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("base64Decode", 1..=1, |call| {
        Ok(text_from(&decode(call.text(0)?, &alphabet::STANDARD)?).into())
    }),
    ("base64Encode", 1..=1, |call| Ok(BASE64_STANDARD.encode(call.bytes(0)?).into())),
    ("base64URLDecode", 1..=1, |call| {
        Ok(text_from(&decode(call.text(0)?, &alphabet::URL_SAFE)?).into())
    }),
    ("base64URLEncode", 1..=1, |call| Ok(BASE64_URL_SAFE.encode(call.bytes(0)?).into())),
    ("md5sum", 1..=1, digest::<md5::Md5>),
    ("sha256Hex", 1..=1, digest::<sha2::Sha256>),
    ("hmacSHA256Hex", 2..=2, |call| Ok(hex::encode(sign(&call.bytes(1)?, &call.bytes(0)?)).into())),
    ("parseJSON", 1..=1, |call| or_empty_map(call, json::read)),
    ("parseYAML", 1..=1, |call| {
        or_empty_map(call, |text| yaml::read(text, DEEPEST, &|value| call.limits().admit(value)))
    }),
    ("toJSON", 1..=1, |call| to_json(call, Style { is_pretty: false, is_for_html: true })),
    ("toJSONPretty", 1..=1, |call| to_json(call, Style { is_pretty: true, is_for_html: true })),
    ("toUnescapedJSON", 1..=1, |call| {
        to_json(call, Style { is_pretty: false, is_for_html: false })
    }),
    ("toUnescapedJSONPretty", 1..=1, |call| {
        to_json(call, Style { is_pretty: true, is_for_html: false })
    }),
    ("toTOML", 1..=1, |call| Ok(toml::write(&call.args[0], call.limits().bytes)?.trim().into())),
    ("toYAML", 1..=1, |call| {
        let text = yaml::write(&call.args[0], call.limits().bytes);
        text.map(|text| text.trim().into()).ok_or_else(|| call.limits().too_large())
    }),
    ("spew_sdump", 0..=MANY, dump),
    ("spew_sprintf", 1..=MANY, spew_format),
    ("spew_dump", 0..=MANY, |call| log(call, dump(call)?)),
    ("spew_printf", 1..=MANY, |call| log(call, spew_format(call)?)),
];

/// As Go does, it skips line breaks and does not mind the last bits.
pub(super) fn decode(text: &str, alphabet: &alphabet::Alphabet) -> Result<Vec<u8>, &'static str> {
    let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let bytes = GeneralPurpose::new(alphabet, lenient).decode(text.replace(['\r', '\n'], ""));
    bytes.map_err(|_| "the text is not in base64")
}

pub(super) fn digest<D: Digest>(call: &Call<'_>) -> Outcome {
    Ok(hex::encode(D::digest(call.bytes(0)?)).into())
}

/// HMAC-SHA256.
pub(super) fn sign(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

fn or_empty_map(call: &Call<'_>, parse: impl FnOnce(&str) -> Outcome) -> Outcome {
    let text = call.text(0)?;
    if text.is_empty() { Ok(Map::new(Type::MAP, []).into()) } else { parse(text) }
}

fn to_json(call: &Call<'_>, style: Style) -> Outcome {
    json::write(&call.args[0], style).map(Value::from)
}

fn dump(call: &Call<'_>) -> Outcome {
    Ok(String::from_iter(call.args.iter().map(|value| spew::dump(value, 0) + "\n")).into())
}

fn spew_format(call: &Call<'_>) -> Outcome {
    let format = call.text(0)?;
    printed(call, |mut printer| {
        printer.spews = true;
        printer.printf(format, &call.args[1..])
    })
}

/// For the agent's log, and not for the result.
fn log(call: &Call<'_>, text: Value) -> Outcome {
    let text = call.scope.shown(text.as_str().unwrap_or_default());
    tracing::debug!(text = &text[..text.floor_char_boundary(16 << 10)], "a template's dump");
    Ok("".into())
}
