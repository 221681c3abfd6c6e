//! What Drover's own HTTP clients share.

use std::io;
use std::path::Path;
use std::time::Duration;

use reqwest::{Certificate, ClientBuilder, Identity};

use crate::ClientTls;

fn any() -> ClientBuilder {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _may_have_one = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(30))
        .user_agent(concat!("Drover/", env!("CARGO_PKG_VERSION")))
}

/// One for plain HTTP, which spares reading the system's authorities.
pub fn plain() -> ClientBuilder {
    any().tls_certs_only([])
}

/// One for HTTPS.
pub fn secure(tls: &ClientTls) -> io::Result<ClientBuilder> {
    let about = |file: &Path, cause: &dyn std::error::Error| {
        io::Error::other(format!("cannot use {}: {}", file.display(), root_cause(cause)))
    };
    let read = |file: &Path| std::fs::read(file).map_err(|error| about(file, &error));
    let (mut builder, mut roots) =
        (any().tls_danger_accept_invalid_certs(tls.skip_verify), Vec::new());
    for file in &tls.ca_files {
        roots.extend(
            Certificate::from_pem_bundle(&read(file)?).map_err(|error| about(file, &error))?,
        );
    }
    if let Some((chain, key)) = &tls.identity {
        builder = builder.identity(
            Identity::from_pem(&[read(chain)?, read(key)?].join(&b'\n'))
                .map_err(|error| about(chain, &error))?,
        );
    }
    Ok(if tls.ca_files.is_empty() { builder } else { builder.tls_certs_only(roots) })
}

/// The errors around it say only that a request has failed, and quote its URL, which may hold a secret.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The body of an answer, unless it has more than `limit` bytes.
pub async fn body(mut response: reqwest::Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(|error| root_cause(&error))? {
        bytes.extend(
            Some(piece)
                .filter(|piece| bytes.len() + piece.len() <= limit)
                .ok_or(format!("the answer is larger than {limit} bytes"))?,
        );
    }
    Ok(bytes)
}
