//! `status`, for an id of any kind.

use anyhow::{Result, bail};
use serde_json::json;

use super::alloc::Alloc;
use super::deployment::Deployment;
use super::eval::Eval;
use super::job::Status;
use super::node::{Node, Which};
use crate::api::{Api, Matches};

const KINDS: [&str; 5] = ["jobs", "allocs", "nodes", "evals", "deployment"];

pub(super) async fn run(command: Status, api: &Api) -> Result<u8> {
    let Some(prefix) = &command.id else { return command.run(api).await };
    let Matches { matches } =
        api.put("search", json!({ "Prefix": prefix, "Context": "all" })).read().await?;
    let of_kind = |kind: &'static str| {
        matches.get(kind).into_iter().flatten().map(move |id| (kind, id.clone()))
    };
    let mut found: Vec<(&str, String)> = KINDS.into_iter().flat_map(of_kind).collect();
    if found.iter().any(|(_, id)| id == prefix) {
        found.retain(|(_, id)| id == prefix);
    }
    let format = command.format.clone();
    match found.as_slice() {
        [] => bail!(
            "no job, allocation, node, evaluation or deployment has an id that begins with {prefix:?}"
        ),
        [("allocs", id)] => Alloc::Status { format, alloc: Some(id.clone()) }.run(api).await,
        [("nodes", id)] => {
            Node::Status { filter: None, format, which: Which::named(id.clone()) }.run(api).await
        }
        [("evals", id)] => Eval::Status { format, eval: id.clone() }.run(api).await,
        [("deployment", id)] => {
            Deployment::Status { monitor: false, format, deployment: id.clone() }.run(api).await
        }
        all if all.iter().all(|(kind, _)| *kind == "jobs") => command.run(api).await,
        all => {
            let lines: Vec<String> =
                all.iter().map(|(kind, id)| format!("  {id} ({kind})")).collect();
            bail!("the prefix {prefix:?} matches more than one id:\n{}", lines.join("\n"))
        }
    }
}
