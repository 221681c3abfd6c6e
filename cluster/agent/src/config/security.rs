//! The `acl` and `audit` blocks, and the limit on each caller's rate.

use std::num::NonZeroU32;
use std::path::PathBuf;

use drover_model::Secret;
use drover_server::{AclConfig, RateLimit};

use crate::hcl1::Section;

pub(super) fn acl(section: &mut Section<'_>) -> Option<AclConfig> {
    let mut config = AclConfig::default();
    config.replication_token = section
        .get::<String>("replication_token")
        .filter(|token| !token.is_empty())
        .map(Secret::new);
    section.set("token_min_expiration_ttl", &mut config.min_token_ttl);
    section.set("token_max_expiration_ttl", &mut config.max_token_ttl);
    // Clients cache no rights: they ask a server each time.
    section.without_effect(&["policy_ttl", "role_ttl", "token_ttl"]);
    section.get("enabled").unwrap_or(false).then_some(config)
}

/// The file, which is within `data_dir` if its path is relative.
pub(super) fn audit(section: &mut Section<'_>) -> Option<PathBuf> {
    let (mut file, mut sinks) = (PathBuf::from("audit/audit.log"), 0);
    section.named("sink", |_, sink| {
        sinks += 1;
        sink.set("path", &mut file);
        for (key, only) in
            [("type", "file"), ("format", "json"), ("delivery_guarantee", "best-effort")]
        {
            sink.with(key, |given| {
                if given == only { Ok(()) } else { Err(format!("only {only:?} is supported")) }
            });
        }
        sink.unsupported(&["mode", "rotate_bytes", "rotate_duration", "rotate_max_files"]);
    });
    if sinks > 1 {
        section.refuse("sink", "can be given only once");
    }
    section.unsupported(&["filter"]);
    section.get("enabled").unwrap_or(false).then_some(file)
}

pub(super) fn rate_limit(limits: &mut Section<'_>) -> Option<RateLimit> {
    let (per_second, burst) =
        (limits.get("requests_per_second").and_then(NonZeroU32::new), limits.get("request_burst"));
    if per_second.is_none() && burst.is_some() {
        limits.refuse("request_burst", "needs `requests_per_second`");
    }
    per_second.map(|per_second| RateLimit { per_second, burst: burst.unwrap_or(per_second) })
}
