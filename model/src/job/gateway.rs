//! The ways into, out of and between service meshes.

use std::collections::BTreeMap;

use super::{Labels, Opaque};
use crate::Period;
use crate::block::job_block;

job_block! {
    /// A gateway of the mesh. One of `ingress`, `terminating` and `mesh` is set.
    pub struct Gateway {
        /// The proxy that it runs on.
        proxy "Proxy": Option<GatewayProxy>,
        /// Lets traffic into the mesh.
        ingress "Ingress": Option<Ingress>,
        /// Lets traffic out of the mesh.
        terminating "Terminating": Option<Terminating>,
        /// Carries traffic between datacenters. It has no settings.
        mesh "Mesh": Option<Opaque>,
    }
}

job_block! {
    /// The proxy of a gateway.
    pub struct GatewayProxy {
        /// How long a connection to a service may take.
        connect_timeout "ConnectTimeout": Period = Period::from_secs(5),
        /// Whether it also listens on its tagged addresses.
        bind_tagged_addresses "EnvoyGatewayBindTaggedAddresses": bool,
        /// More addresses that it listens on, by name.
        bind_addresses "EnvoyGatewayBindAddresses": BTreeMap<String, BindAddress>,
        /// Whether it stays off its usual address.
        no_default_bind "EnvoyGatewayNoDefaultBind": bool,
        /// `STRICT_DNS` or `LOGICAL_DNS`.
        dns_discovery_type "EnvoyDNSDiscoveryType": String,
        /// The proxy's own settings.
        config "Config": Opaque,
    }
}

job_block! {
    /// An address that a gateway listens on.
    pub struct BindAddress {
        /// What to call it.
        name "Name": String,
        /// The address.
        address "Address": String,
        /// The port.
        port "Port": u16,
    }
}

job_block! {
    /// A way into the mesh.
    pub struct Ingress {
        /// Its TLS towards callers.
        tls "TLS": Option<GatewayTls>,
        /// Its ports.
        listeners "Listeners": Vec<IngressListener>,
    }
}

job_block! {
    /// A gateway's TLS towards callers.
    pub struct GatewayTls {
        /// Whether it is on.
        enabled "Enabled": bool,
        /// The oldest version allowed.
        min_version "TLSMinVersion": String,
        /// The newest version allowed.
        max_version "TLSMaxVersion": String,
        /// The ciphers allowed.
        cipher_suites "CipherSuites": Vec<String>,
        /// Where the certificate comes from.
        sds "SDS": Option<SecretDiscovery>,
    }
}

job_block! {
    /// Where a gateway gets its certificate.
    pub struct SecretDiscovery {
        /// The proxy's name for the service that has it.
        cluster_name "ClusterName": String,
        /// The certificate's name there.
        cert_resource "CertResource": String,
    }
}

job_block! {
    /// One port of an ingress gateway.
    pub struct IngressListener {
        /// Its number.
        port "Port": u16,
        /// `tcp`, `http`, `http2` or `grpc`.
        protocol "Protocol": String = "tcp".into(),
        /// The services behind it.
        services "Services": Vec<IngressService>,
    }
}

job_block! {
    /// A service behind an ingress gateway.
    pub struct IngressService {
        /// Its name, or `*`.
        name "Name": String,
        /// The host names that lead to it.
        hosts "Hosts": Vec<String>,
        /// Its own TLS towards callers.
        tls "TLS": Option<GatewayTls>,
        /// Changes to requests.
        request_headers "RequestHeaders": Option<HeaderChanges>,
        /// Changes to responses.
        response_headers "ResponseHeaders": Option<HeaderChanges>,
        /// The most connections to it.
        max_connections "MaxConnections": Option<u32>,
        /// The most requests that may wait for a connection.
        max_pending_requests "MaxPendingRequests": Option<u32>,
        /// The most requests under way.
        max_concurrent_requests "MaxConcurrentRequests": Option<u32>,
    }
}

job_block! {
    /// Changes to HTTP headers.
    pub struct HeaderChanges {
        /// Added beside any of the same name.
        add "Add": Labels,
        /// Put in place of any of the same name.
        set "Set": Labels,
        /// Taken out.
        remove "Remove": Vec<String>,
    }
}

job_block! {
    /// A way out of the mesh.
    pub struct Terminating {
        /// The services outside.
        services "Services": Vec<LinkedService>,
    }
}

job_block! {
    /// A service outside the mesh.
    pub struct LinkedService {
        /// Its name.
        name "Name": String,
        /// The authority that its certificate must come from.
        ca_file "CAFile": String,
        /// The certificate that the gateway shows it.
        cert_file "CertFile": String,
        /// That certificate's key.
        key_file "KeyFile": String,
        /// The name that the gateway asks it for.
        sni "SNI": String,
    }
}
