//! Artifacts over HTTP.

use std::io;
use std::path::Path;

use drover_model::job::Labels;
use reqwest::{Client, Response};
use tokio::io::AsyncWriteExt;

use super::checksum::Checksum;
use super::source::Source;
use crate::http::client;
use drover_model::root_cause;

const LARGEST_CHECKSUM_FILE: usize = 1 << 20;

fn failure(error: reqwest::Error) -> io::Error {
    io::Error::other(root_cause(&error.without_url()))
}

async fn get(client: &Client, url: &str, headers: &Labels) -> io::Result<Response> {
    let request =
        headers.iter().fold(client.get(url), |request, (name, value)| request.header(name, value));
    let response = request.send().await.map_err(failure)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the server answered {}", response.status())));
    }
    Ok(response)
}

async fn checksum(
    client: &Client,
    source: &Source,
    headers: &Labels,
    written: &str,
) -> io::Result<Checksum> {
    let Some(url) = written.strip_prefix("file:") else { return Checksum::parse(written) };
    // The headers may hold a secret, which is for the artifact's own server.
    let is_same_server =
        reqwest::Url::parse(url).is_ok_and(|url| url.origin() == source.url.origin());
    let response =
        get(client, url, if is_same_server { headers } else { const { &Labels::new() } }).await;
    let (mut response, mut list) = (
        response.map_err(|error| io::Error::other(format!("the checksum file: {error}")))?,
        Vec::new(),
    );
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
    let (mut response, mut file, mut room) = (
        get(&client, source.url.as_str(), headers).await?,
        tokio::fs::File::create(file).await?,
        limit,
    );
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
