//! The metadata that is applied to a running node, over what its settings say.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use drover_model::job::Labels;
use drover_rpc::CallError;
use drover_rpc::calls::{ApplyNodeMeta, NodeMeta, ReadNodeMeta};
use serde::{Deserialize, Serialize};

use crate::client::Core;
use crate::{ClientConfig, ClientError, state_file};

/// Every server holds a copy, and the node sends it whenever it registers.
const MOST_BYTES: usize = 64 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AppliedMeta {
    /// `None` hides a configured key.
    values: BTreeMap<String, Option<String>>,
}

fn path(config: &ClientConfig) -> PathBuf {
    config.state_dir.join("meta.json")
}

impl AppliedMeta {
    pub(crate) fn open(config: &ClientConfig) -> Result<Self, ClientError> {
        let path = path(config);
        Ok(state_file::read(&path)
            .map_err(|error| ClientError::data(&path, error))?
            .unwrap_or_default())
    }

    pub(crate) fn over(&self, configured: &Labels) -> Labels {
        let kept = configured.iter().filter(|(key, _)| !self.values.contains_key(*key));
        let set = self.values.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        kept.chain(set).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn report(&self, configured: &Labels) -> NodeMeta {
        NodeMeta {
            effective: self.over(configured),
            configured: configured.clone(),
            applied: self.values.clone(),
        }
    }
}

/// A key must be one that `${meta.KEY}` can name.
fn check_key(key: &str) -> Result<(), CallError> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && word.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    if key.split('.').all(is_word) {
        return Ok(());
    }
    Err(CallError::invalid(format!(
        "{key:?} is invalid as a key: write words that begin with a letter or `_`, joined by dots"
    )))
}

pub(crate) async fn read(core: Arc<Core>, _: ReadNodeMeta) -> Result<NodeMeta, CallError> {
    Ok(core.meta.lock().await.report(&core.config.node.meta))
}

pub(crate) async fn apply(core: Arc<Core>, call: ApplyNodeMeta) -> Result<NodeMeta, CallError> {
    if call.changes.is_empty() {
        return Err(CallError::invalid("`Meta` must name a key to set or unset"));
    }
    call.changes.keys().try_for_each(|key| check_key(key))?;
    // On its own thread, so that a cancelled caller cannot leave disk and memory out of step.
    let applying = tokio::task::spawn_blocking(move || {
        let mut held = core.meta.blocking_lock();
        let configured = &core.config.node.meta;
        let mut new = held.clone();
        new.values.extend(call.changes);
        new.values.retain(|key, value| value.is_some() || configured.contains_key(key));
        if new
            .values
            .iter()
            .map(|(key, value)| key.len() + value.as_ref().map_or(0, String::len))
            .sum::<usize>()
            > MOST_BYTES
        {
            return Err(CallError::invalid(format!(
                "a node's applied metadata is limited to {MOST_BYTES} bytes"
            )));
        }
        let path = path(&core.config);
        state_file::write(&path, &new).map_err(|error| {
            CallError::internal(format!("cannot write {}: {error}", path.display()))
        })?;
        core.describe(|node| node.meta = new.over(configured));
        *held = new;
        Ok(held.report(configured))
    });
    applying.await.map_err(|error| CallError::internal(error.to_string()))?
}
