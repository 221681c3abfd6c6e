//! `node meta`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};

use crate::api::Client;
use crate::job_file::pair;
use crate::lookup;
use crate::show::{self, Format, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Meta {
    /// Show a node's metadata
    Read {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        node: OfNode,
    },
    /// Set and unset keys. The node keeps them over a restart
    Apply {
        /// Keys to unset, separated by commas
        #[arg(long, value_name = "KEYS", value_delimiter = ',')]
        unset: Vec<String>,
        #[command(flatten)]
        node: OfNode,
        /// Keys to set
        #[arg(value_name = "KEY=VALUE", value_parser = pair, required_unless_present = "unset")]
        set: Vec<(String, String)>,
    },
}

#[derive(Args)]
pub(super) struct OfNode {
    /// The node's id, or the start of it [default: that of the agent that is talked to]
    #[arg(long)]
    node_id: Option<String>,
}

impl OfNode {
    async fn id(&self, api: &Client) -> Result<Option<String>> {
        let Some(prefix) = &self.node_id else { return Ok(None) };
        Ok(Some(lookup::find(api, "node", "nodes", prefix).await?.id))
    }
}

impl Meta {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Read { format, node } => {
                let answer =
                    api.get("client/metadata").maybe("node_id", node.id(api).await?).json().await?;
                if format.is_raw() {
                    return format.print_raw(&answer).map(|()| 0);
                }
                for (title, field) in [
                    ("All Meta", "Meta"),
                    ("\nDynamic Meta", "Dynamic"),
                    ("\nStatic Meta", "Static"),
                ] {
                    let pairs = answer[field].as_object().into_iter().flatten();
                    say!("{title}");
                    show::labels(
                        pairs.map(|(key, value)| (key, value.as_str().unwrap_or("<unset>"))),
                    );
                }
            }
            Self::Apply { unset, node, set } => {
                let mut changes: Map<String, Value> =
                    set.into_iter().map(|(key, value)| (key, value.into())).collect();
                for key in unset {
                    ensure!(
                        changes.get(&key).is_none_or(Value::is_null),
                        "{key:?} cannot be both set and unset"
                    );
                    changes.insert(key, Value::Null);
                }
                api.put(
                    "client/metadata",
                    json!({ "NodeID": node.id(api).await?, "Meta": changes }),
                )
                .send()
                .await?;
            }
        }
        Ok(0)
    }
}
