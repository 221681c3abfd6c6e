//! Hard rules between jobs: refusing plans, and waiting for a rack.

use drover_model::job::{JobAffinity, JobType};
use drover_model::testing::{self, JobBuilder, batch_job, job, service_job};
use drover_model::{AllocId, ClientStatus, InPlaceUpdate};
use drover_state::command::{PlanRefusal, PurgeNode};

use crate::tables::Tables;

fn move_to(tables: &mut Tables, node: u32, rack: &str) {
    tables.change_node(node, |node| drop(node.meta.insert("rack".into(), rack.into())));
}

/// The nodes 1 and 2 share a rack, 3 has another, and 4 and 5 have none.
fn racks() -> Tables {
    let mut tables = Tables::new();
    [(1, "a"), (2, "a"), (3, "b")].into_iter().for_each(|(at, it)| move_to(&mut tables, at, it));
    [4, 5].into_iter().for_each(|node| tables.change_node(node, |_| {}));
    tables
}

fn by_rack(job: &str) -> JobAffinity {
    let mut rule = JobAffinity::new(job);
    rule.attribute = "${meta.rack}".into();
    rule
}

fn about_db(change: fn(&mut JobAffinity)) -> JobAffinity {
    let mut rule = by_rack("db");
    change(&mut rule);
    rule
}

fn web(rule: JobAffinity) -> JobBuilder {
    service_job("web").group(|group| group.job_anti_affinities = vec![rule.clone()])
}

fn too_near(node: u32, rival: AllocId) -> Result<Vec<AllocId>, PlanRefusal> {
    Err(PlanRefusal::AntiAffinity(testing::node(node).id, rival))
}

fn both_ways(one: JobBuilder, other: JobBuilder) -> [(JobBuilder, JobBuilder); 2] {
    [(one.clone(), other.clone()), (other, one)]
}

/// The kinds of job that a rule about `db` is about.
fn databases() -> [JobBuilder; 4] {
    let child = |id| batch_job(id).with(|job| job.parent_id = "db".into());
    [service_job("db"), job("db", JobType::System), child("db/dispatch-1"), child("adopted")]
}

#[test]
fn a_rule_holds_in_both_directions_as_far_as_it_reaches() {
    let cases = [
        (JobAffinity::new("db"), 1, 1, true),
        (JobAffinity::new("db"), 1, 2, false),
        (by_rack("db"), 1, 1, true),
        (by_rack("db"), 1, 2, true),
        (by_rack("db"), 1, 3, false),
        (by_rack("db"), 4, 4, true),
        (by_rack("db"), 4, 5, false),
        (by_rack("d"), 1, 2, false),
        (about_db(|rule| rule.group = "web".into()), 1, 2, true),
        (about_db(|rule| rule.group = "other".into()), 1, 1, false),
        (about_db(|rule| rule.weight = Some(100)), 1, 1, false),
    ];
    for (rule, here, there, is_refused) in cases {
        for (first, second) in
            databases().into_iter().flat_map(|db| both_ways(web(rule.clone()), db))
        {
            let mut tables = racks();
            let rival = tables.place_on(first, &[here], &[]).unwrap()[0];
            if is_refused {
                assert_eq!(tables.place_on(second.clone(), &[there], &[]), too_near(there, rival));
                tables.report(here, rival, ClientStatus::Running);
                tables.restore();
                assert_eq!(tables.place_on(second.clone(), &[there], &[]), too_near(there, rival));
            }
            tables.place_on(second, &[there], is_refused.then_some(rival).as_slice()).unwrap();
        }
    }
}

#[test]
fn a_plans_earlier_placements_count() {
    for (rule, nodes) in [(JobAffinity::new("web"), [1, 3, 1]), (by_rack("web"), [1, 3, 2])] {
        let mut tables = racks();
        let plan = tables.plan_on(web(rule.clone()), &nodes, &[]);
        let refusal = too_near(nodes[2], plan.placements[0].id).unwrap_err();
        assert_eq!(tables.commit([plan]), [refusal]);
        tables.place_on(web(rule), &[1, 3, 4, 5], &[]).unwrap();
    }
}

#[test]
fn a_rule_that_an_update_in_place_drops_no_longer_counts() {
    let mut tables = racks();
    let old = tables.place_on(web(by_rack("web")), &[1], &[]).unwrap()[0];
    assert_eq!(tables.place_on(service_job("web"), &[2], &[]), too_near(2, old));
    let mut plan = tables.plan_on(service_job("web"), &[1, 2], &[]);
    let seen = tables.state().alloc(old).unwrap().desired_index;
    plan.updates.push(InPlaceUpdate { id: old, seen, group_position: 0, deployment_id: None });
    assert_eq!(tables.commit([plan]), []);
    tables.place_on(service_job("web"), &[2], &[]).unwrap();
}

#[test]
fn a_new_allocation_waits_for_a_stopping_one_in_its_rack_and_is_woken() {
    type Relief = fn(&mut Tables, AllocId);
    let reliefs: [Relief; 4] = [
        |tables, old| tables.report(1, old, ClientStatus::Complete),
        |tables, _| move_to(tables, 1, "c"),
        |tables, _| move_to(tables, 2, "c"),
        |tables, _| drop(tables.apply(PurgeNode::new(testing::node(1).id))),
    ];
    for (first, second) in databases().into_iter().flat_map(|db| both_ways(web(by_rack("db")), db))
    {
        for (number, relief) in reliefs.into_iter().enumerate() {
            let mut tables = racks();
            let old = tables.place_on(first.clone(), &[1], &[]).unwrap();
            let new = tables.place_on(second.clone(), &[2, 3], &old).unwrap();
            tables.restore();
            assert_eq!([tables.waits(2), tables.waits(3)], [vec![(new[0], old[0])], vec![]]);
            relief(&mut tables, old[0]);
            assert!(tables.waits(2).is_empty() && tables.has_woken(2), "relief {number}");
        }
    }
}

#[test]
fn a_plan_that_counts_on_a_job_that_is_not_there_is_refused() {
    for (rule, db, node, is_placed) in [
        (JobAffinity::new("db"), 1, 1, true),
        (JobAffinity::new("db"), 1, 2, false),
        (by_rack("db"), 1, 2, true),
        (by_rack("db"), 1, 3, false),
        (by_rack("db"), 4, 4, true),
        (by_rack("db"), 4, 5, false),
        (by_rack("web"), 1, 3, true),
        (about_db(|rule| rule.weight = Some(100)), 1, 3, true),
    ] {
        for database in databases() {
            let mut tables = racks();
            tables.place_on(database, &[db], &[]).unwrap();
            let web = service_job("web").group(|group| group.job_affinities = vec![rule.clone()]);
            let refusal = PlanRefusal::Affinity(testing::node(node).id, "db".into());
            assert_eq!(tables.place_on(web, &[node], &[]).err(), (!is_placed).then_some(refusal));
        }
    }
}
