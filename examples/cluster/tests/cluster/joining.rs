//! The join secret, and the certificates that a cluster issues by it.

use std::fs;
use std::path::Path;

use drover_model::{NodeId, Secret};
use drover_rpc::calls::{GetLeader, Heartbeat, Introduce, RaftMessages, RaftSender};
use drover_rpc::{Credential, Dialer, ErrorKind, JoinSecret, Peer, Tls};
use serde_json::{Value, json};

use crate::harness::*;

const JOINER: &str = "server { enabled = true }";

/// The setting with the secret of this kind, `Server` or `Client`.
fn secret_of(server: &Agent, kind: &str) -> String {
    format!("join_secret = {}", server.get("operator/join-secret")[format!("{kind}Secret")])
}

fn ready_nodes(server: &Agent) -> usize {
    server.column("nodes", "Status").iter().filter(|status| *status == "ready").count()
}

fn joined_client(server: &Agent) -> Agent {
    let before = ready_nodes(server);
    let mut client = Agent::start(&[ACL, &server.served(), &secret_of(server, "Client")]);
    until(|| ready_nodes(server), |count| *count > before);
    until(|| client.path("data/ca.pem").exists(), |is_there| *is_there);
    client.token.clone_from(&server.token);
    client
}

fn joined_server(first: &Agent, settings: &[&str]) -> Agent {
    let mut server = Agent::start(&[&[JOINER, ACL, &first.joined()], settings].concat());
    server.token.clone_from(&first.token);
    until(|| server.status(&server.token, "jobs"), |status| *status == 200);
    server
}

fn says(agent: &Agent, words: &str) {
    until(|| agent.log(), |log| log.contains(words));
}

/// A connection with the certificate that `client` has stored.
async fn dial_as(client: &Agent, server: &Agent) -> Peer {
    let stored: Value =
        serde_json::from_slice(&fs::read(client.path("data/membership.json")).unwrap()).unwrap();
    let tls = Tls::issued_by_cluster(false);
    tls.install(&serde_json::from_value(stored["credentials"].clone()).unwrap()).unwrap();
    Dialer::new().tls(Some(tls)).dial(&server.rpc, "global").await.unwrap()
}

#[test]
fn a_server_makes_its_own_secret_and_admits_only_those_who_know_it() {
    let mut server = Agent::guarded(&[SERVER]);
    let secret = secret_of(&server, "Server");
    says(&Agent::start(&[&server.served()]), "only one side uses TLS");
    says(&Agent::start(&[ACL, &server.served()]), "has no join secret");
    says(
        &Agent::start(&[ACL, &server.served(), JOIN_SECRET]),
        "the join secret is not this cluster's",
    );
    says(&Agent::start(&[JOINER, ACL, &server.joined()]), "cannot join yet");
    assert_eq!(server.get("nodes"), json!([]));
    assert_eq!(server.get("agent/members")["Members"].as_array().unwrap().len(), 1);

    server.restart();
    assert_eq!(secret_of(&server, "Server"), secret);
    let client = joined_client(&server);
    client.run(&job("web", &format!("export -p > $NOMAD_ALLOC_DIR/env; {IDLE}"), "", ""));
    let alloc = server.wait_allocs("web", 1, "running");
    assert!(!client.file(&alloc, "alloc/env").contains("drover-client-"));
    let reader = server.token_with("operator", "operator { policy = \"write\" }");
    assert_eq!(server.status(&reader, "operator/join-secret"), 403);
}

#[tokio::test]
async fn the_clients_secret_makes_no_server_and_its_certificate_speaks_for_one_node() {
    let server = Agent::guarded(&[SERVER]);
    let secret: JoinSecret =
        text(&server.get("operator/join-secret")["ClientSecret"]).parse().unwrap();
    let peer = Dialer::with_join_secret(&secret, "global")
        .unwrap()
        .dial(&server.rpc, "global")
        .await
        .unwrap();
    assert_eq!(peer.call(GetLeader::new()).await.unwrap(), server.rpc);
    let other = NodeId::from_u128(7);
    let as_other = peer.clone().with_credential(Credential::Node(other, Secret::new("any")));
    for refusal in [
        peer.call(RaftMessages::new(RaftSender::default())).await.unwrap_err(),
        peer.call(Introduce::new()).await.unwrap_err(),
        as_other.call(Heartbeat::new(other)).await.unwrap_err(),
    ] {
        assert!(
            refusal.kind() == ErrorKind::Denied && refusal.to_string().contains("certificate"),
            "{refusal}"
        );
    }
}

#[test]
fn a_rotation_keeps_every_agent_that_has_joined_and_admits_nobody_by_the_old_secrets() {
    const HOME: &str = "server { authoritative_region = \"global\" }";
    let mut first = Agent::guarded(&[SERVER, JOIN_SECRET, HOME]);
    let second = joined_server(&first, &[JOIN_SECRET, HOME]);
    let mut west =
        Agent::start(&[SERVER, ACL, JOIN_SECRET, HOME, "region = \"west\"", &first.joined()]);
    until(|| first.get("regions"), |regions| *regions == json!(["global", "west"]));
    let (awake, mut asleep) = (joined_client(&first), joined_client(&first));
    let for_clients = secret_of(&first, "Client");
    let old_authority = first.path("old.pem");
    fs::copy(first.path("data/ca.pem"), &old_authority).unwrap();
    asleep.kill();

    let printed = awake.cli("operator join-secret rotate");
    let new = text(&second.get("operator/join-secret")["ServerSecret"]);
    assert!(printed.contains(&format!("cluster join -server -secret {new} ")), "{printed}");

    says(&Agent::start(&[ACL, &first.served(), &for_clients]), "or has been rotated");
    says(&Agent::start(&[JOINER, ACL, JOIN_SECRET, &second.joined()]), "cannot join yet");
    asleep.restart();
    first.restart();
    west.restart();
    says(&first, "the join secret in this agent's settings has been rotated");
    let authority = |agent: &Agent| fs::read_to_string(agent.path("data/ca.pem")).unwrap();
    let new: JoinSecret = new.parse().unwrap();
    for agent in [&first, &second, &west, &awake, &asleep] {
        until(|| authority(agent), |pem| new.is_of(pem));
        until(|| agent.status(&first.token, "jobs?region=global"), |status| *status == 200);
    }

    // A caller of the API who has only the old authority also reaches a server that joins later.
    let late = Agent::start(&[
        JOINER,
        ACL,
        &secret_of(&first, "Server"),
        &first.joined(),
        "tls { http = true }",
    ]);
    let flags = format!("-address=https://{} -ca-cert={}", late.http, old_authority.display());
    until(
        || said(&first.try_cli(&format!("job status {flags}"))),
        |said| said.contains("No running jobs"),
    );
}

#[test]
fn a_rotation_waits_for_every_server_and_one_that_has_missed_it_returns_with_the_new_secret() {
    let first =
        Agent::guarded(&[SERVER, JOIN_SECRET, "autopilot { server_stabilization_time = \"1h\" }"]);
    let mut second = joined_server(&first, &[JOIN_SECRET]);
    second.kill();
    let refusal = said(&first.try_cli("operator join-secret rotate"));
    assert!(
        refusal.contains(&format!("agent-{}", second.http.split_once(':').unwrap().1)),
        "{refusal}"
    );

    first.cli(&format!(
        "server force-leave agent-{}.global",
        second.http.split_once(':').unwrap().1
    ));
    fs::write(first.path("chosen"), "a secret that the operator has chosen\r\n").unwrap();
    let rotation = || first.try_cli("operator join-secret rotate -secret-file chosen");
    let printed = said(&until(rotation, |output| output.status.success()));
    assert!(printed.contains("-secret 'a secret that the operator has chosen' "), "{printed}");
    fs::write(first.path("chosen"), JOIN_SECRET.split('"').nth(1).unwrap()).unwrap();
    assert!(said(&rotation()).contains("rotated out"));

    second.amend("join_secret = \"a secret that the operator has chosen\"");
    second.restart();
    until(|| first.get("status/peers"), |peers| peers.as_array().unwrap().len() == 2);
}

#[tokio::test]
async fn a_purged_node_stops_its_tasks_and_its_certificate_never_works_again() {
    let mut server = Agent::guarded(&[SERVER, "server { min_heartbeat_ttl = \"1s\" }"]);
    let mut client = joined_client(&server);
    client.run(&job("web", &format!("echo $$ > $NOMAD_ALLOC_DIR/pid; {IDLE}"), "", ""));
    let task = client.file(&server.wait_allocs("web", 1, "running"), "alloc/pid");
    let (node, open) = (server.column("nodes", "ID").remove(0), dial_as(&client, &server).await);
    let certificate = fs::read(client.path("data/membership.json")).unwrap();

    server.put(&format!("node/{node}/purge"), Value::Null);
    assert_eq!(open.call(GetLeader::new()).await.unwrap_err().kind(), ErrorKind::Removed);
    let ended = until(|| client.process.as_mut().unwrap().0.try_wait().unwrap(), Option::is_some);
    assert!(!ended.unwrap().success() && client.log().contains("has been purged"));
    assert!(!Path::new(&format!("/proc/{}/exe", task.trim())).exists());

    server.cli("operator snapshot save backup");
    server.cli("operator snapshot restore backup");
    server.restart();
    until(|| server.status(&server.token, "nodes"), |status| *status == 200);
    fs::write(client.path("data/membership.json"), certificate).unwrap();
    let again = dial_as(&client, &server).await.call(GetLeader::new()).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Removed);

    client.restart();
    assert_ne!(until(|| server.column("nodes", "ID"), |ids| ids.len() == 1), [node]);
}

#[test]
fn clients_follow_their_snapshot_into_a_cluster_with_another_secret() {
    let mut server = Agent::guarded(&[SERVER]);
    let client = joined_client(&server);
    client.run(&job("web", IDLE, "", ""));
    let alloc = server.wait_allocs("web", 1, "running");
    server.cli("operator snapshot save backup");

    server.kill();
    fs::remove_dir_all(server.path("data")).unwrap();
    server.restart();
    says(&client, "the join secret is not this cluster's");
    server.token = text(
        &server.ask("", "PUT", "acl/bootstrap", &Value::Null).1.parse::<Value>().unwrap()["SecretID"],
    );
    server.cli("operator snapshot restore backup");
    until(|| client.column("job/web/allocations", "ID"), |ids| *ids == [alloc.clone()]);
    client.cli(&format!("alloc exec -i=false -t=false {alloc} true"));
}

#[test]
fn a_client_finds_the_other_servers_after_a_restart_without_the_one_that_it_joined() {
    let mut first = Agent::guarded(&[SERVER, JOIN_SECRET]);
    let others = [(); 2].map(|()| joined_server(&first, &[JOIN_SECRET]));
    let mut client = joined_client(&first);
    let voters = || first.get("operator/raft/configuration")["Servers"].to_string();
    until(voters, |peers| peers.matches("\"Voter\":true").count() == 3);
    let stored = || fs::read_to_string(client.path("data/membership.json")).unwrap();
    until(stored, |stored| others.iter().all(|server| stored.contains(&server.rpc)));
    first.kill();
    client.restart();
    until(|| client.status(&client.token, "jobs"), |status| *status == 200);
}

#[test]
fn a_running_cluster_takes_up_the_secret_one_agent_at_a_time_and_is_told_how() {
    const MODE: &str = "tls { rpc_upgrade_mode = true }";
    let mut first = Agent::start(&[SERVER]);
    let mut client = Agent::start(&[&first.served()]);
    until(|| ready_nodes(&first), |count| *count == 1);
    let plain = fs::read(first.path("agent.hcl")).unwrap();
    let is_refused = |server: &mut Agent, settings: &str, others: &str| {
        server.amend(settings);
        let refusal = server.refusal_to_start();
        assert!(refusal.contains(others) && refusal.contains("rpc_upgrade_mode"), "{refusal}");
        assert!(!server.path("data/server/join-secret.json").exists());
        fs::write(server.path("agent.hcl"), &plain).unwrap();
        server.restart();
    };
    is_refused(&mut first, ACL, "1 of its clients");
    let mut second = Agent::start(&[JOINER, &first.joined()]);
    until(|| first.path("data/server/known-servers").exists(), |is_there| *is_there);
    is_refused(&mut first, JOIN_SECRET, &second.gossip);
    is_refused(&mut first, &format!("{ACL}\n{MODE}"), &second.gossip);

    let mut round = 0;
    let mut restart = |agent: &mut Agent, settings: &str, through: &Agent| {
        agent.amend(settings);
        agent.restart();
        round += 1;
        until(|| through.status("", "jobs"), |status| *status == 200);
        through.run(&job(&format!("job-{round}"), "true", "type = \"batch\"", ""));
        through.wait_allocs(&format!("job-{round}"), 1, "complete");
    };
    restart(&mut first, &format!("{JOIN_SECRET}\n{MODE}"), &second);
    restart(&mut second, &format!("{JOIN_SECRET}\n{MODE}"), &first);
    assert!(said(&first.try_cli("operator join-secret rotate")).contains("rpc_upgrade_mode"));
    // A node that has registered needs no secret.
    restart(&mut client, "tls { rpc = true }", &first);
    restart(&mut first, "tls { rpc_upgrade_mode = false }", &second);
    restart(&mut second, "tls { rpc_upgrade_mode = false }", &first);
    says(&Agent::start(&[&first.served()]), "only one side uses TLS");
}

#[test]
fn a_node_that_was_away_for_its_purge_and_a_rotation_stops_its_tasks_when_it_returns() {
    let server = Agent::guarded(&[SERVER]);
    let mut client = joined_client(&server);
    client.run(&job("web", &format!("echo $$ > $NOMAD_ALLOC_DIR/pid; {IDLE}"), "", ""));
    let task = client.file(&server.wait_allocs("web", 1, "running"), "alloc/pid");
    client.kill();
    server.cli(&format!("node purge {}", server.column("nodes", "ID")[0]));
    server.cli("operator join-secret rotate");
    assert!(client.refusal_to_start().contains("has been purged"));
    assert!(!Path::new(&format!("/proc/{}/exe", task.trim())).exists());
}
