//! The reference of the HTTP API against the router's own list.

use std::collections::BTreeSet;

/// Each route of the page's tables, with whether it needs nothing.
fn documented() -> BTreeSet<(String, bool)> {
    let mut routes = BTreeSet::new();
    for line in include_str!("../../../../docs/api.md").lines() {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", methods, paths, _, needs, ""] = cells[..] else { continue };
        for path in paths.split('`').filter(|part| part.starts_with('/')) {
            let route = |method| (format!("{method} {path}"), needs == "Nothing");
            routes.extend(methods.split(", ").map(route));
        }
    }
    routes
}

#[test]
fn the_reference_has_every_route_and_no_other() {
    let served: BTreeSet<(String, bool)> = drover_agent::routes()
        .filter(|route| route.pattern != "/" && !route.pattern.starts_with("/ui"))
        .map(|route| {
            (format!("{} {}", route.method, route.pattern.replace('*', ":")), route.is_public)
        })
        .collect();
    let documented = documented();

    let [missing, stale] = [&served - &documented, &documented - &served];

    assert!(
        missing.is_empty() && stale.is_empty(),
        "not in it: {missing:?}\nnot served: {stale:?}"
    );
}
