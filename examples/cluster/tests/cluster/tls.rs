//! Certificates: making them, what each may do, and changing them.

use std::path::Path;

use drover_rpc::calls::{GetLeader, RaftMessages, RaftSender};
use drover_rpc::{Dialer, ErrorKind, Tls, TlsSettings};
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

fn secured(folder: &Path) -> Agent {
    let folder = folder.display();
    let files = format!(
        "ca_file = \"{folder}/nomad-agent-ca.pem\"\ncert_file = \"{folder}/global-server-nomad.pem\"\nkey_file = \"{folder}/global-server-nomad-key.pem\""
    );
    Agent::start(&[
        SERVER,
        &format!(
            "tls {{\nhttp = true\nrpc = true\nverify_server_hostname = true\nverify_https_client = true\n{files}\n}}"
        ),
    ])
}

#[tokio::test]
async fn a_clients_certificate_cannot_speak_raft() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path());
    let (agent, mut settings) = (secured(folder.path()), TlsSettings::default());
    [settings.ca_file, settings.cert_file, settings.key_file] =
        ["nomad-agent-ca.pem", "global-client-nomad.pem", "global-client-nomad-key.pem"]
            .map(|name| folder.path().join(name));
    settings.verify_names = true;
    let peer = Dialer::new()
        .tls(Some(Tls::load(&settings).unwrap()))
        .dial(&agent.rpc, "global")
        .await
        .unwrap();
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
    let agent = secured(live.path());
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
