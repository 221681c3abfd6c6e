//! What an artifact's `source` and `options` say.

use std::io;

use drover_model::job::Labels;
use reqwest::Url;

/// The options that the agent handles itself. Any other becomes a part of the URL's query.
const OWN_OPTIONS: [&str; 6] = ["archive", "checksum", "depth", "filename", "ref", "sshkey"];

const HIDDEN: &str = "***";

pub(super) struct Source {
    pub(super) url: Url,
    pub(super) is_git: bool,
    /// What follows `//`: the only part that is wanted. It may be a pattern.
    pub(super) subfolder: String,
    options: Labels,
}

/// What a URL of HTTP has before its host.
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

/// A source as it may be shown: with no user, password or query, however it is miswritten.
pub(super) fn without_secrets(source: &str) -> String {
    let is_scheme = |text: &str| !text.contains(['/', '?', '@']);
    let start = source.find("://").filter(|&at| is_scheme(&source[..at])).map_or(0, |at| at + 3);
    let (scheme, rest) = source.split_at(start);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    // A password with a `/` or a `?` that is not escaped makes a port that is no number.
    let has_odd_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    if has_odd_port && path.contains('@') {
        return format!("{scheme}{HIDDEN}");
    }
    format!("{scheme}{host}{}", path.split(['?', '#']).next().unwrap_or_default())
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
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
        Ok(Self { url, is_git, subfolder: decoded(subfolder.trim_matches('/')), options })
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn file_name(&self) -> String {
        let last = self.url.path().rsplit('/').find(|name| !name.is_empty()).unwrap_or("download");
        decoded(last)
    }

    /// Splits the URL from its credentials. An ssh URL keeps its user, and takes no password.
    pub(super) fn url_and_login(&self) -> (Url, Option<Login>) {
        let mut url = self.url.clone();
        let login = Login {
            user: decoded(url.username()),
            password: decoded(url.password().unwrap_or_default()),
        };
        let _may_have_no_host = url.set_password(None);
        if !url.scheme().starts_with("http") {
            return (url, None);
        }
        let _has_a_host = url.set_username("");
        let is_given = url != self.url;
        (url, is_given.then_some(login))
    }

    /// What another program has said, without this source's secrets or those of any other URL.
    pub(super) fn redact(&self, said: &str) -> String {
        /// A shorter value, such as the `1` of `dl=1`, is no secret, and would garble the text.
        const SHORTEST_SECRET: usize = 4;
        let is_gap = |letter: char| letter.is_whitespace() || letter == '\'';
        let mut text = String::new();
        for piece in said.split_inclusive(is_gap) {
            let word = piece.trim_end_matches(is_gap);
            text += &if word.contains("://") { without_secrets(word) } else { word.to_owned() };
            text += &piece[word.len()..];
        }
        let query = self.url.query().unwrap_or_default().split('&');
        let values = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let user = self.url.scheme().starts_with("http").then_some(self.url.username());
        values
            .chain(self.url.password())
            .chain(user)
            .flat_map(|secret| [secret.to_owned(), decoded(secret)])
            .filter(|secret| secret.len() >= SHORTEST_SECRET)
            .fold(text, |text, secret| text.replace(&secret, HIDDEN))
    }
}
