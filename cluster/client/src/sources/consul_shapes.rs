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

/// Consul writes an empty map as `null`.
fn map(value: &Value) -> Value {
    if value.is_null() { json!({}) } else { value.clone() }
}

fn content(pair: &Value) -> Value {
    let bytes = BASE64_STANDARD.decode(pair["Value"].as_str().unwrap_or_default());
    text_from(&bytes.unwrap_or_default()).into()
}

fn node(node: &Value) -> Value {
    json!({
        "ID": node["ID"], "Node": node["Node"], "Address": node["Address"],
        "Datacenter": node["Datacenter"], "TaggedAddresses": map(&node["TaggedAddresses"]),
        "Meta": map(&node["Meta"]),
    })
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
    let names = ["CheckID", "Name", "Status", "Notes", "Output"];
    names.into_iter().map(|name| (name, check[name].clone())).collect()
}

fn instance(entry: &Value) -> Value {
    let (node, service) = (&entry["Node"], &entry["Service"]);
    let address = if service["Address"] == "" { &node["Address"] } else { &service["Address"] };
    json!({
        "Node": node["Node"], "NodeID": node["ID"], "NodeAddress": node["Address"],
        "NodeTaggedAddresses": map(&node["TaggedAddresses"]), "NodeMeta": map(&node["Meta"]),
        "ID": service["ID"], "Name": service["Service"], "Address": address,
        "Port": service["Port"], "Tags": sorted(&service["Tags"]),
        "ServiceMeta": map(&service["Meta"]),
        "ServiceTaggedAddresses": map(&service["TaggedAddresses"]),
        "Weights": service["Weights"], "Status": status(entry),
        "Checks": items(&entry["Checks"]).map(check).collect::<Value>(),
    })
}

/// Those with one of `statuses`, or if there are none those that pass.
fn instances(entries: &Value, statuses: &[&str]) -> Value {
    let statuses = if statuses.is_empty() { &["passing"] } else { statuses };
    let is_wanted = |entry: &&Value| statuses.contains(&"any") || statuses.contains(&status(entry));
    let mut all: Vec<Value> = items(entries).filter(is_wanted).map(instance).collect();
    all.sort_by_cached_key(|one| (one["Node"].to_string(), one["ID"].to_string()));
    all.into()
}

fn pair(pair: &Value, prefix: &str) -> Value {
    let key = pair["Key"].as_str().and_then(|key| key.strip_prefix(prefix)).unwrap_or_default();
    json!({
        "Path": pair["Key"], "Key": key.trim_start_matches('/'), "Value": content(pair),
        "Flags": pair["Flags"],
    })
}

fn root(root: &Value) -> Value {
    json!({
        "ID": root["ID"], "Name": root["Name"], "Active": root["Active"],
        "RootCertPEM": root["RootCert"],
    })
}

/// What `function` gives, when Consul has given `answer` about `subject`.
pub(super) fn shape(function: &str, subject: &str, statuses: &[&str], answer: Value) -> Value {
    match function {
        "key" => content(&answer[0]),
        "tree" => items(&answer).map(|one| pair(one, subject)).collect(),
        "service" | "connect" => instances(&answer, statuses),
        "services" => {
            let all = answer.as_object().into_iter().flatten();
            all.map(|(name, tags)| json!({ "Name": name, "Tags": sorted(tags) })).collect()
        }
        "nodes" => items(&answer).map(node).collect(),
        "node" if !answer.is_null() => {
            let services = answer["Services"].as_object().into_iter().flat_map(|all| all.values());
            json!({ "Node": node(&answer["Node"]), "Services": Vec::from_iter(services) })
        }
        "datacenters" => sorted(&answer),
        "caRoots" => items(&answer["Roots"]).map(root).collect(),
        _ => answer,
    }
}
