//! The statistics of devices, as Nomad's `DeviceStats`.

use std::collections::BTreeMap;

use drover_model::{DeviceGroupStats, DeviceStats, StatValue, Statistic};
use serde_json::{Value, json};

use super::Date;

/// How deep the sections of a device's details nest. Any further `/` stays in the name.
const MAX_SECTIONS: usize = 8;

/// A group that comes several times, as for two tasks, is shown once.
pub(super) fn of_groups<'a>(groups: impl IntoIterator<Item = &'a DeviceGroupStats>) -> Value {
    let mut shown = BTreeMap::new();
    for group in groups {
        let view = shown.entry(group.name()).or_insert_with(|| {
            json!({
                "Vendor": group.vendor, "Type": group.kind, "Name": group.model, "InstanceStats": {},
            })
        });
        for (id, stats) in &group.instances {
            view["InstanceStats"][id.as_str()] = of_device(stats);
        }
    }
    shown.into_values().collect()
}

fn of_device(stats: &DeviceStats) -> Value {
    let empty = || json!({ "Attributes": {}, "Nested": {} });
    let mut details = empty();
    for (path, statistic) in &stats.details {
        let mut parts = path.splitn(MAX_SECTIONS + 1, '/');
        let mut name = parts.next().unwrap_or_default();
        let mut section = &mut details;
        for next in parts {
            section = &mut section["Nested"][name];
            if section.is_null() {
                *section = empty();
            }
            name = next;
        }
        section["Attributes"][name] = of_statistic(statistic);
    }
    json!({ "Summary": of_statistic(&stats.summary), "Stats": details, "Timestamp": Date(stats.time) })
}

fn of_statistic(Statistic { value, unit, description }: &Statistic) -> Value {
    let mut view = match value {
        StatValue::Int(part, all) => json!({ "IntNumeratorVal": part, "IntDenominatorVal": all }),
        StatValue::Float(part, all) => {
            json!({ "FloatNumeratorVal": part, "FloatDenominatorVal": all })
        }
        StatValue::Bool(flag) => json!({ "BoolVal": flag }),
        StatValue::Text(text) => json!({ "StringVal": text }),
    };
    view["Unit"] = json!(Some(unit).filter(|text| !text.is_empty()));
    view["Desc"] = json!(Some(description).filter(|text| !text.is_empty()));
    drover_model::drop_nulls(&mut view);
    view
}
