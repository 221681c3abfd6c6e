//! The cluster's own services and variables, for templates. They are read with the task's identity.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{Query, Reading, SourceError, TemplateSource};
use drover_model::job::Identity;
use drover_model::{Index, Namespace, Period, VariableKey};
use drover_rpc::calls::{GetVariable, ListServices, ListVariables, OpenVariable};
use drover_rpc::{Credential, Options};
use serde_json::{Value, json};

use super::{located, tagged};
use crate::workload_identity::Identities;

pub(super) struct Native {
    pub(super) identities: Identities,
    pub(super) max_stale: Period,
    pub(super) wait: Period,
}

fn variable(found: &OpenVariable) -> Value {
    json!({
        "Namespace": found.key.namespace, "Path": found.key.path, "CreateIndex": found.create_index,
        "ModifyIndex": found.modify_index, "CreateTime": found.create_time,
        "ModifyTime": found.modify_time,
    })
}

#[async_trait]
impl TemplateSource for Native {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        let alloc = task.alloc_context().alloc();
        match query.function {
            "nomadService" | "nomadServices" => Some(alloc.job().namespace.to_string()),
            // These are all that an identity's rights depend on.
            "nomadVar" | "nomadVarList" => Some(format!(
                "{:?}",
                (&alloc.job().namespace, &alloc.job().id, &alloc.group().name, task.name())
            )),
            _ => None,
        }
    }

    async fn read(
        &self,
        task: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        let servers = self.identities.servers.clone().with_credential(Credential::Token(
            self.identities.valid(task, Identity::DEFAULT).await?.token,
        ));
        let (subject, place) = located(query.subject());
        let own = task.alloc_context().alloc().job().namespace.clone();
        // The place is `NAMESPACE.REGION` for a variable, and a region for a service.
        let (namespace, region) = if query.function.starts_with("nomadVar") {
            place.split_once('.').unwrap_or((place, ""))
        } else {
            ("", place)
        };
        let namespace = if namespace.is_empty() { own } else { Namespace::from(namespace) };
        let mut options = Options::after(Index(last.map_or(0, |last| last.index)));
        options.stale = last.is_some() && !self.max_stale.is_zero();
        options.region = Some(region.to_owned()).filter(|region| !region.is_empty());
        options.wait = Some(self.wait);
        let (value, meta) = match query.function {
            "nomadVar" => {
                let answer = servers
                    .ask(
                        GetVariable::new(VariableKey::new(namespace, subject.trim_matches('/'))),
                        options,
                    )
                    .await?;
                let whole = answer.reply.map(|found| {
                    let mut whole = variable(&found);
                    whole["Items"] = found
                        .items
                        .iter()
                        .flatten()
                        .map(|(name, item)| (name.as_str(), item.expose()))
                        .collect();
                    whole
                });
                (whole, answer.meta)
            }
            "nomadVarList" => {
                let call = ListVariables {
                    namespace: Some(namespace).filter(|name| name.as_str() != "*"),
                    prefix: subject.to_owned(),
                };
                let answer = servers.ask(call, options).await?;
                (
                    (!answer.reply.is_empty())
                        .then(|| answer.reply.iter().map(|found| variable(found)).collect()),
                    answer.meta,
                )
            }
            "nomadService" => {
                let (tag, name) = tagged(subject);
                let call = ListServices {
                    name: Some(name.to_owned()),
                    ..ListServices::new(Some(namespace))
                };
                let answer = servers.ask(call, options).await?;
                let has_tag = |tags: &[String]| tag.is_empty() || tags.iter().any(|one| one == tag);
                let instances = answer.reply.iter().filter(|one| has_tag(&one.tags)).map(|one| {
                    let mut tags = one.tags.clone();
                    tags.sort_unstable();
                    json!({
                        "ID": one.id, "Name": one.name, "Node": one.node_id, "Address": one.address,
                        "Port": one.port, "Datacenter": one.datacenter, "Tags": tags,
                        "JobID": one.job.id, "AllocID": one.alloc_id,
                    })
                });
                (Some(instances.collect()), answer.meta)
            }
            _ => {
                let answer = servers.ask(ListServices::new(Some(namespace)), options).await?;
                let mut tags = BTreeMap::<&str, BTreeSet<&String>>::new();
                answer
                    .reply
                    .iter()
                    .for_each(|one| tags.entry(&one.name).or_default().extend(&one.tags));
                (
                    Some(
                        tags.iter()
                            .map(|(name, tags)| json!({ "Name": name, "Tags": tags }))
                            .collect(),
                    ),
                    answer.meta,
                )
            }
        };
        if last.is_some() && meta.last_contact > self.max_stale {
            return self.read(task, query, None).await;
        }
        // A server that lags must not take a template back in time.
        Ok(last
            .filter(|last| meta.index.0 < last.index)
            .cloned()
            .unwrap_or(Reading::new(value, meta.index.0.max(1))))
    }
}
