//! Certificates: making them, what each may do, and changing them.

use std::path::Path;

use drover_rpc::calls::{GetLeader, RaftMessages, RaftSender};
use drover_rpc::{Dialer, ErrorKind, Options, Peer, Tls, TlsSettings};
use rustix::process::Signal;

use crate::harness::{Agent, SERVER, program, said, until};

fn issue(folder: &Path) {
    for command in [
        "tls ca create",
        "tls cert create -server",
        "tls cert create -client",
        "tls cert create -cli",
    ] {
        let output = program().args(command.split(' ')).current_dir(folder).output().unwrap();
        assert!(output.status.success(), "{}", said(&output));
    }
}

fn secured(folder: &Path, more: &str) -> Agent {
    let folder = folder.display();
    let files = format!(
        "ca_file = \"{folder}/nomad-agent-ca.pem\"\ncert_file = \"{folder}/global-server-nomad.pem\"\nkey_file = \"{folder}/global-server-nomad-key.pem\""
    );
    Agent::start(&[
        SERVER,
        more,
        &format!(
            "tls {{\nhttp = true\nrpc = true\nverify_server_hostname = true\nverify_https_client = true\n{files}\n}}"
        ),
    ])
}

async fn dial_as_client(agent: &Agent, folder: &Path) -> Peer {
    let mut settings = TlsSettings::default();
    [settings.ca_file, settings.cert_file, settings.key_file] =
        ["nomad-agent-ca.pem", "global-client-nomad.pem", "global-client-nomad-key.pem"]
            .map(|name| folder.join(name));
    settings.verify_names = true;
    Dialer::new().tls(Some(Tls::load(&settings).unwrap())).dial(&agent.rpc, "global").await.unwrap()
}

#[tokio::test]
async fn a_client_does_not_escape_the_rate_limit_by_saying_that_its_calls_were_passed_on() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path());
    let agent = secured(folder.path(), "limits { requests_per_second = 1 }");
    let (peer, mut options) = (dial_as_client(&agent, folder.path()).await, Options::default());
    options.hops = 1;
    let mut refusals = Vec::new();
    for _ in 0..50 {
        refusals.extend(peer.ask(GetLeader::new(), options.clone()).await.err());
    }
    assert!(refusals.iter().any(|refusal| refusal.kind() == ErrorKind::Throttled), "{refusals:?}");
}

#[tokio::test]
async fn a_clients_certificate_cannot_speak_raft() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path());
    let agent = secured(folder.path(), "");
    let peer = dial_as_client(&agent, folder.path()).await;
    assert_eq!(peer.call(GetLeader::new()).await.unwrap(), agent.rpc);
    let refusal = peer.call(RaftMessages::new(RaftSender::default())).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Denied && refusal.to_string().contains("certificate"),
        "{refusal}"
    );
}

#[test]
fn sighup_takes_up_new_certificates_and_keeps_the_old_if_those_are_broken() {
    let [live, old, new] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let install = |from: &Path| {
        from.read_dir().unwrap().flatten().for_each(|file| {
            std::fs::copy(file.path(), live.path().join(file.file_name())).unwrap();
        })
    };
    [&old, &new].into_iter().for_each(|folder| issue(folder.path()));
    install(old.path());
    let agent = secured(live.path(), "");
    let works = |folder: &Path| {
        let files = "-ca-cert=FOLDER/nomad-agent-ca.pem -client-cert=FOLDER/global-cli-nomad.pem -client-key=FOLDER/global-cli-nomad-key.pem";
        agent
            .try_cli(&format!(
                "job status -address=https://{} {}",
                agent.http,
                files.replace("FOLDER", folder.to_str().unwrap())
            ))
            .status
            .success()
    };

    std::fs::write(live.path().join("global-server-nomad.pem"), "rubbish").unwrap();
    agent.process.as_ref().unwrap().signal(Signal::HUP);
    until(|| agent.log(), |log| log.contains("nothing has been reloaded"));
    assert!(works(old.path()) && !works(new.path()));
    install(new.path());
    agent.process.as_ref().unwrap().signal(Signal::HUP);
    until(|| (works(old.path()), works(new.path())), |which| *which == (false, true));
}
