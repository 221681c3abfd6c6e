//! `server`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::Value;

use super::done;
use crate::api::{Client, decode};
use crate::records::{Member, Members};
use crate::show::{self, Format, row};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Server {
    /// List the servers of all regions
    Members(Format),
    /// Have this server gossip with others
    Join {
        /// Their gossip addresses
        #[arg(required = true)]
        addresses: Vec<String>,
    },
    /// Declare that a failed server will not be back
    ForceLeave {
        /// Take it off the list too
        #[arg(long)]
        prune: bool,
        /// Its name, as `server members` shows it
        name: String,
    },
}

impl Server {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Members(format) => members(api, &format).await.map(|()| 0),
            Self::Join { addresses } => {
                for address in &addresses {
                    let answer =
                        api.put("agent/join", Value::Null).with("address", address).json().await?;
                    ensure!(
                        answer["num_joined"] == 1,
                        "{}",
                        answer["error"].as_str().unwrap_or_default()
                    );
                }
                done(format_args!("Joined {} servers successfully", addresses.len()))
            }
            Self::ForceLeave { prune, name } => {
                let request = api.put("agent/force-leave", Value::Null);
                request.with("node", name).with("prune", prune).send().await?;
                Ok(0)
            }
        }
    }
}

async fn members(api: &Client, format: &Format) -> Result<()> {
    let json = api.get("agent/members").json().await?;
    if format.is_raw() {
        return format.print_raw(&json["Members"]);
    }
    let Members { members } = decode(json)?;
    let mut leaders = BTreeMap::<String, String>::new();
    let tag = |member: &Member, name: &str| member.tags.get(name).cloned().unwrap_or_default();
    for region in members.iter().map(|member| tag(member, "region")) {
        if !leaders.contains_key(&region) {
            let leader =
                api.get("status/leader").with("region", &region).with("stale", true).read().await;
            leaders.insert(
                region.clone(),
                leader.unwrap_or_else(|error| {
                    show::complain(format_args!(
                        "Warning: region {region:?}: {:#}",
                        anyhow::Error::from(error)
                    ));
                    String::new()
                }),
            );
        }
    }
    let rows = members.iter().map(|it| {
        let leads = leaders[&tag(it, "region")].replace(['[', ']'], "")
            == format!("{}:{}", tag(it, "rpc_addr"), tag(it, "port"));
        row![
            it.name,
            it.addr,
            it.port,
            it.status,
            leads && it.status == "alive",
            tag(it, "raft_vsn"),
            tag(it, "build"),
            tag(it, "dc"),
            tag(it, "region")
        ]
    });
    show::table("Name|Address|Port|Status|Leader|Raft Version|Build|Datacenter|Region", rows);
    Ok(())
}
