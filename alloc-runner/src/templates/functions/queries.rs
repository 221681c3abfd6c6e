//! The functions that read from outside the template.

use gotmpl::Value;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::super::sockaddr;
use super::encoding::from_json;
use super::{Call, Entry, Outcome, list, record, text_of};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("env", |call| Ok(env(call)?.unwrap_or_default().into())),
    ("envOrDefault", |call| Ok(env(call)?.unwrap_or(call.text(1)?.into()).into())),
    ("mustEnv", |call| {
        env(call)?
            .filter(|value| !value.is_empty())
            .map(Value::from)
            .ok_or(format!("{} is not set", call.scope.shown(call.text(0)?)))
    }),
    ("file", |call| Ok(text_of(&ask(call, "file")?).into())),
    ("key", |call| Ok(one(call, "key", false)?.unwrap_or("".into()))),
    ("keyExists", |call| Ok(Value::Bool(one(call, "key", true)?.is_some()))),
    ("keyOrDefault", |call| {
        Ok(one(call, "key", true)?.filter(Value::is_truthy).unwrap_or(call.text(1)?.into()))
    }),
    ("ls", |call| pairs(call, false, true)),
    ("safeLs", |call| pairs(call, false, false)),
    ("tree", |call| pairs(call, true, true)),
    ("safeTree", |call| pairs(call, true, false)),
    ("service", |call| ask(call, "service")),
    ("connect", |call| ask(call, "connect")),
    ("services", |call| ask(call, "services")),
    ("node", |call| ask(call, "node")),
    ("nodes", |call| ask(call, "nodes")),
    ("datacenters", |call| {
        Ok(call
            .scope
            .ask("datacenters", Vec::new(), false)
            .map_or(Value::Nil, |names| from_json(&names)))
    }),
    ("caLeaf", |call| ask(call, "caLeaf")),
    ("caRoots", |call| ask(call, "caRoots")),
    ("secret", secret),
    ("secrets", |call| ask(call, "secrets")),
    ("pkiCert", |call| {
        let data = secret(call)?.field("Data").cloned().unwrap_or(Value::Nil);
        let parts = [
            ("Cert", "certificate"),
            ("Key", "private_key"),
            ("CA", "issuing_ca"),
            ("CAChain", "ca_chain"),
        ]
        .map(|(name, key)| (name, data.field(key).cloned().unwrap_or(Value::Nil)));
        Ok(record(parts.clone().into_iter().chain([("Data", record(parts))])))
    }),
    ("nomadService", native_service),
    ("nomadServices", |call| ask(call, "nomadServices")),
    ("nomadVar", variable),
    ("nomadVarExists", |call| Ok(Value::Bool(one(call, "nomadVar", true)?.is_some()))),
    ("nomadVarList", |call| {
        Ok(call
            .scope
            .ask("nomadVarList", call.texts()?, true)
            .map_or(Value::Nil, |all| from_json(&all)))
    }),
    ("nomadVarListSafe", |call| ask(call, "nomadVarList")),
    ("sockaddr", |call| {
        Ok(sockaddr::find(call.text(0)?)?.map(|found| found.to_string()).unwrap_or_default().into())
    }),
    ("timestamp", timestamp),
];

fn env(call: &Call<'_>) -> Result<Option<String>, String> {
    let name = call.text(0)?;
    // The task's identities, and its tokens for Consul and Vault.
    call.scope.state().has_read_secret |= name.contains("_TOKEN");
    Ok(call.scope.env.lookup(name).map(String::from))
}

/// Marks the maps of strings, such as a service's `Meta`.
fn typed(call: &Call<'_>, json: &Json) -> Value {
    match json {
        Json::Array(items) => list(items.iter().map(|item| typed(call, item))),
        Json::Object(map) if map.values().all(Json::is_string) => {
            call.scope.typed(from_json(json), Value::Nil)
        }
        Json::Object(map) => {
            record(map.iter().map(|(key, item)| (key.as_str(), typed(call, item))))
        }
        other => from_json(other),
    }
}

fn ask(call: &Call<'_>, function: &'static str) -> Outcome {
    let args = call.texts()?;
    // What an earlier query has yet to give is empty, and no reason to ask for everything.
    let is_void = args.first().is_some_and(String::is_empty)
        && matches!(function, "service" | "connect" | "secrets" | "caLeaf" | "file");
    Ok((!is_void)
        .then(|| call.scope.ask(function, args, false))
        .flatten()
        .map_or(Value::Nil, |json| typed(call, &json)))
}

fn one(
    call: &Call<'_>,
    function: &'static str,
    may_be_absent: bool,
) -> Result<Option<Value>, String> {
    Ok(Some(call.text(0)?)
        .filter(|name| !name.is_empty())
        .and_then(|name| call.scope.ask(function, vec![name.into()], may_be_absent))
        .map(|json| from_json(&json)))
}

fn secret(call: &Call<'_>) -> Outcome {
    let args = call.texts()?;
    Ok((!call.text(0)?.is_empty())
        .then(|| call.scope.ask("secret", args, false))
        .flatten()
        .map_or(Value::Nil, |json| from_json(&json)))
}

fn pairs(call: &Call<'_>, is_deep: bool, may_be_empty: bool) -> Outcome {
    let Some(Value::List(all)) = one(call, "tree", may_be_empty)? else {
        return Ok(list::<Value>([]));
    };
    let is_wanted =
        |key: &str| !key.is_empty() && !key.ends_with('/') && (is_deep || !key.contains('/'));
    Ok(list(
        all.iter()
            .filter(|pair| pair.field("Key").and_then(Value::as_str).is_some_and(is_wanted))
            .cloned(),
    ))
}

/// With a count and a key first, it picks the same few instances for that key each time.
fn native_service(call: &Call<'_>) -> Outcome {
    let name = call.text(if call.args.len() == 3 { 2 } else { 0 })?;
    let found = (!name.is_empty())
        .then(|| call.scope.ask("nomadService", vec![name.into()], false))
        .flatten();
    let mut instances = found.and_then(|json| json.as_array().cloned()).unwrap_or_default();
    if call.args.len() == 3 {
        let key = call.text(1)?;
        instances.sort_by_cached_key(|instance| {
            Sha256::new()
                .chain_update(key)
                .chain_update(instance["ID"].as_str().unwrap_or_default())
                .finalize()
                .to_vec()
        });
        instances.truncate(call.count(0)?);
    }
    Ok(list(instances.iter().map(from_json)))
}

fn variable(call: &Call<'_>) -> Outcome {
    let Some(whole) = one(call, "nomadVar", false)? else { return Ok(Value::Nil) };
    let Some(Value::Map(items)) = whole.field("Items") else { return Ok(Value::Nil) };
    let fields = [("Metadata", whole.clone()), ("Parent", whole.clone())];
    let items = items.iter().map(|(key, item)| {
        (
            &**key,
            call.scope.typed(
                item.clone(),
                record(fields.clone().into_iter().chain([("Key", key.clone().into())])),
            ),
        )
    });
    Ok(call.scope.typed(record(items), record(fields)))
}

/// Go writes a layout as one particular moment would look in it.
fn timestamp(call: &Call<'_>) -> Outcome {
    const PARTS: [(&str, &str); 21] = [
        ("2006", "%Y"),
        ("January", "%B"),
        ("Jan", "%b"),
        ("Monday", "%A"),
        ("Mon", "%a"),
        ("MST", "UTC"),
        ("Z07:00", "Z"),
        ("-07:00", "+00:00"),
        ("-0700", "+0000"),
        (".000", "%.3f"),
        ("15", "%H"),
        ("01", "%m"),
        ("02", "%d"),
        ("03", "%I"),
        ("04", "%M"),
        ("05", "%S"),
        ("06", "%y"),
        ("PM", "%p"),
        ("1", "%-m"),
        ("2", "%-d"),
        ("%", "%%"),
    ];
    let (mut rest, mut format) =
        (if call.args.is_empty() { "2006-01-02T15:04:05Z" } else { call.text(0)? }, String::new());
    if rest == "unix" {
        return Ok(jiff::Timestamp::now().as_second().to_string().into());
    }
    while let Some(first) = rest.chars().next() {
        let own = &rest[..first.len_utf8()];
        let (part, meaning) =
            PARTS.into_iter().find(|(part, _)| rest.starts_with(part)).unwrap_or((own, own));
        format.push_str(meaning);
        rest = &rest[part.len()..];
    }
    jiff::fmt::strtime::format(&format, jiff::Timestamp::now())
        .map(Value::from)
        .map_err(|_| "the layout is not valid".into())
}
