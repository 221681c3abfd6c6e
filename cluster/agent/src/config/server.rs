//! The `server` and `autopilot` blocks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_model::job::MAX_ALLOCATIONS;
use drover_model::{Algorithm, Period, SchedulerConfig, Secret};
use drover_server::ServerConfig;

use super::general::host_and_port;
use crate::hcl1::Section;

pub(super) fn read(root: &mut Section<'_>) -> Option<ServerConfig> {
    let mut config = ServerConfig::default();
    root.block("autopilot", |autopilot| {
        autopilot.set("cleanup_dead_servers", &mut config.cleanup_dead_servers);
        autopilot.set("server_stabilization_time", &mut config.stabilization_time);
        autopilot.set("min_quorum", &mut config.min_voters);
        autopilot.set("last_contact_threshold", &mut config.last_contact_threshold);
        autopilot.set("max_trailing_logs", &mut config.max_trailing_logs);
        autopilot.unsupported(&[
            "disable_upgrade_migration",
            "enable_custom_upgrades",
            "enable_redundancy_zones",
        ]);
    });
    root.block("server", |section| server(section, &mut config)).then_some(config)
}

fn server(section: &mut Section<'_>, config: &mut ServerConfig) -> bool {
    config.bootstrap_expect = section.get("bootstrap_expect").unwrap_or(0);
    config.data_dir = section.get("data_dir");
    section.block("raft_logstore", |store| {
        config.log_backend = store.get("backend");
        store.without_effect(&["boltdb", "disable_log_cache", "verification", "wal"]);
    });
    // Not with `Section::with`, whose complaint would quote the key.
    config.gossip_key = section.get::<String>("encrypt").map(Secret::new);
    let length = |key: &Secret| BASE64_STANDARD.decode(key.expose()).map(|bytes| bytes.len());
    if config.gossip_key.as_ref().is_some_and(|key| !matches!(length(key), Ok(16 | 24 | 32))) {
        section.refuse(
            "encrypt",
            "must be 16, 24 or 32 bytes in Base64; `operator gossip keyring generate` makes a key",
        );
    }
    joining(section, config);
    section.block("server_join", |section| joining(section, config));
    section.set("min_heartbeat_ttl", &mut config.min_heartbeat_ttl);
    section.set("heartbeat_grace", &mut config.heartbeat_grace);
    section.set("failover_heartbeat_ttl", &mut config.failover_heartbeat_ttl);
    config.max_heartbeats_per_second = section
        .get::<f64>("max_heartbeats_per_second")
        .map_or(config.max_heartbeats_per_second, |rate| rate.ceil() as u32);
    section.set("job_gc_interval", &mut config.retention.interval);
    section.set("job_gc_threshold", &mut config.retention.jobs);
    section.set("eval_gc_threshold", &mut config.retention.evals);
    section.set("batch_eval_gc_threshold", &mut config.retention.batch_evals);
    section.set("deployment_gc_threshold", &mut config.retention.deployments);
    section.set("node_gc_threshold", &mut config.retention.nodes);
    section.set("acl_token_gc_threshold", &mut config.retention.tokens);
    section.set("root_key_gc_threshold", &mut config.retention.root_keys);
    section.set("root_key_rotation_threshold", &mut config.key_rotation);
    if config.key_rotation < Period::from_secs(2) {
        section.refuse("root_key_rotation_threshold", "must be at least 2s");
    }
    config.authoritative_region = section.get("authoritative_region");
    config.oidc_issuer = section.with("oidc_issuer", |url| {
        url.parse::<http::Uri>()
            .ok()
            .filter(|uri| uri.scheme().is_some())
            .map(|_| url.to_owned())
            .ok_or("it is not a URL")
    });
    config.max_job_count = section.get("job_max_count").filter(|&limit| limit > 0);
    if config.max_job_count > Some(MAX_ALLOCATIONS) {
        section.refuse("job_max_count", format!("cannot be above {MAX_ALLOCATIONS}"));
    }
    section.set("enable_event_broker", &mut config.keeps_events);
    section.set("event_buffer_size", &mut config.event_buffer_size);
    let has_scheduler_config = section.has("default_scheduler_config");
    config.first_scheduler_config =
        Some(section.block("default_scheduler_config", scheduler)).filter(|_| has_scheduler_config);
    section.without_effect(&[
        "csi_plugin_gc_threshold",
        "csi_volume_claim_gc_interval",
        "csi_volume_claim_gc_threshold",
        "deploy_query_rate_limit",
        "enabled_schedulers",
        "license_path",
        "num_schedulers",
        "plan_rejection_tracker",
        "raft_boltdb",
        "raft_multiplier",
        "raft_protocol",
        "raft_snapshot_interval",
        "raft_snapshot_threshold",
        "raft_trailing_logs",
        "rejoin_after_leave",
        "root_key_gc_interval",
        "search",
        "start_timeout",
    ]);
    section.unsupported(&[
        "client_introduction",
        "job_default_priority",
        "job_max_priority",
        "job_max_source_size",
        "job_tracked_versions",
        "non_voting_server",
        "redundancy_zone",
        "upgrade_version",
    ]);
    section.get("enabled").unwrap_or(false)
}

fn joining(section: &mut Section<'_>, config: &mut ServerConfig) {
    config.join.extend(section.list("retry_join", host_and_port(4648)));
    config.join.extend(section.list("start_join", host_and_port(4648)));
    section.set("retry_interval", &mut config.join_interval);
    section.set("retry_max", &mut config.join_attempts);
}

fn scheduler(section: &mut Section<'_>) -> SchedulerConfig {
    let algorithm = |name: &str| {
        [Algorithm::Binpack, Algorithm::Spread]
            .into_iter()
            .find(|known| known.as_str() == name)
            .ok_or("use binpack or spread")
    };
    let mut config = SchedulerConfig {
        algorithm: section.with("scheduler_algorithm", algorithm).unwrap_or_default(),
        ..SchedulerConfig::default()
    };
    section.set("memory_oversubscription_enabled", &mut config.memory_oversubscription);
    section.set("reject_job_registration", &mut config.reject_job_registration);
    section.set("pause_eval_broker", &mut config.pause_eval_broker);
    section.block("preemption_config", |preemption| {
        preemption.set("system_scheduler_enabled", &mut config.preemption.system);
        preemption.set("sysbatch_scheduler_enabled", &mut config.preemption.sysbatch);
        preemption.set("batch_scheduler_enabled", &mut config.preemption.batch);
        preemption.set("service_scheduler_enabled", &mut config.preemption.service);
    });
    config
}
