//! What a node's settings do to templates, and the certificates that they keep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use drover_alloc_runner::templates::{
    Query, Reading, SourceError, TemplateSettings, TemplateSource, Templates,
};
use drover_alloc_runner::{AllocRunner, TaskContext};
use drover_model::job::{ChangeMode, Wait};
use drover_model::testing::JobBuilder;
use drover_model::{Period, Timestamp};
use serde_json::json;

use crate::machine::*;
use crate::templates::with;

/// Counts its reads. The key `count` has that number, up to 5, and any other cannot be read. A
/// secret is a certificate with that number, which is valid for as many seconds as its path says.
#[derive(Default)]
struct Counter(AtomicUsize);

#[async_trait::async_trait]
impl TemplateSource for Counter {
    fn audience(&self, _: &TaskContext, query: &Query) -> Option<String> {
        matches!(query.function, "key" | "secret").then(String::new)
    }

    async fn read(
        &self,
        _: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        if last.is_some_and(|last| query.function == "secret" || last.index == 5) {
            return std::future::pending().await;
        }
        let count = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        let value = match query.subject() {
            "count" => json!(count.to_string()),
            life => json!({ "Data": {
                "certificate": format!("cert {count}"), "private_key": "key", "issuing_ca": "ca",
                "expiration": Timestamp::now().as_secs() + life.parse::<i64>()?,
            } }),
        };
        Ok(Reading::new(Some(value), count as u64))
    }
}

struct Node {
    machine: Machine,
    source: Arc<Counter>,
    runner: AllocRunner,
}

impl Node {
    fn run(job: JobBuilder, change: impl FnOnce(&mut TemplateSettings)) -> Self {
        let (machine, source) = (Machine::new(), Arc::new(Counter::default()));
        let mut settings = TemplateSettings::default();
        change(&mut settings);
        let templates = Templates::with_settings(vec![source.clone()], 1 << 20, settings);
        let runtime = machine.builder().task_hook(move || templates.hook()).build().unwrap();
        let job = job.task(|task| task.templates[0].change_mode = ChangeMode::Noop);
        Self { runner: runtime.run(job.alloc(ID)), machine, source }
    }

    async fn events(&self) -> String {
        story(&soon(self.runner.wait()).await)
    }

    fn file(&self, name: &str) -> String {
        let path = self.machine.0.path().join(format!("allocs/{ID}/main/local/{name}"));
        std::fs::read_to_string(path).unwrap_or_default()
    }

    fn reads(&self) -> usize {
        self.source.0.load(Ordering::Relaxed)
    }
}

fn once(text: &str) -> JobBuilder {
    with(batch("true"), text, false)
}

#[tokio::test]
async fn a_denied_function_fails_by_name() {
    let denied = ["env", "sprig_*"];
    for (text, wanted) in [
        (r#"{{ env "A" }}"#, "env is disabled by the node's `function_denylist`"),
        ("{{ sprig_list }}", "sprig_list is disabled"),
        (r#"{{ envOrDefault "A" "" }}"#, "Exit Code: 0"),
    ] {
        let node =
            Node::run(once(text), |it| it.function_denylist = denied.map(String::from).into());
        assert!(node.events().await.contains(wanted), "{text}");
    }
}

#[tokio::test]
async fn write_to_file_must_be_allowed_and_stays_within_the_allocation() {
    let twice = r#"{{ range 2 }}{{ "a" | writeToFile "local/side" "" "" "0600" "append,newline" }}{{ end }}"#;
    assert!(Node::run(once(twice), |_| ()).events().await.contains("writeToFile is disabled"));

    let node = Node::run(once(twice), |it| it.function_denylist.clear());
    assert!(node.events().await.contains("Exit Code: 0"));
    assert_eq!(node.file("side"), "a\na\n");

    let outside = once(r#"{{ "a" | writeToFile "../../side" "" "" "0600" }}"#);
    assert!(
        Node::run(outside, |it| it.function_denylist.clear()).events().await.contains("escapes")
    );
}

#[tokio::test]
async fn the_nodes_files_are_read_only_without_the_sandbox() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, "{{ 7 }}").unwrap();
    let as_source = || once("").task(|task| task.templates[0].source = path.into());
    assert!(Node::run(as_source(), |_| ()).events().await.contains("does not exist"));

    for (job, wanted) in
        [(as_source(), "7"), (once(&format!("{{{{ file {path:?} }}}}")), "{{ 7 }}")]
    {
        let node = Node::run(job, |it| it.disable_file_sandbox = true);
        node.events().await;
        assert_eq!(node.file("out"), wanted);
    }
}

#[tokio::test]
async fn the_nodes_wait_holds_changes_back_unless_a_template_has_its_own_within_the_bounds() {
    let wait = |min| {
        let mut wait = Wait::default();
        wait.min = Some(min);
        wait
    };
    let (long, short) = (wait(Period::from_secs(3600)), wait(Period::from_millis(1)));
    let run = |own: Option<&Wait>, bounds: &Wait| {
        let job = with(service("sleep 60"), r#"{{ key "count" }}"#, false);
        Node::run(job.task(|task| task.templates[0].wait = own.cloned()), |settings| {
            settings.wait = long.clone();
            settings.wait_bounds = bounds.clone();
        })
    };
    let held = [run(None, &short), run(Some(&short), &long)];
    eventually(|| held.iter().all(|node| node.reads() == 5 && !node.file("out").is_empty())).await;
    let first = held.each_ref().map(|node| node.file("out"));

    let free = run(Some(&short), &short);
    eventually(|| free.file("out") == "5").await;
    assert_eq!(held.each_ref().map(|node| node.file("out")), first);
    assert!(first.iter().any(|count| count != "5"));
    for node in held.into_iter().chain([free]) {
        node.runner.destroy().await.unwrap();
    }
}

#[tokio::test]
async fn a_source_is_given_up_after_the_attempts_that_are_set() {
    let node = Node::run(once(r#"{{ key "broken" }}"#), |it| it.consul_retry.attempts = 2);
    assert!(node.events().await.contains("`key` has failed as often as the node's settings allow"));
    assert!(node.reads() >= 3);
}

#[tokio::test]
async fn a_certificate_is_shared_by_templates_and_kept_when_they_are_rendered_anew() {
    let text = r#"{{ with pkiCert "3600" "a=1" "b=2" }}{{ .Cert }}{{ .CA }}{{ .Key }}{{ end }}"#;
    let job = restarts(with(batch("false"), text, false), 2).task(|task| {
        let mut second = task.templates[0].clone();
        second.data = r#"{{ (pkiCert "3600" "b=2" "a=1").Data.Cert }}"#.into();
        second.destination = "local/second".into();
        task.templates.push(second);
        task.restart.render_templates = true;
    });
    let node = Node::run(job, |_| ());
    assert_eq!(soon(node.runner.wait()).await.tasks[0].restarts, 2);
    assert_eq!([node.file("out"), node.file("second")], ["cert 1\nca\nkey\n", "cert 1\n"]);
    assert_eq!(node.reads(), 1);
}

#[tokio::test]
async fn a_certificate_is_renewed_before_its_end() {
    let node = Node::run(with(service("sleep 60"), r#"{{ (pkiCert "2").Cert }}"#, false), |_| ());
    eventually(|| !["", "cert 1\n"].contains(&node.file("out").as_str())).await;
    node.runner.destroy().await.unwrap();
}
