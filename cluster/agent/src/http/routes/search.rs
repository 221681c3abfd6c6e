//! Finding records by the start of an id or by part of a name.

use std::collections::BTreeMap;

use drover_rpc::Answer;
use drover_rpc::calls::{FuzzySearch, Listing, Search};
use serde_json::{Value, json};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb};
use crate::http::view::map;

const MOST_IDS: usize = 20;
const MOST_NAMES: usize = 100;

pub(super) async fn route(api: &Api, path: &[&str]) -> Answered {
    let (mut body, mut listing) = (api.body().await?, Listing::default());
    let kind = body
        .optional::<String>("Context")?
        .filter(|kind| !kind.is_empty())
        .unwrap_or_else(|| "all".into());
    listing.namespace = api.namespaces();
    match (api.verb, path) {
        (Verb::Put, []) => {
            (listing.prefix, listing.limit) = (body.take("Prefix")?, Some(MOST_IDS + 1));
            Ok(matches(api.ask(Search::new(listing, kind)).await?, MOST_IDS, |id| json!(id)))
        }
        (Verb::Put, ["fuzzy"]) => {
            (listing.prefix, listing.limit) = (body.take("Text")?, Some(MOST_NAMES + 1));
            if listing.prefix.chars().count() < 2 {
                return Err(Refusal::invalid(
                    "a fuzzy search needs a `Text` of at least 2 characters",
                ));
            }
            Ok(matches(
                api.ask(FuzzySearch::new(listing, kind)).await?,
                MOST_NAMES,
                |found| json!({ "ID": found.name, "Scope": found.scope }),
            ))
        }
        _ => Err(api.no_route()),
    }
}

fn matches<T>(
    Answer { reply, meta, .. }: Answer<BTreeMap<String, Vec<T>>>,
    most: usize,
    view: fn(&T) -> Value,
) -> Reply {
    let matches = reply
        .iter()
        .map(|(kind, found)| (kind, found.iter().take(most).map(view).collect::<Value>()));
    let truncations = reply.iter().map(|(kind, found)| (kind, found.len() > most));
    Reply::json(
        &json!({ "Matches": map(matches), "Truncations": map(truncations), "Index": meta.index }),
    )
    .meta(meta)
}
