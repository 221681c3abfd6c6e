//! Devices, custom resources and rules between jobs, as the API, the commands and the web page show them.

use drover_cli::api::Client;
use serde_json::{Value, json};

use crate::chromium::Browser;
use crate::harness::{
    ACL, Agent, CLIENT, IDLE, JOIN_SECRET, SERVER, job, job_with, said, text, until,
};

const OFFERS: &str = r#"client {
  device "nvidia/gpu/T4" {
    ids        = ["GPU-a", "<b>b</b>"]
    attributes = { memory = "16 GiB", maker = "<img src=x>" }
  }
  custom_resources = { dongle = 3 }
}"#;
const QUARTER: &str = "device \"gpu\" { share = 0.25 }\ncustom = { dongle = 1, licence = 2 }";

fn asking(name: &str, group: &str, resources: &str) -> String {
    job_with(name, IDLE, group, &format!("resources {{\n{resources}\n}}"))
}

/// Gives the default pool three licences and runs `trainer`. Returns its allocation.
fn run_trainer(agent: &Agent) -> Value {
    let pool = "node_pool \"default\" {\ncustom_resources = { licence = 3 }\n}";
    std::fs::write(agent.path("pool.hcl"), pool).unwrap();
    agent.cli("node pool apply pool.hcl");
    let apart = "job_anti_affinity {\njob = \"<i>db</i>\"\nattribute = \"${meta.rack}\"\n}";
    agent.run(&asking("trainer", apart, QUARTER));
    agent.get(&format!("allocation/{}", agent.wait_allocs("trainer", 1, "running")))
}

fn wait_until_blocked(agent: &Agent, job: &str) {
    let evals = format!("job/{job}/evaluations");
    until(|| agent.column(&evals, "Status"), |all| all.contains(&"blocked".to_owned()));
}

#[track_caller]
fn assert_has_row(output: &str, row: &str) {
    let is_it = |line: &str| line.split_whitespace().eq(row.split_whitespace());
    assert!(output.lines().any(is_it), "no {row:?} in:\n{output}");
}

fn gauge(metrics: &Value, name: &str) -> Option<(f64, Value)> {
    let name = format!("nomad.nomad.node_pool.{name}");
    let found = metrics["Gauges"].as_array()?.iter().find(|gauge| gauge["Name"] == *name)?;
    Some((found["Value"].as_f64()?, found["Labels"].clone()))
}

#[test]
fn the_api_and_the_commands_show_who_holds_what() {
    let agent = Agent::start(&[SERVER, CLIENT, OFFERS]);
    let alloc = run_trainer(&agent);
    let [id, node] = [&alloc["ID"], &alloc["NodeID"]].map(text);

    let offered = agent.get(&format!("node/{node}"))["NodeResources"].take();
    assert_eq!(agent.get("nodes?resources=true")[0]["NodeResources"], offered);
    assert_eq!(offered["CustomResources"], json!({ "dongle": 3 }));
    let group = &offered["Devices"][0];
    assert_eq!([&group["Vendor"], &group["Type"], &group["Name"]], ["nvidia", "gpu", "T4"]);
    let first =
        json!({ "ID": "GPU-a", "Healthy": true, "HealthDescription": "", "Locality": null });
    assert!(group["Instances"].as_array().unwrap().contains(&first), "{group}");
    let memory = json!({ "Int": 16, "Float": null, "Bool": null, "String": null, "Unit": "GiB" });
    assert_eq!(group["Attributes"]["memory"], memory);

    let given = &alloc["AllocatedResources"];
    assert_eq!(agent.get("allocations?resources=true")[0]["AllocatedResources"], *given);
    let gpu = text(&given["Tasks"]["main"]["Devices"][0]["DeviceIDs"][0]);
    let part = json!({
        "Vendor": "nvidia", "Type": "gpu", "Name": "T4", "DeviceIDs": [gpu], "Share": 0.25,
    });
    assert_eq!(given["Tasks"]["main"]["Devices"], json!([part]));
    assert_eq!(alloc["Resources"]["Devices"][0]["Name"], "nvidia/gpu/T4");
    let older = [&alloc["Resources"], &alloc["TaskResources"]["main"]];
    for holder in older.into_iter().chain([&given["Tasks"]["main"], &given["Shared"]]) {
        assert_eq!(holder["Custom"], json!({ "dongle": 1, "licence": 2 }));
    }

    let status = agent.cli(&format!("node status {node}"));
    let short = &id[..8];
    assert_has_row(&status, &format!("nvidia/gpu/T4 {gpu} healthy 0.25 {short} (trainer: 0.25)"));
    assert_has_row(&status, &format!("dongle 1/3 {short} (trainer: 1)"));
    assert!(!status.contains("16 GiB"));
    assert_has_row(&agent.cli(&format!("node status -verbose {node}")), "memory = 16 GiB");
    let status = agent.cli(&format!("alloc status {id}"));
    assert_has_row(&status, &format!("nvidia/gpu/T4 {gpu} 0.25"));
    assert_has_row(&status, "licence 2");
    let status = agent.cli("node pool status default");
    for row in ["licence 3 2", "dongle 3 1", "nvidia/gpu/T4 2 0.25"] {
        assert_has_row(&status, row);
    }
    let metrics = agent.get("metrics");
    let (free, labels) = gauge(&metrics, "devices.free").unwrap();
    assert_eq!(free, 1.75);
    assert_eq!([&labels["node_pool"], &labels["device"]], ["default", "nvidia/gpu/T4"]);
    let others = ["devices.total", "node_resources.free", "pool_resources.free"];
    assert_eq!(others.map(|name| gauge(&metrics, name).unwrap().0), [2.0, 2.0, 1.0]);

    agent.run(&asking("whole", "", "device \"gpu\" {}"));
    let whole = agent.get(&format!("allocation/{}", agent.wait_allocs("whole", 1, "running")));
    let whole = whole.to_string();
    assert!(whole.contains("DeviceIDs"));
    assert!(!whole.contains("\"Share\"") && !whole.contains("\"Custom\""), "{whole}");
    let plan =
        said(&agent.with_job("job plan", &asking("trainer", "", &QUARTER.replace("0.25", "0.5"))));
    assert!(plan.contains("Share") && plan.contains("JobAntiAffinity"), "{plan}");
}

#[test]
fn a_pools_file_carries_its_counts_in_either_language() {
    let agent = Agent::start(&[SERVER]);
    for language in ["hcl", "json"] {
        agent.cli(&format!("node pool init -out {language}"));
        agent.cli(&format!("node pool apply pool.nomad.{language}"));
        assert_eq!(agent.get("node/pool/example")["CustomResources"], json!({ "licence": 10 }));
        agent.put("node/pool/example", json!({}));
        assert_eq!(agent.get("node/pool/example").get("CustomResources"), None);
    }
    assert!(said(&agent.try_cli("node pool init")).contains("cannot write pool.nomad.hcl"));
    for (pool, counts, cause) in [
        ("example", json!({ "licence": -1 }), "`CustomResources` is wrong"),
        ("example", json!({ "memory": 1 }), "is built in"),
        ("all", json!({ "licence": 1 }), "\"all\""),
    ] {
        let body = json!({ "CustomResources": counts });
        let (status, said) = agent.ask("", "PUT", &format!("node/pool/{pool}"), &body);
        assert!(status == 400 && said.contains(cause), "{status} {said}");
    }
}

#[test]
fn each_region_has_its_own_default_pool() {
    let home = "server { authoritative_region = \"east\" }";
    let east = Agent::guarded(&[JOIN_SECRET, SERVER, "region = \"east\"", home]);
    let copying = format!("acl {{ replication_token = {:?} }}", east.token);
    let settings = [JOIN_SECRET, SERVER, "region = \"west\"", home, ACL, &copying, &east.joined()];
    let mut west = Agent::start(&settings);
    west.token.clone_from(&east.token);
    let counts =
        |agent: &Agent, pool| agent.get(&format!("node/pool/{pool}"))["CustomResources"].take();

    east.put("node/pool/default", json!({ "CustomResources": { "licence": 1 } }));
    east.put("node/pool/cad", json!({ "CustomResources": { "seat": 2 } }));
    until(|| counts(&west, "cad"), |copied| *copied == json!({ "seat": 2 }));
    assert_eq!(counts(&west, "default"), Value::Null);
    west.put("node/pool/default", json!({ "CustomResources": { "licence": 5 } }));

    assert_eq!([&east, &west].map(|agent| counts(agent, "default")["licence"].take()), [1, 5]);
}

#[tokio::test]
async fn a_pool_tells_how_many_nodes_would_place_all_that_waits() {
    let agent = Agent::start(&[SERVER, CLIENT, OFFERS]);
    agent.run(&asking("cards", "count = 5", "device \"gpu\" {}"));
    agent.wait_allocs("cards", 2, "running");
    wait_until_blocked(&agent, "cards");

    let client = Client::new(format!("http://{}", agent.http));
    let explanation = client.explain_pool("default").await.unwrap();

    assert_eq!((explanation.unplaced, explanation.waiting[0].job.id.as_str()), (3, "cards"));
    assert_eq!((explanation.advice[0].add, explanation.advice[0].unplaced), (2, 0));
    assert_eq!(agent.get("node/pool/default/explain")["Text"], explanation.to_string());
    assert_eq!(agent.cli("node pool explain"), explanation.to_string());
    assert_eq!(client.pool_usage("all").await.unwrap().devices["nvidia/gpu/T4"].used, 2.0);
    for path in ["node/pool/absent/explain", "node/pool/absent/usage", "/ui/pools/absent"] {
        assert_eq!(agent.status("", path), 404, "{path}");
    }
}

#[test]
fn a_caller_learns_of_pools_nodes_and_other_jobs_only_what_it_may_read() {
    let agent = Agent::guarded(&[SERVER, CLIENT, OFFERS]);
    run_trainer(&agent);
    agent.run(&asking("queued", "", QUARTER));
    wait_until_blocked(&agent, "queued");
    let [nodes, pools] = ["node { policy = \"read\" }", "node_pool \"*\" { policy = \"read\" }"];
    let operator = agent.token_with("operator", &format!("{nodes}\n{pools}"));
    let of_nodes = agent.token_with("nodes", nodes);
    let of_pools = agent.token_with("pools", pools);
    let reader = agent.token_with("reader", "namespace \"default\" { policy = \"read\" }");
    let submitter =
        agent.token_with("submitter", "namespace \"default\" { capabilities = [\"submit-job\"] }");
    let read = |token: &str, path: &str| agent.ask(token, "GET", path, &Value::Null).1;

    let path = "node/pool/default/explain";
    assert!(read(&agent.token, path).contains("queued"));
    let seen = read(&operator, path);
    assert!(seen.contains("1 allocation waits") && !seen.contains("queued"), "{seen}");
    assert!(read(&operator, "metrics").contains("licence"));
    let of_all =
        agent.token_with("all", &format!("{nodes}\nnode_pool \"all\" {{ policy = \"read\" }}"));
    let [whole, part] = [&operator, &of_all].map(|token| read(token, "node/pool/all/explain"));
    assert!(whole.contains("licence") && part.contains("dongle") && !part.contains("licence"));
    for token in [&of_nodes, &of_pools, &reader] {
        assert_eq!([path, "node/pool/default/usage"].map(|it| agent.status(token, it)), [403; 2]);
        assert!(!read(token, "metrics").contains("licence"));
    }

    for path in ["job/queued/explain", "job/queued/evaluations"] {
        assert!(read(&agent.token, path).contains("1 of 3 free"));
        let seen = read(&reader, path);
        assert!(seen.contains("licence of their node pool") && !seen.contains("of 3"), "{seen}");
    }

    let plan = |token: &str, file: &str| {
        let spec = drover_jobspec::Parser::new().parse("job.hcl", file).unwrap();
        let (status, answer) =
            agent.ask(token, "PUT", "job/new/plan", &json!({ "Job": spec.json() }));
        assert_eq!(status, 200, "{answer}");
        answer
    };
    let misspelt = asking("new", "job_affinity { job = \"traner\" }", "custom = { license = 1 }");
    let [told, untold] = [&agent.token, &submitter].map(|token| plan(token, &misspelt));
    for name in ["trainer", "licence"] {
        assert!(told.contains(name) && !untold.contains(name), "{told}\n{untold}");
    }
    let shy = job("new", IDLE, "", "job_anti_affinity { job = \"trainer\" }");
    assert!(plan(&agent.token, &shy).contains("job_anti_affinity to job"));
    let untold = plan(&submitter, &shy);
    assert!(untold.contains("leaves out the rules") && !untold.contains("to job"), "{untold}");

    let mut agent = agent;
    agent.token = of_pools;
    assert_has_row(&agent.cli("node pool info default"), "licence 3");
}

#[test]
fn the_web_page_shows_them_and_keeps_names_as_text() {
    let (agent, browser) = (Agent::start(&[SERVER, CLIENT, OFFERS]), Browser::start());
    run_trainer(&agent);
    agent.run(&asking("queued", "", "device \"gpu\" { count = 2 }"));
    wait_until_blocked(&agent, "queued");
    let is_inert = || {
        let markup = "document.querySelectorAll('#devices b, #rules i, main img').length";
        assert_eq!(browser.evaluate(markup), 0);
    };

    browser.open(&format!("http://{}/ui/clients", agent.http));
    browser.sees(".map", "0.25 of 2");
    browser.sees(".map", "dongle");
    browser.click("a.name");
    for shown in ["<b>b</b>", "<img src=x>", "16 GiB", "trainer.web[0] (0.25)"] {
        browser.sees("#devices", shown);
    }
    is_inert();
    browser.click("#devices a");
    browser.sees(".facts", "0.25 of ");
    browser.sees(".facts", "licence");
    browser.click(".facts a[href^='/ui/jobs']");
    browser.sees("main", "0.25 gpu, 1 dongle, 2 licence");
    browser.sees("#rules", "Keeps away from <i>db</i>");
    browser.sees("#rules", "${meta.rack}");
    is_inert();
    browser.click("a[href='/ui/pools/default']");
    browser.sees("#resources", "nvidia/gpu/T4");
    browser.sees(".total", "2 of 3");
    browser.sees("#waiting", "queued");
    browser.sees("#advice", "agent-");
    assert_eq!(browser.complaints(), [""; 0]);
}
