//! The process that supervisors are forked from.

use std::fs;

use drover_alloc_runner::supervisor::Supervisor;
use drover_alloc_runner::{AllocRunner, DriverSetup, RawExec, Runtime};
use drover_model::{AllocId, ClientStatus};
use rustix::process::{Pid, Signal, kill_process};

use crate::machine::*;

struct Family {
    runner: AllocRunner,
    task: i32,
    supervisor: i32,
    fork_server: i32,
}

async fn start(runtime: &Runtime, id: u128) -> Family {
    let job = service("echo $$ $PPID $(cut -d ' ' -f 4 /proc/$PPID/stat); exec sleep 600");
    let runner = runtime.run(job.alloc(AllocId::from_u128(id)));
    let [task, supervisor, fork_server] = pids(&runner).await.try_into().unwrap();
    running(&runner, 0).await;
    Family { runner, task, supervisor, fork_server }
}

#[tokio::test]
async fn supervisors_share_one_parent_and_none_has_the_agents_environment() {
    let machine = Machine::new();
    let runtime = machine.builder().build().unwrap();
    let (first, second) = (start(&runtime, 1).await, start(&runtime, 2).await);
    let environments = [first.fork_server, first.supervisor]
        .map(|pid| fs::read_to_string(format!("/proc/{pid}/environ")).unwrap());
    first.runner.destroy().await.unwrap();
    second.runner.destroy().await.unwrap();

    assert_eq!(first.fork_server, second.fork_server);
    assert_ne!(first.fork_server.cast_unsigned(), std::process::id());
    assert_eq!(environments, ["", ""]);
    // Not even as a zombie.
    eventually(|| !fs::exists(format!("/proc/{}", first.supervisor)).unwrap()).await;
}

#[tokio::test]
async fn tasks_outlive_a_killed_fork_server_and_the_next_task_gets_a_new_one() {
    let machine = Machine::new();
    let runtime = machine.builder().build().unwrap();
    let first = start(&runtime, 1).await;
    kill_process(Pid::from_raw(first.fork_server).unwrap(), Signal::KILL).unwrap();
    let second = start(&runtime, 2).await;
    assert_ne!(second.fork_server, first.fork_server);
    assert!(alive(first.task) && alive(first.supervisor));

    for Family { runner, .. } in [first, second] {
        runner.stop();
        let report = soon(runner.wait()).await;
        assert_eq!((report.status, exit_codes(&report)), (ClientStatus::Complete, vec![130]));
    }
}

#[tokio::test]
async fn a_program_that_is_no_supervisor_fails_the_start_by_name() {
    let machine = Machine::new();
    let runtime = builder(machine.0.path(), "/bin/true".as_ref()).build().unwrap();
    let said = story(&soon(runtime.run(batch("true").alloc(ID)).wait()).await);
    assert!(said.contains("cannot start the supervisor /bin/true"), "{said}");
}

#[tokio::test]
async fn a_child_that_hides_does_not_outlive_a_killed_supervisor_with_or_without_an_agent() {
    for has_agent in [true, false] {
        let machine = Machine::new();
        let mut setup = DriverSetup::new(machine.0.path().join("runs"));
        setup.config.insert("no_cgroups".into(), true.into());
        let driver = RawExec::configured(setup).unwrap().supervisor(Supervisor::at(SUPERVISOR));
        let runtime = machine.builder().driver("raw_exec", driver).build().unwrap();
        // It has no parent, session or variable in common with the task.
        let hiding = "(setsid env -i sh -c 'echo $$ > hidden; exec sleep 100' &)";
        let telling = "echo $PPID $(cat hidden) $(cut -d ' ' -f 4 /proc/$PPID/stat)";
        let script =
            format!("{hiding}; until [ -s hidden ]; do sleep 0.01; done; {telling}; sleep 100");
        let runner = runtime.run(service(&script).alloc(ID));
        let [supervisor, hidden, fork_server] = pids(&runner).await.try_into().unwrap();
        if !has_agent {
            runner.detach().await;
            drop((runner, runtime));
        }
        kill_process(Pid::from_raw(supervisor).unwrap(), Signal::KILL).unwrap();
        eventually(|| !alive(hidden) && (has_agent || !alive(fork_server))).await;
    }
}
