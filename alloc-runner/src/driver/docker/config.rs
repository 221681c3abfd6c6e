//! A Docker task's `config`, and the driver's own settings.

use std::path::PathBuf;

use drover_model::Period;
use drover_model::job::Labels;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::isolation;
use crate::Settings;
use crate::driver::capabilities::{self, Changes};
use crate::driver::modes::AllowedModes;

const PULL_TIMEOUT: Period = Period::from_secs(300);

/// What the operator allows and prefers.
#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub(super) allows_privileged: bool,
    pub(super) allows_volumes: bool,
    pub(super) allowed_caps: CapabilitySet,
    pub(super) allowed_modes: AllowedModes,
    pub(super) allowed_runtimes: Vec<String>,
    pub(super) extra_labels: Vec<String>,
    pub(super) infra_image: String,
    pub(super) pull_timeout: Period,
    pub(super) auth_file: Option<PathBuf>,
    pub(super) auth_helper: Option<String>,
    /// How long an image that was pulled is kept after its last use, unless for good.
    pub(super) image_delay: Option<Period>,
    pub(super) logging: Value,
    pub(super) pids_limit: Option<i64>,
}

fn logging(settings: &mut Settings<'_>) -> Option<Value> {
    settings.block("logging", |logging| json!({
        "Type": logging.text("type").or(logging.text("driver")), "Config": logging.labels("config"),
    }))
}

impl Policy {
    pub(super) fn read(settings: &mut Settings<'_>) -> Self {
        let (auth_file, auth_helper) = settings
            .block("auth", |auth| (auth.text("config").map(Into::into), auth.text("helper")))
            .unwrap_or_default();
        let (collects, delay) = settings
            .block("gc", |gc| {
                gc.without_effect(&["container", "dangling_containers"]);
                (gc.flag("image"), gc.parsed("image_delay", "a duration"))
            })
            .unwrap_or_default();
        settings.without_effect(&[
            "pull_activity_timeout",
            "infra_image_pull_timeout",
            "container_exists_attempts",
        ]);
        let architecture =
            std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        Self {
            allows_privileged: settings.flag("allow_privileged").unwrap_or(false),
            allows_volumes: settings
                .block("volumes", |volumes| volumes.flag("enabled"))
                .flatten()
                .unwrap_or(false),
            allowed_caps: capabilities::read(settings, "allow_caps")
                .unwrap_or_else(capabilities::usual),
            allowed_modes: AllowedModes::read(settings, &isolation::MODES),
            allowed_runtimes: settings
                .texts("allow_runtimes")
                .unwrap_or_else(|| vec!["runc".into(), "nvidia".into()]),
            extra_labels: settings.texts("extra_labels").unwrap_or_default(),
            infra_image: settings
                .text("infra_image")
                .unwrap_or_else(|| format!("registry.k8s.io/pause-{architecture}:3.3")),
            pull_timeout: settings
                .parsed("image_pull_timeout", "a duration")
                .unwrap_or(PULL_TIMEOUT),
            auth_file,
            auth_helper,
            image_delay: collects.unwrap_or(true).then(|| delay.unwrap_or(Period::from_secs(180))),
            // This is all that there is of a task's output while no agent copies it.
            logging: logging(settings).unwrap_or_else(
                || json!({ "Type": "json-file", "Config": { "max-file": "2", "max-size": "10m" } }),
            ),
            pids_limit: settings.number("pids_limit").filter(|&limit| limit > 0),
        }
    }
}

/// Where an image comes from.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub(super) name: String,
    pub(super) archive: Option<String>,
    pub(super) force_pull: bool,
    pub(super) auth: Option<Value>,
    pub(super) auth_soft_fail: bool,
    pub(super) timeout: Option<Period>,
}

pub(super) struct Config {
    pub(super) image: Image,
    /// The fields of the container and of its `HostConfig` that are only passed on. Null is unset.
    pub(super) container: Value,
    pub(super) host: Value,
    pub(super) endpoint: Value,
    pub(super) labels: Labels,
    pub(super) capabilities: Changes,
    pub(super) ports: Vec<String>,
    pub(super) port_map: Labels,
    pub(super) volumes: Vec<String>,
    pub(super) mounts: Vec<Value>,
    pub(super) memory_limit_mb: Option<i64>,
    /// The period of a hard limit on the processors, in microseconds.
    pub(super) cpu_period: Option<i64>,
    pub(super) advertises_ipv6: bool,
}

impl Config {
    pub(super) fn read(settings: &mut Settings<'_>) -> Self {
        let image = Image {
            name: settings.required("image").trim_start_matches("https://").to_owned(),
            archive: settings.text("load"),
            force_pull: settings.flag("force_pull").unwrap_or(false),
            auth: settings.block("auth", |auth| {
                json!({
                    "username": auth.text("username"), "password": auth.text("password"),
                    "email": auth.text("email"), "serveraddress": auth.text("server_address"),
                })
            }),
            auth_soft_fail: settings.flag("auth_soft_fail").unwrap_or(false),
            timeout: settings.parsed("image_pull_timeout", "a duration"),
        };
        let words: Vec<String> = settings
            .text("command")
            .into_iter()
            .chain(settings.texts("args").unwrap_or_default())
            .collect();
        let is_unchecked =
            settings.block("healthchecks", |checks| checks.flag("disable")).flatten() == Some(true);
        let container = json!({
            "Cmd": Some(words).filter(|words| !words.is_empty()),
            "Entrypoint": settings.texts("entrypoint"), "WorkingDir": settings.text("work_dir"),
            "Hostname": settings.text("hostname"),
            "OpenStdin": settings.flag("interactive"), "Tty": settings.flag("tty"),
            "MacAddress": settings.text("mac_address"),
            "Healthcheck": is_unchecked.then(|| json!({ "Test": ["NONE"] })),
        });
        let mut host = json!({
            "Privileged": settings.flag("privileged"), "Init": settings.flag("init"),
            "ReadonlyRootfs": settings.flag("readonly_rootfs"), "LogConfig": logging(settings),
            "Sysctls": settings.labels("sysctl"), "StorageOpt": settings.labels("storage_opt"),
            "Ulimits": ulimits(settings), "Devices": settings.blocks("devices", device),
        });
        for (key, field) in [
            ("network_mode", "NetworkMode"),
            ("ipc_mode", "IpcMode"),
            ("pid_mode", "PidMode"),
            ("uts_mode", "UTSMode"),
            ("userns_mode", "UsernsMode"),
            ("cgroupns", "CgroupnsMode"),
            ("runtime", "Runtime"),
            ("cpuset_cpus", "CpusetCpus"),
            ("volume_driver", "VolumeDriver"),
        ] {
            host[field] = json!(settings.text(key));
        }
        for (key, field) in [
            ("dns_servers", "Dns"),
            ("dns_search_domains", "DnsSearch"),
            ("dns_options", "DnsOptions"),
            ("extra_hosts", "ExtraHosts"),
            ("group_add", "GroupAdd"),
            ("security_opt", "SecurityOpt"),
        ] {
            host[field] = json!(settings.texts(key));
        }
        for (key, field) in
            [("shm_size", "ShmSize"), ("pids_limit", "PidsLimit"), ("oom_score_adj", "OomScoreAdj")]
        {
            host[field] = json!(settings.number(key));
        }
        let is_hard = settings.flag("cpu_hard_limit") == Some(true);
        let period = settings.number("cpu_cfs_period").unwrap_or(100_000);
        Self {
            image,
            container,
            host,
            endpoint: json!({
                "Aliases": settings.texts("network_aliases"),
                "IPAMConfig": {
                    "IPv4Address": settings.text("ipv4_address"),
                    "IPv6Address": settings.text("ipv6_address"),
                },
            }),
            labels: settings.labels("labels"),
            capabilities: Changes::read(settings),
            ports: settings.texts("ports").unwrap_or_default(),
            port_map: settings.labels("port_map"),
            volumes: settings.texts("volumes").unwrap_or_default(),
            mounts: [settings.blocks("mount", mount), settings.blocks("mounts", mount)].concat(),
            memory_limit_mb: settings.number("memory_hard_limit"),
            cpu_period: is_hard.then_some(period),
            advertises_ipv6: settings.flag("advertise_ipv6_address").unwrap_or(false),
        }
    }
}

fn ulimits(settings: &mut Settings<'_>) -> Vec<Value> {
    let written = settings.labels("ulimit");
    let limit = |(name, written): (String, String)| {
        let (soft, hard) = written.split_once(':').unwrap_or((&written, &written));
        let numbers = soft.parse::<i64>().ok().zip(hard.parse::<i64>().ok());
        if numbers.is_none() && !written.contains("${") {
            settings
                .refuse("ulimit", &format!("sets {name} to {written:?}; write SOFT or SOFT:HARD"));
        }
        numbers.map(|(soft, hard)| json!({ "Name": name, "Soft": soft, "Hard": hard }))
    };
    written.into_iter().filter_map(limit).collect()
}

fn device(settings: &mut Settings<'_>) -> Value {
    let path = settings.required("host_path");
    json!({
        "PathInContainer": settings.text("container_path").unwrap_or_else(|| path.clone()),
        "PathOnHost": path,
        "CgroupPermissions": settings.text("cgroup_permissions").unwrap_or_else(|| "rwm".into()),
    })
}

fn mount(settings: &mut Settings<'_>) -> Value {
    json!({
        "Type": settings.choice("type", &["volume", "bind", "tmpfs"]).unwrap_or("volume"),
        "Source": settings.text("source"), "Target": settings.required("target"),
        "ReadOnly": settings.flag("readonly"),
        "BindOptions": settings.block("bind_options", |bind| json!({ "Propagation": bind.text("propagation") })),
        "TmpfsOptions": settings.block("tmpfs_options", |tmpfs| json!({
            "SizeBytes": tmpfs.number("size"), "Mode": tmpfs.number("mode"),
        })),
        "VolumeOptions": settings.block("volume_options", |volume| json!({
            "NoCopy": volume.flag("no_copy"), "Labels": volume.labels("labels"),
            "DriverConfig": volume.block("driver_config", |driver| json!({
                "Name": driver.text("name"), "Options": driver.labels("options"),
            })),
        })),
    })
}
