//! `namespace`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::done;
use crate::api::Client;
use crate::records::Scope;
use crate::show::{Format, row};

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Namespace {
    /// List the namespaces
    List(Format),
    /// Add a namespace, or change its description
    Apply {
        /// What it is for
        #[arg(long)]
        description: Option<String>,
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
            Self::Apply { description, name } => {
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
                api.put("namespace", namespace).send().await?;
                done(format_args!("Successfully applied namespace {name:?}!"))
            }
            Self::Delete { name } => {
                api.delete(&format!("namespace/{name}")).send().await?;
                done(format_args!("Successfully deleted namespace {name:?}!"))
            }
        }
    }
}
