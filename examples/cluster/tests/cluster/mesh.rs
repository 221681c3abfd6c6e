//! What admission makes of a `connect` block.

use serde_json::json;

use crate::harness::*;

fn meshed(mode: &str, upstream_port: u16) -> String {
    let group = format!(
        r#"network {{
          mode = "{mode}"
        }}
        service {{
          name = "api"
          port = "8080"
          check {{
            type = "http"
            path = "/up?deep=1"
            expose = true
            interval = "5s"
            timeout = "1s"
          }}
          connect {{
            sidecar_service {{
              proxy {{
                upstreams {{
                  destination_name = "db"
                  local_bind_port = {upstream_port}
                }}
              }}
            }}
          }}
        }}"#
    );
    job("api", IDLE, "", &group)
}

#[test]
fn a_sidecar_is_added_once_and_its_upstreams_are_no_part_of_any_task() {
    let agent = Agent::start(&[SERVER]);
    assert!(said(&agent.with_job("job run", &meshed("host", 1))).contains("\"bridge\""));
    agent.run(&meshed("bridge", 1));
    let stored = agent.get("job/api");
    let (group, service) = (&stored["TaskGroups"][0], &stored["TaskGroups"][0]["Services"][0]);
    let path = &service["Connect"]["SidecarService"]["Proxy"]["Expose"]["Paths"][0];
    assert_eq!(group["Tasks"][1]["Kind"], "connect-proxy:api");
    assert_eq!((&path["Path"], &path["LocalPathPort"]), (&json!("/up"), &json!(8080)));
    assert_eq!(path["ListenerPort"], service["Checks"][0]["PortLabel"]);

    agent.put("jobs", json!({ "Job": stored }));
    assert_eq!(agent.get("job/api")["Version"], 0);
    agent.run(&meshed("bridge", 2));
    let changed = agent.get("job/api");
    assert_eq!(
        (&changed["Version"], &changed["TaskGroups"][0]["Tasks"]),
        (&json!(1), &group["Tasks"])
    );
}
