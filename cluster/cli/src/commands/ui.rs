//! `ui`.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{done, status};
use crate::api::Client;
use crate::lookup;

#[derive(Args)]
pub(super) struct Ui {
    /// Sign in with a one-time token that stands for yours
    #[arg(long)]
    authenticate: bool,
    /// Print the address, and open no browser
    #[arg(long)]
    show_url: bool,
    /// The job, allocation or node to show, or the start of its id
    id: Option<String>,
}

impl Ui {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let address = api.address();
        ensure!(
            address.starts_with("http"),
            "a browser cannot open {address}; give the agent's HTTP address with -address"
        );
        let page = match &self.id {
            Some(prefix) => page_of(api, prefix).await?,
            None => "jobs".to_owned(),
        };
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(api.chosen_region().map(|region| ("region", region)));
        query.extend_pairs(
            api.chosen_namespace().filter(|_| self.id.is_none()).map(|name| ("namespace", name)),
        );
        if self.authenticate {
            let issued = api.put("acl/token/onetime", Value::Null).json().await?;
            query.append_pair(
                "ott",
                issued["OneTimeToken"]["OneTimeSecretID"]
                    .as_str()
                    .context("the agent gave no one-time token")?,
            );
        }
        let url = format!("{}/ui/{page}?{}", address.trim_end_matches('/'), query.finish());
        let url = url.trim_end_matches('?');
        if self.show_url {
            return done(format_args!("URL for web UI: {url}"));
        }
        let browser = std::env::var("BROWSER").unwrap_or_else(|_| "xdg-open".to_owned());
        Command::new(&browser)
            .arg(url)
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot start {browser}, so open {url} yourself"))?;
        done(format_args!("Opening URL {url:?}"))
    }
}

async fn page_of(api: &Client, prefix: &str) -> Result<String> {
    let (kind, id) = status::find(api, prefix, &["jobs", "allocs", "nodes"]).await?;
    Ok(match kind {
        "allocs" => format!("allocations/{id}"),
        "nodes" => format!("clients/{id}"),
        _ => {
            let job = lookup::find(api, "job", "jobs", prefix).await?;
            format!("jobs/{}@{}", utf8_percent_encode(&job.id, NON_ALPHANUMERIC), job.namespace)
        }
    })
}
