//! A request's JSON, whose keys match in any case, as they do on Nomad.

use std::time::Duration;

use bytes::Bytes;
use drover_model::Period;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::field_names::field_names;
use super::reply::Refusal;

const MAX_DEPTH: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Body(pub(super) Value);

/// All of a body, unless it has more than `limit` bytes or takes too long.
pub(super) async fn collect(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let too_slow = |_| {
        let why = format!("a request's body must arrive within {} s", TIMEOUT.as_secs());
        Refusal(StatusCode::REQUEST_TIMEOUT, why)
    };
    let collected = tokio::time::timeout(TIMEOUT, Limited::new(body, limit).collect()).await;
    let bytes =
        collected.map_err(too_slow)?.map_err(|error| match error.is::<LengthLimitError>() {
            true => Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "a request's body is limited to {limit} bytes (`limits.http_max_body_bytes`)"
                ),
            ),
            false => Refusal::invalid(format!("cannot read the request's body: {error}")),
        });
    Ok(bytes?.to_bytes())
}

impl Body {
    pub(super) async fn read(body: Incoming, limit: usize) -> Result<Self, Refusal> {
        let bytes = collect(body, limit).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let too_deep = || Refusal::invalid(format!("JSON is limited to {MAX_DEPTH} levels"));
        let json = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(text) };
        match json.map_err(|error| match error.to_string() {
            cause if cause.starts_with("recursion limit") => too_deep(),
            cause => Refusal::invalid(format!("the request's body is not valid JSON: {cause}")),
        })? {
            json if depth(&json) > MAX_DEPTH => Err(too_deep()),
            json @ (Value::Object(_) | Value::Null) => Ok(Self(json)),
            _ => Err(Refusal::invalid("the request's body must be a JSON object")),
        }
    }

    /// Takes a field out; it is null if it was not there.
    pub(super) fn part(&mut self, name: &str) -> Self {
        let mut fields = self.0.as_object_mut().into_iter().flatten();
        Self(
            fields
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.take())
                .unwrap_or_default(),
        )
    }

    pub(super) fn optional<T: DeserializeOwned>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>, Refusal> {
        serde_json::from_value(self.part(name).0)
            .map_err(|error| Refusal::invalid(format!("`{name}` is wrong: {error}")))
    }

    pub(super) fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, Refusal> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    pub(super) fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| Refusal::invalid(format!("the request needs `{name}`")))
    }

    /// A record whose JSON has the body's fields. Those of `known` are not taken from the body.
    pub(super) fn record<T: DeserializeOwned>(&mut self, mut known: Value) -> Result<T, Refusal> {
        for &name in field_names::<T>() {
            let value = self.part(name).0;
            if known.get(name).is_none() && !value.is_null() {
                // Each is tried alone, so that the message can name it.
                serde_json::from_value::<T>(json!({ name: value }))
                    .map_err(|error| Refusal::invalid(format!("`{name}` is wrong: {error}")))?;
                known[name] = value;
            }
        }
        serde_json::from_value(known).map_err(Refusal::invalid)
    }

    /// A name that the path may give too.
    pub(super) fn agreed(&mut self, name: &str, in_path: &str) -> Result<String, Refusal> {
        match self.take::<String>(name)? {
            in_body if in_body.is_empty() => Ok(in_path.to_owned()),
            in_body if in_path.is_empty() || in_path == in_body => Ok(in_body),
            in_body => Err(Refusal::invalid(format!(
                "the path names {in_path:?}, and the body {in_body:?}"
            ))),
        }
    }

    /// A length of time, as text or in nanoseconds. Zero counts as none.
    pub(super) fn period(&mut self, name: &str) -> Result<Option<Period>, Refusal> {
        let period = match self.part(name).0 {
            Value::String(text) if !text.is_empty() => text
                .parse()
                .map_err(|error| Refusal::invalid(format!("`{name}` is wrong: {error}")))?,
            Value::String(_) | Value::Null => Period::ZERO,
            other => Period::from_nanos(
                other
                    .as_u64()
                    .ok_or_else(|| Refusal::invalid(format!("`{name}` must be a duration")))?,
            ),
        };
        Ok(Some(period).filter(|period| !period.is_zero()))
    }

    /// The objects of a list.
    pub(super) fn each(&mut self, name: &str) -> Result<Vec<Self>, Refusal> {
        Ok(self.take::<Vec<Value>>(name)?.into_iter().map(Self).collect())
    }

    /// Refuses any field that is set and has not been taken.
    pub(super) fn refuse_rest(mut self) -> Result<(), Refusal> {
        let names: Vec<String> = match &self.0 {
            Value::Object(fields) => fields.keys().cloned().collect(),
            Value::Null => Vec::new(),
            _ => return Err(Refusal::invalid("the body has a value where an object must be")),
        };
        // Each is moved to a body of its own, since looking it up among all would take long.
        names.iter().try_for_each(|name| Self(json!({ name: self.0[name].take() })).refuse(&[name]))
    }

    /// Refuses a field that is set and that Drover cannot honour.
    pub(super) fn refuse(&mut self, names: &[&str]) -> Result<(), Refusal> {
        fn is_set(value: &Value) -> bool {
            match value {
                Value::Object(fields) => fields.values().any(is_set),
                Value::Array(items) => !items.is_empty(),
                other => !(other.is_null() || other == "" || other == false || other == 0),
            }
        }
        names
            .iter()
            .find(|name| is_set(&self.part(name).0))
            .map_or(Ok(()), |name| Err(Refusal::unsupported(&format!("`{name}`"))))
    }
}

/// The parser's own limit bounds this recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
