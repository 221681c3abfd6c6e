//! `-filter`, `-per-page` and `-page-token`.

use clap::Args;
use serde_json::Value;

use crate::api::{Error, Request};

#[derive(Args, Default)]
pub(crate) struct Page {
    /// List only those that pass this filter
    #[arg(long)]
    filter: Option<String>,
    /// List at most this many
    #[arg(long, value_name = "COUNT")]
    per_page: Option<u32>,
    /// Go on from where an earlier page ended
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
}

impl Page {
    pub(crate) fn of(self, list: Request<'_>) -> Request<'_> {
        list.maybe("filter", self.filter)
            .maybe("per_page", self.per_page)
            .maybe("next_token", self.page_token)
    }
}

impl Request<'_> {
    /// The answer. If it is a page that others follow, standard error says how to get the next.
    pub(crate) async fn page(self) -> Result<Value, Error> {
        let client = self.client;
        let response = self.send().await?;
        if let Some(token) = response.headers().get("x-nomad-nexttoken") {
            super::complain(format_args!("There are more: -page-token={token:?}"));
        }
        client.json_of(response).await
    }
}
