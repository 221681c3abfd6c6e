//! A check as Consul takes it, and as Consul reports it.

use std::collections::BTreeMap;
use std::time::Duration;

use drover_model::job::CheckType;
use drover_model::{CheckInstance, CheckStatus, Period};
use serde::{Deserialize, Serialize, Serializer};

use crate::is_default;

/// The states of checks, by their ids.
pub type Checks = BTreeMap<String, CheckState>;

/// A check's definition, which serialises in the form of Consul's API.
///
/// Consul does not list definitions, so checks are compared by id alone. A script check becomes a
/// TTL check, which [`report_check`](drover_model::ServiceRegistry::report_check) updates.
#[derive(Clone, Debug, PartialEq)]
pub struct Check(CheckInstance, Option<String>);

/// What an agent says of a check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct CheckState {
    /// The id of the check's service; empty for a node check.
    #[serde(rename = "ServiceID")]
    pub service_id: String,
    /// `passing`, `warning` or `critical`.
    pub status: String,
    /// The output of the check's last run.
    pub output: String,
}

impl Check {
    /// Fails, with the reason, if Consul cannot take `instance`.
    pub(crate) fn new(instance: CheckInstance) -> Result<Self, String> {
        let name = &instance.check.name;
        match instance.check.kind {
            Some(CheckType::Http | CheckType::Tcp | CheckType::Grpc) if instance.port == 0 => {
                Err(format!("check {name:?} needs a port"))
            }
            Some(_) => Ok(Self(instance, None)),
            None => Err(format!("check {name:?} must have a type")),
        }
    }

    /// An alias check, which mirrors the health of the service `service_id`.
    pub(crate) fn alias(id: String, service_id: &str) -> Self {
        let instance = CheckInstance { id, ..CheckInstance::default() };
        Self(instance, Some(service_id.to_owned()))
    }

    /// The check's id, unique on its agent.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Consul first runs it at some time within its interval.
    pub(crate) fn first_result_within(&self) -> Duration {
        (self.0.check.interval + self.0.check.timeout).as_duration()
    }

    pub(crate) fn first_status(&self) -> &str {
        or(&self.0.check.initial_status, "critical")
    }
}

impl CheckState {
    pub(crate) fn verdict(&self) -> CheckStatus {
        match self.status.as_str() {
            "passing" => CheckStatus::Passing,
            "warning" => CheckStatus::Warning,
            _ => CheckStatus::Critical,
        }
    }

    /// Consul starts a check as critical and without output. One that has failed looks the same if
    /// it has printed nothing, or if the agent discards output.
    pub(crate) fn may_be_new(&self) -> bool {
        self.output.is_empty() && self.verdict() == CheckStatus::Critical
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Definition<'a> {
    name: &'a str,
    notes: &'a str,
    status: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    interval: String,
    #[serde(skip_serializing_if = "is_default")]
    timeout: String,
    #[serde(flatten)]
    probe: BTreeMap<&'a str, String>,
    method: &'a str,
    header: &'a BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    body: &'a str,
    #[serde(rename = "GRPCUseTLS")]
    grpc_use_tls: bool,
    #[serde(rename = "TLSSkipVerify")]
    tls_skip_verify: bool,
    #[serde(rename = "TLSServerName", skip_serializing_if = "is_default")]
    tls_server_name: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    success_before_passing: u32,
    #[serde(skip_serializing_if = "is_default")]
    failures_before_warning: u32,
    #[serde(skip_serializing_if = "is_default")]
    failures_before_critical: u32,
}

/// Leaves out the id, whose key depends on the route.
impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(service) = &self.1 {
            return serde_json::json!({
                "Name": format!("Connect Sidecar Aliasing {service}"), "AliasService": service,
            })
            .serialize(serializer);
        }
        let CheckInstance { check, address, port, .. } = &self.0;
        let target = match or(address, "localhost") {
            host if host.contains(':') => format!("[{host}]:{port}"),
            host => format!("{host}:{port}"),
        };
        let probe = match check.kind {
            Some(CheckType::Http) => {
                let path = check.path.strip_prefix('/').unwrap_or(&check.path);
                ("HTTP", format!("{}://{target}/{path}", or(&check.protocol, "http")))
            }
            Some(CheckType::Grpc) if check.grpc_service.is_empty() => ("GRPC", target),
            Some(CheckType::Grpc) => ("GRPC", format!("{target}/{}", check.grpc_service)),
            // Long enough for a restart of the agent that runs the script.
            Some(CheckType::Script) => {
                ("TTL", (check.interval + check.timeout + Period::from_secs(30)).to_string())
            }
            Some(CheckType::Tcp) | None => ("TCP", target),
        };
        let timed =
            |period: Period| if probe.0 == "TTL" { String::new() } else { period.to_string() };
        Definition {
            name: or(&check.name, self.id()),
            notes: &check.notes,
            status: self.first_status(),
            interval: timed(check.interval),
            timeout: timed(check.timeout),
            probe: [probe].into(),
            method: &check.method,
            header: &check.header,
            body: &check.body,
            grpc_use_tls: check.grpc_use_tls,
            tls_skip_verify: check.tls_skip_verify,
            tls_server_name: &check.tls_server_name,
            success_before_passing: check.success_before_passing,
            failures_before_warning: check.failures_before_warning,
            failures_before_critical: check.failures_before_critical,
        }
        .serialize(serializer)
    }
}

fn or<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.is_empty() { otherwise } else { text }
}

pub(crate) fn word(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Passing => "passing",
        CheckStatus::Warning => "warning",
        CheckStatus::Pending | CheckStatus::Critical => "critical",
    }
}
