//! The calls about variables.

use std::collections::BTreeMap;

use drover_model::{Index, Secret};
use serde_json::json;

use super::{Client, Error, Variable};

fn route(path: &str) -> String {
    format!("var/{}", path.trim_matches('/'))
}

impl Client {
    /// The variables whose paths begin with `prefix`, without their items.
    pub async fn variables(&self, prefix: &str) -> Result<Vec<Variable>, Error> {
        self.get("vars").with("prefix", prefix).read().await
    }

    /// The variable at `path`.
    pub async fn variable(&self, path: &str) -> Result<Variable, Error> {
        self.get(&route(path)).read().await
    }

    /// Adds or replaces a variable. If its modify index is not the `expected` one, which is 0 for a
    /// new variable, it fails with [`Error::Conflict`].
    pub async fn put_variable(
        &self,
        path: &str,
        items: &BTreeMap<String, Secret>,
        expected: Option<Index>,
    ) -> Result<Variable, Error> {
        self.put(&route(path), json!({ "Items": items })).maybe("cas", expected).read().await
    }

    /// Removes a variable. It checks `expected` as [`Client::put_variable`] does.
    pub async fn delete_variable(&self, path: &str, expected: Option<Index>) -> Result<(), Error> {
        self.delete(&route(path)).maybe("cas", expected).send().await.map(drop)
    }
}
