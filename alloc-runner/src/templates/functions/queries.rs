//! The functions that reach outside the template.

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::super::go::{Type, Value, time};
use super::super::side_files::SideFile;
use super::super::sockaddr;
use super::super::source::Query;
use super::{Call, Entry, MANY, Outcome, shapes};

const STATUSES: [&str; 5] = ["any", "passing", "warning", "critical", "maintenance"];
const PARAMETERS: [&str; 4] = ["ns", "partition", "peer", "sameness-group"];

pub(super) const FUNCTIONS: &[Entry] = &[
    ("env", 1..=1, |call| Ok(env(call)?.unwrap_or_default().into())),
    ("envOrDefault", 2..=2, |call| Ok(env(call)?.unwrap_or(call.text(1)?.into()).into())),
    ("mustEnv", 1..=1, |call| {
        let unset = format!("{} is not set", call.scope.shown(call.text(0)?));
        env(call)?.filter(|value| !value.is_empty()).map(Value::from).ok_or(unset)
    }),
    ("file", 1..=1, |call| text(call, "file", false)),
    ("writeToFile", 5..=6, |call| {
        let file = SideFile::new(&call.texts()?)?;
        let files = &mut call.scope.state().side_files;
        files.push(file);
        call.limits().room_for(1, files.iter().map(SideFile::bytes).sum()).map(|()| "".into())
    }),
    ("key", 1..=1, |call| text(call, "key", false)),
    ("keyExists", 1..=1, |call| Ok(ask_one(call, "key", true)?.is_some().into())),
    ("keyOrDefault", 2..=2, |call| {
        Ok(Some(text(call, "key", true)?).filter(Value::is_true).unwrap_or(call.text(1)?.into()))
    }),
    ("ls", 1..=1, |call| pairs(call, false, true)),
    ("safeLs", 1..=1, |call| pairs(call, false, false)),
    ("tree", 1..=1, |call| pairs(call, true, true)),
    ("safeTree", 1..=1, |call| pairs(call, true, false)),
    ("service", 0..=MANY, |call| instances(call, "service")),
    ("connect", 0..=MANY, |call| instances(call, "connect")),
    ("services", 0..=MANY, |call| joined(call, "services", shapes::SERVICES)),
    ("nodes", 0..=MANY, |call| joined(call, "nodes", shapes::NODES)),
    ("node", 0..=MANY, |call| {
        let found = ask_joined(call, "node")?;
        Ok(found.map_or(Value::Nil, |node| Value::Pointer(shapes::NODE_WITH_SERVICES.read(&node))))
    }),
    ("datacenters", 0..=1, |call| {
        let only_reachable = !call.args.is_empty() && call.flag(0)?;
        let args: &[&str] = if only_reachable { &["true"] } else { &[] };
        Ok(typed(ask(call, "datacenters", args, false), Type::TEXTS))
    }),
    ("peerings", 0..=MANY, |call| joined(call, "peerings", shapes::PEERINGS)),
    ("partitions", 0..=0, |call| joined(call, "partitions", shapes::PARTITIONS)),
    ("exportedServices", 0..=1, |call| joined(call, "exportedServices", shapes::EXPORTS)),
    ("importedServices", 0..=1, |call| joined(call, "importedServices", shapes::IMPORTS)),
    ("caRoots", 0..=MANY, |call| Ok(typed(ask(call, "caRoots", &[], false), shapes::ROOTS))),
    ("caLeaf", 1..=MANY, |call| {
        let found = ask_one(call, "caLeaf", false)?;
        Ok(found.map_or(Value::Nil, |leaf| Value::Pointer(shapes::LEAF.read(&leaf))))
    }),
    ("secret", 0..=MANY, |call| {
        let found = ask_vault(call, "secret")?;
        Ok(found.map_or(Value::Nil, |secret| Type::Pointer(&shapes::SECRET).read(&secret)))
    }),
    ("secrets", 1..=1, |call| {
        let names = ask_one(call, "secrets", false)?.filter(|names| **names != json!([]));
        Ok(Type::TEXTS.read(&names.unwrap_or_default()))
    }),
    ("pkiCert", 0..=MANY, |call| {
        Ok(ask_vault(call, "pkiCert")?.map_or(Value::Nil, |secret| certificate(&secret["Data"])))
    }),
    ("nomadService", 1..=3, native_instances),
    ("nomadServices", 0..=MANY, |call| joined(call, "nomadServices", shapes::NATIVE_SERVICES)),
    ("sockaddr", 1..=MANY, |call| {
        sockaddr::within(call.scope, &format!("{{{{ {} }}}}", call.texts()?.join(" ")))
            .map(Value::from)
    }),
    ("timestamp", 0..=1, |call| {
        let now = jiff::Timestamp::now();
        Ok(match if call.args.is_empty() { time::RFC3339 } else { call.text(0)? } {
            "unix" => now.as_second().to_string().into(),
            layout => time::format(&now.to_zoned_datetime(TimeZone::UTC), layout).into(),
        })
    }),
];

type Answer = Option<Arc<Json>>;

fn env(call: &Call<'_>) -> Result<Option<String>, String> {
    let name = call.text(0)?;
    // The task's identities, and its tokens for Consul and Vault.
    call.scope.state().has_read_secret |= name.contains("_TOKEN");
    Ok(call.scope.env.as_ref().and_then(|env| env.lookup(name)).map(String::from))
}

fn query(function: &'static str, args: &[&str]) -> Query {
    Query { function, args: args.iter().map(|arg| arg.to_string()).collect() }
}

pub(super) fn ask(
    call: &Call<'_>,
    function: &'static str,
    args: &[&str],
    may_be_absent: bool,
) -> Answer {
    call.scope.ask(query(function, args), may_be_absent)
}

/// What an earlier query has yet to give is empty, and no reason to ask for everything.
pub(super) fn ask_one(
    call: &Call<'_>,
    function: &'static str,
    may_be_absent: bool,
) -> Result<Answer, String> {
    let name = Some(call.text(0)?).filter(|name| !name.is_empty());
    Ok(name.and_then(|name| ask(call, function, &[name], may_be_absent)))
}

/// Where the arguments are the parts of one.
fn ask_joined(call: &Call<'_>, function: &'static str) -> Result<Answer, String> {
    let subject = call.texts()?.concat();
    check_parameters(call, &subject)?;
    let args = Vec::from_iter(Some(subject.as_str()).filter(|subject| !subject.is_empty()));
    Ok(ask(call, function, &args, false))
}

/// Any argument after the path makes it a write, even an empty one.
fn ask_vault(call: &Call<'_>, function: &'static str) -> Result<Answer, String> {
    let args = call.texts()?;
    let Some((path, fields)) = args.split_first() else { return Ok(None) };
    let mut pairs = std::collections::BTreeMap::new();
    for field in fields.iter().filter(|field| !field.is_empty()) {
        let (name, value) = field.split_once('=').ok_or("an argument is not KEY=VALUE")?;
        pairs.insert(name.trim(), format!("{}={}", name.trim(), value.trim()));
    }
    // Two templates that mean the same get the same secret, however they write it.
    let path = path.trim().trim_matches('/');
    let mut args: Vec<&str> =
        [path].into_iter().chain(pairs.values().map(String::as_str)).collect();
    args.extend((pairs.is_empty() && (!fields.is_empty() || function == "pkiCert")).then_some(""));
    Ok((!path.is_empty()).then(|| ask(call, function, &args, false)).flatten())
}

/// Those of `NAME?KEY=VALUE&KEY=VALUE@DATACENTER`.
fn check_parameters(call: &Call<'_>, subject: &str) -> Result<(), String> {
    let Some((_, rest)) = subject.split_once('?') else { return Ok(()) };
    let all = rest.split(['@', '~', '|']).next().unwrap_or_default();
    let mut names = all.split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
    names.find(|name| !PARAMETERS.contains(name)).map_or(Ok(()), |name| {
        let name = if call.scope.shown(subject) == subject { name } else { call.scope.shown(name) };
        Err(format!("the parameter {name:?} is none of {}", PARAMETERS.join(", ")))
    })
}

fn typed(answer: Answer, list: Type) -> Value {
    list.read(answer.as_deref().unwrap_or(&json!([])))
}

fn joined(call: &Call<'_>, function: &'static str, list: Type) -> Outcome {
    Ok(typed(ask_joined(call, function)?, list))
}

fn text(call: &Call<'_>, function: &'static str, may_be_absent: bool) -> Outcome {
    Ok(Type::Text.read(&ask_one(call, function, may_be_absent)?.unwrap_or_default()))
}

fn instances(call: &Call<'_>, function: &'static str) -> Outcome {
    let args = call.texts()?;
    let whole = args.join("|");
    let (subject, statuses) = whole.split_once('|').unwrap_or((&whole, ""));
    let is_unknown = |status: &str| !status.is_empty() && !STATUSES.contains(&status);
    if statuses.split([',', '|']).map(str::trim).any(is_unknown) {
        return Err(format!("a status is none of {}", STATUSES.join(", ")));
    }
    if subject.contains(char::is_whitespace) {
        return Err("a service's name has no spaces".into());
    }
    check_parameters(call, subject)?;
    let found = (!subject.is_empty()).then(|| ask(call, function, &args, false));
    Ok(typed(found.flatten(), shapes::INSTANCES))
}

fn pairs(call: &Call<'_>, is_deep: bool, may_be_empty: bool) -> Outcome {
    let is_wanted = |pair: &&Json| {
        let key = pair["Key"].as_str().unwrap_or_default();
        !key.is_empty() && !key.ends_with('/') && (is_deep || !key.contains('/'))
    };
    let found = ask_one(call, "tree", may_be_empty)?;
    let all = found.as_deref().and_then(Json::as_array).into_iter().flatten();
    let wanted: Vec<_> =
        all.filter(is_wanted).map(|pair| Value::Pointer(shapes::PAIR.read(pair))).collect();
    if wanted.is_empty() && found.is_some() && !may_be_empty {
        call.scope.lack(query("tree", &[call.text(0)?]));
    }
    Ok(Value::typed_list(shapes::PAIRS, Some(wanted)))
}

/// Each part ends its last line, so that they can be written one after the other.
fn certificate(data: &Json) -> Value {
    let pem = |part: &Json| part.as_str().map(|text| format!("{}\n", text.trim_end()));
    let chain = data["ca_chain"].as_array().map(|all| Vec::from_iter(all.iter().map(pem)));
    Value::Struct(shapes::CERTIFICATE.read(&json!({
        "Cert": pem(&data["certificate"]), "Key": pem(&data["private_key"]),
        "CA": pem(&data["issuing_ca"]), "CAChain": chain,
    })))
}

/// With a count and a key first, it picks the same few instances for that key each time.
fn native_instances(call: &Call<'_>) -> Outcome {
    if call.args.len() == 2 {
        return Err("it takes a name, or a count, a key and a name".into());
    }
    let name = Some(call.text(call.args.len() - 1)?).filter(|name| !name.is_empty());
    let found = name.and_then(|name| ask(call, "nomadService", &[name], false));
    let mut instances = found.and_then(|json| json.as_array().cloned()).unwrap_or_default();
    if call.args.len() == 3 {
        let key = call.text(1)?;
        instances.sort_by_cached_key(|instance| {
            let id = instance["ID"].as_str().unwrap_or_default();
            Sha256::new().chain_update(key).chain_update(id).finalize().to_vec()
        });
        instances.truncate(call.count(0)?);
    }
    Ok(shapes::NATIVE_INSTANCES.read(&instances.into()))
}
