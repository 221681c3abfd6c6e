//! This agent's metrics, as JSON or for Prometheus.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use drover_model::Namespace;
use drover_rpc::calls::{GetVisibility, Visibility};
use drover_rpc::{CallError, Metric, Reading};
use http::StatusCode;
use serde_json::{Value, json};

use crate::agent::Parts;
use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb::Get};
use crate::http::router::Router;
use crate::http::view::{map, with};

/// How long a scrape waits for a server to say what it may see.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/metrics", serve).public();
}

async fn serve(api: Arc<Api>) -> Answered {
    let settings = &api.parts.config.telemetry;
    let format: fn(&[Metric]) -> Reply = match api.text("format") {
        None | Some("json") => |all| Reply::json(&as_json(all)),
        Some("prometheus") if settings.prometheus => {
            |all| Reply::bytes("text/plain; version=0.0.4; charset=utf-8", for_prometheus(all))
        }
        Some("prometheus") => {
            return Err(Refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Prometheus is not enabled: set `telemetry.prometheus_metrics`".into(),
            ));
        }
        Some(other) => {
            let message = format!("`format` cannot be {other:?}: use json or prometheus");
            return Err(Refusal::invalid(message));
        }
    };
    let mut all = gather(&api.parts).await;
    let mut doubt = None;
    if api.is_guarded() && !settings.names_are_public {
        // The rest is most wanted when no server answers, so a scrape does not fail for that.
        let visibility = visibility(&api).await.unwrap_or_else(|error| {
            doubt = Some(format!("series that name jobs or callers are left out: {error}"));
            Visibility::default()
        });
        all = visible(all, &visibility);
    }
    for metric in &mut all {
        metric.labels.extend(settings.host.clone().map(|host| ("host".to_owned(), host)));
    }
    all.sort_by(|this, that| (&this.name, &this.labels).cmp(&(&that.name, &that.labels)));
    Ok(doubt.into_iter().fold(format(&all), |reply, text| reply.header("x-drover-warning", text)))
}

async fn visibility(api: &Api) -> Result<Visibility, CallError> {
    // This agent is of its own region, whichever the request names.
    let mut options = api.options.clone();
    options.region = None;
    let asking = api.parts.servers.ask(GetVisibility::new(), options);
    let answer = tokio::time::timeout(PATIENCE, asking).await;
    Ok(answer.map_err(|_| CallError::unreachable("no server answers"))??.reply)
}

/// Drops the series of namespaces, node pools and quotas that the reader may not read, and adds up those of callers.
fn visible(all: Vec<Metric>, visibility: &Visibility) -> Vec<Metric> {
    if visibility.is_management {
        return all;
    }
    let readable: HashSet<&str> = visibility.namespaces.iter().map(Namespace::as_str).collect();
    let mut shown = Vec::new();
    let mut totals = BTreeMap::<_, u64>::new();
    for mut metric in all {
        let is_of_pool = metric.name.starts_with("nomad.nomad.node_pool.");
        let is_hidden = |(label, value): &(String, String)| match label.as_str() {
            "namespace" => !readable.contains(value.as_str()),
            "node_pool" => is_of_pool && !visibility.pools.contains(value),
            "quota" => !visibility.quotas.contains(value),
            _ => false,
        };
        if metric.labels.iter().any(is_hidden) {
            continue;
        }
        metric.labels.retain(|(label, _)| *label != "identity");
        match metric.reading {
            Reading::Counter(count) => {
                *totals.entry((metric.name, metric.labels)).or_default() += count
            }
            _ => shown.push(metric),
        }
    }
    let counter = |((name, labels), count): ((String, Vec<_>), u64)| Metric {
        name,
        labels,
        reading: Reading::Counter(count),
    };
    shown.extend(totals.into_iter().map(counter));
    shown
}

async fn gather(Parts { config, server, client, .. }: &Parts) -> Vec<Metric> {
    let settings = &config.telemetry;
    let mut all = server.as_ref().map(|server| server.metrics()).unwrap_or_default();
    if let Some(client) = client {
        let of_node =
            async { if settings.of_node { client.node_metrics().await } else { Vec::new() } };
        let of_tasks =
            async { if settings.of_tasks { client.task_metrics().await } else { Vec::new() } };
        all.extend(<[Vec<Metric>; 2]>::from(tokio::join!(of_node, of_tasks)).concat());
    }
    all.extend(drover_rpc::metric::recorded());
    all.extend(own_memory());
    all.retain(|metric| {
        settings
            .prefixes
            .iter()
            .filter(|(prefix, _)| metric.name.starts_with(prefix))
            .max_by_key(|(prefix, _)| prefix.len())
            .is_none_or(|(_, is_shown)| *is_shown)
    });
    all
}

/// All that is resident, and the part of that which no file backs: the heap and the stacks.
fn own_memory() -> Vec<Metric> {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages: Vec<f64> = text.split(' ').filter_map(|count| count.parse().ok()).collect();
    let [_, resident, of_files, ..] = pages[..] else { return Vec::new() };
    let gauge = |(name, pages): (&str, f64)| {
        Metric::new(name, &[], Reading::Gauge(pages * rustix::param::page_size() as f64))
    };
    let all =
        [("nomad.runtime.sys_bytes", resident), ("nomad.runtime.alloc_bytes", resident - of_files)];
    all.map(gauge).into()
}

fn as_json(all: &[Metric]) -> Value {
    let mut gauges = Vec::new();
    let mut counters = Vec::new();
    let mut samples = Vec::new();
    for Metric { name, labels, reading, .. } in all {
        let series = json!({
            "Name": name, "Labels": map(labels.iter().map(|(name, value)| (name, value))),
        });
        match reading {
            Reading::Gauge(value) => gauges.push(with(series, json!({ "Value": value }))),
            Reading::Counter(count) => {
                counters.push(with(series, json!({ "Count": count, "Sum": count })))
            }
            Reading::Times { count: count @ 1.., sum, recent, .. } => samples.push(with(
                series,
                json!({
                    "Count": count, "Sum": sum, "Mean": sum / *count as f64, "Min": recent.first(),
                    "Max": recent.last(),
                }),
            )),
            _ => {}
        }
    }
    json!({
        "Timestamp": jiff::Timestamp::now().strftime("%F %T +0000 UTC").to_string(),
        "Gauges": gauges, "Counters": counters, "Samples": samples, "Points": [],
        "PrecisionGauges": [],
    })
}

fn for_prometheus(all: &[Metric]) -> String {
    let mut text = String::new();
    for family in all.chunk_by(|this, that| this.name == that.name) {
        let name = family[0].name.replace(['.', '-'], "_");
        let kind = match family[0].reading {
            Reading::Gauge(_) => "gauge",
            Reading::Counter(_) => "counter",
            Reading::Times { .. } => "summary",
        };
        let _cannot_fail = writeln!(text, "# TYPE {name} {kind}");
        for Metric { labels, reading, .. } in family {
            let mut line = |suffix: &str, quantile: Option<f64>, value: f64| {
                let labels = labels.iter().map(|(name, value)| {
                    format!(
                        "{name}=\"{}\"",
                        value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
                    )
                });
                let labels: Vec<String> =
                    labels.chain(quantile.map(|part| format!("quantile=\"{part}\""))).collect();
                let _cannot_fail = writeln!(text, "{name}{suffix}{{{}}} {value}", labels.join(","));
            };
            match reading {
                Reading::Gauge(value) => line("", None, *value),
                Reading::Counter(count) => line("", None, *count as f64),
                Reading::Times { count, sum, recent, .. } => {
                    for part in [0.5, 0.9, 0.99] {
                        line(
                            "",
                            Some(part),
                            recent
                                .get((recent.len() as f64 * part) as usize)
                                .copied()
                                .unwrap_or(f64::NAN),
                        );
                    }
                    line("_sum", None, *sum);
                    line("_count", None, *count as f64);
                }
            }
        }
    }
    text
}
