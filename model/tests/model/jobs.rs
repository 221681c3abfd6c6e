//! Jobs that are refused.

use drover_model::Job;
use serde_json::{Value, json};

pub(crate) fn job_with(of_job: Value, of_group: Value) -> Value {
    let with = |mut block: Value, more: Value| {
        block.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        block
    };
    let group = with(json!({"Name": "g", "Tasks": [{"Name": "t", "Driver": "exec"}]}), of_group);
    with(json!({"ID": "j", "TaskGroups": [group]}), of_job)
}

pub(crate) fn refusal(of_job: Value, of_group: Value) -> String {
    Job::from_json(&job_with(of_job, of_group)).map(drop).unwrap_err().to_string()
}

#[test]
fn allocations_are_limited_and_so_are_canaries() {
    assert!(Job::from_json(&job_with(json!({}), json!({"Count": 1_000_000}))).is_ok());
    for group in [json!({"Count": 1_000_001}), json!({"Update": {"Canary": 4_000_000_000_u32}})] {
        let said = refusal(json!({}), group);
        assert!(said.contains("the limit is 1000000"), "{said}");
    }
}

#[test]
fn a_little_json_cannot_stand_for_gigabytes_of_blocks() {
    assert_eq!(
        refusal(json!({}), json!({"Tasks": vec![Value::Null; 200_000]})),
        "the job's blocks take more than the limit of 67108864 bytes"
    );
}

#[test]
fn a_long_name_is_not_copied_into_every_service_and_check() {
    let services = json!([{"Checks": [{}]}, {"Name": "${BASE}".repeat(10_000), "Checks": [{}]}]);
    let json = job_with(json!({"ID": "j".repeat(10_000)}), json!({"Services": services}));
    let (job, _) = Job::decode(&json);
    let [unnamed, repeating] = &job.groups[0].services[..] else { panic!("two services") };
    assert!(unnamed.name.len() < 100 && repeating.name.len() <= 70_000);
    assert!(repeating.checks[0].name.len() < 300);
    let about_names =
        job.validate().into_iter().filter(|it| it.message.starts_with("service name"));
    assert_eq!(about_names.count(), 2);
}

#[test]
fn a_flood_of_warnings_is_cut_short_and_hides_no_error() {
    let unknown: Value = (0..5000).map(|number| (format!("A{number}"), 1)).collect();
    let found =
        Job::from_json(&job_with(unknown, json!({"Count": "two"}))).unwrap_err().diagnostics;
    assert_eq!((found.len(), found.iter().filter(|it| it.is_error()).count()), (1001, 1));
}

#[test]
fn a_setting_that_nothing_would_honour_is_refused() {
    let periodic = json!({"Type": "batch", "Periodic": {"Spec": "@daily", "SpecType": "iso"}});
    let regions = json!({"Multiregion": {"Strategy": {"OnFailure": "fail_al"}}});
    for (of_job, of_group, field) in [
        (periodic, json!({}), "Periodic.SpecType"),
        (regions, json!({}), "Multiregion.Strategy.OnFailure"),
        (json!({}), json!({"Migrate": {"HealthCheck": "manual"}}), "Migrate.HealthCheck"),
    ] {
        let said = refusal(of_job, of_group);
        assert!(said.contains(field), "{said}");
    }
}
