//! Quotas: what counts against them, and the plans and variables that they refuse.

use drover_model::testing::{JobBuilder, service_job};
use drover_model::{
    ClientStatus, NamespaceRecord, QuotaDevice, QuotaDimension, QuotaResources, QuotaSpec,
};
use drover_state::command::*;
use drover_state::{ApplyError, Topic};

use crate::tables::Tables;

fn allow(tables: &mut Tables, region: &str, memory_mb: i64) {
    let allowed = QuotaResources { memory_mb, ..QuotaResources::default() };
    tables.apply(PutQuota::new(QuotaSpec::new("small", region, allowed))).unwrap();
}

fn attach(tables: &mut Tables, name: &str, quota: &str) -> Result<Applied, ApplyError> {
    let record = NamespaceRecord { name: name.into(), quota: quota.into(), ..Default::default() };
    tables.apply(PutNamespace::new(record))
}

/// The namespaces `default` and `lab` share so much memory.
fn sharing(memory_mb: i64) -> Tables {
    let mut tables = Tables::new();
    allow(&mut tables, "global", memory_mb);
    attach(&mut tables, "default", "small").unwrap();
    attach(&mut tables, "lab", "small").unwrap();
    tables
}

fn taking(name: &str, memory_mb: u32) -> JobBuilder {
    service_job(name).resources(100, memory_mb)
}

fn used(tables: &Tables) -> u64 {
    tables.state().quota_usage("small").get(&QuotaDimension::Memory)
}

#[test]
fn namespaces_share_a_quota_over_all_nodes_and_over_a_restore() {
    let mut tables = sharing(2500);
    let first = tables.place_on(taking("a", 1000), &[1, 2], &[]).unwrap();
    tables.restore();
    let other = || taking("b", 1000).with(|job| job.namespace = "lab".into());
    let refusal = tables.place_on(other(), &[1], &[]).unwrap_err().to_string();
    assert_eq!(refusal, "quota \"small\": memory exhausted (3000 needed > 2500 limit)");

    let before = tables.state().index_of(&Topic::QuotaUsage);
    tables.report(1, first[0], ClientStatus::Complete);
    assert!(tables.state().index_of(&Topic::QuotaUsage) > before);
    tables.place_on(other(), &[1], &[]).unwrap();
    assert_eq!(used(&tables), 2000);
}

#[test]
fn under_a_lowered_quota_a_plan_may_take_what_it_gives_up_and_no_more() {
    let mut tables = sharing(2000);
    let old = tables.place_on(taking("a", 1000), &[1, 2], &[]).unwrap();
    allow(&mut tables, "global", 500);
    assert!(tables.place_on(taking("a", 1001), &[1], &old[..1]).is_err());
    tables.place_on(taking("a", 1000), &[1], &old[..1]).unwrap();
    assert_eq!(used(&tables), 2000);
}

#[test]
fn what_runs_counts_from_when_its_namespace_gets_the_quota_until_it_loses_it() {
    let mut tables = Tables::new();
    tables.place_on(taking("a", 700), &[1], &[]).unwrap();
    assert_eq!(
        attach(&mut tables, "default", "small"),
        Err(ApplyError::NoSuchQuota("small".into()))
    );
    allow(&mut tables, "global", 100);
    attach(&mut tables, "default", "small").unwrap();
    assert_eq!(used(&tables), 700);
    let refusal = tables.apply(DeleteQuota::new("small".into())).unwrap_err().to_string();
    assert!(refusal.contains("namespace \"default\""), "{refusal}");

    attach(&mut tables, "default", "").unwrap();
    assert_eq!(used(&tables), 0);
    tables.apply(DeleteQuota::new("small".into())).unwrap();
}

#[test]
fn only_the_limit_of_the_jobs_region_holds() {
    let mut tables = sharing(-1);
    assert!(tables.place_on(taking("a", 10), &[1], &[]).is_err());
    allow(&mut tables, "elsewhere", -1);
    tables.place_on(taking("a", 10), &[1], &[]).unwrap();
}

#[test]
fn a_quota_that_makes_no_sense_is_refused_with_the_cause() {
    let with_devices = |names: &[&str]| {
        let devices = names.iter().map(|&name| QuotaDevice { name: name.into(), count: 1 });
        QuotaSpec::new(
            "q",
            "global",
            QuotaResources { devices: devices.collect(), ..Default::default() },
        )
    };
    let mut twice = with_devices(&[]);
    twice.limits.push(twice.limits[0].clone());
    for (quota, cause) in [
        (twice, "two limits for region"),
        (with_devices(&["gpu", "gpu"]), "twice"),
        (with_devices(&["acme//"]), "vendor/type"),
        (with_devices(&["gpu"; 65]), "the most is 64"),
        (QuotaSpec::new("q", "", QuotaResources::default()), "needs a region"),
        (QuotaSpec::new("a b", "global", QuotaResources::default()), "cannot name a quota"),
    ] {
        let refusal = Tables::new().apply(PutQuota::new(quota)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
