//! Devices and counted resources that a node's settings declare.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job_with, text, until};

const OFFERS: &str = r#"
telemetry { publish_node_metrics = true, disable_hostname = true }
client {
  device "nvidia/gpu/T4" { ids = ["GPU-a", "GPU-b"], env = "CUDA_VISIBLE_DEVICES" }
  custom_resources = { licence = 3 }
}"#;

fn asking(name: &str, resources: &str) -> String {
    let script = format!(
        "echo $CUDA_VISIBLE_DEVICES/$DROVER_DEVICE_SHARE_GPU/$DROVER_CUSTOM_LICENCE >> $NOMAD_ALLOC_DIR/seen; {IDLE}"
    );
    job_with(name, &script, "", &format!("resources {{\n{resources}\n}}"))
}

fn measured(groups: &Value) -> Vec<String> {
    assert_eq!(
        [&groups[0]["Vendor"], &groups[0]["Type"], &groups[0]["Name"]],
        ["nvidia", "gpu", "T4"]
    );
    groups[0]["InstanceStats"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn a_task_keeps_its_device_through_restarts_and_shows_in_stats_and_metrics() {
    let mut agent = Agent::start(&[SERVER, CLIENT, OFFERS]);
    let job = asking("part", "device \"gpu\" { share = 0.25 }\ncustom = { licence = 2 }");
    agent.run(&job);
    let alloc = agent.wait_allocs("part", 1, "running");
    let first = agent.file(&alloc, "alloc/seen");
    let own = first.strip_suffix("/0.25/2\n").unwrap();

    assert_eq!(measured(&agent.get("client/stats")["DeviceStats"]), ["GPU-a", "GPU-b"]);
    let stats = agent.get(&format!("client/allocation/{alloc}/stats"));
    assert_eq!(measured(&stats["Tasks"]["main"]["ResourceUsage"]["DeviceStats"]), [own]);
    let metrics = agent.get("metrics");
    for (name, label, value) in [
        ("devices.total", ("model", "T4"), 2.0),
        ("devices.healthy", ("vendor", "nvidia"), 2.0),
        ("devices.allocated", ("type", "gpu"), 0.25),
        ("custom_resources.total", ("resource", "licence"), 3.0),
        ("custom_resources.allocated", ("resource", "licence"), 2.0),
    ] {
        let mut gauges = metrics["Gauges"].as_array().unwrap().iter();
        let gauge = gauges.find(|it| it["Name"] == format!("nomad.client.{name}")).expect(name);
        assert!(gauge["Labels"][label.0] == label.1 && gauge["Value"] == value, "{gauge}");
    }

    agent.run(&job.replace("group \"web\" {", "group \"web\" {\nrestart { attempts = 9 }"));
    until(|| agent.column("job/part/allocations", "JobVersion"), |all| all == &["1"]);
    agent.variables.push(("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b".into()));
    agent.restart();
    let path = format!("client/allocation/{alloc}/restart");
    until(|| agent.ask("", "PUT", &path, &json!({})).0, |&status| status == 200);
    until(|| agent.file(&alloc, "alloc/seen"), |seen| *seen == first.repeat(2));

    agent.run(&asking("plain", ""));
    assert_eq!(agent.file(&agent.wait_allocs("plain", 1, "running"), "alloc/seen"), "//\n");
}

#[test]
fn a_device_whose_file_is_missing_is_unhealthy_until_that_is_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("card");
    let settings =
        format!("client {{ device \"a/gpu/b\" {{ ids = [\"x\"], files {{ x = [{file:?}] }} }} }}");
    let agent = Agent::start(&[SERVER, CLIENT, &settings]);
    let node = until(|| agent.column("nodes", "ID"), |all| all.len() == 1).remove(0);
    let health = || {
        let node = agent.get(&format!("node/{node}"));
        let device = &node["NodeResources"]["Devices"][0]["Instances"][0];
        (device["Healthy"] == true, text(&device["HealthDescription"]))
    };
    let (is_healthy, cause) = health();
    assert!(!is_healthy && cause.contains(&format!("cannot find {}", file.display())), "{cause}");
    agent.run(&asking("hopeful", "device \"gpu\" {}"));
    until(
        || agent.column("job/hopeful/evaluations", "Status"),
        |all| all.contains(&"blocked".into()),
    );

    symlink("/dev/null", &file).unwrap();
    agent.wait_allocs("hopeful", 1, "running");
    assert_eq!(health(), (true, String::new()));
    std::fs::remove_file(&file).unwrap();
    std::fs::write(&file, "").unwrap();
    until(health, |(is_healthy, cause)| !is_healthy && cause.contains("is not a device file"));
}
