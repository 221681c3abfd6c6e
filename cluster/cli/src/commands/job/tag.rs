//! `job tag`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::api::Client;
use crate::commands::done;
use crate::lookup;

#[derive(Subcommand)]
#[command(defer = true)]
pub(in crate::commands) enum Tag {
    /// Tag a version
    Apply {
        /// The tag
        #[arg(long)]
        name: String,
        /// What it stands for
        #[arg(long)]
        description: Option<String>,
        /// The version; by default the newest
        #[arg(long)]
        version: Option<u64>,
        /// The job
        job: String,
    },
    /// Take a tag away
    Unset {
        /// The tag
        #[arg(long)]
        name: String,
        /// The job
        job: String,
    },
}

impl Tag {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let (Self::Apply { job, name, .. } | Self::Unset { job, name }) = &self;
        let (api, job) = lookup::job(api, job).await?;
        let path = format!("job/{job}/versions/{name}/tag");
        let (request, outcome) = match &self {
            Self::Apply { description, version, .. } => {
                (api.put(&path, json!({ "Description": description, "Version": version })), "set")
            }
            Self::Unset { .. } => (api.delete(&path), "removed"),
        };
        request.send().await?;
        done(format_args!("The tag {name:?} is {outcome}"))
    }
}
