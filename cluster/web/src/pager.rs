//! Lists, a page at a time.

use askama::Template;
use drover_model::Namespace;
use drover_rpc::calls::Listing;

use crate::host::Api;

const PAGE_SIZE: usize = 50;

/// The links under a list.
#[derive(Template)]
#[template(path = "pager.html")]
pub(super) struct Pager {
    first: Option<String>,
    next: Option<String>,
}

impl Pager {
    /// The page that the request asks for, with one record more to show where the next begins.
    pub(super) fn listing(api: &Api) -> Listing {
        Listing {
            namespace: api.text("namespace").filter(|name| *name != "*").map(Namespace::from),
            from: api.text("from").unwrap_or_default().to_owned(),
            limit: Some(PAGE_SIZE + 1),
            ..Listing::default()
        }
    }

    /// Truncates `records` to one page, and returns the links to other pages.
    pub(super) fn cut<T, P: ToString>(
        api: &Api,
        records: &mut Vec<T>,
        position: impl Fn(&T) -> P,
    ) -> Self {
        let link = |from: Option<String>| {
            let kept = ["namespace", "search"]
                .into_iter()
                .filter_map(|name| Some((name, api.text(name)?)));
            let mut query = form_urlencoded::Serializer::new(String::new());
            format!(
                "?{}",
                query.extend_pairs(kept).extend_pairs(from.map(|from| ("from", from))).finish()
            )
        };
        let next = records.get(PAGE_SIZE).map(|record| link(Some(position(record).to_string())));
        records.truncate(PAGE_SIZE);
        Self { first: api.text("from").map(|_| link(None)), next }
    }
}

/// The form above a list.
#[derive(Template)]
#[template(path = "search.html")]
pub(super) struct Search {
    pub(super) text: String,
    namespace: String,
    namespaces: Vec<Namespace>,
}

impl Search {
    pub(super) fn by_text(api: &Api) -> Self {
        let given = |name: &str| api.text(name).unwrap_or_default().trim().to_owned();
        Self { text: given("search"), namespace: given("namespace"), namespaces: Vec::new() }
    }

    pub(super) async fn by_namespace_too(api: &Api) -> Result<Self, crate::Refusal> {
        let known = api.call(drover_rpc::calls::ListNamespaces::new()).await?;
        Ok(Self {
            namespaces: known.iter().map(|found| found.name.clone()).collect(),
            ..Self::by_text(api)
        })
    }
}
