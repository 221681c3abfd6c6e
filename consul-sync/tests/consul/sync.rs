//! The clock is paused, so a sleep passes at once and only after the loop has gone idle.

use std::time::Duration;

use drover_consul_sync::{ConsulAgent, ConsulError, ConsulSync, MemoryConsul, Op, Owner};
use drover_model::job::CheckType;
use drover_model::{CheckStatus, ServiceInstance, ServiceRegistry};
use tokio::time::sleep;

use crate::samples::*;

const MOMENT: Duration = Duration::from_millis(1);
const REPAIR: Duration = Duration::from_secs(31);

fn start() -> (MemoryConsul, ConsulSync) {
    let consul = MemoryConsul::default();
    (consul.clone(), ConsulSync::builder(consul, owner()).start())
}

fn checked(name: &str) -> ServiceInstance {
    let mut instance = service(name);
    instance.checks = vec![idle_check(&format!("{name}-up"), 1)];
    instance
}

#[tokio::test(start_paused = true)]
async fn a_change_is_written_at_once_and_a_settled_agent_gets_no_writes() {
    let (consul, sync) = start();
    sync.register(workload([checked("web")])).await.unwrap();
    sleep(MOMENT).await;
    assert_eq!(ids(&consul).await, ["t-web"]);

    let calls = consul.calls();
    sync.register(workload([checked("web")])).await.unwrap();
    sync.deregister("unknown").await.unwrap();
    sleep(MOMENT).await;
    assert_eq!(consul.calls(), calls);
    sleep(REPAIR * 10).await;
    assert_eq!(consul.writes(), 1);
}

#[tokio::test(start_paused = true)]
async fn drift_is_repaired() {
    let (consul, sync) = start();
    sync.register(workload([checked("web"), service("db")])).await.unwrap();
    sync.flush().await.unwrap();
    let before = found(&consul).await;
    sleep(MOMENT).await;
    consul.apply(&Op::deregister("t-web")).await.unwrap();
    plant(&consul, &service("db"), None).await;
    sleep(REPAIR).await;
    assert_eq!(found(&consul).await, before);
}

#[tokio::test(start_paused = true)]
async fn it_backs_off_while_consul_is_away_and_catches_up() {
    let (consul, sync) = start();
    consul.set_away(true);
    for number in 0..600 {
        sync.register(workload([checked(&number.to_string())])).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
    assert!(consul.calls() < 20, "{} calls", consul.calls());
    assert!(sync.check_results("w", None).await[0].output.contains("cannot reach Consul"));
    consul.set_away(false);
    sleep(REPAIR).await;
    assert_eq!(ids(&consul).await, ["t-599"]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_cannot_be_written_holds_up_no_other_and_fails_its_checks() {
    let ((consul, sync), mut bad) = (start(), checked("bad"));
    bad.service.meta.insert("consul-x".into(), "1".into());
    plant(&consul, &service("held"), Some(Owner::new("rival", "t-"))).await;
    sync.register(workload([bad, checked("held"), service("ok")])).await.unwrap();
    assert!(matches!(sync.flush().await, Err(ConsulError::Refused { status: 400, .. })));
    assert_eq!(ids(&consul).await, ["t-held", "t-ok"]);
    let results = sync.check_results("w", None).await;
    assert!(results.iter().all(|result| result.status == CheckStatus::Critical));
    assert!(
        results[0].output.contains("reserved") && results[1].output.contains("belongs to rival")
    );
}

#[tokio::test(start_paused = true)]
async fn at_the_start_only_what_is_deregistered_is_removed() {
    let (consul, sync) = start();
    plant(&consul, &service("earlier"), Some(owner())).await;
    sync.register(workload([service("brief")])).await.unwrap();
    sync.flush().await.unwrap();
    sync.deregister("w").await.unwrap();
    sleep(REPAIR * 2).await;
    assert_eq!(ids(&consul).await, ["t-earlier"]);
    sync.remove_orphans();
    sleep(MOMENT).await;
    assert_eq!(ids(&consul).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn tags_under_override_are_kept_until_the_owner_changes_its_own() {
    let ((consul, sync), mut web) = (start(), service("web"));
    let tags_after = async |web: &ServiceInstance| {
        sync.register(workload([web.clone()])).await.unwrap();
        sync.flush().await.unwrap();
        consul.services().await.unwrap()["t-web"].tags.join(",")
    };
    web.service.enable_tag_override = true;
    assert_eq!(tags_after(&web).await, "");
    let mut theirs = web.clone();
    theirs.service.tags = vec!["theirs".into()];
    plant(&consul, &theirs, None).await;
    web.port += 1;
    assert_eq!(tags_after(&web).await, "theirs");
    web.service.tags = vec!["mine".into()];
    assert_eq!(tags_after(&web).await, "mine");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_hears_of_a_result_and_registering_anew_forgets_it() {
    let (consul, sync) = start();
    sync.register(workload([checked("web")])).await.unwrap();
    sync.flush().await.unwrap();
    let pending = sync.check_results("w", None).await;
    assert_eq!(pending[0].status, CheckStatus::Pending);
    sleep(MOMENT).await;
    consul.set_status("t-web-up", "passing");
    let heard =
        tokio::time::timeout(Duration::from_secs(1), sync.check_results("w", Some(&pending)));
    assert_eq!(heard.await.unwrap()[0].status, CheckStatus::Passing);

    sync.deregister("w").await.unwrap();
    sync.register(workload([checked("web")])).await.unwrap();
    for _ in 0..2 {
        assert_eq!(sync.check_results("w", None).await[0].status, CheckStatus::Pending);
        sync.flush().await.unwrap();
    }
}

#[tokio::test]
async fn what_consul_cannot_do_is_refused_by_name() {
    let (_, sync) = start();
    let [mut untyped, mut portless, mut meshed, mut alien] = ["a"; 4].map(service);
    untyped.checks = vec![check("run", CheckType::Script, 1)];
    untyped.checks[0].check.kind = None;
    portless.checks = vec![check("open", CheckType::Tcp, 0)];
    meshed.service.connect.get_or_insert_default().sidecar_service = Some(Default::default());
    alien.id = "other".into();
    for (one, cause) in [
        (untyped, "a type"),
        (portless, "a port"),
        (meshed, "no port \"connect-proxy-a\""),
        (alien, "\"t-\""),
    ] {
        let refusal = sync.register(workload([one])).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
