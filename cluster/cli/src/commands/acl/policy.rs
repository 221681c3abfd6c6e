//! `acl policy`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::api::Client;
use crate::commands::done;
use crate::job_file;
use crate::show::{self, Format, cell, row, say};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Policy {
    /// Add or replace a policy
    Apply {
        /// What it is for
        #[arg(long, default_value = "")]
        description: String,
        /// Attach it to this job's tasks. With only -namespace, it is attached to all tasks there
        #[arg(long)]
        job: Option<String>,
        /// Attach it only to the tasks of this group
        #[arg(long, requires = "job")]
        group: Option<String>,
        /// Attach it only to this task
        #[arg(long, requires = "group")]
        task: Option<String>,
        /// Its name
        name: String,
        /// The file with its rules, or - for standard input
        file: PathBuf,
    },
    /// List the policies
    List(Format),
    /// List your own policies
    #[command(name = "self")]
    Own(Format),
    /// Show a policy
    Info {
        #[command(flatten)]
        format: Format,
        /// Its name
        name: String,
    },
    /// Remove a policy
    Delete {
        /// Its name
        name: String,
    },
}

fn attached(policy: &Value) -> String {
    ["Namespace", "JobID", "Group", "Task"]
        .map(|part| cell(&policy["JobACL"][part]))
        .join("/")
        .trim_end_matches('/')
        .to_owned()
}

impl Policy {
    pub(super) async fn run(self, api: &Client, namespace_flag: Option<&str>) -> Result<u8> {
        let list = async |format: Format, path: &str| {
            format
                .list(api.get(path), "policies", "Name|Description|Attached To", |found: &Value| {
                    row![cell(&found["Name"]), cell(&found["Description"]), attached(found)]
                })
                .await
        };
        match self {
            Self::Apply { description, job, group, task, name, file } => {
                // Only the flag: a NOMAD_NAMESPACE that happens to be set must not give rights to all its tasks.
                let of_job = job.as_ref().map(|_| api.chosen_namespace().unwrap_or("default"));
                let namespace = namespace_flag.or(of_job);
                let to =
                    json!({ "Namespace": namespace, "JobID": job, "Group": group, "Task": task });
                api.put(
                    &format!("acl/policy/{name}"),
                    json!({
                        "Name": name, "Description": description, "Rules": job_file::text(&file)?,
                        "JobACL": namespace.map(|_| to),
                    }),
                )
                .send()
                .await?;
                done(format_args!("Successfully wrote {name:?} ACL policy!"))
            }
            Self::List(format) => list(format, "acl/policies").await,
            Self::Own(format) => list(format, "acl/policy/self").await,
            Self::Info { format, name } => {
                format
                    .print(api.get(&format!("acl/policy/{name}")), async |policy: Value| {
                        show::record(
                            &policy,
                            "Name|Description|CreateIndex|ModifyIndex",
                            &[("Attached To", attached(&policy))],
                        );
                        say!("\nRules\n\n{}", cell(&policy["Rules"]));
                        Ok(())
                    })
                    .await
            }
            Self::Delete { name } => {
                api.delete(&format!("acl/policy/{name}")).send().await?;
                done(format_args!("Successfully deleted {name} policy!"))
            }
        }
    }
}
