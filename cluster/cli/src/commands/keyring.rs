//! `operator root keyring`.

use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use drover_model::{Period, Timestamp};
use serde_json::Value;

use super::done;
use crate::api::Client;
use crate::show::{self, Format, cell, row};

const TITLES: &str = "Key|State|Create Time|Publish Time|Wrapping Key";

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Root {
    /// List, rotate and remove root keys
    #[command(subcommand)]
    Keyring(RootKeyring),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum RootKeyring {
    /// List the root keys
    List(Format),
    /// Make a new root key
    #[command(group(ArgGroup::new("when").required(true).args(["now", "prepublish"])))]
    Rotate {
        /// Use it at once
        #[arg(long)]
        now: bool,
        /// Publish it now, and use it after this time
        #[arg(long, value_name = "DURATION")]
        prepublish: Option<Period>,
        /// Encrypt every variable with it
        #[arg(long)]
        full: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a root key that nothing needs
    Remove {
        /// Even if a running task's identity may have been signed with it
        #[arg(long)]
        force: bool,
        /// Its whole id
        id: String,
    },
}

fn key_row(key: &Value, format: &Format) -> Vec<String> {
    let time = |field: &str| {
        key[field]
            .as_i64()
            .filter(|&nanos| nanos > 0)
            .map(|nanos| show::time(Timestamp::from_nanos(nanos)))
            .unwrap_or_default()
    };
    row![
        format.id(&cell(&key["KeyID"])),
        cell(&key["State"]),
        time("CreateTime"),
        time("PublishTime"),
        format.id(&cell(&key["WrappingKeyID"]))
    ]
}

impl Root {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let Self::Keyring(command) = self;
        match command {
            RootKeyring::List(format) => {
                format
                    .list(api.get("operator/keyring/keys"), "keys", TITLES, |key| {
                        key_row(key, &format)
                    })
                    .await
            }
            RootKeyring::Rotate { prepublish, full, format, .. } => {
                let request =
                    api.put("operator/keyring/rotate", Value::Null).with("full", full).maybe(
                        "publish_time",
                        prepublish.map(|wait| (Timestamp::now() + wait).as_nanos()),
                    );
                format
                    .print(request, async |made: Value| {
                        show::table(TITLES, [key_row(&made["Key"], &format)]);
                        Ok(())
                    })
                    .await
            }
            RootKeyring::Remove { force, id } => {
                api.delete(&format!("operator/keyring/key/{id}"))
                    .with("force", force)
                    .send()
                    .await?;
                done(format_args!("Removed encryption key {id}"))
            }
        }
    }
}
