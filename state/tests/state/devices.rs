//! Plans that give out devices.

use drover_model::testing::{self, service_job};
use drover_model::{AllocId, AssignedDevice, DeviceGroup, Share};
use drover_state::command::PlanRefusal;

use crate::tables::Tables;

fn with_gpu() -> Tables {
    let mut tables = Tables::new();
    tables.change_node(1, |node| node.devices = vec![DeviceGroup::new("acme", "gpu", "T4", ["a"])]);
    tables
}

/// Places the job `name` with a share of the device.
fn take(
    tables: &mut Tables,
    name: &str,
    share: f64,
    stops: &[AllocId],
) -> Result<AllocId, PlanRefusal> {
    let mut plan = tables.plan_on(service_job(name), &[1], stops);
    let device = AssignedDevice {
        task: "main".into(),
        vendor: "acme".into(),
        kind: "gpu".into(),
        model: "T4".into(),
        ids: vec!["a".into()],
        share: Share::of(share),
    };
    plan.placements[0].devices = [device].into();
    let id = plan.placements[0].id;
    tables.commit([plan]).pop().map_or(Ok(id), Err)
}

#[test]
fn the_shares_of_a_device_sum_to_at_most_one() {
    let mut tables = with_gpu();
    let half = take(&mut tables, "half", 0.5, &[]).unwrap();
    take(&mut tables, "quarter", 0.25, &[]).unwrap();
    tables.restore();
    let refusal = take(&mut tables, "more", 0.5, &[]).unwrap_err().to_string();
    assert_eq!(refusal, format!("gpu \"a\" is taken on node {}", testing::node(1).id));
    take(&mut tables, "more", 0.75, &[half]).unwrap();
}

#[test]
fn a_device_that_is_unhealthy_or_gone_stays_held_and_is_not_given_out() {
    let mut tables = with_gpu();
    let held = take(&mut tables, "first", 0.5, &[]).unwrap();
    tables.change_node(1, |node| node.devices[0].instances[0].healthy = false);
    assert!(matches!(take(&mut tables, "next", 0.5, &[]), Err(PlanRefusal::InstanceUnusable(..))));
    tables.change_node(1, |node| node.devices.clear());
    assert!(matches!(take(&mut tables, "next", 0.5, &[]), Err(PlanRefusal::InstanceUnusable(..))));
    assert!(tables.state().alloc(held).unwrap().holds_resources());
}
