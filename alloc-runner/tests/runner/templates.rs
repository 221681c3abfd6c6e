//! The template language, over a source that stands in for Consul and the servers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use drover_alloc_runner::TaskContext;
use drover_alloc_runner::templates::{
    Query, Reading, SourceError, TemplateLint, TemplateSource, Templates,
};
use drover_model::job::Template;
use drover_model::testing::JobBuilder;
use drover_model::{AllocId, ClientStatus, Lint};
use serde_json::json;

use crate::machine::*;

#[derive(Default)]
struct Fixed(AtomicUsize);

#[async_trait::async_trait]
impl TemplateSource for Fixed {
    fn audience(&self, _: &TaskContext, query: &Query) -> Option<String> {
        (query.function != "secret").then(String::new)
    }

    async fn read(
        &self,
        _: &TaskContext,
        query: &Query,
        last: Option<&Reading>,
    ) -> Result<Reading, SourceError> {
        if last.is_some() {
            return std::future::pending().await;
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Reading::new(
            match (query.function, query.subject()) {
                ("key", "pointer") => Some("target".into()),
                ("key", "target") => Some("found".into()),
                ("tree", _) => {
                    Some(json!([{ "Key": "a", "Value": "1" }, { "Key": "b/c", "Value": "two" }]))
                }
                ("service", _) => Some(json!([{ "Port": 1, "Tags": ["x"], "ServiceMeta": {} }, {
                    "Port": 2, "Tags": ["x", "y"], "ServiceMeta": { "m": "n" },
                }])),
                ("nomadVar", _) => {
                    Some(json!({ "Path": "p", "Items": { "user": "ann", "a-b": "c" } }))
                }
                _ => None,
            },
            1,
        ))
    }
}

pub(crate) fn with(job: JobBuilder, data: &str, env: bool) -> JobBuilder {
    let mut template = Template::default();
    template.data = data.into();
    template.destination = "local/out".into();
    template.env = env;
    job.task(|task| task.templates = vec![template.clone()])
}

/// The task's output, or else its events.
async fn run(job: JobBuilder) -> Result<String, String> {
    let (machine, templates) = (Machine::new(), Templates::new(vec![Arc::new(Fixed::default())]));
    let runner =
        machine.builder().task_hook(move || templates.hook()).build().unwrap().run(job.alloc(ID));
    let report = soon(runner.wait()).await;
    if report.status == ClientStatus::Complete {
        Ok(stdout(&runner).await)
    } else {
        Err(story(&report))
    }
}

#[tokio::test]
async fn functions_and_methods_work_on_what_a_source_gives() {
    for (text, wanted) in [
        (
            r#"{{ key (key "pointer") }} {{ keyOrDefault "no" "d" }} {{ keyExists "no" }}"#,
            "found d false",
        ),
        (
            r#"{{ range ls "t" }}{{ .Key }}{{ end }} {{ tree "t" | explode | toJSON }}"#,
            r#"a {"a":"1","b":{"c":"two"}}"#,
        ),
        (r#"{{ tree "t" | explode | toYAML | indent 1 }}"#, " a: \"1\"\n b:\n   c: two"),
        (
            r#"{{ range service "s" }}{{ if .Tags.Contains "y" }}{{ .Port }}{{ end }}[{{ .ServiceMeta.m }}]{{ end }}"#,
            "[]2[n]",
        ),
        (
            r#"{{ range $tag, $all := service "s" | byTag }}{{ $tag }}{{ len $all }}{{ end }}"#,
            "x2y1",
        ),
        (
            r#"{{ with nomadVar "p" }}{{ .user.Value }}[{{ .no }}]{{ index . "a-b" }} {{ .Metadata.Path }} {{ range .Tuples }}{{ .K }}={{ .V }};{{ end }}{{ range . }}{{ .Key }}{{ end }}{{ end }}"#,
            "ann[]c p a-b=c;user=ann;a-buser",
        ),
        (
            r#"{{ 5 | subtract 2 }} {{ 7 | divide 2 }} {{ "3" | parseInt | multiply 1.5 }} {{ range loop 1 3 }}{{ . }}{{ end }}"#,
            "3 3 4.5 12",
        ),
        (
            r#"{{ scratch.MapSet "m" "k" 1 }}{{ scratch.SetX "m" 2 }}{{ scratch.Get "m" | toJSON }}"#,
            r#"{"k":1}"#,
        ),
        (
            r#"{{ with nomadVar "p" }}{{ .ItemsMap | toJSON }} {{ toJSON . }} {{ .Tuples }} {{ .Parent.Items.user }} {{ if .no }}T{{ end }}{{ end }}"#,
            r#"{"a-b":"c","user":"ann"} {"a-b":"c","user":"ann"} [{a-b c} {user ann}] ann T"#,
        ),
        (
            r#"{{ range ls "t" }}{{ . }} {{ printf "%+v" . }}{{ end }}"#,
            "{ a 1 0 0 0 0 } &{Path: Key:a Value:1 CreateIndex:0 ModifyIndex:0 LockIndex:0 Flags:0 Session:}",
        ),
        (
            r#"{{ range $port, $all := service "s" | byPort }}{{ $port }}{{ range $all }}{{ . }}{{ end }}{{ end }}"#,
            "1{   map[] map[] map[]  map[]   [x] []  1 {0 0}}2{   map[] map[] map[m:n]  map[]   [x y] []  2 {0 0}}",
        ),
        (
            r#"{{ sockaddr `GetAllInterfaces | include "name" "^lo$" | math "network" "-2" | attr "string"` }}"#,
            "127.255.255.254/8",
        ),
        (
            r#"{{ $a := sprig_dict }}{{ $end := $a }}{{ range 99999 }}{{ $end = (sprig_set $end "a" (sprig_dict)).a }}{{ end }}{{ len $a }}"#,
            "1",
        ),
        (r#"{{ base64Decode "AP+A" | base64Encode }}"#, "AP+A"),
        (
            r#"{{ 3 | printf "%s|%3v|%d" (print "a" (print 1 2)) (loop 1 | len) }} {{ 4 | print }}{{ print }}"#,
            "a1 2|  1|3 4",
        ),
        (r#"{{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }}"#, "<A>"),
        (
            r#"{{ "a.b c" | regexReplaceAll "(\\w)\\." "${1}-" | split " " | join "+" | toTitle }}"#,
            "A-B+C",
        ),
        (
            r#"{{ sprig_append (sprig_list 1 1) 2 | sprig_uniq | sprig_last }} {{ "abc" | md5sum | sprig_trunc 4 }} {{ "" | sprig_default "d" | sprig_quote }}"#,
            "2 9001 \"d\"",
        ),
        (
            r#"{{ (parseJSON "{\"a\":[1]}").a }} {{ (parseYAML "a: b").a }} {{ (parseJSON "{}").no }}"#,
            "[1] b <no value>",
        ),
    ] {
        assert_eq!(
            run(with(batch("cat local/out"), text, false)).await.as_deref(),
            Ok(wanted),
            "{text}"
        );
    }
    assert_eq!(
        run(with(batch("base64 local/out"), r#"{{ base64Decode "AP+A9I+/vw==" }}"#, false))
            .await
            .as_deref(),
        Ok("AP+A9I+/vw==\n")
    );
}

/// Renders each template of a list in `tests/templates`, which has Nomad's result below it.
async fn renders_as_listed(list: &str) {
    let mut lines =
        list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let mut wrong = Vec::new();
    while let (Some(line), Some(nomad)) = (lines.next(), lines.next()) {
        let own = lines.next_if(|next| next.starts_with("    Drover: "));
        let wanted = own.unwrap_or(nomad).trim_start().trim_start_matches("Drover: ");
        let wanted = (wanted != "fails").then(|| serde_json::from_str::<String>(wanted).unwrap());
        let text = line.trim_start_matches("strict: ").replace('⏎', "\n");
        let job = with(batch("cat local/out"), &text, false).task(|task| {
            task.env = [("WORD".into(), "sesame".into()), ("EMPTY".into(), String::new())].into();
            task.templates[0].error_on_missing_key = line.starts_with("strict: ");
        });
        let found = run(job).await;
        let is_crash = found.as_ref().is_err_and(|events| events.contains("engine has failed"));
        if is_crash || found.as_ref().ok() != wanted.as_ref() {
            wrong.push(format!("{line}\n  wanted {wanted:?}\n  found    {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn the_language_gives_what_nomad_gives() {
    renders_as_listed(include_str!("../templates/language.txt")).await;
}

#[tokio::test]
async fn the_helpers_give_what_nomad_gives() {
    renders_as_listed(include_str!("../templates/helpers.txt")).await;
}

#[tokio::test]
async fn sprig_gives_what_nomad_gives() {
    renders_as_listed(include_str!("../templates/sprig.txt")).await;
}

#[tokio::test]
async fn a_result_becomes_the_environment() {
    let text = "export A = plain words # note\nB=\"two\\nlines\"\r\n\nC='a\"#b'";
    assert_eq!(
        run(with(batch("printf '%s|' \"$A\" \"$B\" \"$C\""), text, true)).await.as_deref(),
        Ok("plain words|two\nlines|a\"#b|")
    );
    let events = run(with(batch("true"), "A=1\nB=it's secret", true)).await.unwrap_err();
    assert!(
        events.contains("line 2 of the result has an unmatched `'`")
            && !events.contains("it's secret"),
        "{events}"
    );
}

#[tokio::test]
async fn a_template_that_fails_or_knows_no_bounds_names_its_line() {
    for (text, cause) in [
        ("{{ 1 | divide 0 }}", "line 2: divide: it divides by zero"),
        (
            r#"{{ $a := "x" }}{{ range loop 40 }}{{ $a = print $a $a }}{{ end }}"#,
            "line 2: print: a value is larger than 64 MiB",
        ),
        (r#"{{ $a := 1 }}{{ range loop 99 }}{{ $a = sprig_list $a }}{{ end }}"#, "deeper than 64"),
        (
            r#"{{ $a := sprig_repeat 9000000 "x" }}{{ range loop 9 }}{{ $a }}{{ end }}"#,
            "line 2: the result is larger than 64 MiB",
        ),
        (
            r#"{{ define "t" }}{{ executeTemplate "t" }}{{ end }}{{ template "t" }}"#,
            "nested more than 8 times",
        ),
        (r#"{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}"#, "more than 2000 deep"),
        (r#"{{ $a := sprig_dict }}{{ $_ := sprig_set $a "a" $a }}{{ $a }}"#, "deeper than 64"),
        (r#"{{ $a := sprig_dict }}{{ sprig_set $a "a" $a | toJSON }}"#, "deeper than 64"),
        (
            r#"{{ range service "s" }}{{ .Prot }}{{ end }}"#,
            "HealthService has no field or method Prot",
        ),
        (r#"{{ (nomadVar "p").user.Trim }}"#, "NomadVarItem has no field or method Trim"),
        (r#"{{ (parseJSON "{}").a.b }}"#, "there is no value to take .b of"),
        (r#"{{ plugin "true" }}"#, "with the agent's rights"),
        (r#"{{ secret "s" }}"#, "no source for secret(s)"),
    ] {
        let events = run(with(batch("true"), &format!("first\n{text}"), false)).await.unwrap_err();
        assert!(events.contains(cause), "{events}");
    }
    let found =
        TemplateLint.check(&with(batch("true"), "\n\n{{ nomadServce \"a\" }}", false).build());
    assert!(
        found[0].message.ends_with("did you mean `nomadService`?")
            && found[0].line_in_field == Some(3),
        "{found:?}"
    );
}

#[tokio::test]
async fn tasks_share_their_reads() {
    let (machine, source) = (Machine::new(), Arc::new(Fixed::default()));
    let templates = Templates::new(vec![source.clone()]);
    let runtime = machine.builder().task_hook(move || templates.hook()).build().unwrap();
    let runners = [1, 2, 3].map(|id| {
        runtime.run(
            with(service("sleep 60"), r#"{{ key "target" }}"#, false).alloc(AllocId::from_u128(id)),
        )
    });
    for runner in &runners {
        running(runner, 0).await;
    }
    assert_eq!(source.0.load(Ordering::Relaxed), 1);
    futures_util::future::try_join_all(runners.iter().map(|runner| runner.destroy()))
        .await
        .unwrap();
}

fn mistake(text: &str) -> Option<String> {
    TemplateLint.check(&with(batch("true"), text, false).build()).pop().map(|found| found.message)
}

#[test]
fn nesting_past_64_levels_is_refused_by_name() {
    let shapes: [fn(usize) -> String; 3] = [
        |levels| "{{ if 1 }}".repeat(levels) + &"{{ end }}".repeat(levels),
        |levels| format!("{{{{ {}1{} }}}}", "(".repeat(levels), ")".repeat(levels)),
        |levels| format!("{{{{ {} }}}}", ".a".repeat(levels)),
    ];
    for shape in shapes {
        assert_eq!(mistake(&shape(64)), None);
        for levels in [65, 50_000] {
            assert!(mistake(&shape(levels)).unwrap().contains("more than 64 levels"));
        }
    }
    let chain = |links| format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{ else if 0 }}".repeat(links));
    assert_eq!(mistake(&chain(150)), None);
    assert!(mistake(&chain(4096)).unwrap().contains("more than 200 branches"));
    assert!(mistake(&chain(200_000)).unwrap().contains("more than 4096"));
}

#[test]
fn blocks_that_do_not_match_their_ends_are_refused() {
    for text in ["kept{{ end }}lost", "kept{{ else }}lost"] {
        assert!(mistake(text).unwrap().contains("has no block"), "{text}");
    }
    for text in ["{{ if 1 }}a", r#"{{ define "t" }}a"#] {
        assert!(mistake(text).unwrap().contains("an `end` is missing"), "{text}");
    }
    assert!(mistake("{{ env \"a\nb\" }}").unwrap().contains("not closed on its line"));
    assert!(mistake("{{ env").unwrap().contains("unclosed"));
}

#[tokio::test]
async fn a_result_past_the_size_that_is_set_fails_the_task_and_names_it() {
    let doubling = format!(r#"{{{{ "\\"{} | len }}}}"#, " | js".repeat(60));
    for (text, cause) in [
        ("{{ range 1001 }}x{{ end }}", "the result is larger than 1000 bytes"),
        (&doubling, "a value is larger than 1000 bytes"),
        ("{{ range 999 }}{{ scratch.Set (print .) 1 }}{{ end }}", "exceed 4 times 1000 bytes"),
    ] {
        let events = within_1000_bytes(text).await;
        assert!(events.contains(cause), "{events}");
    }
}

/// The events of a task whose values may have 1000 bytes, and whose `$a` has 800.
async fn within_1000_bytes(text: &str) -> String {
    let (machine, templates) = (Machine::new(), Templates::with_max_size(Vec::new(), 1000));
    let runtime = machine.builder().task_hook(move || templates.hook()).build().unwrap();
    let text = format!(r#"{{{{ $a := sprig_repeat 800 "x" }}}}{text}"#);
    story(&soon(runtime.run(with(batch("true"), &text, false).alloc(ID)).wait()).await)
}

#[tokio::test]
async fn values_are_limited_together_while_they_are_held() {
    let nine = |value| String::from_iter((0..9).map(|n| format!("{{{{ $v{n} := {value} }}}}")));
    for text in [
        nine("toUpper $a"),
        nine("slice $a 1"),
        format!("{{{{ eq {} }}}}", "(toUpper $a) ".repeat(9)),
        r#"{{ define "t" }}{{ template "t" toUpper . }}{{ end }}{{ template "t" $a }}"#.into(),
    ] {
        let events = within_1000_bytes(&text).await;
        assert!(events.contains("its values together exceed 4 times 1000 bytes"), "{events}");
    }
    for text in [&nine("$a"), "{{ range 99 }}{{ $b := sprig_list (toUpper $a) }}{{ end }}"] {
        let events = within_1000_bytes(text).await;
        assert!(events.contains("Exit Code: 0"), "{events}");
    }
}

#[tokio::test]
async fn a_call_that_repeats_or_pads_a_value_stops_at_the_limit() {
    for call in [
        r#"printf "%s%s" $a $a"#,
        r#"$a | printf "%[1]s%[1]s""#,
        r#"printf "%999999s%*s" "a" 999999 "b""#,
        "sprig_dict $a 1 $a 2 $a 3",
    ] {
        let events = within_1000_bytes(&format!("{{{{ {call} | len }}}}")).await;
        assert!(events.contains("a value is larger than 1000 bytes"), "{call}: {events}");
    }
}

#[tokio::test]
async fn a_failure_shows_nothing_that_is_made_of_a_secret() {
    for (call, cause) in [
        (r#"mustEnv $s"#, "<hidden> is not set"),
        (r#"mustEnv "ABSENT""#, "ABSENT is not set"),
        (r#"sprig_fail $s"#, "sprig_fail: <hidden>"),
        (r#"sprig_fail "it is wrong""#, "it is wrong"),
        (r#"regexMatch (print "(" $s) "a""#, "unclosed group"),
        (r#"executeTemplate $s"#, "undefined template: <hidden>"),
        (r#"secret $s"#, "no source for secret(<hidden>)"),
        (r#"sockaddr $s"#, "sockaddr: <hidden>"),
        (r#"service (print "a?" $s "=1")"#, "the parameter \"<hidden>\""),
        (r#"parseYAML (print "a: *" $s)"#, "not YAML at line 1"),
        (r#"index (loop 1) $n"#, "index out of range"),
        (r#"slice "a" $n"#, "index out of range"),
    ] {
        let text = format!(
            r#"{{{{ $s := key "target" | toUpper }}}}{{{{ $n := len $s | add 4706 }}}}{{{{ {call} }}}}"#
        );
        let events = run(with(batch("true"), &text, false)).await.unwrap_err();
        assert!(events.contains(cause), "{call}: {events}");
        assert!(!events.contains("FOUND") && !events.contains("4711"), "{call}: {events}");
    }
}

#[tokio::test]
async fn a_file_that_would_run_as_its_owner_is_refused() {
    for perms in ["4755", "2755"] {
        let job =
            with(batch("true"), "text", false).task(|task| task.templates[0].perms = perms.into());
        assert!(TemplateLint.check(&job.clone().build())[0].message.contains("`perms`"));
        assert!(run(job).await.unwrap_err().contains("neither the user id nor the group id"));
    }
}

#[tokio::test]
async fn a_template_sees_of_the_agents_variables_only_those_that_the_job_names() {
    let (machine, templates) = (Machine::new(), Templates::new(Vec::new()));
    let inherited = [("PATH", "/bin:/usr/bin"), ("PASSWORD", "sesame"), ("REGION", "north")];
    let builder = machine
        .builder()
        .host_env(inherited.map(|(name, value)| (name.into(), value.into())).into());
    let text = r#"{{ env "PATH" }} [{{ env "PASSWORD" }}] {{ env "REGION" }}"#;
    let job = with(batch("cat local/out"), text, false)
        .task(|task| task.env = [("REGION".into(), "${REGION}".into())].into());
    let runner = builder.task_hook(move || templates.hook()).build().unwrap().run(job.alloc(ID));
    assert_eq!(stdout(&runner).await, "/bin:/usr/bin [] north");
}
