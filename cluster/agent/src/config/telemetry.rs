//! The `telemetry` block.

use crate::hcl1::Section;

/// What `/v1/metrics` gives.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Telemetry {
    /// Whether it gives Prometheus's format too.
    pub prometheus: bool,
    /// Whether it includes the node's resource usage.
    pub of_node: bool,
    /// Whether it includes each task's resource usage.
    pub of_tasks: bool,
    /// Whether it names jobs, namespaces, tasks and callers to anyone, even under access control.
    pub names_are_public: bool,
    /// The label `host` of every series.
    pub host: Option<String>,
    /// Metric name prefixes, each allowed (`true`) or blocked. The longest match decides.
    pub prefixes: Vec<(String, bool)>,
}

/// Also gives whether calls are counted for each caller.
pub(super) fn read(section: &mut Section<'_>, node_name: &str) -> (Telemetry, bool) {
    let mut is_on = |key: &'static str| section.get(key).unwrap_or(false);
    let host = if is_on("use_node_name") {
        node_name.to_owned()
    } else {
        rustix::system::uname().nodename().to_string_lossy().into()
    };
    let mut telemetry = Telemetry {
        prometheus: is_on("prometheus_metrics"),
        of_node: is_on("publish_node_metrics"),
        of_tasks: is_on("publish_allocation_metrics"),
        names_are_public: is_on("public_job_and_token_names"),
        host: Some(host).filter(|_| !is_on("disable_hostname")),
        prefixes: Vec::new(),
    };
    let labels_callers = !is_on("disable_rpc_rate_metrics_labels");
    telemetry.prefixes.extend(section.get("filter_default").map(|shown| (String::new(), shown)));
    telemetry.prefixes.extend(section.list(
        "prefix_filter",
        |rule| match rule.split_at_checked(1) {
            Some((sign @ ("+" | "-"), prefix)) => Ok((prefix.to_owned(), sign == "+")),
            _ => Err("it must begin with + or -"),
        },
    ));
    section.without_effect(&[
        "collection_interval",
        "disable_allocation_hook_metrics",
        "in_memory_collection_interval",
        "in_memory_retention_period",
    ]);
    section.unsupported(&[
        "circonus_api_token",
        "circonus_submission_url",
        "datadog_address",
        "datadog_tags",
        "disable_dispatched_job_summary_metrics",
        "include_alloc_metadata_in_metrics",
        "allowed_metadata_keys_in_metrics",
        "statsd_address",
        "statsite_address",
    ]);
    (telemetry, labels_callers)
}
