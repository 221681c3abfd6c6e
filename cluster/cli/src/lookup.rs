//! Finding a record by the start of its id.

use anyhow::{Result, anyhow, bail};

use crate::api::{Client, Error};
use crate::records::Listed;

/// The one record of the list at `path` whose id is `prefix` or begins with it.
pub(crate) async fn find(api: &Client, what: &str, path: &str, prefix: &str) -> Result<Listed> {
    let mut request = api.get(path).with("prefix", prefix).with("per_page", 21);
    if what != "job" && api.chosen_namespace().is_none() {
        request = request.with("namespace", "*");
    }
    let mut found: Vec<Listed> = request.read().await?;
    if found.iter().any(|one| one.id == prefix) {
        found.retain(|one| one.id == prefix);
    }
    if found.len() > 1 {
        let lines: Vec<String> =
            found.iter().map(|one| format!("  {} {}", one.id, one.namespace)).collect();
        bail!("the prefix {prefix:?} matches more than one {what}:\n{}", lines.join("\n"));
    }
    found.pop().ok_or_else(|| anyhow!("no {what} with prefix or ID {prefix:?} found"))
}

/// The job with this id or prefix: a client of its namespace, and its whole id.
pub(crate) async fn job(api: &Client, prefix: &str) -> Result<(Client, String)> {
    let is_one_namespace = api.chosen_namespace() != Some("*");
    match find(api, "job", "jobs", prefix).await {
        Ok(job) => Ok((api.clone().namespace(job.namespace), job.id)),
        // A token that may not list jobs may still act on one by its whole id.
        Err(error)
            if is_one_namespace && error.downcast_ref().and_then(Error::status) == Some(403) =>
        {
            Ok((api.clone(), prefix.to_owned()))
        }
        Err(error) => Err(error),
    }
}
