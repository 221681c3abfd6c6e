//! Consul Enterprise's namespaces, which only an agent that has them is asked about.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{ConsulAgent, ConsulError, HttpConsul};

const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Namespaces(Mutex<Known>);

#[derive(Debug, Default)]
pub(super) struct Known {
    /// Whether the agent supports namespaces, and when it said so.
    pub(super) verdict: Option<(bool, Instant)>,
    /// Where the services and the checks outside the default namespace are, by id.
    pub(super) services: HashMap<String, String>,
    pub(super) checks: HashMap<String, String>,
}

impl Namespaces {
    pub(super) fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HttpConsul {
    fn has_namespaces(&self) -> Option<bool> {
        self.namespaces
            .known()
            .verdict
            .filter(|(_, time)| time.elapsed() < TRUSTED_FOR)
            .map(|(verdict, _)| verdict)
    }

    /// The default namespace, as "", and all others.
    pub(super) async fn all_namespaces(&self) -> Result<Vec<String>, ConsulError> {
        if self.has_namespaces().is_none() {
            match self.describe().await {
                // A token may be good for services alone.
                Err(error) if !error.is_outage() => {
                    self.namespaces.known().verdict = Some((false, Instant::now()))
                }
                described => drop(described?),
            }
        }
        let listed: Vec<Value> = if self.has_namespaces() == Some(true) {
            self.get("namespaces", "").await?
        } else {
            Vec::new()
        };
        Ok([""]
            .into_iter()
            .chain(
                listed
                    .iter()
                    .filter_map(|one| one["Name"].as_str())
                    .filter(|name| *name != "default"),
            )
            .map(str::to_owned)
            .collect())
    }

    /// `name` as a parameter. Before it is refused the agent is asked again, as it may have been licensed since.
    pub(super) async fn usable<'a>(&self, name: &'a str) -> Result<&'a str, ConsulError> {
        let name = crate::own_namespace(name);
        if name.is_empty()
            || self.has_namespaces() == Some(true)
            || self.describe().await?.namespaces
        {
            Ok(name)
        } else {
            Err(ConsulError::NoNamespaces(name.to_owned()))
        }
    }
}
