//! What an artifact's `source` and `options` say.

use std::io;

use drover_model::job::Labels;
use reqwest::Url;

/// Those that are for the agent. Any other becomes a part of the URL's query.
const OWN_OPTIONS: [&str; 6] = ["archive", "checksum", "depth", "filename", "ref", "sshkey"];

pub(super) struct Source {
    pub(super) url: Url,
    pub(super) is_git: bool,
    /// What follows `//`: the only part that is wanted.
    pub(super) subfolder: String,
    options: Labels,
}

/// A source as it may be shown: with no password and no query.
pub(super) fn without_secrets(source: &str) -> String {
    let bare = source.split('?').next().unwrap_or_default();
    match bare.split_once("://").and_then(|(scheme, rest)| {
        Some((scheme, rest.split_once('@').filter(|(user, _)| !user.contains('/'))?.1))
    }) {
        Some((scheme, rest)) => format!("{scheme}://{rest}"),
        None => bare.to_owned(),
    }
}

impl Source {
    pub(super) fn parse(written: &str, mut options: Labels) -> io::Result<Self> {
        let (forced, text) = written
            .split_once("::")
            .filter(|(kind, _)| kind.chars().all(char::is_alphanumeric))
            .unwrap_or(("", written));
        let is_hosted = ["github.com/", "gitlab.com/", "bitbucket.org/"]
            .iter()
            .any(|host| text.starts_with(host));
        let text = match text.split_once(':') {
            _ if is_hosted => format!("https://{text}"),
            Some((host, path)) if host.contains('@') && !path.starts_with("//") => {
                format!("ssh://{host}/{path}")
            }
            _ => text.to_owned(),
        };
        let mut url = Url::parse(&text)
            .map_err(|error| io::Error::other(format!("it is not a URL: {error}")))?;
        let is_git = match (forced, url.scheme()) {
            ("git", "http" | "https" | "ssh" | "git") | ("", "ssh" | "git") => true,
            ("" | "http" | "https", "http" | "https") => is_hosted,
            _ => return Err(io::Error::other("only HTTP, HTTPS and git are supported")),
        };
        let path = url.path().to_owned();
        let split = path.split_once("//").filter(|(before, _)| !before.is_empty()).or_else(|| {
            path.match_indices('/').nth(2).filter(|_| is_hosted).map(|(at, _)| path.split_at(at))
        });
        let (path, subfolder) = split.unwrap_or((&path, ""));
        url.set_path(path);
        // The rest of the query stays as it was written, since it may be signed.
        let is_own =
            |pair: &&str| OWN_OPTIONS.contains(&pair.split('=').next().unwrap_or_default());
        let rest = url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !is_own(pair))
            .collect::<Vec<_>>()
            .join("&");
        for (name, value) in url.query_pairs().filter(|(name, _)| OWN_OPTIONS.contains(&&**name)) {
            options.entry(name.into()).or_insert(value.into());
        }
        url.set_query(Some(rest.as_str()).filter(|rest| !rest.is_empty()));
        for (name, value) in
            options.iter().filter(|(name, _)| !OWN_OPTIONS.contains(&name.as_str()))
        {
            url.query_pairs_mut().append_pair(name, value);
        }
        Ok(Self { url, is_git, subfolder: subfolder.trim_matches('/').to_owned(), options })
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn file_name(&self) -> String {
        let last = self.url.path().rsplit('/').find(|name| !name.is_empty()).unwrap_or("download");
        percent_encoding::percent_decode_str(last).decode_utf8_lossy().into()
    }
}
