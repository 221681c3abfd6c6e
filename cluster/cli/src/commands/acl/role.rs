//! `acl role`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::api::{Client, Request};
use crate::commands::done;
use crate::show::{self, Format, cell, row};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Role {
    /// Add a role
    Create(Settings),
    /// Change a role
    Update {
        #[command(flatten)]
        settings: Settings,
        /// Drop the settings that are not given, and do not keep them
        #[arg(long)]
        no_merge: bool,
        /// Its id
        id: String,
    },
    /// List the roles
    List(Format),
    /// Show a role
    Info {
        #[command(flatten)]
        format: Format,
        /// Take the argument for the role's name
        #[arg(long)]
        by_name: bool,
        /// Its id
        id: String,
    },
    /// Remove a role
    Delete {
        /// Its id
        id: String,
    },
}

#[derive(Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    format: Format,
    /// Its name
    #[arg(long)]
    name: Option<String>,
    /// What it is for
    #[arg(long)]
    description: Option<String>,
    /// A policy that it gives; may be repeated
    #[arg(long = "policy", value_name = "NAME")]
    policies: Vec<String>,
}

fn policies(role: &Value) -> Vec<String> {
    role["Policies"].as_array().into_iter().flatten().map(|link| cell(&link["Name"])).collect()
}

async fn show(format: &Format, request: Request<'_>) -> Result<u8> {
    format
        .print(request, async |role: Value| {
            show::record(
                &role,
                "ID|Name|Description|Create Index|Modify Index",
                &[("Policies", policies(&role).join(","))],
            );
            Ok(())
        })
        .await
}

impl Settings {
    async fn put(self, api: &Client, path: &str, before: Value) -> Result<u8> {
        let names: std::collections::BTreeSet<String> =
            policies(&before).into_iter().chain(self.policies).collect();
        let role = json!({
            "Name": self.name.unwrap_or_else(|| cell(&before["Name"])),
            "Description": self.description.unwrap_or_else(|| cell(&before["Description"])),
            "Policies": names.iter().map(|name| json!({ "Name": name })).collect::<Value>(),
        });
        show(&self.format, api.put(path, role)).await
    }
}

impl Role {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Create(settings) => settings.put(api, "acl/role", Value::Null).await,
            Self::Update { settings, no_merge, id } => {
                let path = format!("acl/role/{id}");
                settings
                    .put(
                        api,
                        &path,
                        if no_merge { Value::Null } else { api.get(&path).json().await? },
                    )
                    .await
            }
            Self::List(format) => {
                format
                    .list(
                        api.get("acl/roles"),
                        "roles",
                        "ID|Name|Description|Policies",
                        |role: &Value| {
                            row![
                                cell(&role["ID"]),
                                cell(&role["Name"]),
                                cell(&role["Description"]),
                                policies(role).join(",")
                            ]
                        },
                    )
                    .await
            }
            Self::Info { format, by_name, id } => {
                show(
                    &format,
                    api.get(&format!("acl/role/{}{id}", if by_name { "name/" } else { "" })),
                )
                .await
            }
            Self::Delete { id } => {
                api.delete(&format!("acl/role/{id}")).send().await?;
                done(format_args!("ACL role {id} successfully deleted"))
            }
        }
    }
}
