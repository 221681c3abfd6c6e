//! `operator api`.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result};
use clap::Args;
use http::Method;

use crate::api::Client;
use crate::streams::Answers;

#[derive(Args)]
pub(super) struct RawRequest {
    /// The method [default: GET, or POST if standard input holds a body]
    #[arg(short = 'X')]
    method: Option<Method>,
    /// List only the records that pass this filter
    #[arg(long)]
    filter: Option<String>,
    /// The route with its query, such as /v1/jobs?prefix=web
    path: String,
}

impl RawRequest {
    pub(super) async fn run(self, api: &Client) -> Result<u8> {
        let mut body = Vec::new();
        let mut input = std::io::stdin();
        if !input.is_terminal() && self.method != Some(Method::GET) {
            input.read_to_end(&mut body).context("cannot read standard input")?;
        }
        let method =
            self.method.unwrap_or(if body.is_empty() { Method::GET } else { Method::POST });
        let request = api.route(method, &self.path)?;
        request.maybe("filter", self.filter).body(body).print().await.map(|()| 0)
    }
}
