//! Drover's web page. Each page makes the calls that the API would, with the same token.
//!
//! An agent serves the [`pages`], and gives each request to its page as a [`Host`].
//!
//! The token stays in the browser's storage, and `app.js` sends it as a header. A cookie would also
//! go to any task that listens on another port of the same host.

mod alloc;
mod diff;
mod editor;
mod form;
mod host;
mod job;
mod jobs;
mod links;
mod load;
mod nodes;
mod page;
mod pager;
mod pool;
mod quotas;
mod resources;
mod router;
mod servers;
mod variables;
mod words;

pub use host::{Host, Refusal, Site};
pub use page::refuse;
use router::Router;
use router::Verb::Get;
pub use router::{Page, Reply, Verb};

// The crates whose types appear in this one's signatures.
pub use {async_trait::async_trait, bytes, drover_model, drover_rpc, http, serde_json};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// All the pages, with their assets.
pub fn pages() -> Vec<Page> {
    let mut router = Router::default();
    for root in ["/", "/ui", "/ui/"] {
        router
            .on(Get, root, |api| async move {
                let one_time_token = api
                    .text("ott")
                    .map(|one_time_token| format!("?ott={}", links::escaped(one_time_token)));
                Ok(page::see(&format!("/ui/jobs{}", one_time_token.unwrap_or_default())))
            })
            .public();
    }
    router
        .on(Get, "/ui/app.js", |_| async {
            Ok(page::asset("text/javascript; charset=utf-8", include_str!("app.js").into()))
        })
        .public();
    router
        .on(Get, "/ui/icon.svg", |_| async {
            Ok(page::asset("image/svg+xml", include_str!("icon.svg").into()))
        })
        .public();
    router
        .on(Get, "/ui/style.css", |api| async move {
            let ui = api.site();
            let colours = [("color", ui.label_color), ("background", ui.label_background)];
            let rules = colours
                .into_iter()
                .filter_map(|(name, colour)| Some(format!(".label {{ {name}: {}; }}\n", colour?)));
            Ok(page::asset(
                "text/css; charset=utf-8",
                std::iter::once(include_str!("style.css").to_owned()).chain(rules).collect(),
            ))
        })
        .public();
    router.on(Get, "/ui/sign-in", |api| async move { page::sign_in(&api.site(), "") }).public();
    for add in [
        alloc::add,
        editor::add,
        job::add,
        jobs::add,
        nodes::add,
        pool::add,
        quotas::add,
        servers::add,
        variables::add,
    ] {
        add(&mut router);
    }
    router.0
}
