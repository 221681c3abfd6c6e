//! Consul's answers in the shapes that templates know.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_alloc_runner::templates::text_from;
use serde_json::{Value, json};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn sorted(list: &Value) -> Value {
    let mut texts: Vec<&str> = items(list).filter_map(Value::as_str).collect();
    texts.sort_unstable();
    texts.into()
}

/// `list` with `change` made to each item, in the order of these `fields`.
fn each(list: &Value, change: impl Fn(&Value) -> Value, fields: &[&str]) -> Value {
    let mut all: Vec<Value> = items(list).map(change).collect();
    all.sort_by_cached_key(|one| {
        Vec::from_iter(fields.iter().map(|name| one[name].as_str().map(String::from)))
    });
    all.into()
}

/// `object` with each of the `new` fields.
fn with<const N: usize>(object: &Value, new: [(&str, Value); N]) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.extend(new.map(|(name, value)| (name.to_owned(), value)));
    fields.into()
}

fn content(pair: &Value) -> Value {
    let bytes = BASE64_STANDARD.decode(pair["Value"].as_str().unwrap_or_default());
    text_from(&bytes.unwrap_or_default()).into()
}

fn status(entry: &Value) -> &'static str {
    let is_maintenance = |check: &Value| {
        let id = check["CheckID"].as_str().unwrap_or_default();
        id.starts_with("_node_maintenance") || id.starts_with("_service_maintenance:")
    };
    let checks = || items(&entry["Checks"]);
    if checks().any(is_maintenance) {
        return "maintenance";
    }
    let is_shown = |status: &&str| checks().any(|check| check["Status"] == *status);
    ["critical", "warning"].into_iter().find(is_shown).unwrap_or("passing")
}

fn check(check: &Value) -> Value {
    let definition = &check["Definition"];
    let durations = [
        ("IntervalDuration", "Interval"),
        ("TimeoutDuration", "Timeout"),
        ("DeregisterCriticalServiceAfterDuration", "DeregisterCriticalServiceAfter"),
    ];
    let durations = durations.map(|(ours, theirs)| (ours, definition[theirs].clone()));
    with(check, [("Definition", with(definition, durations))])
}

fn instance(entry: &Value) -> Value {
    let node = &entry["Node"];
    let service = &entry["Service"];
    let address = if service["Address"] == "" { &node["Address"] } else { &service["Address"] };
    json!({
        "Node": node["Node"], "NodeID": node["ID"], "NodeAddress": node["Address"],
        "NodeTaggedAddresses": node["TaggedAddresses"], "NodeMeta": node["Meta"],
        "ID": service["ID"], "Name": service["Service"], "Address": address,
        "Port": service["Port"], "Tags": sorted(&service["Tags"]),
        "ServiceMeta": service["Meta"],
        "ServiceTaggedAddresses": service["TaggedAddresses"],
        "Weights": service["Weights"], "Status": status(entry),
        "Checks": items(&entry["Checks"]).map(check).collect::<Value>(),
    })
}

fn pair(pair: &Value, prefix: &str) -> Value {
    let key = pair["Key"].as_str().and_then(|key| key.strip_prefix(prefix)).unwrap_or_default();
    let key = key.trim_start_matches('/').into();
    with(pair, [("Path", pair["Key"].clone()), ("Key", key), ("Value", content(pair))])
}

fn export(export: &Value) -> Value {
    let names = |kind: &str| Value::from_iter(items(&export["Consumers"][kind]).cloned());
    let consumers = json!({ "Peers": names("Peers"), "Partitions": names("Partitions") });
    with(export, [("Consumers", consumers)])
}

/// What a template has asked for.
pub(super) struct Request<'a> {
    pub(super) function: &'a str,
    pub(super) subject: &'a str,
    /// The check statuses that an instance may have. If this is empty, it must be passing.
    pub(super) statuses: &'a [&'a str],
    /// Whether Consul has put the nearest first, which then stays so.
    pub(super) is_by_distance: bool,
}

/// What the function gives, when Consul has given `answer`. Fields that a template's type lacks may stay.
pub(super) fn shape(request: &Request<'_>, answer: Value) -> Value {
    let order = |fields| if request.is_by_distance { &[][..] } else { fields };
    match request.function {
        "key" => content(&answer[0]),
        "tree" => each(&answer, |one| pair(one, request.subject), &[]),
        "service" | "connect" => {
            let statuses =
                if request.statuses.is_empty() { &["passing"] } else { request.statuses };
            let is_wanted =
                |one: &&Value| statuses.contains(&"any") || statuses.contains(&status(one));
            each(
                &items(&answer).filter(is_wanted).cloned().collect(),
                instance,
                order(&["Node", "ID"]),
            )
        }
        "services" => {
            let all = answer.as_object().into_iter().flatten();
            all.map(|(name, tags)| json!({ "Name": name, "Tags": sorted(tags) })).collect()
        }
        "nodes" => each(&answer, Value::clone, order(&["Node", "Address"])),
        "node" if !answer.is_null() => {
            let services = answer["Services"].as_object().into_iter().flat_map(|all| all.values());
            let service = |one: &Value| with(one, [("Tags", sorted(&one["Tags"]))]);
            with(
                &answer,
                [("Services", each(&services.cloned().collect(), service, &["Service", "ID"]))],
            )
        }
        "datacenters" => sorted(&answer),
        "caRoots" => {
            each(&answer["Roots"], |one| with(one, [("RootCertPEM", one["RootCert"].clone())]), &[])
        }
        "peerings" => {
            let peering = |one: &Value| with(one, [("PeeringState", one["State"].clone())]);
            each(&answer, peering, &["PeeringState", "Partition", "Name"])
        }
        "partitions" => each(&answer, Value::clone, &["Name"]),
        "exportedServices" => each(&answer, export, &["Service"]),
        // Consul Enterprise wraps the list.
        "importedServices" => {
            each(answer.get("ImportedServices").unwrap_or(&answer), Value::clone, &["Service"])
        }
        _ => answer,
    }
}
