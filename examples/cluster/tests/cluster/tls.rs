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
        &format!("tls {{\nhttp = true\nrpc = true\nverify_https_client = true\n{files}\n}}"),
    ])
}

async fn dial_as_client(agent: &Agent, folder: &Path) -> Peer {
    let mut settings = TlsSettings::default();
    [settings.ca_file, settings.cert_file, settings.key_file] =
        ["nomad-agent-ca.pem", "global-client-nomad.pem", "global-client-nomad-key.pem"]
            .map(|name| folder.join(name));
    Dialer::new().tls(Some(Tls::load(&settings).unwrap())).dial(&agent.rpc, "global").await.unwrap()
}

#[tokio::test]
async fn a_client_does_not_escape_the_rate_limit_by_saying_that_its_calls_were_passed_on() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path());
    let agent = secured(folder.path(), "limits { requests_per_second = 1 }");
    let peer = dial_as_client(&agent, folder.path()).await;
    let mut options = Options::default();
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

#[test]
fn an_agent_whose_certificate_lacks_its_role_says_so_unless_names_are_given_up() {
    let folder = tempfile::tempdir().unwrap();
    issue(folder.path());
    let mut agent = secured(folder.path(), "");
    let file = |ending: &str| folder.path().join(format!("global-client-nomad{ending}.pem"));
    agent.amend(&format!("tls {{ cert_file = {:?}, key_file = {:?} }}", file(""), file("-key")));
    let refusal = agent.refusal_to_start();
    assert!(refusal.contains("not named server.global.nomad"), "{refusal}");
    assert!(said(&agent.try_cli("config validate agent.hcl")).contains("not named"));
    agent.amend("tls { verify_server_hostname = false }");
    agent.restart();
}

#[test]
fn each_mistake_about_tls_names_the_flag_and_the_variable_that_mend_it() {
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    [&ours, &theirs].into_iter().for_each(|folder| issue(folder.path()));
    let (agent, plain) = (secured(ours.path(), ""), Agent::start(&[SERVER]));
    let https = format!("-address=https://{}", agent.http);
    let ca = |folder: &Path| format!("{https} -ca-cert={}/nomad-agent-ca.pem", folder.display());
    let shown = |cert: &Path, key: &Path| {
        let (cert, key) = (cert.display(), key.display());
        let files = format!(
            "-client-cert={cert}/global-cli-nomad.pem -client-key={key}/global-cli-nomad-key.pem"
        );
        format!("{} {files}", ca(ours.path()))
    };
    let (ours, theirs) = (ours.path(), theirs.path());
    agent.cli(&format!("job status {}", shown(ours, ours)));
    for (flags, advice) in [
        (format!("-address=http://{}", agent.http), "https:// (-address or NOMAD_ADDR)"),
        (format!("-address=https://{}", plain.http), "http:// (-address or NOMAD_ADDR)"),
        (https.clone(), "-ca-cert or NOMAD_CACERT"),
        (ca(theirs), "-ca-cert or NOMAD_CACERT"),
        (ca(Path::new("/nowhere")), "-ca-cert or NOMAD_CACERT"),
        (ca(ours), "-client-cert or NOMAD_CLIENT_CERT"),
        (shown(theirs, theirs), "-client-cert or NOMAD_CLIENT_CERT"),
        (shown(ours, theirs), "-client-key or NOMAD_CLIENT_KEY"),
        (
            shown(ours, ours) + " -tls-server-name=other",
            "-tls-server-name or NOMAD_TLS_SERVER_NAME",
        ),
    ] {
        let output = said(&agent.try_cli(&format!("job status {flags}")));
        assert!(output.contains(advice), "{flags}: {output}");
    }
}
