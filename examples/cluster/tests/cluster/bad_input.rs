//! What is wrong is refused with its cause, and harms nothing.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use crate::harness::{Agent, CLIENT, IDLE, SERVER, free_port, http, job, said};

#[test]
fn a_wrong_configuration_and_a_folder_in_use_are_refused() {
    let agent = Agent::start(&[SERVER]);
    std::fs::write(agent.path("typo.hcl"), "\nserver {\n  bootstrap_expct = 1\n}").unwrap();
    for (flags, cause) in [
        ("-config typo.hcl", "typo.hcl:3:3: there is no setting `server.bootstrap_expct`"),
        ("-node=second", "in use by another agent"),
    ] {
        let output = agent.try_cli(&format!("agent -config agent.hcl {flags}"));
        assert!(
            output.status.code() == Some(1) && said(&output).contains(cause),
            "{}",
            said(&output)
        );
    }
    assert_eq!(agent.get("status/leader"), *agent.rpc);
}

#[test]
fn wrong_requests_get_a_status_and_a_cause_and_register_nothing() {
    let agent = Agent::start(&[SERVER, "limits { http_max_body_bytes = 1000 }"]);
    let deep = format!("{{\"Job\": {}1{}}}", "[".repeat(70), "]".repeat(70));
    let requests = [
        ("PUT", "/v1/jobs", "{\"Job\": {", 400, "not valid JSON"),
        ("PUT", "/v1/jobs", "[]", 400, "JSON object"),
        ("PUT", "/v1/jobs", "{}", 400, "needs a `Job`"),
        ("PUT", "/v1/jobs", "{\"Job\": {\"ID\": \"a\", \"Priority\": \"high\"}}", 400, "priority"),
        ("PUT", "/v1/jobs", &deep, 400, "64 levels"),
        ("PUT", "/v1/jobs", &" ".repeat(1001), 413, "1000 bytes"),
        (
            "PUT",
            "/v1/jobs/parse",
            r#"{"JobHCL": "job \"a\" { id = file(\"agent.hcl\") }"}"#,
            400,
            "file",
        ),
        ("GET", "/v1/jobs?wait=soon", "", 400, "`wait`"),
        ("GET", "/v1/jobs?region=north", "", 500, "\"north\""),
        ("GET", "/v1/allocation/nonsense", "", 404, "not found"),
        ("GET", "/v1/volumes", "", 501, "not supported"),
        ("PUT", "/v1/operator/snapshot", "rubbish", 400, "not a Drover snapshot"),
    ];
    for (method, path, body, status, cause) in requests {
        let answer = http(&agent.http, method, path, body);
        assert!(answer.0 == status && answer.1.contains(cause), "{method} {path}: {answer:?}");
    }
    assert_eq!(agent.get("jobs"), serde_json::json!([]));
}

#[test]
fn what_the_servers_refuse_is_shown_at_its_line() {
    let agent = Agent::start(&[SERVER]);
    let file = job("far", IDLE, "node_pool = \"defualt\"", "consul {\npartition = \"east\"\n}");
    for command in ["job run", "job validate"] {
        let output = agent.with_job(command, &file);
        for part in ["job.hcl:2:13", "did you mean `default`?", "job.hcl:4:", "is not supported"] {
            assert!(
                output.status.code() == Some(1) && said(&output).contains(part),
                "{}",
                said(&output)
            );
        }
    }
    assert_eq!(agent.get("jobs"), serde_json::json!([]));
}

#[test]
fn validating_works_without_an_agent_and_says_what_it_left_out() {
    let mut agent = Agent::start(&[SERVER]);
    agent.kill();
    let good = agent.with_job("job validate", &job("a", IDLE, "", ""));
    assert!(good.status.success() && said(&good).contains("Not checked"), "{}", said(&good));
    for (file, cause) in [
        (job("a", IDLE, "", "").replace("command", "comand"), "did you mean `command`?"),
        (
            job("a", IDLE, "type = \"batch\"\nperiodic { crons = [\"61 * * * *\"] }", ""),
            "not a cron expression",
        ),
        (
            job("a", IDLE, "constraint {\nattribute = \"${meta.a}\"\nregexp = \"(a\"\n}", ""),
            "not a regular expression",
        ),
    ] {
        let bad = agent.with_job("job validate", &file);
        assert!(bad.status.code() == Some(1) && said(&bad).contains(cause), "{}", said(&bad));
    }
}

#[test]
fn garbage_on_the_rpc_and_gossip_ports_closes_only_that_connection() {
    let agent = Agent::start(&[SERVER]);
    // A yamux frame that opens stream 1, and in it a call that claims to be 4 GiB long.
    let oversized =
        [b"DROVER\x01".as_slice(), &[0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5], &[1, 255, 255, 255, 255]]
            .concat();
    for garbage in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        [b"DROVER\x01".as_slice(), &[0xee; 64]].concat(),
        oversized,
    ] {
        let mut socket = TcpStream::connect(&agent.rpc).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        socket.write_all(&garbage).unwrap();
        let ending = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ending:?}");
        for start in [&[][..], &[1], &[2]] {
            UdpSocket::bind(("127.0.0.1", free_port()))
                .unwrap()
                .send_to(&[start, &garbage].concat(), &agent.gossip)
                .unwrap();
        }
    }
    agent.run(&job("still", IDLE, "", "count = 0"));
    assert_eq!(agent.get("agent/members")["Members"].as_array().unwrap().len(), 1);
}

#[test]
fn a_websocket_still_counts_as_a_connection_of_its_address() {
    let agent = Agent::start(&[SERVER, CLIENT, "limits { http_max_conns_per_client = 10 }"]);
    agent.run(&job("idle", IDLE, "", ""));
    let alloc = agent.wait_allocs("idle", 1, "running");
    let request = format!(
        "GET /v1/client/allocation/{alloc}/exec?task=main&command=[%22cat%22] HTTP/1.1\r\n\
         Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: key\r\n\r\n"
    );
    let open = |_| {
        let (mut socket, mut start) = (TcpStream::connect(&agent.http).unwrap(), [0; 12]);
        socket.write_all(request.as_bytes()).and_then(|()| socket.read_exact(&mut start)).ok()?;
        start.ends_with(b"101").then_some(socket)
    };

    let sockets: Vec<TcpStream> = (0..12).filter_map(open).collect();

    assert!((1..=10).contains(&sockets.len()), "{} are open", sockets.len());
}
