//! Sprig's functions on paths and URLs.

use percent_encoding::percent_decode_str;

use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::Value;
use crate::templates::go::strings::{percent_encode, text_from};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_base", 1..=1, |call| {
        let path = call.text(0)?;
        let last = path.rsplit('/').find(|name| !name.is_empty());
        Ok(last.unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    ("sprig_dir", 1..=1, |call| Ok(clean(call.text(0)?.trim_end_matches(|it| it != '/')).into())),
    ("sprig_clean", 1..=1, |call| Ok(clean(call.text(0)?).into())),
    ("sprig_ext", 1..=1, |call| {
        let name = call.text(0)?.rsplit('/').next().unwrap_or_default();
        Ok(name.rfind('.').map_or("", |dot| &name[dot..]).into())
    }),
    ("sprig_isAbs", 1..=1, |call| Ok(call.text(0)?.starts_with('/').into())),
    ("sprig_urlParse", 1..=1, parse_url),
    ("sprig_urlJoin", 1..=1, join_url),
];

fn clean(path: &str) -> String {
    let mut names = Vec::new();
    let root = if path.starts_with('/') { "/" } else { "" };
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        let has_gone_up = name == ".." && names.pop_if(|last| *last != "..").is_some();
        names.extend((!has_gone_up && (name != ".." || root.is_empty())).then_some(name));
    }
    if names.is_empty() && root.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", names.join("/"))
    }
}

fn unescape(text: &str) -> String {
    text_from(&Vec::from_iter(percent_decode_str(text)))
}

/// With exactly the escapes that a user's name and password need.
fn user_info(text: &str) -> String {
    let parts = text.splitn(2, ':').map(|part| percent_encode(&unescape(part), "$&+,;="));
    Vec::from_iter(parts).join(":")
}

fn parse_url(call: &Call<'_>) -> Outcome {
    let cut = |text, mark| str::split_once(text, mark).unwrap_or((text, ""));
    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    let (rest, fragment) = cut(call.text(0)?, '#');
    let (rest, query) = cut(rest, '?');
    let (scheme, rest) =
        rest.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", rest));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            ("", authority, path)
        }
        None if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        None => ("", "", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    if !port.bytes().all(|digit| digit.is_ascii_digit()) || host.contains(' ') {
        return Err("the text is no URL".into());
    }
    Ok(Value::map([
        ("scheme", scheme.to_ascii_lowercase().into()),
        ("host", host.into()),
        ("hostname", name.trim_matches(['[', ']']).into()),
        ("path", unescape(path).into()),
        ("query", query.into()),
        ("opaque", opaque.into()),
        ("fragment", unescape(fragment).into()),
        ("userinfo", user_info(user).into()),
    ]))
}

fn join_url(call: &Call<'_>) -> Outcome {
    let map = call.map(0)?;
    let part = |name: &str| match map.get(name) {
        Some(value) => value.as_str().map(String::from).ok_or(format!("{name} must be a string")),
        None => Ok(String::new()),
    };
    let framed = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
    };
    let mut url = framed("", &part("scheme")?, ":") + &part("opaque")?;
    if part("opaque")?.is_empty() {
        let authority = framed("", &user_info(&part("userinfo")?), "@") + &part("host")?;
        let path = percent_encode(&part("path")?, "$&+,/:;=@");
        url += if !authority.is_empty() || !url.is_empty() && !path.is_empty() { "//" } else { "" };
        url += &authority;
        url += &framed(
            if authority.is_empty() || path.starts_with('/') { "" } else { "/" },
            &path,
            "",
        );
    }
    url += &framed("?", &part("query")?, "");
    url += &framed("#", &percent_encode(&part("fragment")?, "$&+,/:;=?@!()*"), "");
    Ok(url.into())
}
