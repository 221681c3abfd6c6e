//! The types of what Consul, Vault and the cluster's services give, with their fields in Go's order.

use super::super::go::Type::{
    self, Bool, Exact, List, Map, Named, Pointer, Struct, Text, Time, Uint,
};
use super::super::go::time::DURATION;
use super::super::go::{AsJson, Shape};

const INT: Type = Type::INT;
const TEXTS: Type = Type::TEXTS;
const LABELS: Type = Type::TEXT_MAP;
const TAGS: Type = Named("dependency.ServiceTags", &TEXTS);
const READABLE_DURATION: Type = Type::Int("api.ReadableDuration");

pub(super) const PAIRS: Type = List(&Pointer(&PAIR));
pub(super) const INSTANCES: Type = List(&Pointer(&INSTANCE));
pub(super) const SERVICES: Type = List(&Pointer(&SERVICE));
pub(super) const NODES: Type = List(&Pointer(&NODE));
pub(super) const ROOTS: Type = List(&Pointer(&ROOT));
pub(super) const PEERINGS: Type = List(&Pointer(&PEERING));
pub(super) const PARTITIONS: Type = List(&Pointer(&PARTITION));
pub(super) const EXPORTS: Type = List(&Struct(&EXPORT));
pub(super) const IMPORTS: Type = List(&Struct(&IMPORT));
pub(super) const NATIVE_INSTANCES: Type = List(&Pointer(&NATIVE_INSTANCE));
pub(super) const NATIVE_SERVICES: Type = List(&Pointer(&NATIVE_SERVICE));

#[rustfmt::skip]
pub(super) static PAIR: Shape = Shape::new("dependency.KeyPair", &[
    ("Path", Text), ("Key", Text), ("Value", Text), ("CreateIndex", Uint), ("ModifyIndex", Uint),
    ("LockIndex", Uint), ("Flags", Uint), ("Session", Text),
]);

#[rustfmt::skip]
static INSTANCE: Shape = Shape::new("dependency.HealthService", &[
    ("Node", Text), ("NodeID", Text), ("NodeAddress", Text), ("NodeTaggedAddresses", LABELS),
    ("NodeMeta", LABELS), ("ServiceMeta", LABELS), ("Address", Text),
    ("ServiceTaggedAddresses", Map(&Text, &Struct(&ADDRESS))), ("ID", Text), ("Name", Text),
    ("Tags", TAGS), ("Checks", Named("api.HealthChecks", &List(&Pointer(&CHECK)))),
    ("Status", Text), ("Port", INT), ("Weights", Struct(&WEIGHTS)),
]);

static ADDRESS: Shape = Shape::new("api.ServiceAddress", &[("Address", Text), ("Port", INT)]);
static WEIGHTS: Shape = Shape::new("api.AgentWeights", &[("Passing", INT), ("Warning", INT)]);

#[rustfmt::skip]
static CHECK: Shape = Shape {
    json: AsJson::Changed(|name, value| {
        let is_optional = matches!(name, "Namespace" | "Partition" | "PeerName");
        (!is_optional || value.is_true()).then(|| (name, value.clone()))
    }),
    ..Shape::new("api.HealthCheck", &[
        ("Node", Text), ("CheckID", Text), ("Name", Text), ("Status", Text), ("Notes", Text),
        ("Output", Text), ("ServiceID", Text), ("ServiceName", Text), ("ServiceTags", TEXTS),
        ("Type", Text), ("Namespace", Text), ("Partition", Text), ("ExposedPort", INT),
        ("PeerName", Text), ("Definition", Struct(&DEFINITION)), ("CreateIndex", Uint),
        ("ModifyIndex", Uint),
    ])
};

#[rustfmt::skip]
static DEFINITION: Shape = Shape {
    json: AsJson::Listed(&[
        ("Interval", "IntervalDuration"), ("Timeout", "TimeoutDuration"),
        ("DeregisterCriticalServiceAfter", "DeregisterCriticalServiceAfterDuration"),
        ("HTTP", "HTTP"), ("Header", "Header"), ("Method", "Method"), ("Body", "Body"),
        ("TLSServerName", "TLSServerName"), ("TLSSkipVerify", "TLSSkipVerify"), ("TCP", "TCP"),
        ("TCPUseTLS", "TCPUseTLS"), ("UDP", "UDP"), ("GRPC", "GRPC"), ("OSService", "OSService"),
        ("GRPCUseTLS", "GRPCUseTLS"),
    ]),
    ..Shape::new("api.HealthCheckDefinition", &[
        ("HTTP", Text), ("Header", Map(&Text, &TEXTS)), ("Method", Text), ("Body", Text),
        ("TLSServerName", Text), ("TLSSkipVerify", Bool), ("TCP", Text), ("TCPUseTLS", Bool),
        ("UDP", Text), ("GRPC", Text), ("OSService", Text), ("GRPCUseTLS", Bool),
        ("IntervalDuration", Type::Int(DURATION)), ("TimeoutDuration", Type::Int(DURATION)),
        ("DeregisterCriticalServiceAfterDuration", Type::Int(DURATION)), ("SessionName", Text),
        ("Interval", READABLE_DURATION), ("Timeout", READABLE_DURATION),
        ("DeregisterCriticalServiceAfter", READABLE_DURATION),
    ])
};

static SERVICE: Shape = Shape::new("dependency.CatalogSnippet", &[("Name", Text), ("Tags", TAGS)]);

#[rustfmt::skip]
static NODE: Shape = Shape::new("dependency.Node", &[
    ("ID", Text), ("Node", Text), ("Address", Text), ("Datacenter", Text),
    ("TaggedAddresses", LABELS), ("Meta", LABELS),
]);

pub(super) static NODE_WITH_SERVICES: Shape = Shape::new(
    "dependency.CatalogNode",
    &[("Node", Pointer(&NODE)), ("Services", List(&Pointer(&NODE_SERVICE)))],
);

#[rustfmt::skip]
static NODE_SERVICE: Shape = Shape::new("dependency.CatalogNodeService", &[
    ("ID", Text), ("Service", Text), ("Tags", TAGS), ("Meta", LABELS), ("Port", INT),
    ("Address", Text), ("EnableTagOverride", Bool),
]);

#[rustfmt::skip]
static ROOT: Shape = Shape {
    json: AsJson::Changed(|name, value| {
        Some((if name == "RootCertPEM" { "RootCert" } else { name }, value.clone()))
    }),
    ..Shape::new("api.CARoot", &[
        ("ID", Text), ("Name", Text), ("RootCertPEM", Text), ("Active", Bool),
        ("CreateIndex", Uint), ("ModifyIndex", Uint),
    ])
};

#[rustfmt::skip]
pub(super) static LEAF: Shape = Shape::new("api.LeafCert", &[
    ("SerialNumber", Text), ("CertPEM", Text), ("PrivateKeyPEM", Text), ("Service", Text),
    ("ServiceURI", Text), ("ValidAfter", Time), ("ValidBefore", Time), ("CreateIndex", Uint),
    ("ModifyIndex", Uint),
]);

#[rustfmt::skip]
static PEERING: Shape = Shape::new("dependency.Peering", &[
    ("ID", Text), ("Name", Text), ("Partition", Text), ("Meta", LABELS), ("PeeringState", Text),
    ("PeerID", Text), ("PeerServerName", Text), ("PeerServerAddresses", TEXTS),
    ("StreamStatus", Struct(&STREAM)), ("Remote", Struct(&REMOTE)),
]);

#[rustfmt::skip]
static STREAM: Shape = Shape::new("dependency.PeeringStreamStatus", &[
    ("ImportedServices", TEXTS), ("ExportedServices", TEXTS),
    ("LastHeartbeat", Type::TimePointer), ("LastReceive", Type::TimePointer),
    ("LastSend", Type::TimePointer),
]);

static REMOTE: Shape =
    Shape::new("dependency.PeeringRemoteInfo", &[("Partition", Text), ("Datacenter", Text)]);
static PARTITION: Shape =
    Shape::new("dependency.Partition", &[("Name", Text), ("Description", Text)]);

#[rustfmt::skip]
static EXPORT: Shape = Shape::new("dependency.ExportedService", &[
    ("Service", Text), ("Partition", Text), ("Namespace", Text), ("Consumers", Struct(&CONSUMERS)),
]);

static CONSUMERS: Shape =
    Shape::new("dependency.ResolvedConsumers", &[("Peers", TEXTS), ("Partitions", TEXTS)]);

#[rustfmt::skip]
static IMPORT: Shape = Shape::new("dependency.ImportedService", &[
    ("Service", Text), ("Namespace", Text), ("SourcePartition", Text),
]);

#[rustfmt::skip]
pub(super) static SECRET: Shape = Shape::new("dependency.Secret", &[
    ("RequestID", Text), ("LeaseID", Text), ("LeaseDuration", INT), ("Renewable", Bool),
    ("Data", Map(&Text, &Exact)), ("Warnings", TEXTS), ("Auth", Pointer(&AUTH)),
    ("WrapInfo", Pointer(&WRAPPING)),
]);

#[rustfmt::skip]
static AUTH: Shape = Shape::new("dependency.SecretAuth", &[
    ("ClientToken", Text), ("Accessor", Text), ("Policies", TEXTS), ("Metadata", LABELS),
    ("LeaseDuration", INT), ("Renewable", Bool),
]);

#[rustfmt::skip]
static WRAPPING: Shape = Shape::new("dependency.SecretWrapInfo", &[
    ("Token", Text), ("TTL", INT), ("CreationTime", Time), ("WrappedAccessor", Text),
]);

#[rustfmt::skip]
pub(super) static CERTIFICATE: Shape = Shape::new("dependency.PemEncoded", &[
    ("Cert", Text), ("Key", Text), ("CA", Text), ("CAChain", TEXTS),
]);

#[rustfmt::skip]
static NATIVE_INSTANCE: Shape = Shape::new("dependency.NomadService", &[
    ("ID", Text), ("Name", Text), ("Node", Text), ("Address", Text), ("Port", INT),
    ("Datacenter", Text), ("Tags", TAGS), ("JobID", Text), ("AllocID", Text),
]);

static NATIVE_SERVICE: Shape =
    Shape::new("dependency.NomadServicesSnippet", &[("Name", Text), ("Tags", TAGS)]);
