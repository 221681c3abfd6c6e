//! What an operator can see of runs that are gone, and of agents from afar.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::{Agent, Process, SERVER, job, program, said, until};

#[test]
fn a_periodic_job_remembers_its_runs_after_they_are_collected() {
    let agent = Agent::alone();
    let top = "type = \"batch\"\nperiodic { crons = [\"0 0 1 1 *\"] }";
    let once = "restart { attempts = 0 }\nreschedule { attempts = 0 }";
    for (script, runs) in [("exit 7", 1), ("true", 2)] {
        agent.run(&job("nightly", script, top, once));
        agent.put("job/nightly/periodic/force", serde_json::Value::Null);
        until(
            || agent.get("job/nightly/standing")["PastRuns"].as_array().unwrap().len(),
            |ended| *ended == runs,
        );
        until(
            || (agent.cli("system gc"), agent.column("jobs", "ID")).1,
            |jobs| jobs == &["nightly"],
        );
    }
    let status = agent.cli("job status nightly");
    let runs: Vec<Vec<&str>> = status
        .lines()
        .filter(|line| line.starts_with("nightly/periodic-"))
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        runs.iter().map(|run| (run[3], run[4])).collect::<Vec<_>>(),
        [("complete", "0"), ("failed", "7")],
        "{status}"
    );
    assert!(
        status
            .lines()
            .any(|line| line.starts_with("Next Periodic Launch")
                && line.contains("-01-01T00:00:00Z")),
        "{status}"
    );
}

#[test]
fn monitor_follows_any_agents_log_below_its_own_level() {
    let server = Agent::start(&[SERVER]);
    let client =
        Agent::start(&[&format!("client {{ enabled = true, servers = [{:?}] }}", server.rpc)]);
    let node = until(|| server.column("nodes", "ID"), |nodes| !nodes.is_empty()).remove(0);
    let name = format!("agent-{}", server.http.rsplit(':').next().unwrap());
    let cases = [
        (&client, &client, "-json=false".to_owned()),
        (&server, &client, format!("-node-id={}", &node[..8])),
        (&client, &server, format!("-server-id={name}")),
    ];
    for (asked, followed, flag) in cases {
        let mut command = program();
        command.args([
            "monitor",
            "-log-level=debug",
            &flag,
            &format!("-address=http://{}", asked.http),
        ]);
        let mut monitor = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines =
            BufReader::new(monitor.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        let reader =
            std::thread::spawn(move || lines.any(|line| line.contains("[DEBUG] GET /v1/nowhere")));
        until(|| followed.status("", "nowhere") == 404 && reader.is_finished(), |done| *done);
        assert!(reader.join().unwrap(), "{flag}");
        assert!(!followed.log().contains("nowhere"));
    }
    assert!(said(&server.try_cli("monitor -log-level loud")).contains("is not a log level"));
}
