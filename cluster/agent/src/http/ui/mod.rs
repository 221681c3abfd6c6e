//! The web page. Each page makes the calls that the API would, with the same token.
//!
//! The token stays in the browser's storage, and `app.js` sends it as a header. A cookie would also
//! go to any task that listens on another port of the same host.

mod alloc;
mod diff;
mod editor;
mod form;
mod job;
mod jobs;
mod links;
mod load;
mod nodes;
mod page;
mod pager;
mod servers;
mod variables;
mod words;

use super::reply::Reply;
use super::request::Verb::Get;
use super::router::Router;
pub(super) use page::refuse;

pub(super) fn add(router: &mut Router) {
    for root in ["/", "/ui", "/ui/"] {
        router
            .on(Get, root, |api| async move {
                let ticket =
                    api.text("ott").map(|ticket| format!("?ott={}", links::escaped(ticket)));
                Ok(page::see(&format!("/ui/jobs{}", ticket.unwrap_or_default())))
            })
            .public();
    }
    router
        .on(Get, "/ui/app.js", |_| async {
            Ok(asset("text/javascript; charset=utf-8", include_str!("app.js").into()))
        })
        .public();
    router
        .on(Get, "/ui/icon.svg", |_| async {
            Ok(asset("image/svg+xml", include_str!("icon.svg").into()))
        })
        .public();
    router
        .on(Get, "/ui/style.css", |api| async move {
            let ui = api.parts.config.ui.clone().unwrap_or_default();
            let colours = [("color", ui.label_color), ("background", ui.label_background)];
            let rules = colours
                .into_iter()
                .filter_map(|(name, colour)| Some(format!(".label {{ {name}: {}; }}\n", colour?)));
            Ok(asset(
                "text/css; charset=utf-8",
                std::iter::once(include_str!("style.css").to_owned()).chain(rules).collect(),
            ))
        })
        .public();
    router
        .on(Get, "/ui/sign-in", |api| async move { page::sign_in(&api.parts.config, "") })
        .public();
    for add in
        [alloc::add, editor::add, job::add, jobs::add, nodes::add, servers::add, variables::add]
    {
        add(router);
    }
}

/// Whether a browser, and not a program, reads the answer to `path`.
pub(super) fn has(path: &str) -> bool {
    path.starts_with("/ui/")
}

fn asset(kind: &'static str, text: String) -> Reply {
    page::guarded(Reply::bytes(kind, text))
}
