//! The engine's answers, as far as the driver reads them.

use std::collections::BTreeMap;

use serde::Deserialize;

/// A field that an engine leaves out, or gives as null, is empty.
macro_rules! answers {
    ($($name:ident { $($field:ident $json:literal: $type:ty),* $(,)? })*) => {$(
        #[derive(Debug, Default, Deserialize)]
        #[serde(default)]
        pub(super) struct $name { $(#[serde(rename = $json)] pub(super) $field: $type),* }
    )*};
}

answers! {
    Version {
        version "Version": Option<String>, os "Os": Option<String>,
        oldest_api "MinAPIVersion": String, newest_api "ApiVersion": String,
    }
    Failure { message "message": Option<String> }
    Created { id "Id": String }
    Inspected {
        id "Id": Option<String>, image "Image": Option<String>, state "State": State,
        config "Config": Config, network "NetworkSettings": NetworkSettings,
        resolv_conf_path "ResolvConfPath": String,
    }
    State {
        status "Status": String, running "Running": Option<bool>,
        exit_code "ExitCode": Option<i32>, oom_killed "OOMKilled": bool,
    }
    Config { user "User": String, labels "Labels": BTreeMap<String, String> }
    NetworkSettings { sandbox_key "SandboxKey": String, networks "Networks": BTreeMap<String, Network> }
    Network { ipv4 "IPAddress": String, ipv6 "GlobalIPv6Address": String }
    ImageInfo {
        id "Id": String, tags "RepoTags": Vec<String>, digests "RepoDigests": Vec<String>,
        config "Config": Config,
    }
    Stats { memory "memory_stats": MemoryStats, cpu "cpu_stats": CpuStats }
    MemoryStats { usage "usage": Option<u64>, parts "stats": MemoryParts }
    MemoryParts { rss "rss": Option<u64>, anon "anon": Option<u64> }
    CpuStats { usage "cpu_usage": CpuUsage }
    CpuUsage { total "total_usage": Option<u64>, kernel "usage_in_kernelmode": u64 }
    PullProgress {
        id "id": String, status "status": String, detail "progressDetail": Bytes,
        error "error": Option<String>, error_detail "errorDetail": Failure,
    }
    Bytes { current "current": i64, total "total": i64 }
}

/// `json` as a `T`, with its nulls left out.
pub(super) fn decode<T: serde::de::DeserializeOwned>(
    mut json: serde_json::Value,
) -> serde_json::Result<T> {
    drover_model::drop_nulls(&mut json);
    serde_json::from_value(json)
}
