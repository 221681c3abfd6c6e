//! `acl token`.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_model::Period;
use serde_json::{Value, json};

use crate::api::{Client, Request};
use crate::commands::done;
use crate::show::{self, Format, cell, row, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Token {
    /// Add a token
    Create {
        #[command(flatten)]
        settings: Settings,
        /// Make it valid in every region
        #[arg(long)]
        global: bool,
        /// How long it lasts, such as 8h
        #[arg(long)]
        ttl: Option<Period>,
    },
    /// Change what is given of a token
    Update {
        #[command(flatten)]
        settings: Settings,
        /// The token's accessor id
        accessor: String,
    },
    /// List the tokens
    List(Format),
    /// Show a token, with its secret
    Info {
        #[command(flatten)]
        format: Format,
        /// The token's accessor id
        accessor: String,
    },
    /// Show your own token
    #[command(name = "self")]
    Own(Format),
    /// Remove a token
    Delete {
        /// The token's accessor id
        accessor: String,
    },
}

#[derive(Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    format: Format,
    /// Whose it is
    #[arg(long)]
    name: Option<String>,
    /// client, or management for all rights
    #[arg(long = "type", value_parser = ["client", "management"])]
    kind: Option<String>,
    /// A policy that it has; may be repeated
    #[arg(long = "policy", value_name = "NAME")]
    policies: Vec<String>,
    /// A role that it has, by its name; may be repeated
    #[arg(long)]
    role_name: Vec<String>,
    /// A role that it has, by its id; may be repeated
    #[arg(long)]
    role_id: Vec<String>,
}

impl Settings {
    async fn put(self, api: &Client, path: &str, mut token: Value) -> Result<u8> {
        let roles: Vec<Value> = self
            .role_name
            .iter()
            .map(|name| json!({ "Name": name }))
            .chain(self.role_id.iter().map(|id| json!({ "ID": id })))
            .collect();
        if self.kind.as_deref() == Some("management") {
            token["Policies"] = Value::Null;
            token["Roles"] = Value::Null;
        }
        let given = [
            ("Name", json!(self.name)),
            ("Type", json!(self.kind)),
            ("Policies", json!(self.policies)),
            ("Roles", json!(roles)),
        ];
        given
            .into_iter()
            .filter(|(_, value)| !value.is_null() && *value != json!([]))
            .for_each(|(field, value)| token[field] = value);
        show(&self.format, api.put(path, token)).await
    }
}

pub(super) async fn show(format: &Format, request: Request<'_>) -> Result<u8> {
    format
        .print(request, async |token: Value| {
            let policies = if token["Type"] == "management" {
                "n/a".into()
            } else {
                format!("[{}]", cell(&token["Policies"]))
            };
            let times = [
                ("Create Time", cell(&token["CreateTime"])),
                ("Expiry Time", cell(&token["ExpirationTime"])),
                ("Policies", policies),
            ];
            show::record(
                &token,
                "Accessor ID|Secret ID|Name|Type|Global|Create Index|Modify Index",
                &times,
            );
            if let Some(roles) = token["Roles"].as_array() {
                say!("\nRoles");
                show::table(
                    "ID|Name",
                    roles.iter().map(|role| row![cell(&role["ID"]), cell(&role["Name"])]),
                );
            }
            Ok(())
        })
        .await
}

impl Token {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::Create { settings, global, ttl } => {
                settings
                    .put(
                        api,
                        "acl/token",
                        json!({ "Type": "client", "Global": global, "ExpirationTTL": ttl }),
                    )
                    .await
            }
            Self::Update { settings, accessor } => {
                let path = format!("acl/token/{accessor}");
                settings.put(api, &path, api.get(&path).json().await?).await
            }
            Self::List(format) => {
                let has_expired = |token: &Value| {
                    cell(&token["ExpirationTime"])
                        .parse()
                        .is_ok_and(|end: jiff::Timestamp| end <= jiff::Timestamp::now())
                };
                format
                    .list(
                        api.get("acl/tokens"),
                        "tokens",
                        "Name|Type|Global|Accessor ID|Expired",
                        |token: &Value| {
                            row![
                                cell(&token["Name"]),
                                cell(&token["Type"]),
                                token["Global"],
                                cell(&token["AccessorID"]),
                                has_expired(token)
                            ]
                        },
                    )
                    .await
            }
            Self::Info { format, accessor } => {
                show(&format, api.get(&format!("acl/token/{accessor}"))).await
            }
            Self::Own(format) => show(&format, api.get("acl/token/self")).await,
            Self::Delete { accessor } => {
                api.delete(&format!("acl/token/{accessor}")).send().await?;
                done(format_args!("Token {accessor} successfully deleted"))
            }
        }
    }
}
