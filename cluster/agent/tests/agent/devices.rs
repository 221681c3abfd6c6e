//! The settings that declare devices and counted resources.

use std::path::Path;

use drover_agent::ConfigLoader;
use drover_agent::drover_client::ClientConfig;
use drover_model::DeviceAttribute;

const HCL: &str = r#"
data_dir = "/d"
client {
  enabled = true
  device "nvidia/gpu/T4" {
    ids          = ["GPU-a", "GPU-b"]
    env          = "CUDA_VISIBLE_DEVICES"
    attributes   = { memory = "16 GiB", ecc = true }
    files        = { GPU-a = ["/dev/nvidia0"], GPU-b = ["/dev/nvidia1"] }
    common_files = ["/dev/nvidiactl"]
  }
  custom_resources = { licence = 3 }
}"#;

const JSON: &str = r#"{ "data_dir": "/d", "client": { "enabled": true, "custom_resources": { "licence": 3 },
  "device": [{ "nvidia/gpu/T4": {
    "ids": ["GPU-a", "GPU-b"], "env": "CUDA_VISIBLE_DEVICES", "attributes": { "memory": "16 GiB", "ecc": true },
    "files": { "GPU-a": ["/dev/nvidia0"], "GPU-b": ["/dev/nvidia1"] }, "common_files": ["/dev/nvidiactl"]
  } }]
} }"#;

fn load(text: &str) -> Result<ClientConfig, String> {
    let config = ConfigLoader::new().text("agent.hcl", text).load();
    config.map(|config| config.client.unwrap()).map_err(|error| error.to_string())
}

#[test]
fn hcl_and_json_declare_the_same() {
    let (hcl, json) = (load(HCL).unwrap(), load(JSON).unwrap());
    assert_eq!((&hcl.devices, &hcl.node), (&json.devices, &json.node));
    let [declared] = &hcl.devices[..] else { panic!("{:?}", hcl.devices) };
    assert_eq!((&*declared.group.name(), declared.group.instances.len()), ("nvidia/gpu/T4", 2));
    assert_eq!(declared.group.attributes["memory"], DeviceAttribute::Int(16, "GiB".into()));
    assert_eq!(declared.env.as_deref(), Some("CUDA_VISIBLE_DEVICES"));
    assert_eq!(declared.files["GPU-b"], [Path::new("/dev/nvidia1")]);
    assert_eq!(declared.common_files, [Path::new("/dev/nvidiactl")]);
    assert_eq!(hcl.node.custom_resources["licence"], 3);
}

#[test]
fn each_mistake_is_refused_by_name() {
    for (sound, wrong, cause) in [
        ("nvidia/gpu/T4", "gpu", "\"gpu\" needs a name of the form"),
        ("nvidia/gpu/T4", "nvidia//T4", "need a name of the form"),
        (r#"["GPU-a", "GPU-b"]"#, "[]", "`ids` of the devices \"nvidia/gpu/T4\""),
        (r#""GPU-a", "GPU-b""#, r#""GPU-a", "GPU-a""#, "\"GPU-a\", which is used twice"),
        ("GPU-b = [", "GPU-c = [", "\"GPU-c\" is not among the `ids`"),
        (r#", GPU-b = ["/dev/nvidia1"]"#, "", "\"GPU-b\" is left out"),
        ("/dev/nvidia0", "nvidia0", "\"nvidia0\" must be an absolute path"),
        ("/dev/nvidiactl", "/dev/../x", "`common_files` of the devices"),
        ("CUDA_VISIBLE_DEVICES", "A=B", "\"A=B\" cannot name a variable"),
        ("CUDA_VISIBLE_DEVICES", "PATH", "every task needs its own PATH"),
        ("common_files", "shared_files", "there is no setting"),
        ("licence = 3", "licence = -1", "must give \"licence\" a whole number"),
        ("licence = 3", "memory = 3", "\"memory\" is built in"),
    ] {
        let error = load(&HCL.replace(sound, wrong)).unwrap_err();
        assert!(error.contains(cause), "{wrong}: {error}");
    }
}
