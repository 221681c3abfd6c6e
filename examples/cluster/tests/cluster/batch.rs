//! Dependencies and waiting, as the commands and the API show them.

use serde_json::json;

use crate::harness::{Agent, CLIENT, SERVER, job, said, text};

const ONCE: &str =
    "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";

fn batch(name: &str, script: &str, top: &str) -> String {
    job(name, script, &format!("type = \"batch\"\n{top}"), ONCE)
}

fn after(id: &str) -> String {
    format!("dependency {{ job = {id:?} }}")
}

#[test]
fn waiting_gives_2_with_the_cause_and_a_restart_mends_it() {
    let agent = Agent::alone();
    let mended = agent.path("mended");
    agent.run(&batch("load", "true", &after("extract")));
    let told = "the job waits for job \"extract\", which does not exist";
    assert!(agent.cli("job explain load").contains(told));
    assert!(agent.cli("job status load").contains(told));
    let page = crate::harness::http(&agent.http, "GET", "/ui/jobs/load@default", "").1;
    assert!(page.contains("which does not exist"), "{page}");

    let script = format!("test -e {}", mended.display());
    let extract = agent.with_job("job run -wait", &batch("extract", &script, ""));
    assert_eq!(extract.status.code(), Some(2), "{}", said(&extract));
    let load = agent.try_cli("job wait load");
    assert_eq!(load.status.code(), Some(2));
    assert!(said(&load).contains("job \"extract\" has failed: task \"main\""), "{}", said(&load));
    assert_eq!(agent.try_cli("job wait nothing").status.code(), Some(1));

    std::fs::write(mended, "").unwrap();
    agent.cli("job restart -failed extract");
    agent.cli("job restart -failed load");
    assert!(agent.cli("job wait extract load").contains("Job \"load\" is complete"));
    assert!(said(&agent.try_cli("job restart -failed load")).contains("none of its groups"));
}

#[test]
fn waiting_goes_on_while_the_agent_restarts() {
    let mut agent = Agent::alone();
    agent.run(&batch("load", "true", &after("extract")));
    let mut waiter = crate::harness::program()
        .args(["job", "wait", "load"])
        .env("NOMAD_ADDR", format!("http://{}", agent.http))
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(waiter.stdout.take().unwrap()));
    assert!(lines.next().unwrap().unwrap().contains("waits for job \"extract\""));
    agent.restart();
    agent.run(&batch("extract", "true", ""));
    assert_eq!(lines.last().unwrap().unwrap(), "Job \"load\" is complete");
    assert!(waiter.wait().unwrap().success());
}

#[test]
fn a_bad_dependency_is_refused_by_name() {
    let agent = Agent::alone();
    agent.run(&batch("hen", "true", &after("egg")));
    for (top, refusal) in [
        (after("hen"), "in a circle: \"egg\" -> \"hen\" -> \"egg\""),
        (after("egg"), "cannot depend on itself"),
        ("dependency {}".into(), "names either a `job` or a `group`"),
        ("dependency { group = \"web\" }".into(), "only a group can depend"),
        ("dependency {\njob = \"x\"\nstatus = \"done\"\n}".into(), "complete"),
        ("dependency {\njob = \"x\"\ntimeout = \"0s\"\n}".into(), "cannot be zero"),
        (format!("{}\n", after("x")).repeat(1025), "the limit is 1024"),
    ] {
        let output = agent.with_job("job run", &batch("egg", "true", &top));
        assert!(!output.status.success() && said(&output).contains(refusal), "{}", said(&output));
    }
}

#[test]
fn a_dependency_takes_the_right_to_read_jobs() {
    let agent = Agent::guarded(&[SERVER, CLIENT]);
    let rules = "namespace \"default\" { capabilities = [\"submit-job\"] }";
    let token = agent.token_with("blind", rules);
    let register = |top: &str| {
        let job = agent.put("jobs/parse", json!({ "JobHCL": batch("load", "true", top) }));
        assert_eq!(text(&job["ID"]), "load");
        agent.ask(&token, "PUT", "jobs", &json!({ "Job": job })).0
    };
    assert_eq!([register(&after("extract")), register("")], [403, 200]);
}
