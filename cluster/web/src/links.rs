//! Where the pages are. The paths are Nomad's, so that its command line opens the right one.

use drover_model::{JobKey, VariableKey};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A job's name in a link.
pub(super) fn job_name(key: &JobKey) -> String {
    format!("{}@{}", escaped(key.id.as_str()), escaped(key.namespace.as_str()))
}

pub(super) fn job(key: &JobKey) -> String {
    format!("/ui/jobs/{}", job_name(key))
}

pub(super) fn pool(name: &str) -> String {
    format!("/ui/pools/{}", escaped(name))
}

pub(super) fn variable(key: &VariableKey) -> String {
    format!("/ui/variables/var/{}@{}", escaped(&key.path), escaped(key.namespace.as_str()))
}

/// The name and the namespace in `NAME@NAMESPACE`.
pub(super) fn split(text: &str) -> (&str, &str) {
    text.rsplit_once('@').unwrap_or((text, "default"))
}

pub(super) fn job_key(text: &str) -> JobKey {
    let (id, namespace) = split(text);
    JobKey::new(namespace, id)
}

/// Whether a job's link is HTTP or HTTPS. Following any other could run a script.
pub(super) fn is_web(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}
