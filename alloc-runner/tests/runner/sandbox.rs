//! What an `exec` task may not do, and the settings that let it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{
    AllocRunner, Driver, DriverError, DriverSetup, Exec, ExecOutput, Runtime, Stream,
};
use drover_model::job::{Volume, VolumeMount};
use drover_model::testing::{self, JobBuilder};
use drover_model::{AllocId, HostVolume};
use rustix::fs::{CWD, FileType, makedev, mknodat};
use serde_json::{Value, json};

use crate::machine::*;

fn driver(dir: &Path, settings: Value) -> Result<Exec, DriverError> {
    let mut setup = DriverSetup::new(dir.join("exec"));
    setup.config = serde_json::from_value(settings).unwrap();
    setup.agent_dirs = vec![dir.join("state")];
    Ok(Exec::configured(setup)?.supervisor(Supervisor::at(SUPERVISOR)))
}

/// A node with the plugin's `settings`, whose folder `volume` is a host volume.
fn node(machine: &Machine, settings: Value) -> Runtime {
    let (dir, mut node) = (machine.0.path(), testing::node(1));
    fs::create_dir_all(dir.join("volume")).unwrap();
    let volume =
        HostVolume { path: dir.join("volume").display().to_string(), ..HostVolume::default() };
    node.host_volumes.insert("volume".into(), volume);
    let builder = Runtime::builder(node, dir.join("allocs"));
    builder.driver("exec", driver(dir, settings).unwrap()).build().unwrap()
}

fn sandboxed(script: &str, config: Value) -> JobBuilder {
    batch(script).task(|task| {
        task.driver = "exec".into();
        task.config.extend(config.as_object().unwrap().clone());
    })
}

/// What the task printed, or else why it failed.
async fn outcome(settings: Value, job: JobBuilder) -> Result<String, String> {
    let machine = Machine::new();
    crate::devices::outcome(&node(&machine, settings), job.alloc(ID)).await
}

/// A running task, and the id that its process has on the node.
async fn idle(runtime: &Runtime, id: AllocId, config: Value) -> (AllocRunner, i32) {
    let mark = format!("mark-{}", fastrand::u64(..));
    let job = sandboxed("echo up; exec sleep 600", config).env("MARK", &mark);
    let runner = runtime.run(job.task(|task| task.kill_signal = "SIGKILL".into()).alloc(id));
    assert_eq!(output(&runner, Stream::Stdout, 1).await, "up\n", "{}", story(&runner.report()));
    running(&runner, 0).await;
    (runner, sleeping_with(&mark).await)
}

async fn visit(runner: &AllocRunner, script: &str) -> String {
    let (task, args) = (runner.context().task("main"), ["-c".into(), script.into()]);
    task.run_script("/bin/sh", &args, Duration::from_secs(60)).await.unwrap().1
}

/// A script that makes a system call, and prints `ok` or the name of its error.
fn calling(number: i64, arguments: &str) -> String {
    format!(
        r#"perl -e 'my $p = $$; my $r = syscall({number}, {arguments}); exit if $$ != $p;
           print $r < 0 ? grep($!{{$_}}, keys %!) : "ok", "\n"'"#
    )
}

#[tokio::test]
async fn the_filter_denies_new_namespaces_and_the_riskier_calls() {
    if skipped_without_root() {
        return;
    }
    let new_user = libc::CLONE_NEWUSER;
    for (script, expected) in [
        (calling(libc::SYS_unshare, &new_user.to_string()), "EPERM"),
        (calling(libc::SYS_clone, &format!("{}, 0, 0, 0, 0", new_user | libc::SIGCHLD)), "EPERM"),
        (calling(libc::SYS_clone, &format!("{}, 0, 0, 0, 0", libc::SIGCHLD)), "ok"),
        (calling(libc::SYS_clone3, "0, 0"), "ENOSYS"),
        (calling(libc::SYS_keyctl, "-1"), "EPERM"),
        (calling(libc::SYS_io_uring_setup, "0, 0"), "EPERM"),
        (calling(libc::SYS_socket, &format!("{}, 5, 0", libc::AF_ALG)), "EPERM"),
        (calling(libc::SYS_socket, &format!("{}, 1, 0", libc::AF_UNIX)), "ok"),
        (calling(libc::SYS_personality, &libc::ADDR_NO_RANDOMIZE.to_string()), "EPERM"),
        (calling(libc::SYS_personality, "0xffffffff"), "ok"),
        // `open_tree_attr`, which is newer than the lists.
        (calling(467, "-1, 0, 0, 0, 0"), "ENOSYS"),
    ] {
        let said = outcome(json!({}), sandboxed(&script, json!({}))).await.unwrap();
        assert_eq!(said.trim(), expected, "{script}");
    }
}

#[tokio::test]
async fn the_operator_can_lift_the_filter_or_allow_a_capability_that_opens_it() {
    if skipped_without_root() {
        return;
    }
    let unfiltered = sandboxed(&calling(libc::SYS_clone3, "0, 0"), json!({}));
    assert_eq!(outcome(json!({ "disable_seccomp": true }), unfiltered).await.unwrap(), "EINVAL\n");
    let unsharing = calling(libc::SYS_unshare, &libc::CLONE_NEWIPC.to_string());
    let capable = sandboxed(&unsharing, json!({ "cap_add": ["sys_admin"] }));
    assert_eq!(outcome(json!({ "allow_caps": ["sys_admin"] }), capable).await.unwrap(), "ok\n");
}

#[tokio::test]
async fn a_capability_and_the_nodes_namespaces_need_the_operators_permission() {
    if skipped_without_root() {
        return;
    }
    let namespace = |kind: &str| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
    let script = "readlink /proc/self/ns/pid /proc/self/ns/ipc /proc/self/ns/uts; grep CapBnd /proc/self/status";
    let usual = outcome(json!({}), sandboxed(script, json!({}))).await.unwrap();
    assert!(usual.ends_with("0000000000000400\n"), "{usual}");
    for kind in ["pid", "ipc", "uts"] {
        assert!(!usual.contains(namespace(kind).to_str().unwrap()), "{usual}");
    }

    let [pids, ipc] = ["pid", "ipc"].map(|kind| namespace(kind).display().to_string());
    for (key, value, setting, permission, sign) in [
        ("pid_mode", json!("host"), "allowed_modes", json!({ "pid": ["host"] }), pids.as_str()),
        ("ipc_mode", json!("host"), "allowed_modes", json!({ "ipc": ["host"] }), ipc.as_str()),
        ("cap_add", json!(["chown"]), "allow_caps", json!(["chown"]), "0000000000000001"),
    ] {
        let job = sandboxed(script, json!({ key: value }));
        let refusal = outcome(json!({}), job.clone()).await.unwrap_err();
        assert!(refusal.contains(key) && refusal.contains(setting), "{refusal}");
        let said = outcome(json!({ setting: permission }), job).await.unwrap();
        assert!(said.contains(sign), "{said}");
    }
    let job = sandboxed(script, json!({ "pid_mode": "host" }));
    assert!(outcome(json!({ "default_pid_mode": "host" }), job).await.unwrap().contains(&pids));
}

#[tokio::test]
async fn no_mount_allows_set_user_id_files_and_only_the_devices_allow_devices() {
    if skipped_without_root() {
        return;
    }
    let mut volume = Volume::default();
    let mut mount = VolumeMount::default();
    volume.source = "volume".into();
    mount.volume = "own".into();
    mount.destination = "/volume".into();
    let job = sandboxed("cat /proc/self/mounts", json!({}))
        .group(|group| drop(group.volumes.insert("own".into(), volume.clone())))
        .task(|task| task.volume_mounts.push(mount.clone()));
    let mounts = outcome(json!({}), job).await.unwrap();
    assert!(["/volume", "/alloc", "/secrets"].iter().all(|at| mounts.contains(&format!(" {at} "))));
    assert!(mounts.contains(" /proc/sys proc ro,"), "{mounts}");
    let devices = ["null", "zero", "full", "random", "urandom", "tty", "pts"];
    for line in mounts.lines() {
        let target = line.split(' ').nth(1).unwrap();
        let is_device = target.strip_prefix("/dev/").is_some_and(|name| devices.contains(&name));
        assert!(line.contains("nosuid") && line.contains("nodev") != is_device, "{line}");
    }
}

/// The numbers are kept for experiments, so even a device that is allowed leads nowhere.
async fn only_listed_devices_can_be_made() {
    let script = "mknod local/null c 1 3 && echo null; mknod local/block b 1 3 || echo no block
        mknod local/minor c 1 200 || echo no minor; mknod local/major c 60 3 || echo no major
        echo > /dev/null && head -c 1 /dev/urandom | wc -c; : <> /dev/ptmx && echo terminal";
    let job = sandboxed(script, json!({ "cap_add": ["mknod"] }));
    let said = outcome(json!({ "allow_caps": ["mknod"] }), job).await.unwrap();
    assert_eq!(said, "null\nno block\nno minor\nno major\n1\nterminal\n");
}

#[tokio::test]
async fn a_task_with_mknod_can_make_only_the_usual_devices() {
    if !skipped_without_root() {
        only_listed_devices_can_be_made().await;
    }
}

/// A machine with both versions of cgroups runs two tests again without version 1's controller.
#[test]
fn a_cgroup_of_version_2_allows_the_same_devices_and_shows_no_other_task() {
    if skipped_without_root() {
        return;
    }
    if !Path::new("/sys/fs/cgroup/unified").exists() {
        return eprintln!("skipped with one version of cgroups: a_cgroup_of_version_2");
    }
    let script = "umount -l /sys/fs/cgroup/devices; exec $0 --exact sandbox::a_task_with_mknod_can_make_only_the_usual_devices sandbox::a_task_and_its_commands_see_only_its_own_cgroups";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(std::env::current_exe().unwrap());
    let said = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 2 passed"), "{said}");
}

/// As on most machines with version 1, where `cpu` and `cpuacct` are links to one tree.
#[test]
fn controllers_that_share_a_tree_show_no_other_task() {
    if skipped_without_root() {
        return;
    }
    if !Path::new("/sys/fs/cgroup/cpu").symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return eprintln!("skipped without a tree for cpu alone: controllers_that_share_a_tree");
    }
    let script = "set -e; mount -t tmpfs none $1; cd $1; mkdir both; mount --bind /sys/fs/cgroup/cpu both
        for tree in cpuset devices memory pids; do mkdir $tree; mount --bind /sys/fs/cgroup/$tree $tree; done
        ln -s both cpu; ln -s /sys/fs/cgroup/both cpuacct; cd /; mount --rbind $1 /sys/fs/cgroup
        exec $0 --exact sandbox::a_task_and_its_commands_see_only_its_own_cgroups";
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(std::env::current_exe().unwrap());
    let said = String::from_utf8(command.arg(dir.path()).output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[tokio::test]
async fn the_operator_can_allow_another_device() {
    if skipped_without_root() {
        return;
    }
    let folder = tempfile::tempdir_in("/dev").unwrap();
    let device = folder.path().join("trial");
    mknodat(CWD, &device, FileType::CharacterDevice, 0o444.into(), makedev(60, 7)).unwrap();
    let script = format!("cat {} 2>&1; true", device.display());
    let said = outcome(json!({ "allow_devices": [device] }), sandboxed(&script, json!({}))).await;
    // It got as far as looking for the driver.
    assert!(said.as_ref().unwrap().contains("No such device"), "{said:?}");
}

#[tokio::test]
async fn a_task_cannot_have_more_processes_than_the_limit() {
    if skipped_without_root() {
        return;
    }
    let script = "exec perl -e 'my $n = 1; while ($n < 50) { my $p = fork // last; $p or exec qw(sleep 600); $n++ } print $n'";
    let job = sandboxed(script, json!({}));
    assert_eq!(outcome(json!({ "pids_limit": 10 }), job.clone()).await.unwrap(), "10");
    assert_eq!(outcome(json!({ "pids_limit": 0 }), job).await.unwrap(), "50");

    let machine = Machine::new();
    let (runner, pid) = idle(&node(&machine, json!({})), ID, json!({})).await;
    let limit = cgroup_file(pid, "pids", "pids.max");
    runner.destroy().await.unwrap();
    assert_eq!(limit.unwrap(), "4096");
}

#[tokio::test]
async fn a_command_in_a_task_is_confined_as_the_task_is() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let (runner, _) = idle(&node(&machine, json!({})), ID, json!({})).await;
    let describe = |process: &str| {
        format!(
            "cd /proc/{process}; grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)' status
             cat cgroup oom_score_adj; readlink ns/pid ns/ipc ns/uts ns/mnt ns/cgroup"
        )
    };
    let (task, process) =
        (visit(&runner, &describe("1")).await, visit(&runner, &describe("$$")).await);
    runner.destroy().await.unwrap();
    assert!(task.contains("Seccomp:\t2") && task.contains("mnt:["), "{task}");
    assert_eq!(process, task);
}

#[tokio::test]
async fn no_other_nobody_reads_a_tasks_files_or_environment_through_proc() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let runtime = node(&machine, json!({ "allowed_modes": { "pid": ["host"] } }));
    // With a capability more than the reader, it would be out of reach anyway.
    let (runner, pid) = idle(&runtime, ID, json!({ "cap_drop": ["all"] })).await;
    let look = format!("cat /proc/{pid}/comm /proc/{pid}/environ; ls /proc/{pid}/root/; true");

    let on_node = Command::new("sh").args(["-c", &look]).uid(NOBODY).gid(NOBODY).output().unwrap();
    let job = sandboxed(&look, json!({ "pid_mode": "host" }));
    let neighbour = runtime.run(job.alloc(AllocId::from_u128(8)));
    let in_neighbour = stdout(&neighbour).await;
    let identity = visit(&runner, "whoami; id -G").await;
    runner.destroy().await.unwrap();
    neighbour.destroy().await.unwrap();

    assert_eq!(String::from_utf8_lossy(&on_node.stdout), "sleep\n");
    assert_eq!(in_neighbour, "sleep\n");
    assert!(identity.starts_with("nobody\n") && identity.ends_with(" 65534\n"), "{identity}");
}

#[tokio::test]
async fn a_task_and_its_commands_see_only_its_own_cgroups() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let runtime = node(&machine, json!({}));
    let (neighbour, _) = idle(&runtime, AllocId::from_u128(8), json!({})).await;
    let script = r#"cd /sys/fs/cgroup
        find . -name 'drover*' | head -3; grep -v ':/$' /proc/self/cgroup
        for list in $(find . -name cgroup.procs); do
            grep -qx $$ $list && [ -z "$(find ${list%/*} -mindepth 1 -type d)" ] || echo shared $list
        done | head -3
        grep ' /sys' /proc/self/mounts | grep -v ' ro,'
        cat pids.max pids/pids.max memory.max memory/memory.limit_in_bytes 2>/dev/null; true"#;
    let job = sandboxed(script, json!({})).task(|task| task.resources.memory_mb = 64);
    let runner = runtime.run(job.alloc(ID));
    let (in_task, in_command) = (stdout(&runner).await, visit(&neighbour, script).await);
    runner.destroy().await.unwrap();
    neighbour.destroy().await.unwrap();
    assert_eq!(in_task, format!("4096\n{}\n", 64 << 20));
    assert!(in_command.starts_with("4096\n"), "{in_command}");
}

#[tokio::test]
async fn a_path_of_chroot_env_shows_neither_allocations_nor_the_agents_folders() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let dir = machine.0.path();
    fs::set_permissions(dir, PermissionsExt::from_mode(0o755)).unwrap();
    fs::create_dir(dir.join("state")).unwrap();
    fs::write(dir.join("state/file"), "of the agent\n").unwrap();
    fs::write(dir.join("file"), "for tasks\n").unwrap();
    let mut paths = json!({ "/bin": "/bin", "/lib": "/lib", "/lib64": "/lib64", "/usr": "/usr" });
    paths[dir.to_str().unwrap()] = "/shown".into();
    let runtime = node(&machine, json!({ "chroot_env": paths }));
    let other = AllocId::from_u128(8);
    let (neighbour, _) = idle(&runtime, other, json!({})).await;
    let script = format!(
        "cat /shown/file /shown/state/file; ls -d /shown/allocs/{other}
         grep {other} /proc/self/mountinfo; true"
    );
    let runner = runtime.run(sandboxed(&script, json!({})).alloc(ID));
    let said = stdout(&runner).await;
    let secrets = format!("{}/allocs/{other}/main/secrets", dir.display());
    let is_still_mounted = fs::read_to_string("/proc/self/mounts").unwrap().contains(&secrets);
    runner.destroy().await.unwrap();
    neighbour.destroy().await.unwrap();
    assert_eq!(said, "for tasks\n");
    assert!(is_still_mounted);
}

#[tokio::test]
async fn a_commands_terminal_is_one_of_the_sandbox() {
    if skipped_without_root() {
        return;
    }
    let machine = Machine::new();
    let (runner, _) = idle(&node(&machine, json!({})), ID, json!({})).await;
    let words = ["/bin/sh", "-c", "tty && echo by name > $(tty)"].map(String::from);
    let mut session = runner.context().task("main").exec(&words, true).await.unwrap();
    let mut said = Vec::new();
    while let Some(ExecOutput::Stdout(bytes)) = soon(session.next()).await {
        said.extend(bytes);
    }
    runner.destroy().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&said), "/dev/pts/0\r\nby name\r\n");
}

#[tokio::test]
async fn a_node_that_cannot_make_cgroups_does_not_offer_the_driver_and_says_why() {
    if !is_isolated_after("") {
        return;
    }
    let machine = Machine::new();
    let usual = driver(machine.0.path(), json!({})).unwrap();
    assert_eq!(usual.fingerprint().await.description, "Healthy");

    // Every cgroup has a file of that name, so no folder can have it.
    let misplaced = driver(machine.0.path(), json!({ "cgroup_parent": "cgroup.procs" })).unwrap();
    let status = misplaced.fingerprint().await;
    assert!(!status.healthy && status.description.contains("cgroup.procs"), "{status:?}");

    // As in a container that is not privileged. Only this test's own mounts change.
    let script = "findmnt -nl -t cgroup,cgroup2 -o TARGET | xargs -n1 mount -o remount,bind,ro";
    assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
    let status = usual.fingerprint().await;
    assert!(!status.healthy && status.description.contains("Read-only"), "{status:?}");
}

#[test]
fn a_wrong_setting_is_refused_by_name() {
    for (settings, cause) in [
        (json!({ "allowed_modes": { "pid": ["hots"] } }), "`allowed_modes.pid` holds \"hots\""),
        (json!({ "allowed_modes": { "pids": ["host"] } }), "did you mean `pid`"),
        (json!({ "pids_limit": -1 }), "`pids_limit` must be a whole number"),
        (json!({ "pids_limit": 1 << 23 }), "`pids_limit` must be at most"),
        (json!({ "allow_devices": ["/etc/shadow"] }), "not in /dev"),
    ] {
        let refusal = driver(Path::new("unused"), settings).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_task_begins_with_the_variables_of_its_user_and_a_path_that_the_job_can_extend() {
    if skipped_without_root() {
        return;
    }
    let job = sandboxed("echo $USER $LOGNAME $PATH; test -n \"$HOME\"", json!({}));
    let seen = outcome(json!({}), job.env("PATH", "/local:${PATH}")).await.unwrap();
    assert!(seen.starts_with("nobody nobody /local:/usr/local/sbin:"), "{seen}");
}
