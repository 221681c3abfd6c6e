//! The device files that `exec` tasks and containers can open.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use async_trait::async_trait;
use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{
    DeclaredDevices, DeclaredGroup, DeviceAccess, DeviceFile, DeviceMount, DeviceProvider,
    DeviceReservation, Docker, DriverSetup, Exec, Inventory, ProviderError, Runtime,
};
use drover_model::AssignedDevice;
use drover_model::testing::JobBuilder;
use rustix::fs::{CWD, FileType, makedev, mknodat};
use serde_json::json;
use tempfile::TempDir;

use crate::devices::{gpus, holding, outcome};
use crate::engine::*;
use crate::machine::*;

/// Prints `open` if the kernel got as far as looking for a driver, which these numbers lack.
const TRY: &str = r#"try() { case "$( (eval ": $1") 2>&1)" in
    *"No such device"*) echo open;; *"not permitted"*) echo denied;; *) echo absent;; esac; }"#;

/// The devices `a`, `b` and `ctl`, with numbers that are kept for experiments.
fn device_files() -> TempDir {
    let folder = tempfile::tempdir_in("/dev").unwrap();
    for (minor, name) in (1..).zip(["a", "b", "ctl"]) {
        let path = folder.path().join(name);
        mknodat(CWD, &path, FileType::CharacterDevice, 0.into(), makedev(60, minor)).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o666)).unwrap();
    }
    folder
}

fn declared(folder: &Path) -> DeclaredDevices {
    let mut group = DeclaredGroup::from(gpus(&["a", "b"]));
    group.env = Some("CARDS".into());
    group.files = ["a", "b"].map(|id| (id.into(), vec![folder.join(id)])).into();
    group.common_files = vec![folder.join("ctl")];
    DeclaredDevices::new(vec![group]).unwrap()
}

/// Gives the device `a` to read, through a link and under another name, with a library.
struct Renaming {
    link: PathBuf,
    library: PathBuf,
}

impl Renaming {
    fn new(devices: &Path, dir: &Path) -> Self {
        let (link, library) = (dir.join("link"), dir.join("library"));
        symlink(devices.join("a"), &link).unwrap();
        fs::create_dir(&library).unwrap();
        fs::set_permissions(&library, PermissionsExt::from_mode(0o777)).unwrap();
        fs::write(library.join("version"), "535\n").unwrap();
        Self { link, library }
    }
}

#[async_trait]
impl DeviceProvider for Renaming {
    async fn watch(&self, inventory: Inventory) -> Result<(), ProviderError> {
        let mut group = gpus(&["renamed"]);
        group.model = "other".into();
        inventory.report(vec![group]);
        Ok(())
    }

    async fn reserve(&self, _: &AssignedDevice) -> Result<DeviceReservation, ProviderError> {
        let (host_path, access) = (self.link.clone(), DeviceAccess::READ);
        let files = vec![DeviceFile { host_path, task_path: "/dev/card".into(), access }];
        let host_path = self.library.clone();
        let mounts =
            vec![DeviceMount { host_path, task_path: "/opt/card".into(), read_only: true }];
        Ok(DeviceReservation { files, mounts, ..DeviceReservation::default() })
    }
}

fn node(machine: &Machine, devices: &Path) -> drover_alloc_runner::RuntimeBuilder {
    let renaming = Renaming::new(devices, machine.0.path());
    machine.builder().device_provider("own", declared(devices)).device_provider("more", renaming)
}

async fn only_its_own_open(runtime: &Runtime, devices: &Path, job: impl Fn(&str) -> JobBuilder) {
    let run = async |script: &str, blocks: &[(&[&str], f64)]| {
        outcome(runtime, holding(job(&format!("{TRY}\n{script}")), blocks)).await.unwrap()
    };
    let each =
        format!("for f in a b ctl; do try \"< {}/$f\"; done; echo =$CARDS", devices.display());
    assert_eq!(run(&each, &[]).await, "absent\nabsent\nabsent\n=\n");
    assert_eq!(run(&each, &[(&["b"], 0.5)]).await, "absent\nopen\nopen\n=b\n");
    assert_eq!(run(&each, &[(&["a"], 1.0), (&["b"], 1.0)]).await, "open\nopen\nopen\n=a,b\n");

    let script = "try '< /dev/card'; try '> /dev/card'; read v < /opt/card/version; echo $v
        (: > /opt/card/new) 2> /dev/null || echo read-only";
    assert_eq!(run(script, &[(&["renamed"], 1.0)]).await, "open\ndenied\n535\nread-only\n");
}

#[tokio::test]
async fn an_exec_task_opens_only_its_own_devices() {
    if skipped_without_root() {
        return;
    }
    let (machine, devices) = (Machine::new(), device_files());
    let driver = Exec::configured(DriverSetup::new(machine.0.path().join("exec"))).unwrap();
    let runtime = node(&machine, devices.path());
    let runtime = runtime.driver("exec", driver.supervisor(Supervisor::at(SUPERVISOR)));
    let job = |script: &str| batch(script).task(|task| task.driver = "exec".into());
    only_its_own_open(&runtime.build().unwrap(), devices.path(), job).await;
}

/// A machine with both versions of cgroups runs that test again without version 1's controller.
#[test]
fn so_it_does_in_a_cgroup_of_version_2() {
    if skipped_without_root() {
        return;
    }
    if !Path::new("/sys/fs/cgroup/unified").exists() {
        return eprintln!(
            "skipped with one version of cgroups: so_it_does_in_a_cgroup_of_version_2"
        );
    }
    let script = "umount -l /sys/fs/cgroup/devices
        exec $0 --exact device_files::an_exec_task_opens_only_its_own_devices";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(std::env::current_exe().unwrap());
    let said = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[tokio::test]
async fn a_container_opens_only_its_own_devices_though_volumes_are_off() {
    if skipped_without_root() {
        return;
    }
    let (machine, devices) = (Machine::new(), device_files());
    let _engine = Engine::start(machine.0.path()).await;
    let driver = Docker::configured(docker_setup(machine.0.path())).unwrap();
    let runtime = node(&machine, devices.path()).driver("docker", driver).build().unwrap();
    let job = |script: &str| batch("").task(|task| contain(task, "busybox:local", script));
    only_its_own_open(&runtime, devices.path(), job).await;

    let script = format!("{TRY}\nbusybox mknod /dev/made c 60 1; try '< /dev/made'");
    let said = outcome(&runtime, holding(job(&script), &[(&["b"], 1.0)])).await;
    assert_eq!(said.unwrap(), "denied\n");
    let other = json!([{ "host_path": devices.path().join("a") }]);
    let greedy = job("true").task(|task| drop(task.config.insert("devices".into(), other.clone())));
    let events = outcome(&runtime, holding(greedy, &[(&["b"], 1.0)])).await.unwrap_err();
    assert!(events.contains("volumes.enabled"), "{events}");
}
