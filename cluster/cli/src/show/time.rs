//! Times, in the local zone.

use drover_model::Timestamp;
use jiff::tz::TimeZone;

fn local(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system())
        .strftime("%Y-%m-%dT%H:%M:%S%:z")
        .to_string()
        .replace("+00:00", "Z")
}

pub(crate) fn time(time: Timestamp) -> String {
    local(jiff::Timestamp::from_second(time.as_secs()).unwrap_or_default())
}

/// The same for one that the API gives as text.
pub(crate) fn date(text: Option<&str>) -> String {
    text.and_then(|text| text.parse().ok()).map_or("N/A".into(), local)
}

pub(crate) fn ago(time: Timestamp) -> String {
    format!("{} ago", (Timestamp::now() - time).rounded())
}
