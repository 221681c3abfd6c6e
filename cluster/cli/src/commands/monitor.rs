//! `monitor`.

use anyhow::Result;
use clap::Args;

use crate::api::Client;
use crate::lookup;
use crate::streams::Answers;

#[derive(Args)]
pub(super) struct Monitor {
    /// The least that is shown, whatever the agent itself logs: trace, debug, info, warn or error
    #[arg(long, default_value = "info")]
    log_level: String,
    /// Follow this node's agent
    #[arg(long, conflicts_with = "server_id")]
    node_id: Option<String>,
    /// Follow the server with this name, or the `leader`
    #[arg(long)]
    server_id: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Monitor {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let node = match &self.node_id {
            Some(prefix) => Some(lookup::find(api, "node", "nodes", prefix).await?.id),
            None => None,
        };
        let request = api
            .get("agent/monitor")
            .with("plain", true)
            .with("log_level", self.log_level)
            .with("log_json", self.json);
        request.maybe("node_id", node).maybe("server_id", self.server_id).print().await.map(|()| 0)
    }
}
