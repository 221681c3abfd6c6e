//! Prefixes, pages and filters, which all lists share.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use drover_model::Index;
use drover_rpc::calls::{Listed, Listing};
use drover_rpc::{Answer, Call};
use serde_json::Value;

use super::reply::{Refusal, Reply};
use super::request::Api;
use crate::filter::{Budget, Filter};

/// How many records a filter is tried on at first. Most pages are full long before a table ends.
const FIRST_TRY: usize = 256;
/// Past this many, it asks for all.
const LAST_TRY: usize = 16_384;
/// How long a filter works before others get a turn, and before it notices that its caller has gone.
const TURN: Duration = Duration::from_millis(10);

pub(super) struct Paging<'a> {
    api: &'a Api,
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

impl<'a> Paging<'a> {
    pub(super) fn of(api: &'a Api) -> Result<Self, Refusal> {
        let filter = api.text("filter").map(Filter::parse).transpose().map_err(|problem| {
            Refusal::invalid(format!("failed to read filter expression: {problem}"))
        })?;
        let per_page =
            api.parse::<u32>("per_page")?.filter(|&size| size > 0).map(|size| size as usize);
        let mut listing = Listing {
            namespace: api.namespaces(),
            reverse: api.flag("reverse")?,
            ..Listing::default()
        };
        [listing.prefix, listing.from] =
            ["prefix", "next_token"].map(|name| api.text(name).unwrap_or_default().to_owned());
        // One more than a page shows where the next begins.
        let least = if filter.is_some() { FIRST_TRY } else { 0 };
        listing.limit = per_page.map(|size| least.max(size + 1));
        Ok(Self { api, listing, per_page, filter })
    }

    /// Whether the filter looks at a field of the record for which `is_it` holds.
    pub(super) fn reads(&self, is_it: impl Fn(&str) -> bool) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.reads(&is_it))
    }

    /// Asks for the page's `records`. The filter sees what `view` makes of each.
    ///
    /// If too few pass it, this asks again from the start, so that a page is always of one state.
    pub(super) async fn fetch<C: Call, T: Listed + Send + Sync>(
        &self,
        call: impl Fn(Listing) -> C + Send + Sync,
        records: fn(&mut C::Reply) -> &mut Vec<Arc<T>>,
        view: impl Fn(&T, &C::Reply) -> Value + Send + Sync,
    ) -> Result<(Answer<C::Reply>, NextToken), Refusal> {
        let mut listing = self.listing.clone();
        let mut options = self.api.options.clone();
        loop {
            let mut answer = self.api.ask_with(call(listing.clone()), options.clone()).await?;
            let mut found = std::mem::take(records(&mut answer.reply));
            let is_all = listing.limit.is_none_or(|limit| found.len() < limit);
            let token = |record: &T| record.position(&self.listing).to_string();
            let next = self.cut_by(&mut found, token, |record| view(record, &answer.reply)).await?;
            if is_all || next.0.is_some() {
                *records(&mut answer.reply) = found;
                return Ok((answer, next));
            }
            listing.limit = listing.limit.map(|limit| limit * 8).filter(|more| *more <= LAST_TRY);
            options.after = Index(0);
        }
    }

    /// Cuts a short, complete list down to the requested page, ordered by `name`.
    pub(super) async fn cut_named<T>(
        &self,
        records: &mut Vec<Arc<T>>,
        name: fn(&T) -> &str,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        self.cut_keyed(records, |record| name(record).to_owned(), view).await
    }

    /// Like [`Self::cut_named`], for records whose names have to be built.
    pub(super) async fn cut_keyed<T>(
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
        self.cut_by(records, name, view).await
    }

    async fn cut_by<T>(
        &self,
        records: &mut Vec<Arc<T>>,
        token: impl Fn(&T) -> String,
        view: impl Fn(&T) -> Value,
    ) -> Result<NextToken, Refusal> {
        let size = self.per_page.unwrap_or(usize::MAX);
        let mut budget = Budget::new();
        let mut since = Instant::now();
        for record in std::mem::take(records) {
            if self.filter.is_some() {
                // The first turn is short, since it may keep small requests waiting.
                let is_aside = self.api.is_long.load(Ordering::Relaxed);
                if since.elapsed() > if is_aside { TURN } else { TURN / 10 } {
                    self.api.step_aside().await;
                    since = Instant::now();
                }
            }
            if self
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| filter.holds(&view(&record), &mut budget))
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
