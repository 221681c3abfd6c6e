//! Times, in the local zone.

use std::sync::LazyLock;

use drover_model::Timestamp;
use jiff::tz::TimeZone;

/// `TimeZone::system` lists the whole zone database first, which takes as long as a short command.
static LOCAL: LazyLock<TimeZone> = LazyLock::new(|| {
    let file = std::fs::read("/etc/localtime").ok().filter(|_| std::env::var_os("TZ").is_none());
    file.and_then(|file| TimeZone::tzif("Local", &file).ok()).unwrap_or_else(TimeZone::system)
});

fn local(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(LOCAL.clone())
        .strftime("%Y-%m-%dT%H:%M:%S%:z")
        .to_string()
        .replace("+00:00", "Z")
}

pub(crate) fn time(time: Timestamp) -> String {
    local(jiff::Timestamp::from_second(time.as_secs()).unwrap_or_default())
}

/// Like [`time`], for a time that the API gives as text.
pub(crate) fn date(text: Option<&str>) -> String {
    text.and_then(|text| text.parse().ok()).map_or("N/A".into(), local)
}

pub(crate) fn ago(time: Timestamp) -> String {
    format!("{} ago", (Timestamp::now() - time).rounded())
}
