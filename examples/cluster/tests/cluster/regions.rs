//! Three federated regions, each a real server with a client.

use crate::harness::{Agent, CLIENT, IDLE, SERVER, job, said, until};

const NAMES: [&str; 3] = ["east", "north", "west"];

fn regions() -> [Agent; 3] {
    let mut joined = String::new();
    let regions = NAMES.map(|name| {
        let agent = Agent::start(&[SERVER, CLIENT, &format!("region = {name:?}"), &joined]);
        joined = agent.joined();
        agent
    });
    regions.iter().for_each(|agent| {
        drop(until(|| agent.get("regions"), |known| *known == serde_json::json!(NAMES)))
    });
    regions
}

/// One region at a time. Its tasks fail in the region `broken`.
fn everywhere(name: &str, on_failure: &str, broken: &str, health_check: &str) -> String {
    let region = |(name, count): (&&str, u32)| {
        format!("region {name:?} {{\ncount = {count}\nmeta {{ place = {name:?} }}\n}}\n")
    };
    let regions: String = NAMES.iter().zip([1, 1, 2]).map(region).collect();
    let top = format!(
        "multiregion {{\nstrategy {{\nmax_parallel = 1\non_failure = {on_failure:?}\n}}\n{regions}}}"
    );
    let update = format!(
        "update {{\nhealth_check = {health_check:?}\nmin_healthy_time = \"1s\"\nprogress_deadline = \"0s\"\n}}"
    );
    job(
        name,
        &format!("[ $NOMAD_META_place != {broken} ] || exit 1; {IDLE}"),
        &top,
        &format!("count = 0\nrestart {{ attempts = 0 }}\n{update}"),
    )
}

#[track_caller]
fn wait_for_statuses(regions: &[Agent; 3], job: &str, wanted: [&str; 3]) {
    until(
        || {
            regions
                .each_ref()
                .map(|agent| agent.get(&format!("job/{job}/deployment"))["Status"].clone())
        },
        |statuses| *statuses == wanted,
    );
}

fn step(agent: &Agent, job: &str, action: &str, body: serde_json::Value) {
    let id = agent.get(&format!("job/{job}/deployment"))["ID"].clone();
    let answer = crate::harness::http(
        &agent.http,
        "PUT",
        &format!("/v1/deployment/{action}/{}", id.as_str().unwrap()),
        &body.to_string(),
    );
    assert_eq!(answer.0, 200, "{answer:?}");
}

fn mark_healthy(agent: &Agent, job: &str, count: usize) {
    agent.wait_allocs(job, count, "running");
    step(
        agent,
        job,
        "allocation-health",
        serde_json::json!({
            "HealthyAllocationIDs": agent.column(&format!("job/{job}/allocations"), "ID"),
        }),
    );
}

#[test]
fn any_agent_answers_for_another_region_down_to_a_tasks_log() {
    let [east, _north, west] = regions();
    east.run(&job("western", &format!("echo $NOMAD_REGION; {IDLE}"), "region = \"west\"", ""));
    west.wait_allocs("western", 1, "running");
    until(|| east.cli("alloc logs -region=west -job western"), |log| log == "west\n");
    assert_eq!(
        (east.column("jobs", "ID").len(), east.get("job/western?region=west")["Region"].clone()),
        (0, "west".into())
    );
    assert_eq!(east.cli("server members").matches("true").count(), 3);
}

#[test]
fn a_job_rolls_through_the_regions_in_order_and_a_crash_loses_no_step() {
    let mut regions = regions();
    regions[2].run(&everywhere("shop", "", "nowhere", "manual"));
    wait_for_statuses(&regions, "shop", ["running", "pending", "pending"]);
    assert_eq!(regions[1].column("allocations", "ID").len(), 0);

    regions[1].kill();
    mark_healthy(&regions[0], "shop", 1);
    until(
        || regions[2].get("job/shop/deployment")["StatusDescription"].to_string(),
        |text| text.contains("north") && text.contains("cannot be reached"),
    );
    let refused =
        said(&regions[0].with_job("job run", &everywhere("other", "", "nowhere", "manual")));
    assert!(
        refused.contains("region \"north\"") && regions[0].get("job/other").is_null(),
        "{refused}"
    );
    regions[1].restart();
    wait_for_statuses(&regions, "shop", ["blocked", "running", "pending"]);
    mark_healthy(&regions[1], "shop", 1);
    wait_for_statuses(&regions, "shop", ["blocked", "blocked", "running"]);
    mark_healthy(&regions[2], "shop", 2);
    wait_for_statuses(&regions, "shop", ["successful"; 3]);

    // What happens in one region is mended there, with no other region's leave.
    regions[1].kill();
    regions[0].cli(&format!("alloc stop -detach {}", regions[0].wait_allocs("shop", 1, "running")));
    regions[0].wait_allocs("shop", 1, "complete");
    regions[0].wait_allocs("shop", 1, "running");
    regions[1].restart();
    until(|| regions[0].try_cli("job stop -global -detach shop").status, |status| status.success());
    regions.iter().for_each(|agent| drop(agent.wait_allocs("shop", 0, "running")));
}

#[test]
fn a_failure_spreads_as_on_failure_says() {
    let regions = regions();
    let outcomes = [
        ("", ["blocked", "failed", "failed"]),
        ("fail_all", ["failed"; 3]),
        ("fail_local", ["blocked", "failed", "blocked"]),
    ];
    for (on_failure, _) in outcomes {
        regions[0].run(&everywhere(
            &format!("job-{on_failure}"),
            on_failure,
            "north",
            "task_states",
        ));
    }
    for (on_failure, statuses) in outcomes {
        wait_for_statuses(&regions, &format!("job-{on_failure}"), statuses);
    }
    assert_eq!(regions[2].column("job/job-/allocations", "ID").len(), 0);
    regions[0].cli(&format!(
        "deployment unblock {}",
        regions[0].column("job/job-fail_local/deployments", "ID")[0]
    ));
    wait_for_statuses(&regions, "job-fail_local", ["successful", "failed", "successful"]);
}
