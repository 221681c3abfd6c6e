//! What this crate's HTTP clients share.

pub(crate) fn client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _may_have_one = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .connect_timeout(std::time::Duration::from_secs(30))
        .user_agent(concat!("Drover/", env!("CARGO_PKG_VERSION")))
}
