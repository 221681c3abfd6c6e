//! A real Docker engine of a test's own.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use drover_alloc_runner::DriverSetup;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::machine::eventually;

pub(crate) struct Engine {
    process: Child,
    dir: PathBuf,
    cgroup: String,
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _may_have_ended = (self.process.kill(), self.process.wait());
        let own = format!("*/{}*", self.cgroup);
        let _may_be_busy = Command::new("find")
            .args(["/sys/fs/cgroup", "-depth", "-type", "d", "-path", &own, "-delete"])
            .status();
    }
}

impl Engine {
    /// One with a network, a `/run` and a process table of its own, all of which end with it. It
    /// has the image `busybox:local`, whose files stay in the folder `image`.
    pub(crate) async fn start(dir: &Path) -> Self {
        let apart = "unshare --net --pid --mount-proc --fork --kill-child \
                     sh -c 'mount -t tmpfs none /run && \"$@\"; exit' apart";
        Self::through(apart, dir).await
    }

    /// The same in the namespaces of a test that is isolated itself, and so sees the engine's mounts.
    pub(crate) async fn start_beside(dir: &Path) -> Self {
        Self::through("", dir).await
    }

    async fn through(wrapper: &str, dir: &Path) -> Self {
        std::fs::set_permissions(dir, PermissionsExt::from_mode(0o755)).unwrap();
        let cgroup = format!("drover-test-{}", fastrand::u64(..));
        let engine = Self { process: spawn(wrapper, dir, &cgroup), dir: dir.into(), cgroup };
        let image = "mkdir -p image/bin && cp $(command -v busybox) image/bin &&
            for name in sh sleep id; do ln -sf busybox image/bin/$name; done &&
            tar -C image -c . | docker import - busybox:local";
        eventually(|| with_engine(dir, image)).await;
        engine
    }

    /// Stops one that was started beside the test, and with it all its containers.
    pub(crate) async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        eventually(|| self.process.try_wait().unwrap().is_some()).await;
    }

    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        self.process = spawn("", &self.dir, &self.cgroup);
    }
}

fn spawn(wrapper: &str, dir: &Path, cgroup: &str) -> Child {
    let script = format!(
        "echo {{}} > daemon.json && exec {wrapper} dockerd --config-file daemon.json -H {} \
         --data-root $PWD/data --bridge none --iptables=false --cgroup-parent /{cgroup} \
         --exec-opt native.cgroupdriver=cgroupfs",
        endpoint(dir)
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script]).current_dir(dir).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().unwrap()
}

pub(crate) fn endpoint(dir: &Path) -> String {
    format!("unix://{}/docker.sock", dir.display())
}

/// Whether `script` succeeds.
pub(crate) fn with_engine(dir: &Path, script: &str) -> bool {
    let mut command = Command::new("sh");
    command.args(["-c", script]).env("DOCKER_HOST", endpoint(dir)).current_dir(dir);
    command.output().unwrap().status.success()
}

pub(crate) fn docker_setup(dir: &Path) -> DriverSetup {
    let mut setup = DriverSetup::new(dir.join("docker"));
    let settings = json!({ "endpoint": endpoint(dir), "gc": { "image": false } });
    setup.config = serde_json::from_value(settings).unwrap();
    setup
}

/// Makes `task` a container that runs `script`.
pub(crate) fn contain(task: &mut drover_model::job::Task, image: &str, script: &str) {
    let config = json!({ "image": image, "command": "/bin/sh", "args": ["-c", script] });
    task.driver = "docker".into();
    task.config = serde_json::from_value(config).unwrap();
}
