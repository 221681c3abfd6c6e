//! What is around every page.

use std::fmt::Display;

use askama::Template;
use drover_rpc::CallError;
use http::StatusCode;

use crate::http::reply::{Answered, Refusal, Reply};
use crate::{AgentConfig, UiSettings};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const SECTIONS: [(&str, &str); 5] = [
    ("Jobs", "jobs"),
    ("Nodes", "clients"),
    ("Servers", "servers"),
    ("Variables", "variables"),
    ("Run a job", "run"),
];

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    config: &'a AgentConfig,
    ui: UiSettings,
    sections: &'a [(&'a str, &'a str)],
    section: &'a str,
    title: &'a str,
    content: &'a dyn Display,
}

/// `content` under the header, in which `section` is marked.
pub(super) fn show(
    config: &AgentConfig,
    section: &str,
    title: &str,
    content: &dyn Display,
) -> Answered {
    let layout = Layout {
        config,
        ui: config.ui.clone().unwrap_or_default(),
        sections: &SECTIONS,
        section,
        title,
        content,
    };
    Ok(guarded(Reply::bytes(
        "text/html; charset=utf-8",
        layout.render().map_err(CallError::internal)?,
    )))
}

pub(super) fn guarded(reply: Reply) -> Reply {
    reply
        .header("content-security-policy", POLICY)
        .header("x-content-type-options", "nosniff")
        .header("referrer-policy", "same-origin")
        .header("cache-control", "no-store")
}

/// Sends the browser on, as after a form that has done its work.
pub(super) fn see(link: &str) -> Reply {
    Reply::empty().status(StatusCode::SEE_OTHER).header("location", link)
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    why: &'a str,
}

pub(super) fn sign_in(config: &AgentConfig, why: &str) -> Answered {
    show(config, "", "Sign in", &SignIn { why })
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refused<'a> {
    title: &'a str,
    why: &'a str,
}

pub(in crate::http) fn refuse(config: &AgentConfig, Refusal(status, why): Refusal) -> Reply {
    let title = status.canonical_reason().unwrap_or_default();
    let page = match status {
        _ if config.ui.is_none() => Err(Refusal(status, why)),
        StatusCode::FORBIDDEN => sign_in(config, &why),
        _ => show(config, "", title, &Refused { title, why: &why }),
    };
    page.map_or_else(Reply::from, |page| page.status(status))
}
