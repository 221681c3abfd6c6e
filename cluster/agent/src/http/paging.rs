//! Prefixes, pages and filters, which all lists share.

use std::sync::Arc;

use drover_rpc::calls::{Listed, Listing};
use serde_json::Value;

use super::reply::{Refusal, Reply};
use super::request::Api;
use crate::filter::{Allowance, Filter};

pub(super) struct Paging {
    pub(super) listing: Listing,
    per_page: Option<usize>,
    filter: Option<Filter>,
}

/// What the next page begins with.
pub(super) struct NextToken(Option<String>);

impl NextToken {
    pub(super) fn on(self, reply: Reply) -> Reply {
        self.0.into_iter().fold(reply, |reply, token| reply.header("x-nomad-nexttoken", token))
    }
}

impl Paging {
    pub(super) fn of(api: &Api) -> Result<Self, Refusal> {
        let filter = api.text("filter").map(Filter::parse).transpose().map_err(|problem| {
            Refusal::invalid(format!("failed to read filter expression: {problem}"))
        })?;
        let (mut listing, per_page) = (
            Listing::default(),
            api.parse::<u32>("per_page")?.filter(|&size| size > 0).map(|size| size as usize),
        );
        (listing.namespace, listing.reverse) = (api.namespaces(), api.flag("reverse")?);
        [listing.prefix, listing.from] =
            ["prefix", "next_token"].map(|name| api.text(name).unwrap_or_default().to_owned());
        // One more than a page shows where the next begins. A filter may need any number.
        listing.limit = per_page.filter(|_| filter.is_none()).map(|size| size + 1);
        Ok(Self { listing, per_page, filter })
    }

    /// Leaves the page's records. The filter sees what `view` makes of each.
    pub(super) fn cut<T: Listed>(
        &self,
        records: &mut Vec<Arc<T>>,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        self.cut_by(records, |record| record.position(&self.listing).to_string(), view)
    }

    /// The same for a short list that comes whole, in the order of `name`.
    pub(super) fn cut_named<T>(
        &self,
        records: &mut Vec<Arc<T>>,
        name: fn(&T) -> &str,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        self.cut_keyed(records, |record| name(record).to_owned(), view)
    }

    /// The same for records whose names have to be put together.
    pub(super) fn cut_keyed<T>(
        &self,
        records: &mut Vec<Arc<T>>,
        name: impl Fn(&T) -> String,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        let Listing { prefix, from, reverse, .. } = &self.listing;
        records.retain(|record| {
            let name = name(record);
            name.starts_with(prefix)
                && (from.is_empty() || if *reverse { name <= *from } else { name >= *from })
        });
        records.sort_by_cached_key(|record| name(record));
        if *reverse {
            records.reverse();
        }
        self.cut_by(records, name, view)
    }

    fn cut_by<T>(
        &self,
        records: &mut Vec<Arc<T>>,
        token: impl Fn(&T) -> String,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        let (size, mut allowance) = (self.per_page.unwrap_or(usize::MAX), Allowance::new());
        for record in std::mem::take(records) {
            if self
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| filter.holds(&view(&record), &mut allowance))
                .map_err(|problem| {
                    Refusal::invalid(format!("failed to apply the filter: {problem}"))
                })?
            {
                if records.len() == size {
                    return Ok(NextToken(Some(token(&record))));
                }
                records.push(record);
            }
        }
        Ok(NextToken(None))
    }
}
