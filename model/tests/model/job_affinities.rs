//! Affinities and anti-affinities between jobs.

use drover_model::job::JobAffinity;
use drover_model::testing::{self, JobBuilder, service_job};
use drover_model::{Job, Wait};
use serde_json::json;

use crate::claims::{id, replaced_for, wait_on};
use crate::jobs::{job_with, refusal};

fn shunning(rule: JobAffinity) -> JobBuilder {
    service_job("web").group(|group| group.job_anti_affinities = vec![rule.clone()])
}

fn soft(job: &str) -> JobAffinity {
    let mut rule = JobAffinity::new(job);
    rule.weight = Some(50);
    rule
}

#[test]
fn a_rule_is_about_a_job_with_its_children_in_one_namespace() {
    let own = service_job("web").build();
    let selects = |job: &str, group: &str, other: JobBuilder| {
        let mut rule = JobAffinity::new(job);
        rule.group = group.into();
        let other = other.build();
        rule.selects(&own, &other, &other.groups[0])
    };
    assert!(selects("db", "", service_job("db")));
    assert!(selects("db", "web", service_job("db/1").with(|job| job.parent_id = "db".into())));
    assert!(selects("", "web", service_job("web")));
    assert!(!selects("", "web", service_job("db")));
    assert!(!selects("db", "other", service_job("db")));
    assert!(!selects("db", "", service_job("db/1")));
    assert!(!selects("db", "", service_job("db").with(|job| job.namespace = "team".into())));
}

#[test]
fn an_unsound_rule_is_refused() {
    for field in ["JobAffinities", "JobAntiAffinities"] {
        for (kind, rules, expected) in [
            ("service", json!([{}]), "name a `job`"),
            ("service", json!([{"Job": "db", "Attribute": "rack"}]), "must refer to the node"),
            (
                "service",
                json!([{"Job": "db", "Attribute": "${node.rack}"}]),
                "must refer to the node",
            ),
            ("service", json!([{"Job": "db", "Weight": 0}]), "from 1 to 100"),
            ("service", json!([{"Job": "db", "Weight": 101}]), "from 1 to 100"),
            ("system", json!([{"Job": "db", "Weight": 50}]), "cannot have a `weight`"),
            ("service", json!(vec![json!({"Job": "db"}); 17]), "at most 16"),
        ] {
            let said = refusal(json!({"Type": kind}), json!({field: rules}));
            assert!(said.contains(expected), "{said}");
        }
    }
}

#[test]
fn a_group_may_want_a_jobs_rack_and_not_its_node_but_not_the_reverse() {
    let [node, rack] =
        [json!([{"Job": "db"}]), json!([{"Job": "db", "Attribute": "${meta.rack}"}])];
    let group = |beside, apart| json!({"JobAffinities": beside, "JobAntiAffinities": apart});
    assert!(Job::from_json(&job_with(json!({}), group(&rack, &node))).is_ok());
    for group in [group(&node, &rack), group(&node, &node), group(&rack, &rack)] {
        assert!(refusal(json!({}), group).contains("no node can meet both"));
    }
}

#[test]
fn only_a_new_hard_rule_replaces_the_allocation() {
    let (plain, hard) = (service_job("web"), shunning(JobAffinity::new("db")));
    let beside = plain.clone().group(|group| group.job_affinities = vec![JobAffinity::new("db")]);
    assert_eq!(replaced_for(plain.clone(), beside).unwrap(), "job_affinity");
    assert_eq!(replaced_for(shunning(soft("db")), hard.clone()).unwrap(), "job_anti_affinity");
    assert_eq!(replaced_for(plain.clone(), shunning(soft("db"))), None);
    assert_eq!(replaced_for(hard, plain), None);
}

#[test]
fn either_side_of_a_hard_rule_waits_for_the_other_to_stop() {
    let (node, db) = (testing::node(1), service_job("db").alloc(id(1)));
    let web = shunning(JobAffinity::new("db")).alloc(id(2));
    assert_eq!(wait_on(&node, &web, &[], &[&db]), Some(Wait::Predecessor(db.id)));
    assert_eq!(wait_on(&node, &db, &[], &[&web]), Some(Wait::Predecessor(web.id)));
    assert_eq!(wait_on(&node, &shunning(soft("db")).alloc(id(2)), &[], &[&db]), None);
}
