//! The devices of a node, and those of an allocation.

use drover_model::{AssignedDevice, DeviceAttribute, DeviceGroup, Share};
use serde_json::{Value, json};

use super::{map, with};

/// Nomad writes null for an empty list.
fn list(items: impl Iterator<Item = Value>) -> Value {
    Some(items.collect::<Vec<_>>()).filter(|all| !all.is_empty()).into()
}

pub(super) fn of_node(groups: &[DeviceGroup]) -> Value {
    list(groups.iter().map(|DeviceGroup { vendor, kind, model, instances, attributes }| {
        let instances = instances.iter().map(|device| {
            let bus = Some(&device.pci_bus_id).filter(|id| !id.is_empty());
            json!({
                "ID": device.id, "Healthy": device.healthy,
                "HealthDescription": device.health_description,
                "Locality": bus.map(|id| json!({ "PciBusID": id })),
            })
        });
        json!({
            "Vendor": vendor, "Type": kind, "Name": model, "Instances": list(instances),
            "Attributes": map(attributes.iter().map(|(name, value)| (name, attribute(value)))),
        })
    }))
}

fn attribute(attribute: &DeviceAttribute) -> Value {
    let set = match attribute {
        DeviceAttribute::Int(whole, unit) => json!({ "Int": whole, "Unit": unit }),
        DeviceAttribute::Float(real, unit) => json!({ "Float": real, "Unit": unit }),
        DeviceAttribute::Bool(flag) => json!({ "Bool": flag }),
        DeviceAttribute::Text(text) => json!({ "String": text }),
    };
    with(json!({ "Int": null, "Float": null, "Bool": null, "String": null, "Unit": "" }), set)
}

fn with_share(mut view: Value, held: &AssignedDevice) -> Value {
    if held.share != Share::WHOLE {
        view["Share"] = held.share.fraction().into();
    }
    view
}

pub(super) fn assigned<'a>(all: impl Iterator<Item = &'a AssignedDevice>) -> Value {
    list(all.map(|held| {
        let view = json!({
            "Vendor": held.vendor, "Type": held.kind, "Name": held.model, "DeviceIDs": held.ids,
        });
        with_share(view, held)
    }))
}

/// Assigned devices in the form of `device` blocks, as an allocation's older `Resources` has them.
pub(super) fn as_requests(all: &[AssignedDevice]) -> Value {
    list(all.iter().map(|held| {
        let view = json!({
            "Name": held.name(), "Count": held.ids.len(), "Constraints": null, "Affinities": null,
        });
        with_share(view, held)
    }))
}
