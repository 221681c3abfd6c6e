//! The layout that all pages share.

use std::fmt::Display;

use askama::Template;
use http::StatusCode;

use crate::Site;
use crate::host::Refusal;
use crate::router::{Answered, Reply};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const SECTIONS: [(&str, &str); 6] = [
    ("Jobs", "jobs"),
    ("Nodes", "clients"),
    ("Servers", "servers"),
    ("Quotas", "quotas"),
    ("Variables", "variables"),
    ("Run a job", "run"),
];

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    site: &'a Site,
    sections: &'a [(&'a str, &'a str)],
    section: &'a str,
    title: &'a str,
    content: &'a dyn Display,
}

/// `content` under the header, in which `section` is marked.
pub(super) fn show(site: &Site, section: &str, title: &str, content: &dyn Display) -> Answered {
    let layout = Layout { site, sections: &SECTIONS, section, title, content };
    Ok(asset("text/html; charset=utf-8", layout.render().map_err(Refusal::internal)?))
}

pub(super) fn asset(kind: &'static str, body: String) -> Reply {
    let headers = [
        ("content-type", kind),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    Reply {
        status: StatusCode::OK,
        headers: headers.map(|(name, it)| (name, it.into())).into(),
        body,
    }
}

/// A 303 redirect to `link`, as after a form has been handled.
pub(super) fn see(link: &str) -> Reply {
    let headers = vec![("location", link.to_owned())];
    Reply { status: StatusCode::SEE_OTHER, headers, body: String::new() }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    why: &'a str,
}

pub(super) fn sign_in(site: &Site, why: &str) -> Answered {
    show(site, "", "Sign in", &SignIn { why })
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refused<'a> {
    title: &'a str,
    why: &'a str,
}

/// The page that tells of a refusal, or asks for a token.
pub fn refuse(site: &Site, Refusal(status, why): Refusal) -> Result<Reply, Refusal> {
    let title = status.canonical_reason().unwrap_or_default();
    let page = match status {
        StatusCode::FORBIDDEN => sign_in(site, &why),
        _ => show(site, "", title, &Refused { title, why: &why }),
    };
    Ok(page?.status(status))
}
