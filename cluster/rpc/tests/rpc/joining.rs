//! Getting a certificate by a join secret.

use std::sync::Arc;

use drover_model::{NodeId, Period, Secret};
use drover_rpc::calls::GetLeader;
use drover_rpc::{
    Authority, CallError, CertificateRequest, Dialer, Enrolment, Grant, JoinSecret, Listener, Peer,
    Refusal, Registrar, Router, Tls,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};

const TTL: Period = Period::from_secs(3600);
const NODE: NodeId = NodeId::from_u128(7);

fn secret() -> JoinSecret {
    "0123456789abcdefghijklmnopqrstuvwxyz".parse().unwrap()
}

/// Knows one node, if it has a secret for it.
struct Server(Authority, Option<Secret>);

impl Registrar for Server {
    fn register(&self, application: &CertificateRequest) -> Result<Grant, Refusal> {
        application.grant(self.1.as_ref().filter(|_| application.node() == NODE), &self.0, "", TTL)
    }
}

async fn serve(secret: &JoinSecret, node_secret: Option<&str>) -> String {
    let (authority, tls) = (Authority::of(secret).unwrap(), Tls::issued_by_cluster(false));
    tls.install(&authority.issue_for_server("global", &[], TTL).unwrap()).unwrap();
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let registrar = Arc::new(Server(authority, node_secret.map(Secret::new)));
    let router = Router::new().on(|_: GetLeader, context| async move {
        Ok(format!("{:?} {:?}", context.origin.role, context.origin.node.map(NodeId::as_u128)))
    });
    let listener = Listener::new(socket).tls(Some(tls), "global").registrar(Some(registrar));
    tokio::spawn(listener.serve(Peer::new(router)));
    address
}

/// Whom the server takes the node for.
async fn join(address: &str, secret: Option<&JoinSecret>) -> Result<String, CallError> {
    let enrolment = Enrolment::new(secret, Tls::issued_by_cluster(false)).unwrap();
    enrolment.identify(NODE, Secret::new("the node's own"));
    Dialer::new().enrolment(enrolment).dial(address, "global").await?.call(GetLeader::new()).await
}

/// Servers of all versions must agree on these. They were worked out apart, with OpenSSL.
#[test]
fn the_keys_that_follow_from_a_secret_never_change() {
    let pasted = format!("'{}'", secret().for_clients().unwrap().expose());
    assert_eq!(pasted.parse::<JoinSecret>().unwrap(), secret().for_clients().unwrap());
    assert_eq!(
        secret().for_clients().unwrap().expose(),
        "drover-client-a03fdc54e321f06c12cdbb2a88968730f223bbf0230268cd0eab8c42b4b3284b"
    );
    assert_eq!(
        secret().gossip_key().expose(),
        "9e9b7fd10b3b6097eee4cdbd33111c5048be3e96bd24f5ae6a1d39829698e92e"
    );
    assert_eq!(
        "\u{feff} 0123456789abcdefghijklmnopqrstuvwxyz\r\n".parse::<JoinSecret>().unwrap(),
        secret()
    );
}

#[tokio::test]
async fn a_new_node_proves_the_join_secret_and_a_registered_one_its_own() {
    let for_clients = secret().for_clients().unwrap();
    let empty = serve(&secret(), None).await;
    assert_eq!(join(&empty, Some(&for_clients)).await.unwrap(), "Client Some(7)");
    assert_eq!(join(&empty, Some(&secret())).await.unwrap(), "Client Some(7)");
    assert!(join(&empty, Some(&JoinSecret::generate())).await.is_err());
    assert!(join(&empty, None).await.is_err());

    let knowing = serve(&JoinSecret::generate(), Some("the node's own")).await;
    assert_eq!(join(&knowing, None).await.unwrap(), "Client Some(7)");
    let taken = serve(&secret(), Some("another node's")).await;
    assert!(join(&taken, Some(&for_clients)).await.unwrap_err().to_string().contains("same id"));
}

#[tokio::test]
async fn a_server_that_takes_the_proof_is_still_refused_unless_the_secret_names_its_authority() {
    let for_clients = secret().for_clients().unwrap();
    let (_, key) = for_clients.expose().split_at("drover-client-".len() + 32);
    let of_another = format!("drover-client-{}{key}", "0".repeat(32)).parse().unwrap();
    let refusal = join(&serve(&secret(), None).await, Some(&of_another)).await.unwrap_err();
    assert!(refusal.to_string().contains("not a server of this node's cluster"), "{refusal}");
}

#[tokio::test]
async fn a_proof_is_worth_nothing_on_another_connection() {
    let server = serve(&secret(), None).await;
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let own = Authority::of(&JoinSecret::generate())
        .unwrap()
        .issue_for_server("global", &[], TTL)
        .unwrap();
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(own.key.expose().as_bytes()).unwrap();
    let inner = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .and_then(|config| {
            config.with_no_client_auth().with_single_cert(vec![certificate(&own.chain)], key)
        });
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(Authority::of(&secret()).unwrap().certificate())).unwrap();
    let outer = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map(|config| config.with_root_certificates(roots).with_no_client_auth());

    // A proxy that ends TLS, and passes on every byte as it is.
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let near = tokio_rustls::TlsAcceptor::from(Arc::new(inner.unwrap()))
            .accept(proxy.accept().await?.0);
        let far = tokio_rustls::TlsConnector::from(Arc::new(outer.unwrap()))
            .connect("localhost".try_into().unwrap(), TcpStream::connect(server).await?);
        tokio::io::copy_bidirectional(&mut near.await?, &mut far.await?).await
    });
    let refusal = join(&address, Some(&secret())).await.unwrap_err();
    assert!(refusal.to_string().contains("the join secret is not this cluster's"), "{refusal}");
}
