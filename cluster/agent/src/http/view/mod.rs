//! Records as Nomad's API shows them.

pub(super) mod acl;
pub(super) mod alloc;
mod amend;
pub(super) mod deployment;
mod device;
mod device_stats;
pub(super) mod eval;
pub(super) mod job;
pub(super) mod node;
mod spec;
pub(super) mod task_state;
pub(super) mod usage;

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::Timestamp;
use drover_rpc::Meta;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Nomad writes an id that is not set as an empty string.
pub(super) struct OrEmpty<T>(pub(super) Option<T>);

impl<T: Display> Serialize for OrEmpty<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(value) => serializer.collect_str(value),
            None => serializer.serialize_str(""),
        }
    }
}

/// A time as RFC 3339 text.
pub(super) struct Date(pub(super) Timestamp);

impl Display for Date {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        jiff::Timestamp::from_nanosecond(self.0.as_nanos().into()).unwrap_or_default().fmt(f)
    }
}

impl Serialize for Date {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(super) fn to_value(view: impl Serialize) -> Value {
    serde_json::to_value(view).unwrap_or_default()
}

/// `base` with the fields of `more`.
pub(super) fn with(base: impl Serialize, more: Value) -> Value {
    let mut base = to_value(base);
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more) {
        base.extend(more);
    }
    base
}

/// `view` with `counts` as its field `name`, unless there are none: Nomad has no such field.
fn with_counts<K: ToString, V: Serialize>(
    mut view: Value,
    name: &str,
    counts: impl IntoIterator<Item = (K, V)>,
) -> Value {
    let mut counts = counts.into_iter().peekable();
    if counts.peek().is_some() {
        view[name] = map(counts);
    }
    view
}

/// A JSON object of `entries`.
pub(super) fn map<K: ToString, V: Serialize>(entries: impl IntoIterator<Item = (K, V)>) -> Value {
    entries.into_iter().map(|(key, value)| (key.to_string(), to_value(value))).collect()
}

/// `view` without its fields that are null, for the records in which Nomad leaves those out.
///
/// A filter is given the view with them, so that it knows their names.
pub(super) fn without_nulls(mut view: Value) -> Value {
    if let Value::Object(fields) = &mut view {
        fields.retain(|_, value| !value.is_null());
    }
    view
}

/// `view` with the fields in which some answers repeat their headers.
pub(super) fn with_meta(view: Value, meta: Meta) -> Value {
    let meta = json!({
        "Index": meta.index, "KnownLeader": meta.known_leader, "LastContact": meta.last_contact,
        "NextToken": "",
    });
    with(view, meta)
}

/// `view` with a `Hash`, which changes with what a user can set: all but its indexes.
pub(super) fn with_hash(view: Value) -> Value {
    let fields = view.as_object().into_iter().flatten();
    let settings = fields.filter(|(name, _)| !name.ends_with("Index"));
    let digest = Sha256::digest(map(settings).to_string());
    with(view, json!({ "Hash": BASE64_STANDARD.encode(digest) }))
}
