//! What a container gets of its image and its node, and which images are removed, on a real engine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use drover_alloc_runner::{
    AllocRunner, Artifacts, Docker, HookError, Runtime, Stream, TaskContext, TaskHook,
};
use drover_model::job::{Artifact, Volume, VolumeMount};
use drover_model::testing::{self, JobBuilder};
use drover_model::{AllocId, ClientStatus, HostVolume};
use serde_json::json;

use crate::engine::*;
use crate::machine::*;

fn start(runtime: &Runtime, job: JobBuilder) -> AllocRunner {
    runtime.run(job.alloc(AllocId::from_u128(fastrand::u128(..))))
}

/// What a job that succeeds has printed.
async fn printed(runtime: &Runtime, job: JobBuilder) -> String {
    let runner = start(runtime, job);
    let report = soon(runner.wait()).await;
    let said = [stdout(&runner).await, output(&runner, Stream::Stderr, usize::MAX).await];
    runner.destroy().await.unwrap();
    assert_eq!(report.status, ClientStatus::Complete, "{}{said:?}", story(&report));
    said.concat()
}

#[tokio::test]
async fn a_host_volume_may_be_the_root_or_lie_in_the_engines_own_folder() {
    if skipped_without_root() {
        return;
    }
    let (machine, mut node) = (Machine::new(), testing::node(1));
    let dir = machine.0.path();
    let _engine = Engine::start(dir).await;
    for (name, path) in [("root", PathBuf::from("/")), ("engine", dir.join("data/containers"))] {
        let volume = HostVolume { path: path.display().to_string(), read_only: true };
        node.host_volumes.insert(name.into(), volume);
    }
    let driver = Docker::configured(docker_setup(dir)).unwrap();
    let runtime = Runtime::builder(node, dir.join("allocs")).driver("docker", driver).build();
    let runtime = runtime.unwrap();
    for (name, script) in [("root", "test -d /v/usr"), ("engine", "test -d /v/$HOSTNAME*")] {
        let mut volume = Volume::default();
        let mut mount = VolumeMount::default();
        volume.source = name.into();
        mount.volume = "v".into();
        mount.destination = "/v".into();
        let job = batch("").group(|group| drop(group.volumes.insert("v".into(), volume.clone())));
        let job = job.task(|task| {
            contain(task, "busybox:local", script);
            task.volume_mounts = vec![mount.clone()];
        });
        printed(&runtime, job).await;
    }
}

/// Gives a task a secret, as the node's hooks do.
struct GivesToken;

#[async_trait]
impl TaskHook for GivesToken {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let place = task.place("secrets/token").unwrap();
        place.write("token\n", task.secret_ownership().await).await.map_err(HookError::fatal)
    }
}

#[tokio::test]
async fn a_containers_secrets_and_artifacts_are_for_the_user_that_its_image_has() {
    // The engine must see the mount of `secrets`.
    if !is_isolated_after("") {
        return;
    }
    let (machine, site) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let dir = machine.0.path();
    let mut engine = Engine::start_beside(dir).await;
    // Every node has a `daemon` too, with other ids.
    let image = "mkdir image/etc && printf 'daemon:x:70:71::/:\\nown:x:72:73::/:\\n' > image/etc/passwd &&
        echo staff:x:74: > image/etc/group && tar -C image -c . | docker import -c 'USER own' - users:1";
    assert!(with_engine(dir, image));
    let mut artifact = Artifact::default();
    artifact.source = format!("http://{}/file", site.local_addr().unwrap());
    artifact.destination = "local".into();
    artifact.chown = true;
    std::thread::spawn(move || {
        for mut socket in site.incoming().flatten() {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            let _may_be_gone = socket.write_all(b"HTTP/1.0 200 OK\r\n\r\ncontent");
        }
    });
    let builder =
        machine.builder().driver("docker", Docker::configured(docker_setup(dir)).unwrap());
    let runtime = builder.task_hook(|| GivesToken).task_hook(Artifacts::default).build().unwrap();
    let job = |user: &str| {
        batch("").task(|task| {
            contain(
                task,
                "users:1",
                "busybox cat /secrets/token; busybox stat -c %u:%g /local/file",
            );
            task.user = user.into();
            task.artifacts = vec![artifact.clone()];
        })
    };
    for (user, owner) in [
        ("daemon", "70:71"),
        ("own:staff", "72:74"),
        ("70", "70:71"),
        ("80", "80:0"),
        ("80:81", "80:81"),
        ("", "72:73"),
    ] {
        assert_eq!(printed(&runtime, job(user)).await, format!("token\n{owner}\n"), "{user}");
    }
    let unknown = start(&runtime, job("bin"));
    let events = story(&soon(unknown.wait()).await);
    unknown.destroy().await.unwrap();
    assert!(events.contains("image users:1 has no user \"bin\""), "{events}");
    assert!(with_engine(dir, "test -z \"$(docker ps -aq)\""));
    engine.stop().await;
}

#[tokio::test]
async fn a_container_has_raw_sockets_only_where_the_operator_allows_them() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let _engine = Engine::start(machine.0.path()).await;
    for (allowed, wanted) in [(None, "a80405fb"), (Some(json!(["all"])), "a80425fb")] {
        let mut setup = docker_setup(machine.0.path());
        setup.config.extend(allowed.map(|allowed| ("allow_caps".into(), allowed)));
        let builder = machine.builder().driver("docker", Docker::configured(setup).unwrap());
        let script = "busybox grep CapBnd /proc/self/status";
        let job = batch("").task(|task| contain(task, "busybox:local", script));
        let said = printed(&builder.build().unwrap(), job).await;
        assert!(said.trim_end().ends_with(wanted), "{said}");
    }
}

/// Copies the archive that a task loads from this folder. It stands in for a registry.
struct Brings(PathBuf);

#[async_trait]
impl TaskHook for Brings {
    async fn prestart(&mut self, task: &TaskContext) -> Result<(), HookError> {
        let name = task.task().config["load"].as_str().unwrap().to_owned();
        std::fs::copy(self.0.join(&name), task.dirs().local.join(&name)).unwrap();
        Ok(())
    }
}

fn collecting(machine: &Machine, delay: &str) -> Runtime {
    let (mut setup, dir) = (docker_setup(machine.0.path()), machine.0.path().to_owned());
    setup.config.insert("gc".into(), json!({ "image_delay": delay }));
    let builder = machine.builder().driver("docker", Docker::configured(setup).unwrap());
    builder.task_hook(move || Brings(dir.clone())).build().unwrap()
}

fn loading(archive: &str, image: &str, script: &str) -> JobBuilder {
    batch("").task(|task| {
        contain(task, image, script);
        task.config.insert("load".into(), archive.into());
        task.kill_signal = "SIGKILL".into();
    })
}

/// Whether the engine has the image that was saved as `archive`, under any name or none.
fn has(dir: &Path, archive: &str) -> bool {
    with_engine(dir, &format!("docker image inspect $(cat {archive}.id)"))
}

#[tokio::test]
async fn every_image_that_the_node_fetched_goes_once_unused_even_after_a_restart_and_no_other() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let dir = machine.0.path();
    let _engine = Engine::start(dir).await;
    let images = "save() { tar -C image -c . | docker import -c \"LABEL file=$1\" - $2 > $1.id; docker save -o $1 $2; }
        set -e; save first app; docker rmi app; save second app; docker rmi app; save busy busy:1
        save adopted adopted:1; save known known:1; docker tag known:1 theirs:1
        docker rmi busy:1 adopted:1 known:1";
    assert!(with_engine(dir, images));

    let patient = collecting(&machine, "1h");
    for (archive, image) in
        [("first", "app"), ("second", "app"), ("adopted", "adopted:1"), ("known", "known:1")]
    {
        printed(&patient, loading(archive, image, "true")).await;
    }
    assert!(has(dir, "first") && with_engine(dir, "docker tag adopted:1 theirs:2"));
    drop(patient);

    let hasty = collecting(&machine, "1ms");
    let busy = start(&hasty, loading("busy", "busy:1", "sleep 600"));
    running(&busy, 0).await;
    hasty.fingerprint().await;
    eventually(|| !has(dir, "first") && !has(dir, "second")).await;
    eventually(|| !with_engine(dir, "docker image inspect adopted:1")).await;
    assert!(with_engine(dir, "docker image inspect busy:1"));
    busy.destroy().await.unwrap();
    eventually(|| !has(dir, "busy")).await;
    assert!(with_engine(dir, "docker image inspect theirs:1 theirs:2 busybox:local"));
}
