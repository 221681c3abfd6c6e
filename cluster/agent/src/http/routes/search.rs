//! Finding records by the start of an id or by part of a name.

use std::collections::BTreeMap;

use drover_rpc::Answer;
use drover_rpc::calls::{FuzzySearch, Listing, Search};
use serde_json::{Value, json};

use crate::http::reply::{Refusal, Reply};
use crate::http::request::{Api, Verb::Put};
use crate::http::router::Router;
use crate::http::view::with_meta;

const MOST_IDS: usize = 20;
const MOST_NAMES: usize = 100;

pub(super) fn add(router: &mut Router) {
    router.on(Put, "/v1/search", |api| async move {
        let (listing, kind) = wanted(&api, "Prefix", MOST_IDS).await?;
        Ok(matches(api.ask(Search::new(listing, kind)).await?, MOST_IDS, |id| json!(id)))
    });
    router.on(Put, "/v1/search/fuzzy", |api| async move {
        let (listing, kind) = wanted(&api, "Text", MOST_NAMES).await?;
        if listing.prefix.chars().count() < 2 {
            return Err(Refusal::invalid("a fuzzy search needs a `Text` of at least 2 characters"));
        }
        Ok(matches(
            api.ask(FuzzySearch::new(listing, kind)).await?,
            MOST_NAMES,
            |found| json!({ "ID": found.name, "Scope": found.scope }),
        ))
    });
}

async fn wanted(api: &Api, field: &str, most: usize) -> Result<(Listing, String), Refusal> {
    let mut body = api.body().await?;
    let listing = Listing {
        namespace: api.namespaces(),
        prefix: body.take(field)?,
        limit: Some(most + 1),
        ..Listing::default()
    };
    Ok((
        listing,
        body.optional::<String>("Context")?
            .filter(|kind| !kind.is_empty())
            .unwrap_or_else(|| "all".into()),
    ))
}

fn matches<T>(
    Answer { reply, meta, .. }: Answer<BTreeMap<String, Vec<T>>>,
    most: usize,
    view: fn(&T) -> Value,
) -> Reply {
    let is_of_all = reply.contains_key("jobs") && reply.contains_key("nodes");
    let mut matches = json!({});
    let mut truncations = json!({});
    // A search of everything names what Drover does not have, too.
    let absent = ["host_volumes", "plugins", "volumes"].into_iter().filter(|_| is_of_all);
    let all = reply.iter().map(|(kind, found)| (kind.as_str(), found.as_slice()));
    for (kind, found) in all.chain(absent.map(|kind| (kind, &[][..]))) {
        matches[kind] = found.iter().take(most).map(view).collect();
        truncations[kind] = (found.len() > most).into();
    }
    Reply::json(&with_meta(json!({ "Matches": matches, "Truncations": truncations }), meta))
        .meta(meta)
}
