//! Finding that many services, each with a check, need no write.

use anyhow::{Result, ensure};
use drover_consul_sync::{CheckState, Found, Owner, Wanted, diff};
use drover_model::job::CheckType;
use drover_model::{AllocId, CheckInstance, ServiceInstance};

use crate::trial::{Trial, millis, timed};

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let owner = Owner::new("node", "_nomad-").source("nomad");
    let mut wanted = Wanted::default();
    let mut found = Found::default();
    for _ in 0..trial.size(10_000, 10) {
        let mut instance = ServiceInstance::default();
        let mut check = CheckInstance::default();
        let alloc = AllocId::random(&mut trial.rng);
        check.id = format!("_nomad-check-{alloc}");
        check.port = 80;
        check.check.kind = Some(CheckType::Tcp);
        instance.id = format!("_nomad-task-{alloc}-group-web-web-http");
        instance.address = "10.0.0.1".into();
        instance.port = 80;
        instance.service.name = "web".into();
        instance.service.tags = vec!["public".into(), "v2".into()];
        instance.checks = vec![check];
        for one in owner.registrations(&instance)? {
            let mut state = CheckState::default();
            state.service_id.clone_from(&one.service.id);
            found.checks.insert(one.checks[0].id().to_owned(), state);
            found.services.insert(one.service.id.clone(), one.service.clone());
            wanted.services.insert(one.service.id.clone(), one);
        }
    }
    let (writes, time) = timed(|| diff(&wanted, &found, &owner).len());
    found.services.values_mut().take(1).for_each(|service| service.port += 1);
    ensure!(
        writes == 0 && !diff(&wanted, &found, &owner).is_empty(),
        "it does not tell a change from none"
    );
    trial.figure("The diff", millis(time), "ms");
    Ok(())
}
