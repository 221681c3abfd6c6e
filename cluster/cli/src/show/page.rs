//! `-filter`, `-per-page` and `-page-token`.

use clap::Args;

use crate::api::Request;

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
