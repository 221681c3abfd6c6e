//! Artifacts over HTTP. This runs in the worker.

use std::io;
use std::path::Path;

use drover_model::job::Labels;
use reqwest::header::LOCATION;
use reqwest::redirect::Policy;
use reqwest::{Client, Response, Url};
use tokio::io::AsyncWriteExt;

use super::checksum::Checksum;
use super::source::Source;
use crate::http::client;
use drover_model::root_cause;

const LARGEST_CHECKSUM_FILE: usize = 1 << 20;
const MOST_REDIRECTS: usize = 10;

fn failure(error: reqwest::Error) -> io::Error {
    io::Error::other(root_cause(&error.without_url()))
}

/// Follows redirects. The job's headers and the source's credentials are for the source's origin,
/// and are not sent once another has had a say in the address.
async fn get(
    client: &Client,
    source: &Source,
    headers: &Labels,
    mut url: Url,
) -> io::Result<Response> {
    let (home, login) = source.url_and_login();
    let mut is_home = true;
    for _ in 0..=MOST_REDIRECTS {
        is_home &= url.origin() == home.origin();
        let mut request = client.get(url.clone());
        if let Some(login) = login.as_ref().filter(|_| is_home && url.username().is_empty()) {
            request = request.basic_auth(&login.user, Some(&login.password));
        }
        for (name, value) in headers.iter().filter(|_| is_home) {
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(failure)?;
        let status = response.status();
        let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
        match location.map(|to| url.join(&String::from_utf8_lossy(to.as_bytes()))) {
            Some(Ok(next)) if matches!(next.scheme(), "http" | "https") => url = next,
            Some(_) => return Err(io::Error::other("the server redirects to no URL of HTTP")),
            None if status.is_success() => return Ok(response),
            None => return Err(io::Error::other(format!("the server answered {status}"))),
        }
    }
    Err(io::Error::other(format!("the server redirects more than {MOST_REDIRECTS} times")))
}

async fn checksum(
    client: &Client,
    source: &Source,
    headers: &Labels,
    written: &str,
) -> io::Result<Checksum> {
    let Some(url) = written.strip_prefix("file:") else { return Checksum::parse(written) };
    let response = match Url::parse(url) {
        Ok(url) => get(client, source, headers, url).await,
        Err(error) => Err(io::Error::other(error)),
    };
    let mut response =
        response.map_err(|error| io::Error::other(format!("the checksum file: {error}")))?;
    let mut list = Vec::new();
    while let Some(piece) =
        response.chunk().await.map_err(failure)?.filter(|_| list.len() < LARGEST_CHECKSUM_FILE)
    {
        list.extend(piece);
    }
    Checksum::listed(&String::from_utf8_lossy(&list), &source.file_name())
}

pub(super) async fn download(
    source: &Source,
    headers: &Labels,
    insecure: bool,
    limit: u64,
    file: &Path,
) -> io::Result<()> {
    let client = || client().redirect(Policy::none());
    // Plain HTTP must work on a machine that has no list of authorities.
    let client = client()
        .tls_danger_accept_invalid_certs(insecure)
        .build()
        .or_else(|_| client().tls_certs_only([]).build())
        .map_err(failure)?;
    let mut sum = match source.option("checksum") {
        Some(written) => Some(checksum(&client, source, headers, written).await?),
        None => None,
    };
    let mut response = get(&client, source, headers, source.url_and_login().0).await?;
    let mut file = tokio::fs::File::create(file).await?;
    let mut room = limit;
    while let Some(piece) = response.chunk().await.map_err(failure)? {
        room = room
            .checked_sub(piece.len() as u64)
            .ok_or_else(|| io::Error::other(format!("it is larger than {limit} bytes")))?;
        sum.iter_mut().for_each(|sum| sum.update(&piece));
        file.write_all(&piece).await?;
    }
    file.flush().await?;
    sum.map_or(Ok(()), Checksum::verify)
}
