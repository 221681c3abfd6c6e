//! The `connect` block: sidecars and gateways.

use super::Kind::*;
use super::task::{IDENTITY, LOGS, RESOURCES, VOLUME_MOUNT};
use super::{Block, block, labelled, optional, plain};

pub(super) static CONNECT: Block = block(&[
    plain("native", "Native", Flag),
    optional("sidecar_service", "SidecarService", One(&SIDECAR_SERVICE)),
    optional("sidecar_task", "SidecarTask", One(&SIDECAR_TASK)),
    optional("gateway", "Gateway", One(&GATEWAY)),
]);

static SIDECAR_SERVICE: Block = block(&[
    optional("tags", "Tags", Texts),
    plain("port", "Port", Text),
    plain("disable_default_tcp_check", "DisableDefaultTCPCheck", Flag),
    optional("meta", "Meta", Labels),
    optional("proxy", "Proxy", One(&PROXY)),
]);

static PROXY: Block = block(&[
    plain("local_service_address", "LocalServiceAddress", Text),
    plain("local_service_port", "LocalServicePort", Whole),
    optional("upstreams", "Upstreams", Many(&UPSTREAM)),
    optional("expose", "Expose", One(&EXPOSE)),
    optional("transparent_proxy", "TransparentProxy", One(&TRANSPARENT_PROXY)),
    optional("config", "Config", Opaque),
]);

static UPSTREAM: Block = block(&[
    plain("destination_name", "DestinationName", Text),
    plain("destination_namespace", "DestinationNamespace", Text),
    plain("destination_partition", "DestinationPartition", Text),
    plain("destination_peer", "DestinationPeer", Text),
    plain("destination_type", "DestinationType", Text),
    plain("datacenter", "Datacenter", Text),
    plain("local_bind_address", "LocalBindAddress", Text),
    plain("local_bind_port", "LocalBindPort", Whole),
    plain("local_bind_socket_path", "LocalBindSocketPath", Text),
    plain("local_bind_socket_mode", "LocalBindSocketMode", Text),
    optional("mesh_gateway", "MeshGateway", One(&MESH_GATEWAY)),
    optional("config", "Config", Opaque),
]);

static MESH_GATEWAY: Block = block(&[plain("mode", "Mode", Text)]);

static EXPOSE: Block = block(&[optional("path", "Paths", Many(&EXPOSE_PATH))]);

static EXPOSE_PATH: Block = block(&[
    plain("path", "Path", Text),
    plain("protocol", "Protocol", Text),
    plain("local_path_port", "LocalPathPort", Whole),
    plain("listener_port", "ListenerPort", Text),
]);

static TRANSPARENT_PROXY: Block = block(&[
    plain("uid", "UID", Text),
    plain("outbound_port", "OutboundPort", Whole),
    optional("exclude_inbound_ports", "ExcludeInboundPorts", Texts),
    optional("exclude_outbound_ports", "ExcludeOutboundPorts", Wholes),
    optional("exclude_outbound_cidrs", "ExcludeOutboundCIDRs", Texts),
    optional("exclude_uids", "ExcludeUIDs", Texts),
    plain("no_dns", "NoDNS", Flag),
]);

static SIDECAR_TASK: Block = block(&[
    plain("name", "Name", Text),
    plain("driver", "Driver", Text),
    plain("user", "User", Text),
    plain("kill_signal", "KillSignal", Text),
    optional("kill_timeout", "KillTimeout", Duration),
    optional("shutdown_delay", "ShutdownDelay", Duration),
    optional("config", "Config", Opaque),
    optional("env", "Env", Labels),
    optional("meta", "Meta", Labels),
    optional("resources", "Resources", One(&RESOURCES)),
    optional("logs", "LogConfig", One(&LOGS)),
    optional("volume_mount", "VolumeMounts", Many(&VOLUME_MOUNT)),
    optional("identity", "Identities", Many(&IDENTITY)),
]);

static GATEWAY: Block = block(&[
    optional("proxy", "Proxy", One(&GATEWAY_PROXY)),
    optional("ingress", "Ingress", One(&INGRESS)),
    optional("terminating", "Terminating", One(&TERMINATING)),
    optional("mesh", "Mesh", One(&MESH)),
]);

static GATEWAY_PROXY: Block = block(&[
    optional("connect_timeout", "ConnectTimeout", Duration),
    plain("envoy_gateway_bind_tagged_addresses", "EnvoyGatewayBindTaggedAddresses", Flag),
    plain("envoy_gateway_no_default_bind", "EnvoyGatewayNoDefaultBind", Flag),
    plain("envoy_dns_discovery_type", "EnvoyDNSDiscoveryType", Text),
    optional("envoy_gateway_bind_addresses", "EnvoyGatewayBindAddresses", Named(&BIND_ADDRESS)),
    optional("config", "Config", Opaque),
]);

static BIND_ADDRESS: Block =
    labelled("Name", &[plain("address", "Address", Text), plain("port", "Port", Whole)]);

static INGRESS: Block =
    block(&[optional("tls", "TLS", One(&TLS)), optional("listener", "Listeners", Many(&LISTENER))]);

static TLS: Block = block(&[
    plain("enabled", "Enabled", Flag),
    plain("tls_min_version", "TLSMinVersion", Text),
    plain("tls_max_version", "TLSMaxVersion", Text),
    optional("cipher_suites", "CipherSuites", Texts),
    optional("sds", "SDS", One(&SDS)),
]);

static SDS: Block = block(&[
    plain("cluster_name", "ClusterName", Text),
    plain("cert_resource", "CertResource", Text),
]);

static LISTENER: Block = block(&[
    plain("port", "Port", Whole),
    plain("protocol", "Protocol", Text),
    optional("service", "Services", Many(&INGRESS_SERVICE)),
]);

static INGRESS_SERVICE: Block = block(&[
    plain("name", "Name", Text),
    optional("hosts", "Hosts", Texts),
    optional("max_connections", "MaxConnections", Whole),
    optional("max_pending_requests", "MaxPendingRequests", Whole),
    optional("max_concurrent_requests", "MaxConcurrentRequests", Whole),
    optional("tls", "TLS", One(&TLS)),
    optional("request_headers", "RequestHeaders", One(&HEADER_CHANGES)),
    optional("response_headers", "ResponseHeaders", One(&HEADER_CHANGES)),
]);

static HEADER_CHANGES: Block = block(&[
    optional("add", "Add", Labels),
    optional("set", "Set", Labels),
    optional("remove", "Remove", Texts),
]);

static TERMINATING: Block = block(&[optional("service", "Services", Many(&LINKED_SERVICE))]);

static LINKED_SERVICE: Block = block(&[
    plain("name", "Name", Text),
    plain("ca_file", "CAFile", Text),
    plain("cert_file", "CertFile", Text),
    plain("key_file", "KeyFile", Text),
    plain("sni", "SNI", Text),
]);

static MESH: Block = block(&[]);
