//! The `client` block's settings for what tasks get: networks, root folders, artifacts and templates.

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

    let (root, parent) = (section.labels("chroot_env"), section.get::<String>("cgroup_parent"));
    let shared = (!root.is_empty())
        .then(|| ("chroot_env", root.into_iter().collect()))
        .into_iter()
        .chain(parent.map(|name| ("cgroup_parent", name.into())));
    for (key, value) in shared.collect::<Vec<(&str, serde_json::Value)>>() {
        for driver in ["exec", "java"] {
            config
                .driver_settings
                .entry(driver.into())
                .or_default()
                .insert(key.into(), value.clone());
        }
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
        artifact.without_effect(&[
            "disable_artifact_inspection",
            "disable_filesystem_isolation",
            "filesystem_isolation_extra_paths",
            "gcs_timeout",
            "hg_timeout",
            "s3_timeout",
            "set_environment_variables",
        ]);
    });
    section.block("template", |template| {
        config.max_template_size =
            template.with("max_size", size).unwrap_or(config.max_template_size);
        template.unsupported(&[
            "disable_file_sandbox",
            "function_denylist",
            "function_blacklist",
            "wait",
            "wait_bounds",
        ]);
        template.without_effect(&[
            "block_query_wait",
            "consul_retry",
            "max_stale",
            "nomad_retry",
            "use_client_consul_token",
            "vault_retry",
        ]);
    });
}
