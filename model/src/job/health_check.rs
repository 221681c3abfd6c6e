//! How a service's health is tested.

use std::collections::BTreeMap;

use super::check::Check as Checker;
use super::{AddressMode, Provider, Service};
use crate::Period;
use crate::block::{job_block, words};

words! {
    /// What a check does.
    pub enum CheckType {
        /// Opens a connection.
        Tcp = "tcp",
        /// Makes a request.
        Http = "http",
        /// Calls the gRPC health service.
        Grpc = "grpc",
        /// Runs a command in a task.
        Script = "script",
    }
}

words! {
    /// What a check must show for a deployment to go on.
    pub enum OnUpdate {
        /// The check must pass.
        RequireHealthy = "require_healthy",
        /// The check must pass or warn.
        IgnoreWarnings = "ignore_warnings",
        /// The check's status is ignored.
        Ignore = "ignore",
    }
}

job_block! {
    /// A test of a service's health.
    pub struct Check {
        /// What to call it.
        name "Name": String,
        /// What it does. A valid job has one.
        kind "Type": Option<CheckType>,
        /// The time between two runs.
        interval "Interval": Period,
        /// How long one run may take.
        timeout "Timeout": Period,
        /// A port's label or a number; empty for the service's.
        port "PortLabel": String,
        /// Whose address it tests; by default the node's.
        address_mode "AddressMode": Option<AddressMode>,
        /// `http` (also when empty) or `https`.
        protocol "Protocol": String,
        /// The path that it asks for.
        path "Path": String,
        /// The request's method; `GET` when empty.
        method "Method": String,
        /// The request's headers.
        header "Header": BTreeMap<String, Vec<String>>,
        /// The request's body.
        body "Body": String,
        /// The name that the certificate must have.
        tls_server_name "TLSServerName": String,
        /// Whether to skip verifying the server's certificate.
        tls_skip_verify "TLSSkipVerify": bool,
        /// The gRPC service that it asks about.
        grpc_service "GRPCService": String,
        /// Whether the gRPC call uses TLS.
        grpc_use_tls "GRPCUseTLS": bool,
        /// The program of a script check.
        command "Command": String,
        /// Its arguments.
        args "Args": Vec<String>,
        /// The task that it runs in, or restarts.
        task "TaskName": String,
        /// Its status before the first run.
        initial_status "InitialStatus": String,
        /// How many passes in a row make it pass.
        success_before_passing "SuccessBeforePassing": u32,
        /// How many failures in a row make it critical.
        failures_before_critical "FailuresBeforeCritical": u32,
        /// How many failures in a row make it warn.
        failures_before_warning "FailuresBeforeWarning": u32,
        /// When its failures restart the task.
        check_restart "CheckRestart": Option<CheckRestart>,
        /// What a deployment requires of the check. Always set once defaults are filled in.
        on_update "OnUpdate": Option<OnUpdate>,
        /// Whether the mesh's proxy lets it through.
        expose "Expose": bool,
        /// Text for people who see it in Consul.
        notes "Notes": String,
    }
}

job_block! {
    /// When a failing check restarts a task.
    pub struct CheckRestart {
        /// How many consecutive failures trigger a restart; 0 for never.
        limit "Limit": u32,
        /// How long after a start failures do not count.
        grace "Grace": Period = Period::from_secs(1),
        /// Whether a warning counts as a pass.
        ignore_warnings "IgnoreWarnings": bool,
    }
}

impl Check {
    pub(super) fn fill_defaults(
        &mut self,
        service: &str,
        on_update: OnUpdate,
        restart: Option<&CheckRestart>,
    ) {
        if self.name.is_empty() {
            self.name = format!("service: {service:?} check");
        }
        self.on_update.get_or_insert(on_update);
        if let Some(outer) = restart {
            let own = self.check_restart.get_or_insert_with(|| outer.clone());
            if own.limit == 0 {
                own.limit = outer.limit;
            }
            if own.grace == CheckRestart::default().grace {
                own.grace = outer.grace;
            }
            own.ignore_warnings |= outer.ignore_warnings;
        }
    }

    pub(super) fn check(&self, service: &Service, check: &mut Checker<'_>) {
        let second = Period::from_secs(1);
        check.require(
            "Interval",
            self.interval >= second,
            "the check needs an `interval` of 1s or more",
        );
        check.require(
            "Timeout",
            self.timeout >= second,
            "the check needs a `timeout` of 1s or more",
        );
        match self.kind {
            None => check.field("Type").error("the check needs a `type`"),
            Some(CheckType::Http) => {
                check.require("Path", !self.path.is_empty(), "an http check needs a `path`")
            }
            Some(CheckType::Script) => {
                check.require(
                    "Command",
                    !self.command.is_empty(),
                    "a script check needs a `command`",
                );
            }
            Some(CheckType::Tcp | CheckType::Grpc) => {}
        }
        let needs_consul = matches!(self.kind, Some(CheckType::Grpc | CheckType::Script));
        let provided = service.provider == Provider::Consul || !needs_consul;
        check.require("Type", provided, "`provider = \"nomad\"` has only tcp and http checks");
    }
}
