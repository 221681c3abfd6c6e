//! The web page, as an operator uses it.

use serde_json::{Value, json};

use crate::chromium::Browser;
use crate::harness::{Agent, CLIENT, IDLE, SERVER, http, job, text, until};

const CANARY: &str = "update {\ncanary = 1\nmin_healthy_time = \"10ms\"\n}";

fn url(agent: &Agent, page: &str) -> String {
    format!("http://{}/ui/{page}", agent.http)
}

#[test]
fn an_operator_signs_in_runs_a_job_reads_its_log_and_promotes_a_canary() {
    let (agent, browser) = (Agent::guarded(&[SERVER, CLIENT]), Browser::start());
    browser.open(&url(&agent, "jobs"));
    browser.fill("#token", "7c3e5f0a-0000-4000-8000-000000000000\n");
    browser.sees("#why", "not found");
    browser.fill("#token", &format!("{}\n", agent.token));
    browser.sees("main", "There is no such job");

    browser.click("header a[href='/ui/run']");
    browser.fill("[name=source]", &job("shop", IDLE, "", "cuont = 2"));
    browser.click("[value=validate]");
    browser.sees("#result", "did you mean `count`");
    let shop = |word: &str| {
        job(
            "shop",
            &format!(
                "echo {word}; until [ -e go ]; do sleep 0.1; [ -d $NOMAD_ALLOC_DIR ] || exit; done; echo later; {IDLE}"
            ),
            "",
            CANARY,
        )
    };
    browser.fill("[name=source]", &shop("first"));
    browser.click("[value=plan]");
    browser.sees("#result", "1 create");
    browser.click("[value=run]");
    browser.sees("#deployment", "successful");
    browser.sees("h1", "healthy");

    browser.click("#allocations a.id");
    browser.sees("#log", "first");
    browser.sees("output", "of 300 MiB");
    std::fs::write(
        agent.path(&format!("data/alloc/{}/main/go", agent.wait_allocs("shop", 1, "running"))),
        "",
    )
    .unwrap();
    browser.sees("#log", "first\nlater");

    browser.open(&url(&agent, "jobs/shop@default"));
    browser.click("main a[href^='/ui/run']");
    browser.sees("h1", "Run a job");
    assert_eq!(browser.evaluate("document.querySelector('[name=source]').value"), shop("first"));
    browser.fill("[name=source]", &shop("second"));
    browser.click("[value=plan]");
    browser.sees("#result", "1 canary");
    browser.click("[value=run]");
    browser.sees("#deployment", "1 of 1 healthy, 1 placed, 1 of 1 canaries");
    browser.click("[value=promote]");
    browser.sees("#deployment", "successful");
    assert_eq!(agent.get("job/shop/deployment")["TaskGroups"]["web"]["Promoted"], true);

    browser.click("a[href$='/versions']");
    browser.sees(".diff", "echo second");
    browser.confirm("[value=revert]");
    browser.sees("#deployment", "Deployment of version 2");
    browser.confirm("[value=fail]");
    browser.sees("#deployment", "failed");

    browser.click("#sign-out");
    browser.open(&url(&agent, "jobs"));
    browser.sees("#why", "Permission denied");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn what_users_write_stays_text() {
    const MARKUP: &str =
        "<script>document.title='run'</script><img src=x onerror=document.title=1>";
    let (agent, browser) = (Agent::alone(), Browser::start());
    let top = format!(
        "meta {{\nnote = {MARKUP:?}\npack_name = {MARKUP:?}\n}}\nui {{\ndescription = {MARKUP:?}\nlink {{\nlabel = \"trap\"\nurl = \"javascript:alert(1)\"\n}}\n}}"
    );
    agent.run(&job("<b>odd</b>?#@", &format!("echo \"{MARKUP}\"; {IDLE}"), &top, ""));
    let is_inert = || {
        assert_eq!(browser.evaluate("document.querySelectorAll('main script, main img, main b b, a[href^=javascript]').length"), 0);
        assert!(text(&browser.evaluate("document.title")).ends_with("Drover"));
    };
    browser.open(&url(&agent, ""));
    browser.sees(".pack", "pack");
    is_inert();
    browser.click("a.name");
    browser.sees("h1", "<b>odd</b>?#@");
    browser.click("summary");
    browser.sees(".pairs", MARKUP);
    browser.sees("#allocations", "running");
    is_inert();
    browser.click("#allocations a.id");
    browser.sees("#log", MARKUP);
    is_inert();
    assert_eq!(browser.complaints(), [""; 0]);

    // Even markup that got through would not run.
    browser.evaluate("document.body.append(Object.assign(document.createElement('script'), { text: 'window.ran = 1' }))");
    assert_eq!(browser.evaluate("window.ran"), Value::Null);
}

#[test]
fn a_one_time_token_signs_in_to_variables_and_a_drain() {
    let (agent, browser) = (Agent::guarded(&[SERVER, CLIENT]), Browser::start());
    agent.put("var/db", json!({ "Items": { "cert": "\nline\r\nline" } }));
    let said = agent.cli("ui -authenticate -show-url");
    let link = said.split_whitespace().last().unwrap();
    assert!(!link.contains(&agent.token));
    browser.open(link);
    browser.sees("h1", "Jobs");
    assert_eq!(browser.evaluate("location.search"), "");

    browser.click("header a[href='/ui/variables']");
    browser.click("a.name[href*=db]");
    browser.fill("[data-item] + [data-item] input", "pass-word");
    browser.sees(".warning", "{{ index . \"pass-word\" }}");
    browser.fill("[data-item] + [data-item] textarea", "secret");
    browser.click("[value=save]");
    browser.sees("h1", "Variables");
    assert_eq!(
        agent.get("var/db")["Items"],
        json!({ "cert": "\nline\r\nline", "pass-word": "secret" })
    );

    browser.click("a.name[href*=db]");
    browser.fill("[data-item] textarea", "mine");
    agent.put("var/db", json!({ "Items": { "cert": "theirs" } }));
    browser.click("[value=save]");
    browser.sees("[role=alert]", "has changed since you opened it");
    assert_eq!(browser.evaluate("document.querySelector('textarea').value"), "mine");
    assert_eq!(agent.get("var/db")["Items"]["cert"], "theirs");

    agent.run(&job("shop", IDLE, "", ""));
    browser.click("header a[href='/ui/clients']");
    browser.sees(".map", "300 MiB of 4096 MiB");
    browser.click(".map a.name");
    browser.fill("[name=deadline]", "soon");
    browser.confirm("[value=drain]");
    browser.sees("#stale", "is not a duration");
    browser.fill("[name=deadline]", "1s");
    browser.confirm("[value=drain]");
    browser.sees("h1", "ineligible");
    browser.open(&url(&agent, "jobs/shop"));
    browser.sees("#waiting", "1 of 1 cannot be placed");
    browser.click("header a[href='/ui/servers']");
    browser.sees("td", "leader");

    browser.click("#sign-out");
    browser.open(link);
    browser.sees("#stale", "The one-time token does not work");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn lists_come_in_pages() {
    let agent = Agent::start(&[SERVER]);
    for number in 0..60 {
        let task = json!({ "Name": "main", "Driver": "raw_exec", "Config": { "command": "true" } });
        agent.put("jobs", json!({ "Job": { "ID": format!("job-{number:02}"), "TaskGroups": [{ "Name": "web", "Tasks": [task] }] } }));
    }
    let page = |query: &str| http(&agent.http, "GET", &format!("/ui/jobs{query}"), "").1;
    let first = page("");
    assert_eq!(first.matches("class=\"name\"").count(), 50);
    let next =
        first.split("rel=\"next\" href=\"").nth(1).and_then(|rest| rest.split('"').next()).unwrap();
    let second = page(next);
    assert!(
        second.matches("class=\"name\"").count() == 10
            && second.contains(">job-50<")
            && !second.contains("rel=\"next\"")
    );
    assert_eq!(page("?search=B-5").matches("class=\"name\"").count(), 10);
    until(
        || page("?search=job-07"),
        |page| page.contains("failing") && page.contains("no node fits"),
    );
}

#[test]
fn the_ui_block_labels_the_page_or_switches_it_off() {
    let agent =
        Agent::start(&[SERVER, "ui { label { text = \"Staging\", background_color = \"#fc0\" } }"]);
    assert!(http(&agent.http, "GET", "/ui/jobs", "").1.contains(">Staging<"));
    assert!(
        http(&agent.http, "GET", "/ui/style.css", "").1.contains(".label { background: #fc0; }")
    );
    let agent = Agent::start(&[SERVER, "ui { enabled = false }"]);
    assert_eq!(
        http(&agent.http, "GET", "/ui/jobs", ""),
        (404, "the web page is switched off".into())
    );
}
