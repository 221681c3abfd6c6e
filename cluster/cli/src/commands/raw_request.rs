//! `operator api`.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result};
use clap::Args;
use http::Method;

use crate::api::Api;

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
    pub(super) async fn run(self, api: &Api) -> Result<u8> {
        let (path, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let route = path
            .trim_start_matches('/')
            .strip_prefix("v1/")
            .with_context(|| format!("a route begins with /v1/, and {path:?} does not"))?;
        let (mut body, mut input) = (Vec::new(), std::io::stdin());
        if !input.is_terminal() && self.method != Some(Method::GET) {
            input.read_to_end(&mut body).context("cannot read standard input")?;
        }
        let method =
            self.method.unwrap_or(if body.is_empty() { Method::GET } else { Method::POST });
        let request =
            api.request(method, &percent_encoding::percent_decode_str(route).decode_utf8()?);
        request.and_query(query).maybe("filter", self.filter).body(body).print().await.map(|()| 0)
    }
}
