//! The typed client of the API, as another program uses it, and the files that commands read.

use std::collections::BTreeMap;

use drover_cli::api::{Client, Error, Registration, StopOptions};
use drover_jobspec::{Change, JobSpec, Parser};
use drover_model::{
    ClientStatus, ClientTls, DeploymentStatus, DesiredStatus, EvalStatus, Index, JobStatus,
    NodeStatus, Secret, TaskPhase,
};
use serde_json::json;

use crate::harness::{Agent, IDLE, SERVER, free_port, job, job_with, program, said, until};

fn client_of(agent: &Agent) -> Client {
    Client::new(format!("http://{}", agent.http))
}

fn spec(file: &str) -> JobSpec {
    Parser::new().parse("job.hcl", file).unwrap()
}

#[tokio::test]
async fn a_job_is_planned_run_read_changed_and_stopped() {
    let agent = Agent::alone();
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);
    let client = client_of(&agent);
    let web = spec(&job("shop/web", IDLE, "", "update { min_healthy_time = \"10ms\" }"));
    let plan = client.plan(web.json()).await.unwrap();
    assert_eq!((plan.diff.change, plan.job_modify_index), (Change::Added, Index(0)));

    let mut registration = Registration::from(&web);
    registration.expected_index = Some(plan.job_modify_index);
    let written = client.register(registration.clone()).await.unwrap();
    let eval = client.wait_for_evaluation(written.eval_id.unwrap()).await.unwrap();
    let deployment = client.wait_for_deployment(eval.deployment_id.unwrap()).await.unwrap();
    assert_eq!(eval.status, EvalStatus::Complete);
    assert_eq!(deployment.status, DeploymentStatus::Successful);
    assert_eq!(deployment.groups["web"].healthy_allocs, 1);
    assert!(matches!(client.register(registration).await, Err(Error::Refused { .. })));

    let listed = client.job_allocations("shop/web").await.unwrap().remove(0);
    let alloc = client.allocation(listed.id).await.unwrap();
    for alloc in [&listed, &alloc] {
        assert_eq!(alloc.name, "shop/web.web[0]");
        assert_eq!(alloc.client_status, ClientStatus::Running);
        assert_eq!(alloc.task_states["main"].state, TaskPhase::Running);
    }
    let node = client.node(alloc.node_id).await.unwrap();
    assert_eq!(node.status, NodeStatus::Ready);
    assert_eq!(node.attributes["kernel.name"], "linux");
    assert_eq!(client.nodes().await.unwrap()[0].id, node.id);
    assert_eq!(client.job_deployments("shop/web").await.unwrap()[0].id, deployment.id);
    assert!(client.job_evaluations("shop/web").await.unwrap().iter().any(|it| it.id == eval.id));

    let mut stored = client.job("shop/web").await.unwrap();
    assert_eq!(stored.status, JobStatus::Running);
    assert_eq!((stored.job_modify_index, stored.unreadable.len()), (written.job_modify_index, 0));
    stored.job.groups[0].count = 2;
    let changed = Registration::new(serde_json::to_value(&stored.job).unwrap());
    client
        .wait_for_evaluation(client.register(changed).await.unwrap().eval_id.unwrap())
        .await
        .unwrap();
    assert_eq!(client.allocation(alloc.id).await.unwrap().job_version, 1);

    let stopped = client.stop_job("shop/web", &StopOptions::default()).await.unwrap();
    client.wait_for_evaluation(stopped.eval_id.unwrap()).await.unwrap();
    assert_eq!(client.allocation(alloc.id).await.unwrap().desired_status, DesiredStatus::Stop);
    let jobs = client.jobs().await.unwrap();
    assert_eq!((jobs[0].id.as_str(), jobs[0].stop), ("shop/web", true));
}

#[tokio::test]
async fn jobs_are_submitted_waited_for_and_stopped_over_http() {
    let agent = Agent::alone();
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);
    let client = client_of(&agent);
    let once = "restart { attempts = 0 }\nreschedule { attempts = 0 }";
    let batch = |name, script| job(name, script, "type = \"batch\"", once);

    let sum = client.submit(&batch("sum", "true")).await.unwrap();
    assert_eq!(client.wait(&sum).await.unwrap().status, JobStatus::Dead);
    client.submit(&batch("broken", "exit 3")).await.unwrap();
    let failure = client.wait("broken").await.unwrap_err();
    assert!(
        matches!(&failure, Error::JobFailed { reason, .. } if reason.contains('3')),
        "{failure}"
    );

    client.submit(&job("web", IDLE, "", "update { min_healthy_time = \"10ms\" }")).await.unwrap();
    let up = client.wait("web").await.unwrap();
    assert_eq!(up.deployments[0].status, DeploymentStatus::Successful);
    let down = client.stop("web").await.unwrap();
    assert_eq!(down.allocations[0].client_status, ClientStatus::Complete);
}

#[tokio::test]
async fn what_finds_no_room_is_explained_and_a_periodic_job_has_no_evaluation() {
    let agent = Agent::start(&[SERVER]);
    let client = client_of(&agent);
    let web = spec(&job("web", IDLE, "", ""));
    assert!(client.plan(web.json()).await.unwrap().failures.contains_key("web"));
    let written = client.register((&web).into()).await.unwrap();
    let eval = client.wait_for_evaluation(written.eval_id.unwrap()).await.unwrap();
    assert!(eval.failures["web"].explanation.contains("0 nodes"), "{eval:?}");

    let nightly = job("nightly", IDLE, "type = \"batch\"\nperiodic { cron = \"@yearly\" }", "");
    assert_eq!(client.register((&spec(&nightly)).into()).await.unwrap().eval_id, None);
    let picky = "constraint {\nattribute = \"${meta.rack}\"\nregexp = \"(r\"\n}";
    let refusal =
        client.register((&spec(&job("picky", IDLE, picky, ""))).into()).await.unwrap_err();
    assert!(
        refusal.status() == Some(400) && refusal.to_string().contains("unclosed group"),
        "{refusal}"
    );
}

#[tokio::test]
async fn variables_are_checked_and_set_in_their_namespace_and_no_error_shows_a_value() {
    let agent = Agent::guarded(&[SERVER]);
    assert_eq!(client_of(&agent).variable("db").await.unwrap_err().status(), Some(403));
    let root = client_of(&agent).token(&agent.token);
    root.call("PUT", "/v1/namespace", Some(&json!({ "Name": "shop" }))).await.unwrap();
    assert_eq!(root.call("GET", "/v1/namespaces?prefix=s", None).await.unwrap()[0]["Name"], "shop");

    let shop = root.clone().namespace("shop");
    let items = BTreeMap::from([("password".to_owned(), Secret::new("hunter2"))]);
    let index = shop.put_variable("db", &items, Some(Index(0))).await.unwrap().modify_index;
    let conflict = shop.put_variable("db", &items, Some(Index(0))).await.unwrap_err();
    assert!(matches!(conflict, Error::Conflict { modify_index, .. } if modify_index == index));
    let read = shop.variable("db").await.unwrap();
    assert_eq!(read.items, items);
    let logged = format!("{conflict:?} {read:?} {shop:?}");
    assert!(!logged.contains("hunter2") && !logged.contains(&agent.token), "{logged}");
    assert_eq!(root.variable("db").await.unwrap_err().status(), Some(404));
    assert_eq!(shop.variables("d").await.unwrap()[0].path, "db");
    shop.delete_variable("db", Some(index)).await.unwrap();
    assert!(shop.variables("").await.unwrap().is_empty());
}

#[tokio::test]
async fn only_the_authorities_that_are_named_are_trusted() {
    let folder = tempfile::tempdir().unwrap();
    for command in ["tls ca create", "tls cert create -server"] {
        assert!(
            program()
                .args(command.split(' '))
                .current_dir(&folder)
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let [ca, cert, key, empty] =
        ["nomad-agent-ca.pem", "global-server-nomad.pem", "global-server-nomad-key.pem", "empty"]
            .map(|name| folder.path().join(name));
    std::fs::create_dir(&empty).unwrap();
    let block = format!(
        "tls {{\nhttp = true\nca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}\n}}"
    );
    let agent = Agent::start(&[SERVER, &block]);
    let trusting = |authority| {
        let mut tls = ClientTls::default();
        tls.ca_files.push(authority);
        Client::new(format!("https://{}", agent.http)).tls(tls)
    };
    let client = trusting(ca);
    assert!(client.jobs().await.unwrap().is_empty());
    let misnamed = client.tls_server_name("server.east.nomad").jobs().await;
    assert!(matches!(misnamed, Err(Error::NoAnswer { .. })), "{misnamed:?}");
    let refusal = trusting(empty).jobs().await.unwrap_err();
    assert!(refusal.to_string().contains("holds no certificate"), "{refusal}");
}

#[tokio::test]
async fn dots_in_an_id_name_no_other_job() {
    let agent = Agent::start(&[SERVER]);
    let client = client_of(&agent);
    for id in ["web", "old/../web"] {
        client.register((&spec(&job(id, IDLE, "", ""))).into()).await.unwrap();
    }
    client.stop_job("old/../web", &StopOptions::default()).await.unwrap();
    let listed = client.jobs().await.unwrap();
    let stopped = Vec::from_iter(listed.iter().map(|job| (job.id.as_str(), job.stop)));
    assert_eq!(stopped, [("old/../web", true), ("web", false)]);
}

#[tokio::test]
async fn a_wrong_address_is_told_from_an_absent_agent() {
    let absent = Client::new(format!("http://127.0.0.1:{}", free_port())).jobs().await;
    assert!(matches!(absent, Err(Error::Unreachable { .. })), "{absent:?}");
    assert!(matches!(Client::new("no scheme").jobs().await, Err(Error::Settings(_))));
}

#[test]
fn the_limits_on_a_job_file_follow_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let file = job_with("web", IDLE, "", "env { A = join(\"\", range(1000)) }");
    std::fs::write(folder.path().join("job.hcl"), file).unwrap();
    for (variable, unit) in [
        ("DROVER_MAX_FILE_BYTES", "bytes"),
        ("DROVER_MAX_VALUES", "blocks and values"),
        ("DROVER_MAX_EXPANDED_BYTES", "bytes"),
    ] {
        let mut command = program();
        command.args(["job", "run", "-output", "job.hcl"]).current_dir(&folder);
        let said = said(&command.env(variable, "100").output().unwrap());
        assert!(said.contains(&format!("the limit of 100 {unit}")), "{said}");
    }
}

#[test]
fn a_huge_cell_does_not_break_a_table() {
    let agent = Agent::start(&[SERVER]);
    agent.cli(&format!("var put wide {}=1", "k".repeat(2000)));
    agent.run(&job(&"j".repeat(70_000), IDLE, "", ""));
    assert!(agent.cli("job status").lines().next().unwrap().len() < 100);
    assert!(agent.cli("var get -out table wide").contains("k = 1"));
}
