//! A mistake in a job is shown at its own line, and is refused whichever way it comes.

use serde_json::json;

use crate::harness::{Agent, IDLE, SERVER, job, job_with, said, text};

fn with_template(data: &str) -> String {
    job_with("web", IDLE, "", &format!("template {{\ndestination = \"local/a\"\ndata = {data}\n}}"))
}

#[test]
fn the_line_that_is_shown_is_the_one_with_the_mistake() {
    let agent = Agent::start(&[SERVER]);
    let container = |config: &str| {
        let config = format!("config {{\nimage = \"a\"\n{config}\n}}");
        format!(
            "job \"a\" {{\ngroup \"a\" {{\ntask \"a\" {{\ndriver = \"docker\"\n{config}\n}}\n}}\n}}"
        )
    };
    let mounts = "mount {\ntarget = \"/a\"\n}\nmount {\ntarget = \"/b\"\nsorce = \"/wrong\"\n}";
    let cases = [
        (job("web", IDLE, "", "").replace("args", "argz"), "argz", "did you mean `args`?"),
        (container(mounts), "sorce", "did you mean `source`?"),
        (container("privileged = \"maybe\""), "privileged", "true or false"),
        (with_template("<<-EOT\n  ${NOMAD_JOB_ID}\n  {{ evn \"A\" }}\n  EOT"), "evn", "`env`"),
        (with_template("<<EOT\n${\"a\\nb\"}\n{{ evn }}\nc\nd\nEOT"), "evn", "`env`"),
        (with_template("<<EOT\na\n{{ env \"B }}\n{{ env \"c\" }}\nEOT"), "\"B", "not closed"),
        (with_template("<<EOT\na\n{{ env `B }}\nc\nEOT"), "`B", "not closed"),
        (with_template("<<EOT\na\n{{- /* b\nc\nEOT"), "/*", "not closed"),
        (with_template("<<EOT\na\n{{ end }}\nc\nEOT"), "{{ end", "has no block"),
        (with_template("<<EOT\n{{ with 1 }}\n{{ if 1 }}{{ end }}\nEOT"), "with", "is missing"),
        (with_template("<<EOT \nfine\nEOT"), "<<EOT", "there is a space after"),
    ];
    for (file, word, cause) in cases {
        let line = 1 + file.lines().position(|line| line.contains(word)).unwrap();
        let shown = said(&agent.with_job("job validate", &file));
        assert!(shown.contains(&format!("job.hcl:{line}:")) && shown.contains(cause), "{shown}");
    }
    let quoted = said(&agent.with_job("job validate", &with_template(r#""one\n{{ evn }}\ntwo""#)));
    assert!(quoted.contains(&format!(" {}\n", "^".repeat("{{ evn }}".len()))), "{quoted}");
}

#[test]
fn the_api_refuses_what_no_node_could_run() {
    let agent = Agent::start(&[SERVER]);
    agent.run(&job("web", IDLE, "", ""));
    let wrong_key = job("web", IDLE, "", "").replace("args", "argz");
    for (file, cause) in [(wrong_key, "`argz`"), (with_template("\"{{ evn }}\""), "\"evn\"")] {
        let job = agent.put("jobs/parse", json!({ "JobHCL": file }));
        let (status, why) = agent.ask("", "PUT", "jobs", &json!({ "Job": job }));
        assert!(status == 400 && why.contains(cause), "{status} {why}");
    }
    assert_eq!(agent.get("job/web")["Version"], 0);
}

#[test]
fn a_misspelt_field_gets_a_warning_even_if_it_is_zero() {
    let agent = Agent::start(&[SERVER]);
    let mut job = agent.put("jobs/parse", json!({ "JobHCL": job("web", IDLE, "", "") }));
    job["TaskGroups"][0]["Cuont"] = 0.into();
    job["Owner"] = "nobody".into();
    let warnings = text(&agent.put("jobs", json!({ "Job": job }))["Warnings"]);
    assert!(
        warnings.contains("did you mean `Count`?") && warnings.contains("`Owner`"),
        "{warnings}"
    );
}
