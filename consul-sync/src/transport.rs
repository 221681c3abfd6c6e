//! HTTP clients with an operator's certificates, and answers of bounded size.

use drover_model::{ClientTls, root_cause};
use reqwest::{Certificate, ClientBuilder, Identity, Response};

/// Without `tls` the client is for plain HTTP, and skips loading the system's CA certificates.
pub(crate) fn client(tls: Option<&ClientTls>) -> Result<ClientBuilder, String> {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _may_have_one = rustls::crypto::ring::default_provider().install_default();
    let mut builder = ClientBuilder::new();
    let Some(tls) = tls else { return Ok(builder.tls_certs_only([])) };
    let [roots, own] = tls.pem(std::fs::read)?;
    let unusable = |error| format!("cannot use the certificates: {}", root_cause(&error));
    if tls.identity.is_some() {
        builder = builder.identity(Identity::from_pem(&own).map_err(unusable)?);
    }
    if !tls.ca_files.is_empty() {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&roots).map_err(unusable)?);
    }
    Ok(builder.tls_danger_accept_invalid_certs(tls.skip_verify))
}

/// The body, unless it has more than `limit` bytes.
pub(crate) async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(|error| root_cause(&error))? {
        if bytes.len() + piece.len() > limit {
            return Err(format!("the answer is larger than {limit} bytes"));
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}
