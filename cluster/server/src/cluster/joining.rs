//! Finding the other servers: those in the configuration, and those known from before a restart.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use drover_rpc::MemberStatus;
use futures_util::future::join_all;

use super::identity::replace_file;
use crate::ServerError;
use crate::cluster::Founder;

const FILE: &str = "known-servers";

/// The gossip addresses of the other servers that the one in `folder` knew last.
pub(super) fn known_servers(folder: &Path) -> Vec<String> {
    let lines = std::fs::read_to_string(folder.join(FILE)).unwrap_or_default();
    lines.lines().map(str::to_owned).collect()
}

impl Founder {
    /// Retries all addresses until a configured server answers, or any if none is configured.
    pub(crate) async fn join(self) {
        let config = &self.config;
        let gossip = &self.directory.gossip;
        let known = config.data_dir.as_deref().map(known_servers).unwrap_or_default();
        let addresses: Vec<&String> = config.join.iter().chain(&known).collect();
        let awaited = if config.join.is_empty() { addresses.len() } else { config.join.len() };
        for attempt in (1..).take_while(|_| awaited > 0) {
            let results = join_all(addresses.iter().map(|address| gossip.join(address))).await;
            let is_alone = self.directory.members().len() < 2;
            if results[..awaited].iter().any(Result::is_ok) && !is_alone {
                return;
            }
            let causes: Vec<String> = results
                .iter()
                .filter_map(|result| Some(result.as_ref().err()?.to_string()))
                .collect();
            if attempt == config.join_attempts && is_alone && !config.join.is_empty() {
                return self.failure.report(ServerError::Network(format!(
                    "no server has answered {attempt} attempts to join: {}",
                    causes.join("; ")
                )));
            } else if u32::is_power_of_two(attempt) && !causes.is_empty() {
                tracing::warn!("cannot join yet: {}", causes.join("; "));
            }
            tokio::time::sleep(config.join_interval.as_duration()).await;
        }
    }

    pub(crate) async fn remember_members(self) {
        let Some(folder) = self.config.data_dir.clone() else { return };
        let mut members = self.directory.gossip.members();
        let mut written = BTreeSet::new();
        while members.changed().await.is_ok() {
            let all = Arc::clone(&members.borrow_and_update());
            let others = all.iter().filter(|member| {
                member.card.id != self.directory.id.get() && member.status != MemberStatus::Left
            });
            let lines: BTreeSet<String> =
                others.map(|member| format!("{}\n", member.address)).collect();
            if !lines.is_empty() && lines != written {
                let folder = folder.clone();
                let text = lines.iter().cloned().collect::<String>();
                match tokio::task::spawn_blocking(move || {
                    replace_file(&folder, FILE, text.as_bytes())
                })
                .await
                {
                    Ok(Err(error)) => tracing::warn!("cannot write {FILE}: {error}"),
                    _ => written = lines,
                }
            }
        }
    }
}
