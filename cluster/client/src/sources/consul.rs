//! Consul's keys, services and nodes, for templates.

use async_trait::async_trait;
use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{Query, Reading, SourceError, TemplateSource};
use drover_consul_sync::{ConsulAgent, ConsulError, HttpConsul};
use drover_model::Period;
use futures_util::future::join_all;
use serde_json::Value;

use super::consul_shapes::{Request, shape};
use super::{located, tagged};

pub(super) struct Catalogue {
    pub(super) agent: HttpConsul,
    /// Whether a task that has no token reads with the agent's.
    pub(super) lends_token: bool,
    pub(super) max_stale: Period,
    pub(super) wait: Period,
}

#[rustfmt::skip]
const FUNCTIONS: [&str; 14] = [
    "key", "tree", "service", "connect", "services", "node", "nodes", "datacenters", "caLeaf",
    "caRoots", "peerings", "partitions", "exportedServices", "importedServices",
];

const NO_TOKEN: &str = "the task has no Consul token: give it a Consul identity, or set \
    `client { template { use_client_consul_token = true } }`";

#[async_trait]
impl TemplateSource for Catalogue {
    fn audience(&self, task: &TaskContext, query: &Query) -> Option<String> {
        let alloc = task.alloc_context().alloc();
        FUNCTIONS.contains(&query.function).then(|| {
            if crate::consul::logs_in(task) || crate::consul::began_with_agent_token(task) {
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
        let token = crate::consul::task_token(task).await;
        let is_anonymous = token.is_none() && !self.lends_token;
        let agent = match token {
            Some(token) => self.agent.clone().token(token),
            None if is_anonymous => self.agent.clone().without_token(),
            None => self.agent.clone(),
        };
        let alloc = task.alloc_context().alloc();
        let function = query.function;
        let is_key = matches!(query.function, "key" | "tree");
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
        // Consul would answer a doubled slash with a redirect.
        let parts = subject.split_inclusive('/').filter(|part| *part != "/");
        let subject = &parts.collect::<String>();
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
                format!("catalog/node/{}", self.agent.describe().await?.node_name)
            }
            "node" => format!("catalog/node/{subject}"),
            "caLeaf" => format!("agent/connect/ca/leaf/{subject}"),
            "caRoots" => "agent/connect/ca/roots".into(),
            "peerings" | "partitions" => function.into(),
            "exportedServices" | "importedServices" => {
                parameters.push(("partition", subject));
                function.replace("Services", "-services")
            }
            _ => format!("catalog/{function}"),
        };
        let after = last.map_or(0, |last| last.index);
        if last.is_some() && after == 0 {
            // The route has no index to wait on.
            tokio::time::sleep(std::time::Duration::from_secs(15)).await;
        }
        let wait = self.wait.as_duration();
        let max_stale = self.max_stale.as_duration();
        let (mut answer, index) =
            match agent.read_stale(&path, &parameters, after, wait, max_stale).await {
                Err(error @ ConsulError::Refused { status: 403, .. }) if is_anonymous => {
                    return Err(format!("{NO_TOKEN}; {error}").into());
                }
                read => read?,
            };
        // Consul leaves out of a list what a caller may not see. A task that has been reading with
        // the agent's token is better off with the file that it has than with an empty list.
        if is_anonymous
            && crate::consul::began_with_agent_token(task)
            && self.agent.read(&path, &parameters, 0).await?.0 != answer
        {
            return Err(NO_TOKEN.into());
        }
        if let Some(names) =
            answer.as_mut().filter(|_| function == "datacenters" && subject == "true")
        {
            *names = reachable(&agent, names).await;
        }
        let named = query.args.iter().skip(1).map(String::as_str).chain([statuses]);
        let statuses: Vec<&str> = named
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|one| !one.is_empty())
            .collect();
        let request =
            Request { function, subject, statuses: &statuses, is_by_distance: !near.is_empty() };
        Ok(Reading::new(answer.map(|answer| shape(&request, answer)), index))
    }
}

/// Those of the datacenters `names` whose leader answers.
async fn reachable(agent: &HttpConsul, names: &Value) -> Value {
    let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
    let probes = names.map(|name| async move {
        agent.read("catalog/services", &[("dc", name)], 0).await.ok().map(|_| name)
    });
    join_all(probes).await.into_iter().flatten().collect()
}
