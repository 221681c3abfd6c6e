//! No route of the router's own list lets an outsider in.

use serde_json::{Value, json};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, http_with, job, text, until};

const PUBLIC: &[&str] = &[
    "GET /",
    "GET /.well-known/jwks.json",
    "GET /.well-known/openid-configuration",
    "GET /ui",
    "GET /ui/",
    "GET /ui/app.js",
    "GET /ui/icon.svg",
    "GET /ui/sign-in",
    "GET /ui/style.css",
    "GET /v1/agent/health",
    "GET /v1/metrics",
    "GET /v1/regions",
    "GET /v1/status/leader",
    "GET /v1/status/peers",
    "PUT /v1/acl/bootstrap",
    "PUT /v1/acl/token/onetime/exchange",
];

/// These show a valid caller only what is its own.
const FILTERED: &[&str] = &[
    "GET /ui/jobs",
    "GET /ui/quotas",
    "GET /ui/run",
    "GET /ui/variables",
    "GET /ui/variables/new",
    "GET /v1/acl/policies",
    "GET /v1/acl/policy/self",
    "GET /v1/acl/roles",
    "GET /v1/acl/token/self",
    "GET /v1/namespaces",
    "GET /v1/node/pools",
    "GET /v1/quota-usages",
    "GET /v1/quotas",
    "GET /v1/vars",
    "GET /v1/scaling/policy/:id",
    "PUT /v1/acl/token/onetime",
    "PUT /v1/search",
    "PUT /v1/search/fuzzy",
];

/// What came of sending a page's form, unless it was denied.
fn form(agent: &Agent, token: &str, path: &str) -> Option<String> {
    let action = ["jobs", "allocations", "clients", "run", "variables"]
        .into_iter()
        .zip(["stop", "stop", "drain", "run", "delete"]);
    let action =
        action.into_iter().find(|(page, _)| path.split(['/', '?']).nth(2) == Some(page)).unwrap().1;
    let body = format!(
        "action={action}&namespace=default&path=hidden&index=1&source={}",
        job("hidden", "true", "", "")
    );
    let (status, answer) =
        http_with(&agent.http, "POST", path, &[&format!("X-Nomad-Token: {token}")], &body);
    (status != 403).then(|| format!("{status} {answer}"))
}

#[test]
fn every_route_refuses_or_shows_nothing_to_a_caller_without_the_right() {
    let agent = Agent::guarded(&[SERVER, CLIENT]);
    agent.run(&job("hidden", IDLE, "", "scaling { max = 2 }"));
    let alloc = agent.get(&format!("allocation/{}", agent.wait_allocs("hidden", 1, "running")));
    agent.put("var/hidden", json!({ "Items": { "key": "hidden" } }));
    agent.put("node/pool/hidden", json!({}));
    agent.put("quota/hidden", json!({ "Limits": [{ "Region": "global" }] }));
    agent.put("namespace/hidden", json!({ "Quota": "hidden" }));
    agent.put("namespace/other", json!({}));
    agent.put("acl/policy/hidden", json!({ "Rules": "" }));
    let role =
        agent.put("acl/role", json!({ "Name": "hidden", "Policies": [{ "Name": "hidden" }] }));
    let expired = agent.put("acl/token", json!({ "Type": "management", "ExpirationTTL": "1ms" }));
    until(|| agent.status(&text(&expired["SecretID"]), "jobs"), |status| *status == 403);
    let neighbour = agent.token_with("other", "namespace \"other\" {\npolicy = \"write\"\nvariables { path \"*\" { capabilities = [\"read\", \"write\", \"destroy\"] } }\n}");

    let names = [
        ("alloc", &alloc["ID"]),
        ("node", &alloc["NodeID"]),
        ("eval", &alloc["EvalID"]),
        ("deployment", &alloc["DeploymentID"]),
        ("role", &role["ID"]),
        ("token", &expired["AccessorID"]),
        ("key", &agent.get("operator/keyring/keys")[0]["KeyID"]),
        ("id", &agent.get("scaling/policies")[0]["ID"]),
        ("action", &json!("fail")),
    ];
    let fill = |part: &str| {
        part.strip_prefix([':', '*']).map_or(part.to_owned(), |name| {
            names
                .iter()
                .find(|(known, _)| *known == name)
                .map_or("hidden".into(), |(_, value)| text(value))
        })
    };
    let body = json!({
        "Job": agent.get("job/hidden"), "JobHCL": "", "Name": "hidden", "Type": "management",
        "Items": { "key": "value" }, "Eligibility": "ineligible", "Target": { "Group": "web" },
        "Text": "hidden",
    });
    let (mut public, mut wrong) = (Vec::new(), Vec::new());
    for route in drover_agent::routes() {
        let name = format!("{} {}", route.method, route.pattern);
        if route.is_public {
            public.push(name);
            continue;
        }
        let path = route.pattern.split('/').map(fill).collect::<Vec<_>>().join("/")
            + "?task=main&type=stdout&address=127.0.0.1:1&node=nobody&topic=Job";
        for (caller, token, is_valid) in [
            ("no token", "", true),
            ("unknown", "7c3e5f0a-0000-4000-8000-000000000000", false),
            ("expired", &text(&expired["SecretID"]), false),
            ("neighbour", &neighbour, true),
        ] {
            if route.method == "PUT" && route.pattern.starts_with("/ui/") {
                wrong.extend(
                    form(&agent, token, &path)
                        .map(|outcome| format!("{name}, {caller}: {outcome}")),
                );
                continue;
            }
            let (status, answer) = agent.ask(
                token,
                route.method,
                &path,
                if route.method == "GET" { &Value::Null } else { &body },
            );
            let answer = answer.replace(" hidden>", ">").replace("type=\"hidden\"", "");
            let shows_nothing = is_valid
                && FILTERED.contains(&name.as_str())
                && [200, 404].contains(&status)
                && !answer.contains("hidden")
                && !answer.contains(&text(&alloc["ID"]));
            // To a reader of another namespace, a record with an id is as good as not there.
            let is_not_found = caller == "neighbour"
                && status == 404
                && ["alloc", "eval", "deployment"]
                    .iter()
                    .any(|kind| answer.contains(&format!("{kind} not found")));
            if status != 403 && !shows_nothing && !is_not_found {
                wrong.push(format!("{name}, {caller}: {status} {answer}"));
            }
        }
    }
    public.sort();
    assert_eq!(public, PUBLIC);
    assert_eq!(wrong, [""; 0]);
    assert_eq!(agent.get("job/hidden")["Version"], 0);
}
