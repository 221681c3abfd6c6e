//! Headless Chromium, driven through ChromeDriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Process, free_port, text, until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub(crate) struct Browser {
    address: String,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub(crate) fn start() -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let driver = Command::new("chromedriver")
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .spawn();
        let driver = Process(driver.expect("the tests of the web page need chromedriver in PATH"));
        let address = format!("127.0.0.1:{port}");
        until(|| TcpStream::connect(&address).is_ok(), |listens| *listens);
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";
        let mut arguments: Vec<String> = quiet.split(' ').map(str::to_owned).collect();
        arguments.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium does not start as root otherwise.
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let mut browser =
            Self { address, session: "/session".into(), _driver: driver, _profile: profile };
        let wanted = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/session/{}", text(&made["sessionId"]));
        browser
    }

    fn send(&self, method: &str, path: &str, body: Value) -> std::io::Result<Value> {
        let (mut socket, body) = (TcpStream::connect(&self.address)?, body.to_string());
        write!(
            socket,
            "{method} {}{path} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n\r\n{body}",
            self.session,
            self.address,
            body.len()
        )?;
        let mut answer = BufReader::new(socket);
        let head: Vec<String> = answer
            .by_ref()
            .lines()
            .map_while(|line| line.ok().filter(|line| !line.is_empty()))
            .collect();
        let length = head.iter().find_map(|line| {
            line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok()
        });
        Ok(serde_json::from_reader::<_, Value>(answer.take(length.unwrap_or(0)))?["value"].take())
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let answer = self.send("POST", path, body).unwrap();
        assert!(answer["error"].is_null(), "{path}: {}", answer["message"]);
        answer
    }

    pub(crate) fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the visible text of what `selector` finds holds `wanted`.
    #[track_caller]
    pub(crate) fn sees(&self, selector: &str, wanted: &str) {
        let shown = format!(
            "[...document.querySelectorAll({selector:?})].filter(e => e.checkVisibility()).map(e => e.innerText).join()"
        );
        until(|| text(&self.evaluate(&shown)), |shown| shown.contains(wanted));
    }

    /// The page may replace an element between finding it and using it, so both are tried again.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = || {
            let found = self
                .send("POST", "/element", json!({ "using": "css selector", "value": selector }))
                .unwrap();
            match found[ELEMENT].as_str() {
                Some(element) => self
                    .send("POST", &format!("/element/{element}/{action}"), body.clone())
                    .unwrap(),
                None => found,
            }
        };
        until(attempt, Value::is_null);
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Clicks, and says yes to the question that follows.
    #[track_caller]
    pub(crate) fn confirm(&self, selector: &str) {
        self.click(selector);
        self.post("/alert/accept", json!({}));
    }

    /// Types over what a field holds. `\n` in a single line is the Enter key.
    #[track_caller]
    pub(crate) fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({ "text": text }));
    }

    /// What the console has said since the last call, other than the statuses of refused requests.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": "browser" }));
        let is_complaint =
            |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        entries
            .as_array()
            .unwrap()
            .iter()
            .filter(is_complaint)
            .map(|entry| text(&entry["message"]))
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ends_chromium = self.send("DELETE", "", json!({}));
    }
}
