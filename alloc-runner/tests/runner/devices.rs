//! Device providers, and the variables, events and statistics that tasks get from them.

use std::sync::{Arc, Mutex, mpsc};

use async_trait::async_trait;
use drover_alloc_runner::{
    DeclaredDevices, DeclaredGroup, DeviceFile, DeviceProvider, DeviceReservation, FileStore,
    Inventory, ProviderError, Runtime, Stream,
};
use drover_model::testing::JobBuilder;
use drover_model::{
    AllocId, Allocation, AssignedDevice, ClientStatus, DeviceAttribute, DeviceGroup,
    DeviceGroupStats, DeviceStats, Period, Share, StatValue, Statistic,
};
use serde_json::json;
use tokio::sync::watch;

use crate::machine::*;

pub(crate) fn gpus(ids: &[&str]) -> DeviceGroup {
    DeviceGroup::new("acme", "gpu", "big", ids)
}

/// An allocation whose task has one `device` block for each of `blocks`.
pub(crate) fn holding(job: JobBuilder, blocks: &[(&[&str], f64)]) -> Allocation {
    let block = |&(ids, share): &(&[&str], f64)| AssignedDevice {
        task: "main".into(),
        vendor: "acme".into(),
        kind: "gpu".into(),
        model: "big".into(),
        ids: ids.iter().map(|&id| id.into()).collect(),
        share: Share::of(share),
    };
    let mut alloc = job.alloc(AllocId::from_u128(fastrand::u128(..)));
    alloc.devices = blocks.iter().map(block).collect();
    alloc
}

/// What a task that succeeds has printed, or else its events.
pub(crate) async fn outcome(runtime: &Runtime, alloc: Allocation) -> Result<String, String> {
    let runner = runtime.run(alloc);
    let report = soon(runner.wait()).await;
    let outcome = match report.status {
        ClientStatus::Complete => Ok(stdout(&runner).await),
        _ => Err(story(&report)),
    };
    runner.destroy().await.unwrap();
    outcome
}

/// Reports what the test sets. A device behaves as its id says.
struct Cards {
    found: watch::Sender<Result<Vec<DeviceGroup>, String>>,
    reserved: Mutex<Vec<String>>,
    /// The device `blocks` holds its thread until the sender is dropped.
    gate: (Mutex<Option<mpsc::Sender<()>>>, Mutex<mpsc::Receiver<()>>),
}

impl Cards {
    fn new(ids: &[&str]) -> Arc<Self> {
        let (open, gate) = mpsc::channel();
        let found = watch::Sender::new(Ok(vec![gpus(ids)]));
        Arc::new(Self { found, reserved: Mutex::default(), gate: (Some(open).into(), gate.into()) })
    }

    fn node(self: &Arc<Self>, machine: &Machine) -> Runtime {
        machine.builder().device_provider("cards", Arc::clone(self)).build().unwrap()
    }

    fn set(&self, found: Result<Vec<DeviceGroup>, &str>) {
        self.found.send_modify(|held| *held = found.map_err(str::to_owned));
    }
}

#[async_trait]
impl DeviceProvider for Cards {
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
        let mut found = self.found.subscribe();
        loop {
            let now = found.borrow_and_update().clone();
            assert_ne!(now, Err("panic".into()), "a bug");
            inventory.report(now?);
            found.changed().await?;
        }
    }

    async fn reserve(&self, devices: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
        let ids = devices.ids.join(",");
        self.reserved.lock().unwrap().push(ids.clone());
        let mut answer = DeviceReservation::default();
        match ids.as_str() {
            "fails" => return Err("the card is on fire".into()),
            "panics" => panic!("a bug"),
            "hangs" => std::future::pending().await,
            "blocks" => drop(self.gate.1.lock().unwrap().recv()),
            "relative" => answer.files.push(DeviceFile::new("dev/null")),
            "missing" => answer.files.push(DeviceFile::new("/dev/no-such-card")),
            _ => {}
        }
        answer.env.insert("CARDS".into(), ids);
        Ok(answer)
    }

    async fn stats(&self) -> Result<Vec<DeviceGroupStats>, ProviderError> {
        let groups = self.found.borrow().clone()?;
        let heat = DeviceStats::new(Statistic::new(StatValue::Int(61, None)));
        Ok(groups.iter().map(|group| DeviceGroupStats::of(group, |_| Some(heat.clone()))).collect())
    }

    fn id_variables(&self) -> Vec<String> {
        vec!["CARDS".into()]
    }
}

fn declared(ids: &[&str]) -> DeclaredDevices {
    let mut group = DeclaredGroup::from(gpus(ids));
    group.env = Some("CARDS".into());
    DeclaredDevices::new(vec![group]).unwrap()
}

#[tokio::test]
async fn a_task_is_told_its_ids_its_shares_and_its_counts() {
    let machine = Machine::new();
    let runtime = machine.builder().device_provider("own", declared(&["a", "b", "c", "d"]));
    let job = batch(
        "echo $CARDS $DROVER_DEVICE_IDS_GPU $DROVER_DEVICE_SHARE_GPU $DROVER_CUSTOM_CAD_SEAT $COPY",
    )
    .env("COPY", "${CARDS}")
    .task(|task| task.resources.custom = [("cad-seat".into(), 2)].into());
    let alloc = holding(job, &[(&["c", "a"], 1.0), (&["b"], 0.25), (&["b"], 0.5)]);
    let said = outcome(&runtime.build().unwrap(), alloc).await.unwrap();
    assert_eq!(said, "c,a,b c,a,b 1,1,0.75 2 c,a,b\n");
}

#[tokio::test]
async fn neither_the_agents_variables_nor_the_job_widen_what_a_task_is_given() {
    let machine = Machine::new();
    let inherited = [("CARDS".into(), "a,b".into()), ("PATH".into(), "/usr/bin:/bin".into())];
    let runtime = machine.builder().host_env(inherited.into());
    let runtime = runtime.device_provider("own", declared(&["a", "b"])).build().unwrap();
    let plain = batch("env | grep ^CARDS");
    let setting = plain.clone().env("CARDS", "a,b");
    let unsetting =
        plain.clone().task(|task| drop(task.config.insert("denied_envvars".into(), json!(["C*"]))));
    for job in [plain, setting.clone(), unsetting] {
        assert_eq!(outcome(&runtime, holding(job.clone(), &[])).await.unwrap(), "CARDS=\n");
        assert_eq!(outcome(&runtime, holding(job, &[(&["b"], 1.0)])).await.unwrap(), "CARDS=b\n");
    }
    let events = story(&soon(runtime.run(holding(setting, &[(&["b"], 1.0)])).wait()).await);
    assert!(events.contains("CARDS is \"b\": the node sets it"), "{events}");
}

#[tokio::test]
async fn a_reservation_is_made_once_and_outlasts_restarts_and_updates() {
    let (machine, cards) = (Machine::new(), Cards::new(&["a", "b", "c"]));
    let node = || {
        let store = FileStore::open(machine.0.path().join("records")).unwrap();
        machine.builder().store(store).device_provider("cards", Arc::clone(&cards)).build().unwrap()
    };
    let alloc = holding(service("echo $CARDS; exec sleep 60"), &[(&["c"], 1.0), (&["a"], 1.0)]);
    let runner = node().run(alloc.clone());
    output(&runner, Stream::Stdout, 1).await;
    running(&runner, 0).await;
    runner.update(alloc);
    runner.restart(None).unwrap();
    output(&runner, Stream::Stdout, 2).await;
    running(&runner, 1).await;
    runner.detach().await;
    drop(runner);

    let runner = node().restore().await.unwrap().runners.pop().unwrap();
    running(&runner, 1).await;
    runner.restart(None).unwrap();
    let said = output(&runner, Stream::Stdout, 3).await;
    runner.destroy().await.unwrap();
    assert_eq!(said, "c,a\n".repeat(3));
    assert_eq!(*cards.reserved.lock().unwrap(), ["c", "a"]);
}

#[tokio::test]
async fn a_task_hears_that_its_device_is_gone_and_does_not_start_again() {
    let (machine, cards) = (Machine::new(), Cards::new(&["a", "b"]));
    let runtime = cards.node(&machine);
    let runner = runtime.run(holding(restarts(service("exec sleep 60"), 5), &[(&["a"], 1.0)]));
    running(&runner, 0).await;
    let mut left = gpus(&["b"]);
    left.instances[0].healthy = false;
    left.instances[0].health_description = "too hot".into();
    cards.set(Ok(vec![left]));
    let gone = "the device acme/gpu \"a\" is gone from this node";
    let report = soon(runner.wait_for(|report| story(report).contains(gone))).await;
    assert_eq!(report.status, ClientStatus::Running);

    runner.restart(None).unwrap();
    let report = soon(runner.wait()).await;
    assert_eq!(report.status, ClientStatus::Failed);
    assert_eq!(story(&report).matches(gone).count(), 2, "{}", story(&report));
    let events = outcome(&runtime, holding(batch("true"), &[(&["b"], 1.0)])).await.unwrap_err();
    assert!(events.contains("\"b\" is unhealthy: too hot"), "{events}");
}

#[tokio::test]
async fn a_reservation_that_goes_wrong_fails_only_its_task_and_says_why() {
    let cases = [
        ("fails", "provider \"cards\" cannot reserve acme/gpu/big fails: the card is on fire"),
        ("panics", "it has panicked: a bug"),
        ("hangs", "it has not answered within 2s"),
        ("relative", "\"dev/null\" must be an absolute path"),
        ("missing", "cannot find /dev/no-such-card"),
    ];
    let ids = [&cases.map(|(id, _)| id)[..], &["sound"]].concat();
    let (machine, cards) = (Machine::new(), Cards::new(&ids));
    let runtime = machine.builder().device_timeout(Period::from_secs(2));
    let runtime = runtime.device_provider("cards", cards).build().unwrap();
    for (id, cause) in cases {
        let events = outcome(&runtime, holding(batch("true"), &[(&[id], 1.0)])).await.unwrap_err();
        assert!(events.contains(cause), "{events}");
    }
    let sound = holding(batch("echo $CARDS"), &[(&["sound"], 1.0)]);
    assert_eq!(outcome(&runtime, sound).await.unwrap(), "sound\n");
}

/// The test's runtime has one thread, so the provider would stop all of it.
#[tokio::test]
async fn a_provider_that_blocks_its_thread_holds_up_no_other_task() {
    let (machine, cards) = (Machine::new(), Cards::new(&["blocks"]));
    let other = DeclaredGroup::from(DeviceGroup::new("acme", "gpu", "small", ["s"]));
    let runtime = machine.builder().device_provider("cards", Arc::clone(&cards));
    let runtime = runtime.device_provider("own", DeclaredDevices::new(vec![other]).unwrap());
    let runtime = runtime.build().unwrap();
    let stuck = runtime.run(holding(batch("true"), &[(&["blocks"], 1.0)]));
    eventually(|| !cards.reserved.lock().unwrap().is_empty()).await;

    assert!(outcome(&runtime, holding(batch("true"), &[(&["s"], 1.0)])).await.is_ok());
    let stats = runtime.device_stats().await;
    let cause = "no statistics from provider \"cards\": it has not answered within 2s";
    assert_eq!(stats[0].instances["blocks"].summary.value, StatValue::Text(cause.into()));
    assert_eq!(stats[1].instances["s"].summary.value, StatValue::Text("healthy".into()));

    cards.gate.0.lock().unwrap().take();
    assert_eq!(soon(stuck.wait()).await.status, ClientStatus::Complete);
}

#[tokio::test]
async fn a_failing_provider_or_a_bad_inventory_makes_its_devices_unhealthy_until_it_recovers() {
    let (machine, cards) = (Machine::new(), Cards::new(&["a"]));
    let runtime = cards.node(&machine);
    soon(runtime.devices_reported()).await;
    let with = |value| {
        Ok(vec![DeviceGroup { attributes: [("odd".into(), value)].into(), ..gpus(&["a"]) }])
    };
    for (found, cause) in [
        (Err("the bus is down"), "the bus is down"),
        (Err("panic"), "it has panicked"),
        (Ok(vec![gpus(&["x", "x"])]), "\"x\", which is used twice"),
        (with(DeviceAttribute::Float(f64::NAN, String::new())), "not a finite number"),
        (with(DeviceAttribute::Text("x".repeat(1 << 20))), "the limit is 524288"),
    ] {
        let changed = runtime.devices_changed();
        cards.set(found);
        soon(changed).await;
        let now = runtime.devices();
        let [device] = &now.groups[0].instances[..] else { panic!("{now:?}") };
        assert!(device.id == "a" && !device.healthy && device.health_description.contains(cause));
        assert!(now.problems["cards"].contains(cause), "{now:?}");

        // It waits for its provider, and is not failed for that one's trouble.
        let waiting = runtime.run(holding(batch("true"), &[(&["a"], 1.0)]));
        soon(waiting.wait_for(|report| report.tasks[0].events.len() > 1)).await;
        cards.set(Ok(vec![gpus(&["a"])]));
        assert_eq!(soon(waiting.wait()).await.status, ClientStatus::Complete);
        assert_eq!(
            (runtime.devices().groups, runtime.devices().problems.len()),
            (vec![gpus(&["a"])], 0)
        );
    }
}

#[tokio::test]
async fn of_two_providers_with_the_same_devices_the_first_keeps_them() {
    let machine = Machine::new();
    let both = |second| {
        let first = machine.builder().device_provider("first", declared(&["a"]));
        first.device_provider(second, declared(&["b"])).build()
    };
    let runtime = both("second").unwrap();
    soon(runtime.devices_reported()).await;
    assert_eq!(runtime.devices().groups, [gpus(&["a"])]);
    assert!(runtime.devices().problems["second"].contains("declared twice"));
    assert!(both("first").unwrap_err().to_string().contains("another has the same name"));
}

#[tokio::test]
async fn the_node_measures_all_devices_and_a_task_only_its_own() {
    let machine = Machine::new();
    let runtime = Cards::new(&["a", "b"]).node(&machine);
    let runner = runtime.run(holding(service("exec sleep 60"), &[(&["b"], 0.5)]));
    running(&runner, 0).await;
    let own = runner.context().task("main").device_stats().await;
    runner.destroy().await.unwrap();
    assert_eq!(Vec::from_iter(own[0].instances.keys()), ["b"]);
    assert_eq!(own[0].instances["b"].summary.value, StatValue::Int(61, None));
    assert_eq!(Vec::from_iter(runtime.device_stats().await[0].instances.keys()), ["a", "b"]);
}
