//! `namespace`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{done, quota};
use crate::api::{Client, decode};
use crate::records::Scope;
use crate::show::{self, Format, row};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Namespace {
    /// List the namespaces
    List(Format),
    /// Add a namespace, or change its description or quota
    Apply {
        /// What it is for
        #[arg(long)]
        description: Option<String>,
        /// The quota that limits it; "" for none
        #[arg(long)]
        quota: Option<String>,
        /// Its name
        name: String,
    },
    /// Show a namespace, and how much of its quota is in use
    Status {
        #[command(flatten)]
        format: Format,
        /// Its name
        name: String,
    },
    /// Remove a namespace that has no live jobs
    Delete {
        /// Its name
        name: String,
    },
}

impl Namespace {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        match self {
            Self::List(format) => {
                format
                    .list(
                        api.get("namespaces"),
                        "namespaces",
                        "Name|Description",
                        |found: &Scope| row![found.name, found.description],
                    )
                    .await
            }
            Self::Apply { description, quota, name } => {
                let known = api.get("namespaces").with("prefix", &name).json().await?;
                let mut namespace = known
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|found| found["Name"] == name)
                    .cloned()
                    .unwrap_or(json!({ "Name": name }));
                description
                    .into_iter()
                    .for_each(|description| namespace["Description"] = description.into());
                quota.into_iter().for_each(|quota| namespace["Quota"] = quota.into());
                api.put("namespace", namespace).send().await?;
                done(format_args!("Successfully applied namespace {name:?}!"))
            }
            Self::Status { format, name } => {
                let mut is_whole = true;
                let print = async |Scope { name, description, quota, .. }: Scope| {
                    show::fields(&[
                        ("Name", &name),
                        ("Description", &description),
                        ("Quota", &quota),
                    ]);
                    if !quota.is_empty() {
                        let quota = decode(api.get(&format!("quota/{quota}")).json().await?)?;
                        is_whole = quota::show_limits(api, &quota).await;
                    }
                    Ok(())
                };
                format.print(api.get(&format!("namespace/{name}")), print).await?;
                Ok(u8::from(!is_whole))
            }
            Self::Delete { name } => {
                api.delete(&format!("namespace/{name}")).send().await?;
                done(format_args!("Successfully deleted namespace {name:?}!"))
            }
        }
    }
}
