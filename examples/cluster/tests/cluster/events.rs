//! The event stream.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Agent, CLIENT, IDLE, SERVER, http, job};

struct Stream(Lines<BufReader<TcpStream>>, Vec<Value>);

impl Stream {
    fn open(agent: &Agent, query: &str) -> Self {
        let mut socket = TcpStream::connect(&agent.http).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(socket, "GET /v1/event/stream?{query} HTTP/1.0\r\n\r\n").unwrap();
        let mut lines = BufReader::new(socket).lines();
        assert!(lines.next().unwrap().unwrap().contains("200"));
        lines.find(|line| line.as_ref().unwrap().is_empty());
        Self(lines, Vec::new())
    }

    fn line(&mut self) -> Value {
        serde_json::from_str(&self.0.next().unwrap().unwrap()).unwrap()
    }

    /// All events up to the line that holds one of this type, each as `Type Key`.
    fn until(&mut self, kind: &str) -> Vec<String> {
        let start = self.1.len();
        while !self.1[start..].iter().any(|event| event["Type"] == kind) {
            let line = self.line();
            self.1.extend(line["Events"].as_array().expect("it came in time").iter().cloned());
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.1[start..]
            .iter()
            .map(|event| text(&event["Type"]) + " " + &text(&event["Key"]))
            .collect()
    }
}

#[test]
fn a_job_s_life_reaches_a_reader_on_a_client_in_order() {
    let server = Agent::start(&[SERVER]);
    let client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", server.rpc)]);
    let (mut all, mut allocs) =
        (Stream::open(&client, "index=1"), Stream::open(&client, "topic=Allocation:told"));
    let service = "update { min_healthy_time = \"10ms\" }\nnetwork {\nport \"p\" {}\n}\nservice {\nport = \"p\"\nprovider = \"nomad\"\n}";
    server.run(&job("untold", IDLE, "", "update { max_parallel = 0 }"));
    server.run(&job("told", IDLE, "", service));
    all.until("DeploymentStatusUpdate");
    server.cli("job stop -purge -detach told");
    all.until("ServiceDeregistration");
    for wanted in [
        "NodeRegistration",
        "JobRegistered",
        "EvaluationUpdated",
        "PlanResult",
        "ServiceRegistration",
        "AllocationUpdated",
        "JobDeregistered",
    ] {
        assert!(all.1.iter().any(|event| event["Type"] == wanted), "no {wanted}");
    }
    let of_the_job = |event: &&Value| event["Topic"] == "Job" && event["Type"] == "PlanResult";
    assert_eq!(all.1.iter().find(of_the_job).unwrap()["Payload"]["Job"]["Status"], "running");
    assert!(all.1.is_sorted_by_key(|event| event["Index"].as_u64().unwrap()));
    allocs.until("AllocationUpdateDesiredStatus");
    for event in &allocs.1 {
        let alloc = &event["Payload"]["Allocation"];
        assert!(
            alloc["JobID"] == "told"
                && alloc["ID"] == event["Key"]
                && alloc["ModifyIndex"] == event["Index"]
                && alloc["NodeName"] != "",
            "{event}"
        );
    }
}

#[test]
fn a_stream_resumes_at_an_index_keeps_to_its_namespace_and_ends_at_a_restore() {
    let agent = Agent::start(&[SERVER]);
    agent.cli("namespace apply other");
    agent.cli("operator snapshot save early.snap");
    for (name, top) in [("first", ""), ("second", ""), ("apart", "namespace = \"other\"")] {
        agent.run(&job(name, IDLE, top, "count = 0"));
    }
    agent.cli("job stop -purge -detach first");
    let from = format!("topic=Job&index={}", agent.get("job/second")["JobModifyIndex"]);
    let read = |query: &str| {
        let mut events = Stream::open(&agent, query).until("JobDeregistered");
        events.retain(|event| event.starts_with("Job"));
        events
    };
    assert_eq!(read(&from), ["JobRegistered second", "JobDeregistered first"]);
    assert_eq!(
        read(&format!("{from}&namespace=*")),
        ["JobRegistered second", "JobRegistered apart", "JobDeregistered first"]
    );
    for query in ["index=soon", "topic=a:b:c", "topic=Jobs"] {
        assert_eq!(
            http(&agent.http, "GET", &format!("/v1/event/stream?{query}"), "").0,
            400,
            "{query}"
        );
    }

    let mut quiet = Stream::open(&agent, "topic=Node");
    agent.cli("operator snapshot restore early.snap");
    let last = std::iter::repeat_with(|| quiet.line()).find(|line| line.get("Error").is_some());
    assert!(last.unwrap()["Error"].as_str().unwrap().contains("snapshot"));
    assert!(quiet.0.next().is_none());
}
