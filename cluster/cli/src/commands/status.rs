//! `status`, for an id of any kind.

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::alloc::Alloc;
use super::deployment::Deployment;
use super::eval::Eval;
use super::job::Status;
use super::node;
use crate::api::Client;
use crate::records::Matches;

const KINDS: [&str; 5] = ["jobs", "allocs", "nodes", "evals", "deployment"];

pub(super) async fn run(command: Status, api: &Client) -> Result<u8> {
    let Some(prefix) = &command.id else { return command.run(api).await };
    let format = command.format.clone();
    match find(api, prefix, &KINDS).await? {
        ("allocs", id) => {
            Alloc::Status { short: command.short, format, alloc: Some(id) }.run(api).await
        }
        ("nodes", id) => node::Status::of(id, command.short, format).run(api).await,
        ("evals", eval) => Eval::Status { monitor: false, format, eval }.run(api).await,
        ("deployment", deployment) => {
            Deployment::Status { monitor: false, format, deployment }.run(api).await
        }
        _ => command.run(api).await,
    }
}

/// The kind and the id that `prefix` stands for. Of several jobs it gives the first.
pub(super) async fn find(
    api: &Client,
    prefix: &str,
    kinds: &[&'static str],
) -> Result<(&'static str, String)> {
    let Matches { matches } =
        api.put("search", json!({ "Prefix": prefix, "Context": "all" })).read().await?;
    let of_kind = |kind: &&'static str| {
        matches.get(*kind).into_iter().flatten().map(|id| (*kind, id.clone())).collect::<Vec<_>>()
    };
    let mut found: Vec<(&str, String)> = kinds.iter().flat_map(of_kind).collect();
    if found.iter().any(|(_, id)| id == prefix) {
        found.retain(|(_, id)| id == prefix);
    }
    if found.len() > 1 && found.iter().any(|(kind, _)| *kind != "jobs") {
        let lines: Vec<String> =
            found.iter().map(|(kind, id)| format!("  {id} ({kind})")).collect();
        bail!("the prefix {prefix:?} matches more than one id:\n{}", lines.join("\n"));
    }
    found
        .into_iter()
        .next()
        .ok_or_else(|| anyhow!("no id begins with {prefix:?} among: {}", kinds.join(", ")))
}
