//! Devices: their shares and attributes, asking for them, and holding them.

use std::cmp::Ordering::{Equal, Greater, Less};

use drover_model::job::Device;
use drover_model::testing::{self, service_job};
use drover_model::{
    Allocation, AssignedDevice, Conflict, DeviceAttribute, DeviceError, DeviceGroup, Instance,
    Ledger, Node, Share, Wait, check_devices,
};
use serde_json::json;

use crate::claims::{id, replaced_for, wait_on};
use crate::jobs::refusal;

fn gpus(ids: &[&str]) -> DeviceGroup {
    DeviceGroup::new("acme", "gpu", "T4", ids)
}

fn node() -> Node {
    let mut node = testing::node(1);
    node.devices = vec![gpus(&["a", "b"])];
    node
}

/// An allocation of a job of its own, with these shares of the device `a`.
fn sharing(number: u128, shares: &[f64]) -> Allocation {
    let held = |share: &f64| AssignedDevice {
        task: "main".into(),
        vendor: "acme".into(),
        kind: "gpu".into(),
        model: "T4".into(),
        ids: vec!["a".into()],
        share: Share::of(*share),
    };
    let alloc = service_job(&format!("job-{number}")).alloc(id(number));
    Allocation { devices: shares.iter().map(held).collect(), ..alloc }
}

fn part_of_a(share: f64) -> Instance {
    let group = gpus(&["a"]);
    Instance::Device(group.id_of(&group.instances[0]), Share::of(share))
}

#[test]
fn equal_parts_fill_a_device_and_decimals_are_exact() {
    for number in 1..=1000 {
        let part = Share::of(1.0 / f64::from(number)).millionths();
        assert!(part * number <= Share::WHOLE.millionths() && part * (number + 1) > 1_000_000);
        assert_eq!(Share::of(f64::from(number) / 1000.0).millionths(), number * 1000);
    }
    assert_eq!([f64::NAN, -1.0].map(Share::of), [Share::NONE; 2]);
    assert_eq!(Share::LEAST - Share::WHOLE, Share::NONE);
}

#[test]
fn attributes_compare_across_units_of_one_measure() {
    for (this, that, order) in [
        ("16 GiB", "16384MiB", Some(Equal)),
        ("16 GB", "16 GiB", Some(Less)),
        ("1 KB", "1 kB", Some(Equal)),
        ("1.1 GHz", "1100 MHz", Some(Equal)),
        ("0.3 kW", "250 W", Some(Greater)),
        ("1 mW", "1 MW", Some(Less)),
        ("1 GiB/s", "1000 MB/s", Some(Greater)),
        ("10", "9.5", Some(Greater)),
        ("9007199254740993", "9007199254740992", Some(Greater)),
        ("true", "true", Some(Equal)),
        ("T4", "V100", Some(Less)),
        ("1 GiB/s", "1 GiB", None),
        ("1 GiB", "1", None),
        ("1", "true", None),
        ("3 apples", "3", None),
    ] {
        let [left, right] = [this, that].map(DeviceAttribute::parse);
        assert_eq!(left.compare(&right), order, "{this} and {that}");
        assert_eq!(right.compare(&left), order.map(|it| it.reverse()), "{that} and {this}");
    }
}

#[test]
fn what_is_no_number_is_text_and_all_prints_as_it_was_written() {
    for text in ["", "inf", "NaN", "1e999", "GiB", "1.2.3", "4 é"] {
        assert_eq!(DeviceAttribute::parse(text), DeviceAttribute::Text(text.into()));
    }
    for text in ["16 GiB", "1.5 GHz", "-3", "false", "Tesla T4"] {
        assert_eq!(DeviceAttribute::parse(text).to_string(), text);
    }
}

#[test]
fn a_nodes_devices_must_be_told_apart() {
    let name = || "acme/gpu/T4".to_owned();
    let other = |kind, id| DeviceGroup::new("acme", kind, "V100", [id]);
    let many = DeviceGroup::new("acme", "gpu", "T4", (0..1025).map(|it| it.to_string()));
    for (groups, expected) in [
        (vec![gpus(&["a"]), other("gpu", "b"), other("fpga", "a")], Ok(())),
        (vec![other("", "a")], Err(DeviceError::BadName("acme//V100".into()))),
        (vec![gpus(&["a"]), gpus(&["b"])], Err(DeviceError::RepeatedGroup(name()))),
        (vec![gpus(&["a,b"])], Err(DeviceError::BadId(name(), "a,b".into()))),
        (vec![other("gpu", "a"), gpus(&["a"])], Err(DeviceError::RepeatedId(name(), "a".into()))),
        (vec![many], Err(DeviceError::TooMany(1025))),
    ] {
        assert_eq!(check_devices(&groups), expected);
    }
}

#[test]
fn a_request_names_a_type_a_vendors_type_or_a_model() {
    let names = |name: &str| Device::new(name).names(&gpus(&[]));
    assert_eq!(["gpu", "acme/gpu", "acme/gpu/T4"].map(names), [true; 3]);
    assert_eq!(["acme", "gpu/T4", "other/gpu", "acme/gpu/T"].map(names), [false; 4]);
}

#[test]
fn an_unsound_request_is_refused() {
    let distinct = json!([{"Operand": "distinct_hosts"}]);
    for (devices, expected) in [
        (json!([{"Name": "acme/"}]), "name the device as"),
        (json!([{"Name": "gpu", "Count": 1025}]), "`count` must be from 1 to 1024"),
        (json!([{"Name": "gpu", "Share": 1.5}]), "`share` must be from 0.001 to 1"),
        (json!([{"Name": "gpu", "Share": 0.0001}]), "`share` must be from 0.001 to 1"),
        (json!([{"Name": "gpu", "Share": -0.5}]), "`share` must be from 0.001 to 1"),
        (json!([{"Name": "gpu", "Share": 0.5, "Count": 2}]), "so `count` must be 1"),
        (json!([{"Name": "gpu", "Constraints": distinct}]), "does not apply to a device"),
        (json!(vec![json!({"Name": "gpu"}); 17]), "at most 16 `device` blocks"),
    ] {
        let task = json!({"Name": "t", "Driver": "exec", "Resources": {"Devices": devices}});
        let said = refusal(json!({}), json!({"Tasks": [task]}));
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn another_share_replaces_the_allocation() {
    let asking = |share| {
        let mut device = Device::new("gpu");
        device.share = share;
        service_job("web").task(|task| task.resources.devices = vec![device.clone()])
    };
    assert_eq!(replaced_for(asking(Some(0.5)), asking(Some(0.5))), None);
    assert_eq!(replaced_for(asking(Some(0.5)), asking(None)).unwrap(), "task \"main\": resources");
}

#[test]
fn a_ledger_gives_out_one_whole_of_a_device() {
    let (held, mut ledger) = (sharing(1, &[0.5]), Ledger::default());
    assert_eq!(
        ledger.check(&node(), &sharing(2, &[0.75, 0.5])),
        Err(Conflict::Unusable(part_of_a(1.25)))
    );
    ledger.take(&held);
    assert_eq!(ledger.check(&node(), &sharing(2, &[0.25, 0.25])), Ok(()));
    let too_much = sharing(2, &[0.25, 0.5]);
    let taken = Err(Conflict::Taken(part_of_a(0.75), held.id));
    assert_eq!(ledger.check(&node(), &too_much), taken);

    let released = ledger.release(held.id, held.demand());
    assert_eq!(ledger.check(&node(), &too_much), Ok(()));
    ledger.put_back(released);
    assert_eq!(ledger.check(&node(), &too_much), taken);
}

#[test]
fn a_share_waits_for_the_holder_that_stops_and_not_for_one_that_stays() {
    let [staying, stopping] = [sharing(1, &[0.25]), sharing(2, &[0.5])];
    let wait = |share| wait_on(&node(), &sharing(3, &[share]), &[&staying], &[&stopping]);
    assert_eq!(wait(0.25), None);
    assert_eq!(wait(0.5), Some(Wait::Instance(part_of_a(0.5), stopping.id)));
}

#[test]
fn a_device_that_is_gone_is_not_waited_for() {
    assert_eq!(wait_on(&testing::node(1), &sharing(1, &[1.0]), &[], &[]), None);
}
