//! What clients that were written for Nomad count on in its answers.

use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job, job_with, text, until};

const SCALED_AND_MESHED: &str = r#"
count = 0
scaling { max = 3 }
network {
  mode = "bridge"
  port "http" {}
}
service {
  port = "http"
  check {
    type     = "tcp"
    interval = "5s"
    timeout  = "1s"
  }
  connect {
    sidecar_service {
      proxy {
        upstreams {
          destination_name = "db"
          local_bind_port  = 5432
        }
      }
    }
  }
}"#;

#[test]
fn a_job_shows_what_was_not_written_and_is_the_same_when_it_is_sent_back() {
    let agent = Agent::start(&[SERVER]);
    agent.run(&job("web", IDLE, "", SCALED_AND_MESHED));
    agent.run(&job_with("shown", IDLE, "count = 0", "identity { env = true }"));
    agent.run(&job("once", IDLE, "type = \"batch\"", "count = 0"));

    let web = agent.get("job/web");
    let group = &web["TaskGroups"][0];
    assert_eq!((web.get("Migrate"), group["Networks"][0].get("DNS")), (None, None));
    assert_eq!(group["Scaling"]["ID"], agent.get("scaling/policies")[0]["ID"]);
    assert_eq!(group["Scaling"]["Target"]["Group"], "web");
    assert_eq!(group["Services"][0]["Checks"][0]["AddressMode"], "");
    assert_eq!(group["Tasks"][0]["Identity"]["Audience"], json!(["nomadproject.io"]));
    assert_eq!(agent.get("job/once")["Update"]["MaxParallel"], 0);
    for name in ["web", "shown", "once"] {
        let path = format!("job/{name}");
        let answer = agent.put("jobs", json!({ "Job": agent.get(&path) }));
        assert_eq!((&answer["Warnings"], &agent.get(&path)["Version"]), (&json!(""), &json!(0)));
    }
}

#[test]
fn an_evaluation_tells_its_plan_and_leaves_out_what_it_lacks() {
    let agent = Agent::start(&[SERVER, CLIENT]);
    agent.run(&job("fits", IDLE, "", "count = 2"));
    agent.wait_allocs("fits", 2, "running");
    agent.run(&job_with("huge", IDLE, "", "resources { memory = 99999999 }"));
    let with_status = |job: &str, status: &str| {
        let path = format!("evaluations?job={job}&status={status}");
        until(|| agent.get(&path)[0].clone(), Value::is_object)
    };
    let filter = "TriggeredBy==%22job-register%22%20and%20FailedTGAllocs%20is%20nil";
    let evals = agent.get(&format!("evaluations?job=fits&filter={filter}"));
    assert_eq!((evals[0].get("FailedTGAllocs"), evals[0].get("WaitUntil")), (None, None));
    assert!(evals[0]["SnapshotIndex"].as_u64() >= evals[0]["CreateIndex"].as_u64());
    let blocked = with_status("huge", "blocked");
    let failure = &blocked["FailedTGAllocs"]["web"];
    assert_eq!(failure["ResourcesExhausted"]["main"]["MemoryMB"], 99_999_999);
    assert_eq!((&failure["NodePool"], blocked.get("PlanAnnotations")), (&json!("default"), None));
    let planned = with_status("huge", "complete");
    assert_eq!(planned["PlanAnnotations"]["DesiredTGUpdates"]["web"]["Place"], 1);
}

#[test]
fn an_allocation_tells_its_nodes_its_processes_and_the_types_of_its_files() {
    let agent = Agent::start(&[SERVER, CLIENT]);
    let script = format!("echo hi > local/text; head -c 9 /dev/zero > local/binary; {IDLE}");
    agent.run(&job("web", &script, "", ""));
    let id = agent.wait_allocs("web", 1, "running");
    let alloc = agent.get(&format!("allocation/{id}"));
    assert_eq!(alloc["Metrics"]["NodesAvailable"], json!({ "dc1": 1 }));
    assert_eq!(alloc.get("RescheduleTracker"), None);
    assert_eq!(alloc["NetworkStatus"]["Address"], "");
    let stats = agent.get(&format!("client/allocation/{id}/stats"));
    let processes = stats["Tasks"]["main"]["Pids"].as_object().unwrap();
    assert!(processes.values().any(|process| process["MemoryStats"]["RSS"].as_u64() > Some(0)));
    for (name, kind) in [("binary", "application/octet-stream"), ("text", "text/plain")] {
        let stat = || agent.get(&format!("client/fs/stat/{id}?path=main/local/{name}"));
        let stat = until(stat, |stat| stat["Size"].as_u64() > Some(0));
        assert!(text(&stat["ContentType"]).starts_with(kind), "{stat}");
    }
    let disk = &agent.get("client/stats")["AllocDirStats"];
    assert!(agent.dir().canonicalize().unwrap().starts_with(text(&disk["Mountpoint"])), "{disk}");
}

#[test]
fn a_hash_changes_with_its_record_and_with_nothing_else() {
    let agent = Agent::guarded(&[SERVER]);
    let hash_of = |rules: &str| {
        agent.put("acl/policy/reader", json!({ "Name": "reader", "Rules": rules }));
        assert_eq!(agent.get("acl/policies")[0]["Hash"], agent.get("acl/policy/reader")["Hash"]);
        text(&agent.get("acl/policy/reader")["Hash"])
    };
    let (reads, writes) = ("node { policy = \"read\" }", "node { policy = \"write\" }");
    assert_eq!(hash_of(reads), hash_of(reads));
    assert_ne!(hash_of(reads), hash_of(writes));
    assert_eq!(agent.get("acl/policy/reader")["RulesJSON"]["Node"]["Policy"], "write");
    assert_eq!(agent.get("acl/tokens")[0]["Hash"], agent.get("acl/token/self")["Hash"]);
    assert!(agent.get("acl/token/self")["Hash"].is_string());
}

#[test]
fn the_health_of_servers_follows_their_logs() {
    let expect = "server {\nenabled = true\nbootstrap_expect = 3\n}";
    let first = Agent::start(&[expect]);
    let others = [(); 2].map(|()| Agent::start(&[expect, &first.joined()]));
    let mut servers = Vec::from_iter([first].into_iter().chain(others));
    let state = |server: &Agent| server.get("agent/self")["stats"]["raft"]["state"].clone();
    let leads = || servers.iter().position(|server| state(server) == "Leader");
    let leader = servers.swap_remove(until(leads, Option::is_some).unwrap());
    let gauge = |name: &str| {
        let all = leader.get("metrics")["Gauges"].as_array().unwrap().clone();
        let name = format!("nomad.nomad.autopilot.{name}");
        all.iter().find(|gauge| gauge["Name"] == name).and_then(|gauge| gauge["Value"].as_f64())
    };
    let verdict = || (gauge("healthy"), gauge("failure_tolerance"));
    until(verdict, |verdict| *verdict == (Some(1.0), Some(1.0)));
    let indexes = || leader.get("operator/autopilot/health")["Servers"].as_array().cloned();
    let last = leader.get("agent/self")["stats"]["raft"]["last_log_index"].clone();
    let has_all = |server: &Value| server["LastIndex"].as_u64() >= text(&last).parse().ok();
    until(indexes, |all| all.as_ref().is_some_and(|all| all.iter().all(has_all)));
    servers[0].kill();
    until(verdict, |verdict| *verdict == (Some(0.0), Some(0.0)));
}
