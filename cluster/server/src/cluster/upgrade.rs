//! Keeps a server from cutting off its cluster when it begins to ask for the join secret.

use drover_model::NodeStatus;
use drover_state::Writer;
use drover_state::raft;

use super::joining::known_servers;
use super::{Identity, Storage};
use crate::{ServerConfig, ServerError};

/// For a server that has had no join secret so far. It changes nothing in the folder.
pub(super) fn check_nobody_is_cut_off(
    config: &ServerConfig,
    storage: &Storage,
) -> Result<(), ServerError> {
    let Some(folder) = &config.data_dir else { return Ok(()) };
    if !Identity::read(folder)?.is_some_and(|own| own.has_log) {
        return Ok(());
    }
    let servers = known_servers(folder);
    if config.rpc_upgrade_mode && (servers.is_empty() || config.join_secret.is_some()) {
        return Ok(());
    }
    let others = if servers.is_empty() {
        let state = raft::read_stopped(&storage.open()?, Writer::new());
        let state = state.map_err(|failure| ServerError::Log(failure.into()))?;
        // A node with this server's name is in its own process.
        let nodes = state
            .nodes(..)
            .filter(|node| node.status != NodeStatus::Down && node.name != config.name);
        match nodes.count() {
            0 => return Ok(()),
            count => format!("{count} of its clients"),
        }
    } else {
        format!("the servers at {}", servers.join(", "))
    };
    Err(ServerError::Settings(format!(
        "agents now authenticate each other by a join secret, and {others} may not do so yet. Nothing has been changed. \
         Restart each server, one at a time, with the same `join_secret` and with `tls {{ rpc_upgrade_mode = true }}` \
         (beyond loopback that needs `insecure = true`), then the clients, and then each server again without that mode"
    )))
}
