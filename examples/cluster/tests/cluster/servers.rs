//! Elections, backups and recovery.

use std::hash::{BuildHasher, RandomState};

use rustix::process::Signal;

use crate::harness::{ACL, Agent, CLIENT, IDLE, JOIN_SECRET, SERVER, job, said, until};

const OF_THREE: &str = "server {\nenabled = true\nbootstrap_expect = 3\n}";

fn three() -> Vec<Agent> {
    let first = Agent::start(&[OF_THREE]);
    let joined = first.joined();
    let servers =
        vec![first, Agent::start(&[OF_THREE, &joined]), Agent::start(&[OF_THREE, &joined])];
    servers.iter().for_each(|server| drop(until(|| server.get("jobs"), |jobs| jobs.is_array())));
    servers
}

fn take_leader(servers: &mut Vec<Agent>) -> Agent {
    let leader = until(
        || servers.iter().position(|server| servers[0].get("status/leader") == *server.rpc),
        Option::is_some,
    );
    servers.remove(leader.unwrap())
}

fn idle(name: &str) -> String {
    job(name, IDLE, "", "count = 0")
}

fn voters(server: &Agent) -> usize {
    server.get("operator/raft/configuration").to_string().matches("\"Voter\":true").count()
}

#[test]
fn a_restored_snapshot_takes_every_server_back_and_a_damaged_one_changes_nothing() {
    let mut servers = three();
    let leader = take_leader(&mut servers);
    let entry = &servers[0];
    entry.run(&idle("before"));
    entry.cli("operator snapshot save good");
    entry.run(&idle("later"));
    assert!(entry.cli("operator snapshot inspect good").contains("Jobs         1"));

    let mut bytes = std::fs::read(entry.path("good")).unwrap();
    bytes[200] ^= 1;
    std::fs::write(entry.path("bad"), bytes).unwrap();
    assert!(said(&entry.try_cli("operator snapshot restore bad")).contains("checksum"));
    assert_eq!(entry.column("jobs", "ID"), ["before", "later"]);

    entry.cli("operator snapshot restore good");
    entry.run(&idle("since"));
    for server in servers.iter().chain([&leader]) {
        until(|| server.column("jobs?stale", "ID"), |jobs| jobs == &["before", "since"]);
    }
    until(|| entry.column("job/since/evaluations", "Status"), |statuses| statuses == &["complete"]);
}

#[test]
fn a_snapshot_restores_into_a_new_cluster_which_keeps_it_over_a_restart() {
    let (old, mut new) = (Agent::start(&[SERVER]), Agent::start(&[SERVER]));
    ["a", "b", "c"].into_iter().for_each(|name| old.run(&idle(name)));
    old.cli(&format!("operator snapshot save {}", new.path("backup").display()));
    new.cli("operator snapshot restore backup");
    new.restart();
    new.run(&idle("d"));
    let indexes: Vec<u64> =
        new.column("jobs", "CreateIndex").iter().map(|index| index.parse().unwrap()).collect();
    assert!(indexes.len() == 4 && indexes.is_sorted(), "{indexes:?}");
}

#[test]
fn one_server_recovers_from_a_lost_quorum_and_refuses_its_old_peers() {
    let mut others = three();
    let mut survivor = take_leader(&mut others);
    survivor.run(&idle("kept"));
    others.iter_mut().for_each(Agent::kill);
    assert!(
        !survivor.try_cli("operator raft recover -data-dir data").status.success(),
        "it is still running"
    );
    survivor.kill();
    survivor.cli("operator raft recover -data-dir data");
    survivor.restart();
    survivor.run(&idle("new"));

    others[0].restart();
    until(|| survivor.log(), |log| log.contains("belongs to another cluster"));
    others[0].kill();
    std::fs::remove_dir_all(others[0].path("data")).unwrap();
    others[0].restart();
    others[0].cli(&format!("server join {}", survivor.gossip));
    until(|| voters(&survivor), |voters| *voters == 2);
    until(|| others[0].column("jobs?stale", "ID"), |jobs| jobs == &["kept", "new"]);
}

#[test]
fn a_server_that_has_lost_its_disk_comes_back_as_a_new_one() {
    let mut others = three();
    let leader = take_leader(&mut others);
    leader.run(&idle("kept"));
    others[0].kill();
    std::fs::remove_dir_all(others[0].path("data/server/raft")).unwrap();
    assert!(
        said(&others[0].try_cli("agent -config agent.hcl")).contains("Remove the whole folder")
    );
    std::fs::remove_dir_all(others[0].path("data")).unwrap();
    others[0].restart();
    others[0].cli(&format!("server join {}", leader.gossip));
    until(|| others[0].column("jobs?stale", "ID"), |jobs| jobs == &["kept"]);
    until(
        || (voters(&leader), leader.cli("operator raft list-peers").lines().count()),
        |counts| *counts == (3, 4),
    );
}

#[test]
fn a_leader_that_is_stopped_hands_over_and_a_dead_one_is_removed_only_on_request() {
    let mut servers = three();
    let mut leader = take_leader(&mut servers);
    let process = leader.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    assert!(process.0.wait().unwrap().success());
    servers[0].run(&idle("after"));
    until(|| servers[0].cli("server members"), |members| members.contains("failed"));
    assert_eq!(voters(&servers[0]), 3);
    servers[0].cli(&format!(
        "server force-leave agent-{}.global",
        leader.http.split_once(':').unwrap().1
    ));
    until(|| voters(&servers[0]), |voters| *voters == 2);
}

#[test]
fn a_periodic_job_launches_each_run_once_across_an_election() {
    let mut servers = three();
    let leader = take_leader(&mut servers);
    leader.run(&job(
        "tick",
        "true",
        "type = \"batch\"\nperiodic { crons = [\"*/2 * * * * * *\"] }",
        "",
    ));
    let launches = || servers[0].column("jobs?prefix=tick/", "ID");
    let before = until(launches, |launches| !launches.is_empty());
    drop(leader);
    // A second launch for one moment would take the next, odd, second for its name.
    for child in until(launches, |launches| launches.len() >= before.len() + 2) {
        assert_eq!(child.rsplit_once('-').unwrap().1.parse::<u64>().unwrap() % 2, 0, "{child}");
    }
}

#[test]
fn a_client_leaves_a_frozen_server_before_its_node_is_marked_down() {
    let mut others = three();
    let leader = take_leader(&mut others);
    let client = Agent::start(&[CLIENT, &format!("client {{ servers = [{:?}] }}", others[0].rpc)]);
    until(|| client.get("agent/servers").as_array().map(Vec::len), |known| *known == Some(3));
    until(|| leader.column("nodes", "Status"), |statuses| statuses == &["ready"]);
    others[0].process.as_ref().unwrap().signal(Signal::STOP);
    leader.run(&job("web", IDLE, "", ""));
    leader.wait_allocs("web", 1, "running");
    assert!(!leader.log().contains("missed its heartbeat"));
}

#[test]
fn a_server_that_cannot_write_says_why_exits_and_has_lost_nothing() {
    let mut server = Agent::start(&[SERVER]);
    server.limit_files(Some(256 << 10));
    let noise = || {
        (0..4000_u64)
            .map(|number| format!("{:x}", RandomState::new().hash_one(number)))
            .collect::<String>()
    };
    let accepts = |number: &u32| {
        server
            .with_job(
                "job run -detach",
                &job(&format!("job-{number}"), IDLE, &format!("meta {{ a = {:?} }}", noise()), ""),
            )
            .status
            .success()
    };
    let acknowledged: Vec<String> =
        (100..200).take_while(accepts).map(|number| format!("job-{number}")).collect();
    assert_eq!(server.process.as_mut().unwrap().0.wait().unwrap().code(), Some(1));
    assert!(
        server.log().contains("File too large") && !acknowledged.is_empty(),
        "{}",
        server.log()
    );
    server.restart();
    assert!(server.column("jobs", "ID").starts_with(&acknowledged));
}

#[test]
fn a_cluster_with_access_control_forms_although_its_clients_came_first() {
    let first = Agent::start(&[OF_THREE, ACL, JOIN_SECRET]);
    let clients = [(); 3].map(|()| Agent::start(&[&first.served(), JOIN_SECRET]));
    let knows_servers = |client: &Agent| {
        let stored = std::fs::read(client.path("data/membership.json")).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&stored)
            .is_ok_and(|it| it["learnt"][0] == *first.rpc)
    };
    until(|| clients.iter().all(knows_servers), |all| *all);
    let _others = [(); 2].map(|()| Agent::start(&[OF_THREE, ACL, JOIN_SECRET, &first.joined()]));
    until(|| clients.iter().all(|client| client.status("", "agent/health") == 200), |all| *all);
}

#[test]
fn a_command_gives_up_on_a_frozen_agent_and_waits_for_one_that_is_meant_to_block() {
    let [frozen, well] = [(); 2].map(|()| Agent::start(&[SERVER]));
    frozen.process.as_ref().unwrap().signal(Signal::STOP);
    std::thread::scope(|threads| {
        let blocking = threads.spawn(|| well.cli("operator api /v1/jobs?index=1000&wait=27s"));
        let refusal = said(&frozen.try_cli("server members"));
        assert!(refusal.contains(&frozen.http) && refusal.contains("frozen"), "{refusal}");
        assert_eq!(blocking.join().unwrap().trim(), "[]");
    });
}
