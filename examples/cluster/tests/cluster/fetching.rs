//! What a download or a clone has of the agent, and what it sends to whom.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

/// A web server's address, and each request's head in lower case. `answer` gives the status and headers.
pub(crate) fn site(answer: impl Fn(&str) -> String + Send + 'static) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (tell, requests) = channel();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let _test_may_be_over = tell.send(head.to_lowercase());
            let _may_be_gone =
                write!(socket, "HTTP/1.0 {}\r\nContent-Length: 4\r\n\r\nfile", answer(&head));
        }
    });
    (address, requests)
}

fn basic(login: &str) -> String {
    format!("authorization: basic {}", BASE64_STANDARD.encode(login)).to_lowercase()
}

/// Gives the allocation once it has `status`.
fn fetch(agent: &Agent, name: &str, artifact: &str, status: &str) -> String {
    let once = "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}";
    agent.run(&job_with(name, IDLE, once, &format!("artifact {{\n{artifact}\n}}")));
    agent.wait_allocs(name, 1, status)
}

fn restart_with(agent: &mut Agent, variables: &[(&str, &str)]) {
    agent.kill();
    let mut command = program();
    command.args(["agent", "-config", "agent.hcl"]).current_dir(agent.dir());
    command.envs(variables.iter().copied()).stdout(Stdio::null()).stderr(Stdio::null());
    agent.process = Some(Process(command.spawn().unwrap()));
    until(|| agent.column("nodes", "Status"), |statuses| statuses == &["ready"]);
}

#[test]
fn headers_and_credentials_follow_a_redirect_only_within_their_origin() {
    let agent = Agent::alone();
    let (other, to_other) = site(|_| "200 OK".into());
    let (own, to_own) = site(move |head| match head.starts_with("GET /key?") {
        true => "302 Found\r\nLocation: /moved".into(),
        false => format!("302 Found\r\nLocation: http://{other}/file"),
    });
    let artifact = format!(
        "source = \"http://ann:sesame@{own}/key?signature=sesame\"\ndestination = \"secrets\"\n\
         headers {{ Private-Token = \"sesame\" }}"
    );

    let alloc = fetch(&agent, "web", &artifact, "running");

    assert_eq!(agent.file(&alloc, "main/secrets/key"), "file");
    for head in [to_own.try_recv().unwrap(), to_own.try_recv().unwrap()] {
        assert!(
            head.contains("private-token: sesame") && head.contains(&basic("ann:sesame")),
            "{head}"
        );
    }
    let head = to_other.try_recv().unwrap();
    assert!(
        !["sesame", "authorization", "referer"].iter().any(|word| head.contains(word)),
        "{head}"
    );
}

#[test]
fn git_gets_the_jobs_credentials_and_none_of_the_agents() {
    let mut agent = Agent::alone();
    std::fs::write(agent.path(".netrc"), "machine 127.0.0.1 login root password netrc\n").unwrap();
    std::fs::write(agent.path(".gitconfig"), "[http]\nextraHeader = Configured: yes\n").unwrap();
    let home = agent.dir().to_str().unwrap().to_owned();
    restart_with(&mut agent, &[("HOME", &home)]);
    let (address, requests) = site(|_| "401 No\r\nWWW-Authenticate: Basic realm=\"r\"".into());

    fetch(&agent, "without", &format!("source = \"git::http://{address}/r.git\""), "failed");
    let sent: String = requests.try_iter().collect();
    assert!(
        sent.contains("/r.git") && !sent.contains("authorization") && !sent.contains("configured"),
        "{sent}"
    );

    fetch(&agent, "with", &format!("source = \"git::http://ann:a%40b@{address}/r.git\""), "failed");
    let sent: String = requests.try_iter().collect();
    assert!(sent.contains(&basic("ann:a@b")), "{sent}");
}

#[test]
fn a_clone_runs_without_root_and_sees_only_what_the_operator_passes_on() {
    let passed = "client { artifact { set_environment_variables = \"PASSED, ABSENT\" } }";
    let mut agent = Agent::start(&[SERVER, CLIENT, passed]);
    std::fs::set_permissions(agent.dir(), PermissionsExt::from_mode(0o755)).unwrap();
    // In git's place, a script that tells what it has.
    let script = format!(
        "#!/bin/sh\n[ $1 = clone ] || exit 0\nmkdir tree\n\
         echo $(id -u) [$PASSED] [$KEPT] $(cat {0}/agent.hcl) $(touch {0}/open/file && echo wrote) > tree/seen",
        agent.dir().display()
    );
    for (folder, mode) in [("bin", 0o755), ("open", 0o777)] {
        std::fs::create_dir(agent.path(folder)).unwrap();
        std::fs::set_permissions(agent.path(folder), PermissionsExt::from_mode(mode)).unwrap();
    }
    std::fs::write(agent.path("bin/git"), script).unwrap();
    std::fs::set_permissions(agent.path("bin/git"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", agent.path("bin").display());
    restart_with(&mut agent, &[("PATH", &path), ("PASSED", "yes"), ("KEPT", "no")]);

    let alloc = fetch(&agent, "web", "source = \"git::http://127.0.0.1:1/r.git\"", "running");

    let own = agent.dir().metadata().unwrap().uid();
    let user = if own == 0 { 65_534 } else { own };
    assert_eq!(agent.file(&alloc, "main/local/seen"), format!("{user} [yes] []\n"));
}

#[test]
fn a_clone_may_use_the_extra_paths_that_the_operator_names_and_no_others() {
    let mut agent = Agent::alone();
    let open = |path: &str, mode| {
        std::fs::set_permissions(agent.path(path), PermissionsExt::from_mode(mode)).unwrap();
    };
    open(".", 0o755);
    for folder in ["bin", "read", "read/within", "write", "single", "other"] {
        std::fs::create_dir(agent.path(folder)).unwrap();
        open(folder, 0o777);
        for name in ["a", "b"] {
            std::fs::write(agent.path(&format!("{folder}/{name}")), format!("{folder}-{name} "))
                .unwrap();
            open(&format!("{folder}/{name}"), 0o644);
        }
    }
    let dir = agent.dir().display().to_string();
    let script = format!(
        "#!/bin/sh\n[ $1 = clone ] || exit 0\nmkdir tree\n\
         for f in read write single other; do cat {dir}/$f/a {dir}/$f/b; done > tree/seen\n\
         touch {dir}/read/new {dir}/read/within/new {dir}/write/new {dir}/other/new; true"
    );
    std::fs::write(agent.path("bin/git"), script).unwrap();
    open("bin/git", 0o755);
    let paths = [
        format!("d:r:{dir}/read"),
        format!("d:rwc:{dir}/write"),
        format!("d:rwc:{dir}/read/within"),
        format!("f:r:{dir}/single/a"),
    ];
    agent.amend(&format!(
        "client {{ artifact {{ filesystem_isolation_extra_paths = {paths:?} }} }}"
    ));
    restart_with(&mut agent, &[("PATH", &format!("{dir}/bin:/usr/bin:/bin"))]);

    let alloc = fetch(&agent, "web", "source = \"git::http://127.0.0.1:1/r.git\"", "running");

    assert_eq!(agent.file(&alloc, "main/local/seen"), "read-a read-b write-a write-b single-a ");
    assert!(agent.path("write/new").exists() && agent.path("read/within/new").exists());
    assert!(!agent.path("read/new").exists() && !agent.path("other/new").exists());

    agent.amend("client { artifact { filesystem_isolation_extra_paths = [\"d:r:relative\"] } }");
    let refusal = agent.refusal_to_start();
    assert!(refusal.contains("filesystem_isolation_extra_paths"), "{refusal}");
}

#[test]
fn a_download_uses_a_proxy_only_if_the_operator_passes_it_on() {
    let (proxy, to_proxy) = site(|_| "200 OK".into());
    let (address, to_site) = site(|_| "200 OK".into());
    let passed = "client { artifact { set_environment_variables = \"HTTP_PROXY\" } }";
    for (settings, expected) in [("", &to_site), (passed, &to_proxy)] {
        let mut agent = Agent::start(&[SERVER, CLIENT, settings]);
        restart_with(&mut agent, &[("HTTP_PROXY", &format!("http://{proxy}"))]);
        fetch(&agent, "web", &format!("source = \"http://{address}/wanted\""), "running");
        assert!(expected.try_iter().any(|head| head.contains("/wanted")), "{settings}");
    }
}

#[test]
fn a_download_ends_with_its_task_and_with_its_agent() {
    let mut agent = Agent::alone();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("git::http://{}/r.git", listener.local_addr().unwrap());
    let ends: [fn(&mut Agent); 2] = [|agent| drop(agent.cli("job stop -detach web")), Agent::kill];
    for end in ends {
        agent.run(&job_with("web", IDLE, "", &format!("artifact {{\nsource = {source:?}\n}}")));
        let (mut connection, _) = listener.accept().unwrap();
        end(&mut agent);
        connection.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
        std::io::copy(&mut connection, &mut std::io::sink()).expect("git still runs");
    }
}
