use drover_consul_sync::{ConsulAgent, MemoryConsul, Op, Owner};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::samples::*;

#[tokio::test]
async fn each_write_comes_with_its_reason() {
    let (consul, mut web) = (MemoryConsul::default(), service("web"));
    web.checks = vec![idle_check("old", 1)];
    let writes = sync_once(&consul, &wanted(&[web.clone(), service("db")])).await;
    assert_eq!(writes, ["register t-db: it is missing", "register t-web: it is missing"]);

    web.port = 81;
    web.checks = vec![idle_check("new", 1)];
    assert_eq!(
        sync_once(&consul, &wanted(&[web])).await,
        [
            "register t-web: Port is 80 and should be 81",
            "register check t-new of t-web: it is missing",
            "deregister check t-old of t-web: it is not wanted",
            "deregister t-db: it is not wanted",
        ]
    );
}

#[tokio::test]
async fn what_others_have_registered_is_spared_and_a_stray_is_not() {
    let consul = MemoryConsul::default();
    let (mut foreign, mut sourced, mut rivals) = (service("f"), service("sourced"), service("r"));
    foreign.id = "foreign".into();
    sourced.service.meta.insert("external-source".into(), "nomad".into());
    rivals.checks = vec![idle_check("theirs", 1)];
    for unmarked in [foreign, sourced, service("stray")] {
        plant(&consul, &unmarked, None).await;
    }
    plant(&consul, &rivals, Some(Owner::new("rival", "t-"))).await;
    plant(&consul, &service("mine"), Some(owner())).await;
    let mut operators = idle_check("", 1);
    operators.id = "_service_maintenance:t-mine".into();
    let mut holder = service("mine");
    holder.checks = vec![operators];
    let check =
        Owner::new("operator", "").registrations(&holder).unwrap().remove(0).checks.remove(0);
    consul.apply(&Op::register_check("t-mine", check)).await.unwrap();

    let writes = sync_once(&consul, &wanted(&[service("mine"), service("r")])).await;
    assert_eq!(writes, ["deregister t-stray: it is not wanted"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_sync_writes_every_change_and_a_second_writes_nothing(
        before in any_services(1),
        after in any_services(1),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            let (used, fresh) = (MemoryConsul::default(), MemoryConsul::default());
            let mut after = wanted(&after);
            after.retagged = after.services.keys().cloned().collect();
            sync_once(&used, &wanted(&before)).await;
            sync_once(&used, &after).await;
            assert_eq!(sync_once(&used, &after).await, [""; 0]);

            sync_once(&fresh, &after).await;
            let (mut used, mut fresh) = (found(&used).await, found(&fresh).await);
            // An address that Consul can derive is ignored unless it is wanted, so one may linger.
            for (id, service) in used.services.iter_mut().chain(&mut fresh.services) {
                let set = &after.services[id].service.tagged_addresses;
                service.tagged_addresses.retain(|k, _| !k.contains("_ipv") || set.contains_key(k));
            }
            assert_eq!(used, fresh);
        });
    }
}
