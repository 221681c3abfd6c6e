//! The `service` block and its checks.

use super::Kind::*;
use super::connect::CONNECT;
use super::task::IDENTITY;
use super::{Block, block, optional, plain};

pub(super) static SERVICE: Block = block(&[
    plain("name", "Name", Text),
    plain("provider", "Provider", Text),
    plain("port", "PortLabel", Text),
    plain("address", "Address", Text),
    plain("address_mode", "AddressMode", Text),
    optional("tags", "Tags", Texts),
    optional("canary_tags", "CanaryTags", Texts),
    plain("enable_tag_override", "EnableTagOverride", Flag),
    plain("on_update", "OnUpdate", Text),
    plain("task", "TaskName", Text),
    plain("cluster", "Cluster", Text),
    plain("kind", "Kind", Text),
    optional("meta", "Meta", Labels),
    optional("canary_meta", "CanaryMeta", Labels),
    optional("tagged_addresses", "TaggedAddresses", Labels),
    optional("weights", "Weights", One(&WEIGHTS)),
    optional("check", "Checks", Many(&CHECK)),
    optional("check_restart", "CheckRestart", One(&CHECK_RESTART)),
    optional("identity", "Identity", One(&IDENTITY)),
    optional("connect", "Connect", One(&CONNECT)),
]);

static WEIGHTS: Block =
    block(&[plain("passing", "Passing", Whole), plain("warning", "Warning", Whole)]);

static CHECK: Block = block(&[
    plain("name", "Name", Text),
    plain("type", "Type", Text),
    plain("interval", "Interval", Duration),
    plain("timeout", "Timeout", Duration),
    plain("port", "PortLabel", Text),
    plain("address_mode", "AddressMode", Text),
    plain("protocol", "Protocol", Text),
    plain("path", "Path", Text),
    plain("method", "Method", Text),
    plain("body", "Body", Text),
    plain("tls_server_name", "TLSServerName", Text),
    plain("tls_skip_verify", "TLSSkipVerify", Flag),
    plain("grpc_service", "GRPCService", Text),
    plain("grpc_use_tls", "GRPCUseTLS", Flag),
    plain("command", "Command", Text),
    optional("args", "Args", Texts),
    plain("task", "TaskName", Text),
    plain("initial_status", "InitialStatus", Text),
    plain("success_before_passing", "SuccessBeforePassing", Whole),
    plain("failures_before_critical", "FailuresBeforeCritical", Whole),
    plain("failures_before_warning", "FailuresBeforeWarning", Whole),
    plain("on_update", "OnUpdate", Text),
    plain("expose", "Expose", Flag),
    plain("notes", "Notes", Text),
    plain("advertise", "Advertise", Text),
    optional("header", "Header", Headers),
    optional("check_restart", "CheckRestart", One(&CHECK_RESTART)),
]);

static CHECK_RESTART: Block = block(&[
    plain("limit", "Limit", Whole),
    optional("grace", "Grace", Duration),
    plain("ignore_warnings", "IgnoreWarnings", Flag),
]);
