//! Networks of an allocation's own. The CNI plugin is a script that hands out one address after another.

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{
    AllocRunner, Docker, DriverSetup, Exec, NetworkSettings, Networks, Runtime, Stream,
};
use drover_model::job::{AddressMode, Dns, Provider, Service};
use drover_model::testing::JobBuilder;
use drover_model::{CheckResult, Period, RegistryError, ServiceRegistry, TaskPhase, Workload};
use serde_json::json;

use crate::engine::*;
use crate::machine::*;

const PLUGIN: &str = r#"mkdir /run/cni; cd /run/cni
    echo '{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "counter"}]}' > own.conflist
    cat > counter <<'END'
#!/bin/sh
cat > /dev/null; echo $CNI_COMMAND >> /run/cni/calls
echo "{\"ips\": [{\"address\": \"10.0.0.$(grep -c ADD /run/cni/calls)/24\"}]}"
END
    chmod +x counter"#;
/// Process 1 of a container ignores a signal that it does not trap.
const IDLE: &str = "trap 'exit 1' TERM INT; sleep 600 & wait";

/// The address of the service that was last registered.
#[derive(Clone, Default)]
struct Announced(Arc<Mutex<String>>);

#[async_trait]
impl ServiceRegistry for Announced {
    async fn register(&self, workload: Workload) -> Result<(), RegistryError> {
        self.0.lock().unwrap().clone_from(&workload.services[0].address);
        Ok(())
    }

    async fn deregister(&self, _: &str) -> Result<(), RegistryError> {
        Ok(())
    }

    async fn check_results(&self, _: &str, _: Option<&[CheckResult]>) -> Vec<CheckResult> {
        std::future::pending().await
    }
}

fn settings() -> NetworkSettings {
    let mut settings = NetworkSettings::default();
    settings.cni_path = vec!["/run/cni".into()];
    settings.cni_config_dir = "/run/cni".into();
    settings
}

fn node(machine: &Machine, registry: &Announced) -> Runtime {
    let dir = machine.0.path();
    let pause = format!("tar -C image -c . | docker import -c \"CMD {IDLE}\" - pause:local");
    assert!(with_engine(dir, &pause));
    let mut setup = docker_setup(dir);
    setup.config.insert("infra_image".into(), json!("pause:local"));
    let exec = Exec::configured(DriverSetup::new(dir.join("exec"))).unwrap();
    let networks = Networks::new(settings());
    machine
        .builder()
        .driver("docker", Docker::configured(setup).unwrap())
        .driver("exec", exec.supervisor(Supervisor::at(SUPERVISOR)))
        .registry(Provider::Native, Arc::new(registry.clone()))
        .alloc_hook(move || networks.clone())
        .build()
        .unwrap()
}

fn apart(job: JobBuilder) -> JobBuilder {
    job.dynamic_port("http").group(|group| group.networks[0].mode = "cni/own".into())
}

/// The network namespaces that each task has started in, as it has written them down.
fn namespaces(runner: &AllocRunner) -> Vec<String> {
    let data = runner.context().dirs().shared.join("data");
    let noted = |task: &str| std::fs::read_to_string(data.join(task)).unwrap_or_default();
    runner.report().tasks.iter().map(|task| noted(&task.name)).collect()
}

#[tokio::test]
async fn after_a_restart_of_the_engine_all_tasks_and_services_are_in_one_new_network() {
    if !is_isolated_after(PLUGIN) {
        return;
    }
    let (machine, registry) = (Machine::new(), Announced::default());
    let mut engine = Engine::start_beside(machine.0.path()).await;
    let script = format!(
        "busybox readlink /proc/self/ns/net >> $NOMAD_ALLOC_DIR/data/$NOMAD_TASK_NAME; {IDLE}"
    );
    let mut web = Service::default();
    web.name = "web".into();
    web.port = "80".into();
    web.provider = Provider::Native;
    web.address_mode = AddressMode::Alloc;
    // One restart for the container's end, and one in case it meets the engine on its way down.
    let job =
        restarts(apart(service(&script)), 2).group(|group| group.services = vec![web.clone()]);
    let job = job.task(|task| task.restart.delay = Period::from_secs(1));
    let job = and_task(job, "first", "", |task| contain(task, "busybox:local", &script));
    let job = and_task(job, "second", "", |task| contain(task, "busybox:local", &script));
    let runner = node(&machine, &registry).run(job.alloc(ID));
    let are_together = async |starts: usize, address: &str| {
        eventually(|| {
            let (noted, report) = (namespaces(&runner), runner.report());
            assert!(report.tasks.iter().all(|task| task.phase != TaskPhase::Dead), "{report:#?}");
            noted.iter().all(|own| *own == noted[0] && own.lines().count() == starts)
        })
        .await;
        eventually(|| *registry.0.lock().unwrap() == address).await;
    };
    are_together(1, "10.0.0.1").await;
    engine.restart().await;
    are_together(2, "10.0.0.2").await;

    runner.destroy().await.unwrap();
    assert_eq!(std::fs::read_to_string("/run/cni/calls").unwrap(), "ADD\nDEL\nADD\nDEL\n");
    assert!(with_engine(machine.0.path(), "test -z \"$(docker ps -aq)\""));
    engine.stop().await;
}

#[tokio::test]
async fn a_dns_block_changes_only_what_it_names_and_gives_no_resolver_that_is_out_of_reach() {
    // As under systemd-resolved. The second address is one for documentation, and nothing asks it.
    let resolver = "mkdir -p /run/systemd/resolve; cd /run/systemd/resolve
        printf 'nameserver 127.0.0.53\\nsearch node.test\\noptions ndots:3\\n' > stub-resolv.conf
        printf 'nameserver 192.0.2.53\\nsearch node.test\\noptions ndots:3\\n' > resolv.conf
        mount --bind stub-resolv.conf /etc/resolv.conf";
    if !is_isolated_after(&format!("{PLUGIN}\n{resolver}")) {
        return;
    }
    let machine = Machine::new();
    let mut engine = Engine::start_beside(machine.0.path()).await;
    let runtime = node(&machine, &Announced::default());
    let searches = json!({ "Searches": ["a.test"] });
    for (driver, is_apart, dns, wanted) in [
        ("docker", true, &searches, ["192.0.2.53", "a.test"]),
        ("exec", true, &searches, ["192.0.2.53", "a.test"]),
        ("exec", false, &searches, ["127.0.0.53", "a.test"]),
        ("docker", true, &json!({ "Servers": ["127.0.0.1"] }), ["127.0.0.1", "node.test"]),
    ] {
        let dns: Dns = serde_json::from_value(dns.clone()).unwrap();
        let script = "busybox cat /etc/resolv.conf";
        let job = if is_apart { apart(batch(script)) } else { batch(script).dynamic_port("http") };
        let job = job.group(|group| group.networks[0].dns = Some(dns.clone()));
        let job = job.task(|task| match driver {
            "docker" => contain(task, "busybox:local", script),
            _ => task.driver = driver.into(),
        });
        let runner = runtime.run(job.alloc(ID));
        let events = story(&soon(runner.wait()).await);
        let said = output(&runner, Stream::Stdout, usize::MAX).await;
        runner.destroy().await.unwrap();
        let [server, domain] = wanted;
        let wanted = format!("nameserver {server}\nsearch {domain}\noptions ndots:3\n");
        assert_eq!(said, wanted, "{driver} {dns:?}: {events}");
    }
    engine.stop().await;
}

#[test]
fn the_bridge_is_offered_only_with_the_programs_that_it_needs() {
    let plugins = "mkdir /run/cni /run/bin; cd /run/cni; PATH=/run/bin
        for name in bridge firewall host-local loopback portmap; do : > $name; done";
    if !is_isolated_after(plugins) {
        return;
    }
    let add =
        |name: &str| std::os::unix::fs::symlink("/bin/true", Path::new("/run/bin").join(name));
    let mut settings = settings();
    assert_eq!(
        settings.attributes()["network.bridge"],
        "unavailable: the agent's PATH lacks iptables"
    );
    add("iptables").unwrap();
    assert_eq!(settings.attributes()["network.bridge"], "true");
    settings.bridge_subnet_v6 = Some("fd00::/64".into());
    assert_eq!(
        settings.attributes()["network.bridge"],
        "unavailable: the agent's PATH lacks ip6tables"
    );
    assert_eq!(settings.attributes()["network.none"], "true");
}

#[tokio::test]
async fn root_without_its_capabilities_offers_neither_networks_nor_a_sandbox() {
    // As in a container that is not privileged.
    if !is_isolated_after("set -- setpriv --bounding-set -sys_admin,-net_admin \"$@\"") {
        return;
    }
    let attribute = &settings().attributes()["network.none"];
    assert_eq!(attribute, "unavailable: the agent lacks the capability net_admin");
    let exec = Exec::configured(DriverSetup::new("/run/exec")).unwrap();
    let exec = exec.supervisor(Supervisor::at(SUPERVISOR));
    let status = drover_alloc_runner::Driver::fingerprint(&exec).await;
    assert!(!status.healthy && status.description.contains("sys_admin"), "{status:?}");
}
