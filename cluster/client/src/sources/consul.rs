//! Consul's keys, services and nodes, for templates.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{Query, Reading, SourceError, TemplateSource};
use drover_consul_sync::{ConsulAgent, HttpConsul};
use serde_json::{Value, json};

use super::{located, tagged};

pub(super) struct Catalogue(pub(super) HttpConsul);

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
    String::from_utf8_lossy(
        &BASE64_STANDARD.decode(pair["Value"].as_str().unwrap_or_default()).unwrap_or_default(),
    )
    .into()
}

fn node(node: &Value) -> Value {
    json!({
        "ID": node["ID"], "Node": node["Node"], "Address": node["Address"],
        "Datacenter": node["Datacenter"], "TaggedAddresses": map(&node["TaggedAddresses"]),
        "Meta": map(&node["Meta"]),
    })
}

fn instances(entries: &Value, statuses: &str) -> Value {
    let mut all: Vec<Value> = items(entries).map(|entry| {
        let (node, service) = (&entry["Node"], &entry["Service"]);
        let is_shown = |status: &&str| items(&entry["Checks"]).any(|check| check["Status"] == *status || (*status == "maintenance" && check["CheckID"].as_str().is_some_and(|id| id.starts_with("_node_maintenance") || id.starts_with("_service_maintenance:"))));
        let checks: Value = items(&entry["Checks"]).map(|check| json!({
            "CheckID": check["CheckID"], "Name": check["Name"], "Status": check["Status"],
            "Notes": check["Notes"], "Output": check["Output"],
        })).collect();
        json!({
            "Node": node["Node"], "NodeID": node["ID"], "NodeAddress": node["Address"],
            "NodeTaggedAddresses": map(&node["TaggedAddresses"]), "NodeMeta": map(&node["Meta"]),
            "ID": service["ID"], "Name": service["Service"],
            "Address": if service["Address"] == "" { &node["Address"] } else { &service["Address"] },
            "Port": service["Port"], "Tags": sorted(&service["Tags"]),
            "ServiceMeta": map(&service["Meta"]),
            "ServiceTaggedAddresses": map(&service["TaggedAddresses"]),
            "Weights": service["Weights"], "Checks": checks,
            "Status": (["maintenance", "critical", "warning"].into_iter().find(is_shown).unwrap_or("passing")),
        })
    }).filter(|one| statuses.split(',').any(|status| status.trim() == "any" || one["Status"] == status.trim())).collect();
    all.sort_by_cached_key(|one| (one["Node"].to_string(), one["ID"].to_string()));
    all.into()
}

#[async_trait]
impl TemplateSource for Catalogue {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        let alloc = task.alloc_context().alloc();
        matches!(
            query.function,
            "key"
                | "tree"
                | "service"
                | "connect"
                | "services"
                | "node"
                | "nodes"
                | "datacenters"
                | "caLeaf"
                | "caRoots"
        )
        .then(|| {
            if crate::consul::logs_in(task) {
                format!("{}/{}", alloc.id, task.name())
            } else {
                alloc.job().consul_namespace_of(alloc.group(), Some(task.name())).to_owned()
            }
        })
    }

    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        let (agent, alloc) = (
            crate::consul::task_token(task)
                .await
                .into_iter()
                .fold(self.0.clone(), HttpConsul::token),
            task.alloc_context().alloc(),
        );
        let (function, is_key) = (query.function, matches!(query.function, "key" | "tree"));
        // The whole form is `TAG.NAME?ns=NAMESPACE@DATACENTER~NEAR|STATUSES`.
        let cut = |text, mark| {
            if is_key { (text, "") } else { str::split_once(text, mark).unwrap_or((text, "")) }
        };
        let (subject, statuses) = cut(query.subject(), '|');
        let (subject, near) = cut(subject, '~');
        let (subject, datacenter) = located(subject);
        let (subject, extra) = subject.split_once('?').unwrap_or((subject, ""));
        let mut parameters: Vec<(&str, &str)> = extra
            .split('&')
            .filter_map(|pair| pair.split_once('='))
            .chain([("dc", datacenter), ("near", near)])
            .collect();
        if let Some((name, _)) = parameters.iter().find(|(name, _)| {
            !["dc", "near", "ns", "partition", "peer", "sameness-group"].contains(name)
        }) {
            return Err(format!("the parameter {name:?} is not supported").into());
        }
        if parameters.iter().all(|(name, _)| *name != "ns") {
            parameters
                .push(("ns", alloc.job().consul_namespace_of(alloc.group(), Some(task.name()))));
        }
        if subject.split('/').any(|part| part == "..") {
            return Err("a name cannot hold `..`".into());
        }
        let subject = subject.trim_start_matches('/');
        let path = match function {
            "key" | "tree" => {
                parameters.extend((function == "tree").then_some(("recurse", "true")));
                format!("kv/{subject}")
            }
            "service" | "connect" => {
                parameters.push(("tag", tagged(subject).0));
                format!("health/{function}/{}", tagged(subject).1)
            }
            "node" if subject.is_empty() => {
                format!("catalog/node/{}", agent.describe().await?.node_name)
            }
            "node" => format!("catalog/node/{subject}"),
            "caLeaf" => format!("agent/connect/ca/leaf/{subject}"),
            "caRoots" => "agent/connect/ca/roots".into(),
            _ => format!("catalog/{function}"),
        };
        let after = last.map_or(0, |last| last.index);
        if last.is_some() && after == 0 {
            // The route has no index to wait on.
            tokio::time::sleep(std::time::Duration::from_secs(15)).await;
        }
        let (answer, index) = agent.read(&path, &parameters, after).await?;
        let value = answer.map(|answer| match function {
            "key" => content(&answer[0]),
            "tree" => items(&answer).map(|pair| json!({
                "Path": pair["Key"],
                "Key": pair["Key"].as_str().and_then(|key| key.strip_prefix(subject)).unwrap_or_default().trim_start_matches('/'),
                "Value": content(pair), "Flags": pair["Flags"],
            })).collect(),
            "service" | "connect" => instances(&answer, &Some(query.args.iter().skip(1).map(String::as_str).chain([statuses]).collect::<Vec<_>>().join(",")).filter(|all| !all.is_empty()).unwrap_or("passing".into())),
            "services" => answer.as_object().into_iter().flatten().map(|(name, tags)| json!({ "Name": name, "Tags": sorted(tags) })).collect(),
            "nodes" => items(&answer).map(node).collect(),
            "node" if !answer.is_null() => json!({
                "Node": node(&answer["Node"]),
                "Services": answer["Services"].as_object().into_iter().flatten().map(|(_, service)| service).collect::<Vec<_>>(),
            }),
            "datacenters" => sorted(&answer),
            "caRoots" => items(&answer["Roots"]).map(|root| json!({
                "ID": root["ID"], "Name": root["Name"], "Active": root["Active"],
                "RootCertPEM": root["RootCert"],
            })).collect(),
            _ => answer,
        });
        Ok(Reading::new(value, index))
    }
}
