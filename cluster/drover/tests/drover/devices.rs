//! The program's own provider of devices.

use drover::alloc_runner::{DeviceProvider, DeviceReservation, Inventory, ProviderError};
use drover::model::{
    AssignedDevice, DeviceGroup, DeviceGroupStats, DeviceStats, StatValue, Statistic,
};
use drover::{FnTask, async_trait};
use tokio::sync::watch;

use crate::harness::*;

/// Fails until its camera is plugged in.
struct Cameras(watch::Receiver<bool>);

fn cameras() -> DeviceGroup {
    DeviceGroup::new("acme", "camera", "C1", ["front"])
}

#[async_trait]
impl DeviceProvider for Cameras {
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
        if !*self.0.borrow() {
            return Err("no bus".into());
        }
        inventory.report(vec![cameras()]);
        Ok(())
    }

    async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
        let env = [("CAMERAS".into(), devices.ids.join(","))].into();
        Ok(DeviceReservation { env, ..DeviceReservation::default() })
    }

    async fn stats(&self) -> Result<Vec<DeviceGroupStats>, ProviderError> {
        let value = StatValue::Int(512, Some(4096));
        let mut stats =
            DeviceStats::new(Statistic { value, unit: "MiB".into(), description: "memory".into() });
        stats.details.insert("heat".into(), Statistic::new(StatValue::Float(61.5, None)));
        stats.details.insert("lens/is_clean".into(), Statistic::new(StatValue::Bool(true)));
        Ok(vec![DeviceGroupStats::of(&cameras(), |_| Some(stats.clone()))])
    }
}

#[tokio::test]
async fn an_own_providers_trouble_devices_and_statistics_reach_the_cluster() {
    let (plug, is_plugged) = watch::channel(false);
    let builder = builder().device_provider("cameras", Cameras(is_plugged));
    let builder = builder.function("film", async |task: FnTask| {
        task.log(&task.env["CAMERAS"]);
        Ok(())
    });
    let cluster = start(builder).await;
    let get = async |path: &str| cluster.call("GET", path, None).await.unwrap();
    let node = format!("/v1/node/{}", get("/v1/nodes").await[0]["ID"].as_str().unwrap());
    let problem = async || get(&node).await["Attributes"]["unique.device.error.cameras"].clone();
    assert_eq!(problem().await, "no bus");

    plug.send_replace(true);
    soon(async { while !problem().await.is_null() {} }).await;
    let job = batch("film", "film", "resources {\ndevice \"camera\" {}\n}");
    let job = cluster.submit(&job).await.unwrap();
    let alloc = soon(cluster.wait(&job)).await.unwrap().allocations[0].id.to_string();
    assert_eq!(cluster.log(&alloc, "main", "stdout").bytes().await.unwrap(), "front\n");

    let stats = &get("/v1/client/stats").await["DeviceStats"][0]["InstanceStats"]["front"];
    assert_eq!(
        stats["Summary"].to_string(),
        r#"{"Desc":"memory","IntDenominatorVal":4096,"IntNumeratorVal":512,"Unit":"MiB"}"#
    );
    assert_eq!(stats["Stats"]["Attributes"]["heat"]["FloatNumeratorVal"], 61.5);
    assert_eq!(stats["Stats"]["Nested"]["lens"]["Attributes"]["is_clean"]["BoolVal"], true);
}
