use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use drover_alloc_runner::{Abilities, ControlError, Feature, RawExec, Runtime, Stream};
use drover_model::job::Dns;
use drover_model::{AssignedPort, ClientStatus, Lint, Period, testing};
use rustix::process::{Pid, Signal, kill_process};

use crate::machine::*;

#[tokio::test]
async fn a_batch_task_runs_once_and_its_streams_stay_apart() {
    let machine = Machine::new();
    let runner = machine.run(batch("expr 40 + 2; echo oops >&2"));
    let report = soon(runner.wait()).await;
    assert_eq!(report.status, ClientStatus::Complete);
    assert_eq!(titles(&report, 0), ["Received", "Task Setup", "Started", "Terminated"]);
    assert_eq!(stdout(&runner).await, "42\n");
    assert_eq!(output(&runner, Stream::Stderr, 9).await, "oops\n");
}

#[tokio::test]
async fn the_environment_describes_the_allocation_its_ports_and_its_folders() {
    let machine = Machine::new();
    let mut alloc = batch("env; echo CWD=$(pwd); echo ARG='${node.unique.name}'")
        .env("OWN", "${NOMAD_GROUP_NAME}@${node.datacenter}")
        .dynamic_port("http")
        .with(|job| drop(job.meta.insert("tier".into(), "job".into())))
        .group(|group| drop(group.meta.insert("tier".into(), "group".into())))
        .alloc(ID);
    let (_, port) = alloc.group().ports().next().unwrap();
    alloc.ports = [AssignedPort::new(None, port, Ipv4Addr::LOCALHOST.into(), 21_000)].into();
    let runner = machine.builder().build().unwrap().run(alloc);

    let text = stdout(&runner).await;
    let seen: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let root = runner.context().dirs().root.display();
    for (name, value) in [
        ("NOMAD_ALLOC_ID", ID.to_string().as_str()),
        ("NOMAD_ALLOC_NAME", "job.web[0]"),
        ("NOMAD_ADDR_http", "127.0.0.1:21000"),
        ("NOMAD_PORT_http", "21000"),
        ("NOMAD_MEMORY_LIMIT", "128"),
        ("NOMAD_META_tier", "group"),
        ("NOMAD_ALLOC_DIR", &format!("{root}/alloc")),
        ("NOMAD_TASK_DIR", &format!("{root}/main/local")),
        ("NOMAD_SECRETS_DIR", &format!("{root}/main/secrets")),
        ("CWD", &format!("{root}/main")),
        ("OWN", "web@dc1"),
        ("ARG", "node-1"),
    ] {
        assert_eq!(seen.get(name), Some(&value), "{name}");
    }
    for folder in ["alloc/data", "alloc/tmp", "main/local", "main/secrets", "main/tmp"] {
        assert!(runner.context().dirs().root.join(folder).is_dir(), "{folder}");
    }
}

#[tokio::test]
async fn a_signal_reaches_the_task() {
    let machine = Machine::new();
    let runner =
        machine.run(batch("trap 'echo got it; exit' USR1; echo; while :; do sleep .02; done"));
    output(&runner, Stream::Stdout, 1).await;
    running(&runner, 0).await;
    let signal = "usr1".parse().unwrap();
    let unknown = runner.signal(Some("other"), signal).await;
    assert_eq!(unknown, Err(ControlError::UnknownTask("other".into())));
    runner.signal(None, signal).await.unwrap();
    assert_eq!(stdout(&runner).await, "\ngot it\n");
    soon(runner.wait()).await;
    assert_eq!(runner.signal(None, signal).await, Err(ControlError::Inactive));
}

#[tokio::test]
async fn stopping_sends_the_kill_signal() {
    let machine = Machine::new();
    let job = service("trap 'exit 5' USR2; echo; while :; do sleep .02; done");
    let runner = machine.run(job.task(|task| task.kill_signal = "SIGUSR2".into()));
    output(&runner, Stream::Stdout, 1).await;
    runner.stop();
    let report = soon(runner.wait()).await;
    assert_eq!((report.status, exit_codes(&report)), (ClientStatus::Complete, vec![5]));
}

#[tokio::test]
async fn a_task_that_ignores_the_signal_is_killed_after_its_timeout() {
    let machine = Machine::new();
    let job = service("trap '' INT; echo; exec sleep 600");
    let runner = machine.run(job.task(|task| task.kill_timeout = Period::from_millis(50)));
    output(&runner, Stream::Stdout, 1).await;
    runner.stop();
    assert_eq!(exit_codes(&soon(runner.wait()).await), [137]);
}

/// Prints its own id, a child's, and that of a daemon with a session and no environment.
const FAMILY: &str =
    "sleep 600 & daemon=$(setsid env -i sleep 600 >/dev/null & echo $!); echo $$ $! $daemon";

#[tokio::test]
async fn stopping_ends_the_whole_tree_daemons_included() {
    let machine = Machine::new();
    let runner = machine.run(service(&format!("{FAMILY}; wait")));
    let family = pids(&runner).await;
    assert_eq!(family.iter().filter(|&&pid| alive(pid)).count(), 3);
    runner.stop();
    soon(runner.wait()).await;
    assert!(!family.into_iter().any(alive));
}

#[tokio::test]
async fn what_a_finished_task_leaves_behind_is_ended() {
    let machine = Machine::new();
    let runner = machine.run(batch(FAMILY));
    assert_eq!(soon(runner.wait()).await.status, ClientStatus::Complete);
    assert!(!pids(&runner).await.into_iter().any(alive));
}

#[tokio::test]
async fn a_task_whose_supervisor_is_killed_is_ended_and_says_so() {
    let machine = Machine::new();
    let runner = machine.run(service("setsid sleep 600 & echo $PPID $$ $!; wait"));
    let family = pids(&runner).await;
    kill_process(Pid::from_raw(family[0]).unwrap(), Signal::KILL).unwrap();
    let report = soon(runner.wait()).await;
    assert!(story(&report).contains("its supervisor was killed"), "{}", story(&report));
    assert!(!family.into_iter().any(alive));
}

#[tokio::test]
async fn destroying_leaves_no_process_and_no_file() {
    let machine = Machine::new();
    let runner = machine.run(service("mkdir -p ro/sub; chmod 500 ro; echo $$; exec sleep 600"));
    let family = pids(&runner).await;
    soon(runner.destroy()).await.unwrap();
    assert!(!alive(family[0]));
    for folder in ["allocs", "runs"] {
        assert_eq!(machine.0.path().join(folder).read_dir().unwrap().count(), 0, "{folder}");
    }
}

#[tokio::test]
async fn each_failure_to_start_names_its_cause_and_is_not_tried_again() {
    let set = |key: &'static str, value: &'static str| {
        batch("true").task(|task| drop(task.config.insert(key.into(), value.into())))
    };
    for (job, cause) in [
        (set("command", "/no/such"), "cannot run /no/such: No such file"),
        (set("comand", "true"), "`comand` is not supported"),
        (set("work_dir", "/no/such"), "/no/such does not exist"),
        (batch("true").task(|task| task.user = "no-such".into()), "\"no-such\" does not exist"),
        (batch("true").task(|task| task.kill_signal = "SIGNO".into()), "is not a signal"),
        (batch("true").task(|task| task.driver = "wasm".into()), "no driver \"wasm\""),
    ] {
        let machine = Machine::new();
        let report = soon(machine.run(restarts(job, 2)).wait()).await;
        assert_eq!((report.status, report.tasks[0].restarts), (ClientStatus::Failed, 0));
        assert!(story(&report).contains(cause), "{}", story(&report));
    }
}

#[tokio::test]
async fn a_program_that_cannot_supervise_reports_an_unhealthy_driver() {
    let machine = Machine::new();
    let runtime = Runtime::builder(testing::node(1), machine.0.path())
        .driver("raw_exec", RawExec::new(machine.0.path()));
    let status = runtime.build().unwrap().fingerprint().await.remove("raw_exec").unwrap();
    assert!(!status.healthy && status.description.contains("run_if_requested"));
}

#[tokio::test]
async fn root_runs_a_task_as_its_user() {
    if !is_root() {
        return eprintln!("skipped without root: root_runs_a_task_as_its_user");
    }
    let machine = Machine::new();
    let runner =
        machine.run(batch("touch local/mine && id -un").task(|t| t.user = "nobody".into()));
    assert_eq!(stdout(&runner).await, "nobody\n");
}

#[tokio::test]
async fn dns_is_refused_on_submission_and_on_the_node() {
    let mut dns = Dns::default();
    dns.servers.push("127.0.0.77".into());
    let job = batch("true").dynamic_port("http");
    let job = job.group(|group| group.networks[0].dns = Some(dns.clone()));
    let problems =
        Abilities::default().feature(Feature::NetworkSettings).check(&job.clone().build());
    assert!(matches!(&problems[..], [one] if one.to_string().contains("`dns`")), "{problems:?}");

    let machine = Machine::new();
    let report = soon(machine.run(job).wait()).await;
    assert_eq!(report.status, ClientStatus::Failed);
    assert!(story(&report).contains("cannot honour the network's `dns`"), "{}", story(&report));
}
