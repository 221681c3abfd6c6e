//! Lists, filters and blocking queries.

use crate::harness::{Agent, IDLE, SERVER, http, job, until};

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

#[test]
fn filters_select_by_any_field_and_name_their_mistakes() {
    let agent = Agent::start(&[SERVER]);
    for (name, top) in [
        ("a", "meta = { \"x.y\" = \"red\" }"),
        ("b", "type = \"batch\"\ndatacenters = [\"far\"]"),
        ("c", "priority = 70"),
    ] {
        agent.run(&job(name, IDLE, top, ""));
    }
    let filters = [
        (r#"Meta["x.y"] == red"#, "a"),
        (r#""/Meta/x.y" != "red""#, "bc"),
        ("Priority == 70 or Type == `batch` and Stop == true", "c"),
        (r#"not ("far" in Datacenters or Meta is not empty)"#, "c"),
        (r#"ID not matches "^[ab]""#, "c"),
        ("Periodic is nil and TaskGroups.0.Count == 1", "abc"),
        (
            r#"any TaskGroups as g { all g.Tasks as i, t { t.Driver contains exec and i == 0 } } and Type != service"#,
            "b",
        ),
    ];
    for (filter, names) in filters {
        assert_eq!(
            agent.column(&format!("jobs?filter={}", escaped(filter)), "ID").concat(),
            names,
            "{filter}"
        );
    }
    for (filter, cause) in [
        ("Tpye == batch", "did you mean Type?"),
        ("Type ==", "at the end"),
        ("ID matches `(`", "regex"),
        (&"(".repeat(999), "64 levels"),
    ] {
        let answer = http(&agent.http, "GET", &format!("/v1/jobs?filter={}", escaped(filter)), "");
        assert!(answer.0 == 400 && answer.1.contains(cause), "{filter}: {answer:?}");
    }
}

#[test]
fn a_long_list_comes_whole_and_a_page_comes_from_either_end() {
    let agent = Agent::start(&[SERVER]);
    let parsed = http(
        &agent.http,
        "PUT",
        "/v1/jobs/parse",
        &serde_json::json!({ "JobHCL": job("NAME", IDLE, "", "count = 0") }).to_string(),
    )
    .1;
    let names: Vec<String> = (100..300).map(|number| format!("job-{number}")).collect();
    for name in &names {
        assert_eq!(
            http(
                &agent.http,
                "PUT",
                "/v1/jobs",
                &format!("{{\"Job\": {}}}", parsed.replace("NAME", name))
            )
            .0,
            200
        );
    }
    assert_eq!(agent.column("jobs", "ID"), names);
    assert_eq!(
        agent.column("jobs?per_page=2&reverse=true&next_token=default.job-200", "ID"),
        ["job-200", "job-199"]
    );
    assert_eq!(agent.column("evaluations?per_page=1&reverse=true", "JobID"), ["job-299"]);
}

#[test]
fn a_blocking_query_returns_with_the_change() {
    let agent = Agent::start(&[SERVER]);
    agent.run(&job("watched", IDLE, "", "count = 0"));
    until(|| agent.column("evaluations", "Status"), |statuses| statuses == &["complete"]);
    let index = agent.get("job/watched")["ModifyIndex"].clone();
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| agent.get(&format!("job/watched?index={index}")));
        agent.run(&job("watched", IDLE, "priority = 60", "count = 0"));
        assert_eq!(watcher.join().unwrap()["Priority"], 60);
    });
}
