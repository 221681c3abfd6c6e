//! The requests that a web page can make a browser send.

use crate::harness::{Agent, CLIENT, SERVER, http_with};

#[test]
fn a_page_of_another_origin_changes_nothing() {
    let agent = Agent::alone();
    let (host, own) = (format!("Host: {}", agent.http), format!("Origin: http://{}", agent.http));
    let status = |method: &str, path: &str, header: &str| {
        http_with(&agent.http, method, path, &[&host, header], r#"{"Name": "made"}"#).0
    };
    for header in [
        "Origin: http://page.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(status("POST", "/v1/namespace", header), 403, "{header}");
        assert_eq!(status("GET", "/v1/client/g%63", header), 403, "{header}");
        assert_eq!(status("GET", "/v1/namespaces", header), 200, "{header}");
    }
    assert_eq!(status("GET", "/v1/client/gc", "Accept-Language: en"), 403);
    let socket = [&host, "Origin: http://page.test", "Upgrade: websocket"];
    assert_eq!(http_with(&agent.http, "GET", "/v1/namespaces", &socket, "").0, 403);
    assert_eq!(agent.column("namespaces", "Name"), ["default"]);
    for header in [&own, "Sec-Fetch-Site: same-origin", "User-Agent: script"] {
        assert_eq!(status("POST", "/v1/namespace", header), 200, "{header}");
    }
}

#[test]
fn an_agent_on_loopback_answers_only_to_its_own_names() {
    let agent = Agent::start(&[SERVER, CLIENT, "advertise { http = \"drover.test:8080\" }"]);
    let ask =
        |host: &str| http_with(&agent.http, "GET", "/v1/jobs", &[&format!("Host: {host}")], "");
    for host in ["localhost", "LOCALHOST.:4646", "127.0.0.1:1", "[::1]:4646", "drover.test"] {
        assert_eq!(ask(host).0, 200, "{host}");
    }
    for host in ["page.test", "127.0.0.1.page.test:4646", "localhost.page.test", "a b"] {
        let (status, why) = ask(host);
        assert!(status == 403 && why.contains("advertise.http"), "{host}: {status} {why}");
    }
}
