//! What the command line shows of a job that is not well.

use std::process::Stdio;

use crate::harness::{Agent, CLIENT, IDLE, Process, SERVER, job, program, until};

/// Starts a command, and returns how to read what it has printed so far.
fn follow(agent: &Agent, arguments: &str) -> (Process, impl Fn() -> String) {
    let path = agent.path("followed");
    let mut command = program();
    command
        .args(arguments.split(' '))
        .env("NOMAD_ADDR", format!("http://{}", agent.http))
        .current_dir(agent.dir())
        .stdin(Stdio::null());
    let child = command.stdout(std::fs::File::create(&path).unwrap()).spawn().unwrap();
    (Process(child), move || std::fs::read_to_string(&path).unwrap())
}

fn health(agent: &Agent, job: &str) -> String {
    let status = agent.cli(&format!("job status -short {job}"));
    status
        .lines()
        .find_map(|line| line.strip_prefix("Health"))
        .unwrap_or_default()
        .trim_start_matches([' ', '='])
        .to_owned()
}

#[test]
fn run_shows_a_crash_once_and_goes_on_following() {
    let agent = Agent::alone();
    let restart = "count = 2\nrestart {\nattempts = 5\ndelay = \"5m\"\ninterval = \"1h\"\n}";
    std::fs::write(agent.path("job.hcl"), job("crashing", "seq 7 >&2; exit 3", "", restart))
        .unwrap();
    let (mut run, printed) = follow(&agent, "job run job.hcl");
    let text = until(&printed, |text| text.contains("| 7"));
    assert!(
        text.contains("Exit Code: 3") && text.contains("| 3") && !text.contains("| 2"),
        "{text}"
    );
    until(
        || health(&agent, "crashing"),
        |line| line == "failing: group \"web\" has 0 of 2 running (task \"main\": Exit Code: 3)",
    );
    assert!(run.0.try_wait().unwrap().is_none());
    agent.cli(&format!("deployment fail -detach {}", agent.column("deployments", "ID")[0]));
    assert_eq!(run.0.wait().unwrap().code(), Some(1));
    assert_eq!(printed().matches("Exit Code: 3").count(), 1);
}

#[test]
fn health_tells_a_whole_job_from_one_that_is_short() {
    let agent = Agent::alone();
    agent.run(
        &job("big", IDLE, "", "update { max_parallel = 0 }")
            .replace("driver", "resources { memory = 3000 }\ndriver"),
    );
    until(|| health(&agent, "big"), |line| line == "healthy");
    agent.cli("job scale -detach big 2");
    until(
        || health(&agent, "big"),
        |line| line == "degraded: group \"web\" has 1 of 2 running (no node fits)",
    );
    agent.cli("job stop -detach big");
    assert_eq!(health(&agent, "big"), "");
}

#[test]
fn job_logs_merges_all_tasks_and_follows_replacements() {
    let agent = Agent::alone();
    agent.run(&job(
        "loud",
        &format!("echo out; echo err >&2; {IDLE}"),
        "",
        "count = 2\nupdate { max_parallel = 0 }",
    ));
    let (_logs, printed) = follow(&agent, "job logs -f loud");
    until(&printed, |text| text.lines().count() == 4);
    let old = agent.wait_allocs("loud", 2, "running");
    agent.cli(&format!("alloc stop -detach {old}"));
    let text = until(&printed, |text| text.lines().count() == 6);
    assert!(
        text.contains(&format!("{} main | err", &old[..8])) && text.contains("loud.web[1]"),
        "{text}"
    );
    let now = agent.cli("job logs -stdout loud");
    assert!(
        now.lines().count() == 2
            && now.matches("main | out").count() == 2
            && !now.contains(&old[..8]),
        "{now}"
    );
}

#[test]
fn an_agent_opens_more_files_than_it_was_started_with_and_its_tasks_may_not() {
    let agent = Agent::start(&[SERVER, CLIENT, "limits { http_max_conns_per_client = 0 }"]);
    let _idle: Vec<_> =
        (0..300).map(|_| std::net::TcpStream::connect(&agent.http).unwrap()).collect();
    agent.run(&job("limit", "ulimit -n", "type = \"batch\"", ""));
    assert_eq!(
        agent.file(&agent.wait_allocs("limit", 1, "complete"), "alloc/logs/main.stdout.0"),
        "256\n"
    );
}
