//! The `client` block's settings for what tasks get: networks, root folders, artifacts and templates.

use std::path::{Component, PathBuf};

use drover_alloc_runner::ArtifactSandbox;
use drover_client::ClientConfig;
use drover_model::Period;

use crate::hcl1::Section;

/// Such as `100GB` or `512 MiB`. Zero stands for no limit.
fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| *prefix == unit.trim_end_matches('b').trim_end_matches('i'));
    let bytes = number.parse::<u64>().ok().zip(power).map(|(number, power)| {
        number.saturating_mul(if unit.contains('i') { 1024_u64 } else { 1000 }.pow(power as u32))
    });
    bytes
        .map(|bytes| if bytes == 0 { u64::MAX } else { bytes })
        .ok_or("write a size such as \"100GB\"")
}

/// Gives each of `drivers` a setting of the `client` block.
fn share(config: &mut ClientConfig, drivers: &[&str], key: &str, value: serde_json::Value) {
    for &driver in drivers {
        config.driver_settings.entry(driver.into()).or_default().insert(key.into(), value.clone());
    }
}

/// Such as `d:r:/opt/certificates`. Gives the path, and whether it may be changed.
fn extra_path(text: &str) -> Result<(PathBuf, bool), &'static str> {
    const FORM: &str =
        "write `d` or `f`, the rights of `rwcx` and an absolute path, as in \"d:r:/opt/ca\"";
    let ["d" | "f", rights, path] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
        return Err(FORM);
    };
    let path = PathBuf::from(path);
    let is_plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
    if !is_plain || rights.is_empty() || !rights.chars().all(|right| "rwcx".contains(right)) {
        return Err(FORM);
    }
    Ok((path, rights.contains(['w', 'c'])))
}

fn sandbox(artifact: &mut Section<'_>, sandbox: &mut ArtifactSandbox) {
    let names = artifact.get::<String>("set_environment_variables").unwrap_or_default();
    let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
    sandbox.variables = names.map(str::to_owned).collect();
    artifact.set("disable_filesystem_isolation", &mut sandbox.disable_filesystem_isolation);
    for (path, is_writable) in artifact.list("filesystem_isolation_extra_paths", extra_path) {
        if is_writable { sandbox.writable.push(path) } else { sandbox.readable.push(path) }
    }
}

pub(super) fn read(section: &mut Section<'_>, config: &mut ClientConfig) {
    let networks = &mut config.own_networks;
    if let Some(folders) = section.get::<String>("cni_path") {
        networks.cni_path = std::env::split_paths(&folders).collect();
    }
    section.set("cni_config_dir", &mut networks.cni_config_dir);
    section.set("bridge_network_name", &mut networks.bridge_name);
    section.set("bridge_network_subnet", &mut networks.bridge_subnet);
    networks.bridge_subnet_v6 = section.get("bridge_network_subnet_ipv6");
    section.set("bridge_network_hairpin_mode", &mut networks.hairpin);
    // With several host networks, a port belongs to one of them.
    networks.maps_on_all_addresses =
        section.get("bind_wildcard_default_host_network").unwrap_or(true)
            && !section.has("host_network");
    config.allows_exec = section.get("disable_remote_exec") != Some(true);

    let root = section.labels("chroot_env");
    if !root.is_empty() {
        share(config, &["exec", "java"], "chroot_env", root.into_iter().collect());
    }
    if let Some(parent) = section.get::<String>("cgroup_parent") {
        share(config, &["exec", "java", "raw_exec"], "cgroup_parent", parent.into());
    }
    section.block("artifact", |artifact| {
        let limits = &mut config.artifact_limits;
        for (key, limit) in [
            ("http_max_size", &mut limits.download_bytes),
            ("decompression_size_limit", &mut limits.unpacked_bytes),
            ("decompression_file_count_limit", &mut limits.files),
        ] {
            *limit = artifact.with(key, size).unwrap_or(*limit);
        }
        for (key, limit) in [
            ("http_read_timeout", &mut limits.http_timeout),
            ("git_timeout", &mut limits.git_timeout),
        ] {
            *limit = artifact.get::<Period>(key).map_or(*limit, |time| {
                if time.is_zero() { std::time::Duration::MAX } else { time.as_duration() }
            });
        }
        sandbox(artifact, &mut config.artifact_sandbox);
        artifact.without_effect(&[
            "disable_artifact_inspection",
            "gcs_timeout",
            "hg_timeout",
            "s3_timeout",
        ]);
    });
    section.block("template", |template| templates(template, config));
}

fn templates(section: &mut Section<'_>, config: &mut ClientConfig) {
    config.max_template_size = section.with("max_size", size).unwrap_or(config.max_template_size);
    section.set("use_client_consul_token", &mut config.use_client_consul_token);
    section.set("max_stale", &mut config.template_max_stale);
    let query_wait = section.get("block_query_wait").filter(|wait: &Period| !wait.is_zero());
    config.template_query_wait = query_wait.unwrap_or(config.template_query_wait);
    let settings = &mut config.templates;
    section.set("disable_file_sandbox", &mut settings.disable_file_sandbox);
    // The second is its older name.
    let lists = ["function_denylist", "function_blacklist"];
    if lists.iter().any(|key| section.has(key)) {
        settings.function_denylist =
            lists.map(|key| section.list(key, str::parse::<String>)).concat();
    }
    for (key, wait) in [("wait", &mut settings.wait), ("wait_bounds", &mut settings.wait_bounds)] {
        section.block(key, |section| {
            wait.min = section.get("min");
            wait.max = section.get("max");
            if wait.max.is_some_and(|max| !max.is_zero() && Some(max) < wait.min) {
                section.refuse("max", "cannot be less than `min`");
            }
        });
    }
    for (key, retry) in [
        ("consul_retry", &mut settings.consul_retry),
        ("vault_retry", &mut settings.vault_retry),
        ("nomad_retry", &mut settings.nomad_retry),
    ] {
        section.block(key, |section| {
            section.set("attempts", &mut retry.attempts);
            section.set("backoff", &mut retry.backoff);
            section.set("max_backoff", &mut retry.max_backoff);
        });
    }
}
