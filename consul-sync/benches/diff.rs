//! How long it takes to find that 10,000 services, each with a check, need no write.

use drover_consul_sync::{CheckState, Found, Owner, Wanted, diff};
use drover_model::job::CheckType;
use drover_model::{CheckInstance, ServiceInstance};

fn main() {
    divan::main();
}

#[divan::bench]
fn unchanged_10_000(bencher: divan::Bencher<'_, '_>) {
    let (owner, mut wanted, mut found) =
        (Owner::new("node", "_nomad-").source("nomad"), Wanted::default(), Found::default());
    for number in 0..10_000_u64 {
        let (mut instance, mut check, unique) = (
            ServiceInstance::default(),
            CheckInstance::default(),
            number.wrapping_mul(0x9e37_79b9_7f4a_7c15),
        );
        (check.id, check.port, check.check.kind) =
            (format!("_nomad-check-{unique:016x}{number:016x}"), 80, Some(CheckType::Tcp));
        (instance.id, instance.address, instance.port) = (
            format!("_nomad-task-{unique:016x}{number:016x}-group-web-web-http"),
            "10.0.0.1".into(),
            80,
        );
        (instance.service.name, instance.service.tags, instance.checks) =
            ("web".into(), vec!["public".into(), "v2".into()], vec![check]);
        for one in owner.registrations(&instance).expect("the service is valid") {
            let mut state = CheckState::default();
            state.service_id.clone_from(&one.service.id);
            found.checks.insert(one.checks[0].id().to_owned(), state);
            found.services.insert(one.service.id.clone(), one.service.clone());
            wanted.services.insert(one.service.id.clone(), one);
        }
    }
    bencher.bench(|| assert!(diff(&wanted, &found, &owner).is_empty()));
}
