//! What an agent opens to the network, and to the other users of its machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// Whether the settings are valid, and what is said of them.
fn validate(settings: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("agent.hcl"), format!("data_dir = \"data\"\n{settings}")).unwrap();
    let mut command = program();
    let output = command.args(["config", "validate", "agent.hcl"]).current_dir(&folder).output();
    (output.as_ref().unwrap().status.success(), said(&output.unwrap()))
}

#[test]
fn an_agent_that_would_trust_anybody_stays_off_the_network_and_names_the_ways_out() {
    const EVERYWHERE: &str = "bind_addr = \"0.0.0.0\"";
    for (settings, port) in [
        (&[SERVER, EVERYWHERE][..], "RPC on 0.0.0.0:4647"),
        (&[CLIENT, EVERYWHERE], "HTTP on 0.0.0.0:4646"),
        (&[SERVER, EVERYWHERE, JOIN_SECRET], "HTTP on 0.0.0.0:4646"),
        (&[SERVER, "addresses { serf = \"::\" }"], "gossip on [::]:4648"),
        (&[SERVER, "advertise { rpc = \"10.0.0.1\" }"], "RPC"),
        (&[SERVER, "server { bootstrap_expect = 3 }"], "RPC"),
        (&[SERVER, "server { retry_join = [\"other\"] }"], "RPC"),
    ] {
        let (is_valid, said) = validate(&settings.join("\n"));
        assert!(!is_valid && said.contains(port), "{settings:?}: {said}");
        assert!(said.contains("acl { enabled = true }") && said.contains("insecure = true"));
        for way_out in [ACL, "insecure = true"] {
            let (is_valid, said) = validate(&[settings, &[way_out]].concat().join("\n"));
            assert!(is_valid, "{settings:?} with {way_out}: {said}");
        }
    }
    let upgrading = [SERVER, EVERYWHERE, ACL, "tls { rpc_upgrade_mode = true }"].join("\n");
    assert!(validate(&upgrading).1.contains("Take `tls.rpc_upgrade_mode` out"));
}

#[test]
fn with_no_address_a_lone_server_takes_loopback_unless_it_has_been_on_the_network() {
    let drop_address = |agent: &Agent| {
        let settings = fs::read_to_string(agent.path("agent.hcl")).unwrap();
        let kept = settings
            .lines()
            .filter(|line| !line.contains("bind_addr") && !line.contains("10.0.0.1"));
        fs::write(agent.path("agent.hcl"), kept.collect::<Vec<_>>().join("\n")).unwrap();
    };
    let mut local = Agent::start(&[SERVER]);
    drop_address(&local);
    local.restart();
    let advertised = &local.get("agent/self")["config"]["AdvertiseAddrs"];
    let ports = ["HTTP", "RPC", "Serf"].map(|port| text(&advertised[port]));
    assert_eq!(ports, [&local.http, &local.rpc, &local.gossip].map(String::clone));

    let mut remote = Agent::start(&[SERVER, "advertise { rpc = \"10.0.0.1\" }"]);
    drop_address(&remote);
    assert!(remote.refusal_to_start().contains("insecure = true"));
}

#[test]
fn a_servers_folder_is_closed_to_other_users_even_if_it_was_open() {
    let mut agent = Agent::guarded(&[SERVER, "audit { enabled = true }"]);
    let mode =
        |agent: &Agent, name| agent.path(name).metadata().unwrap().permissions().mode() & 0o777;
    let private = ["data/server", "data/server/raft", "data/agent.lock"];
    assert_eq!([mode(&agent, "data"), mode(&agent, "data/audit")], [0o711, 0o700]);
    for name in private {
        assert_eq!(mode(&agent, name) & 0o077, 0, "{name}");
        fs::set_permissions(agent.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    agent.restart();
    assert_eq!(private.map(|name| mode(&agent, name)), [0o700, 0o700, 0o600]);
}

#[test]
fn a_join_secret_that_cannot_be_used_is_refused_and_not_quoted() {
    let cut_short = format!("drover-client-{}", "ab".repeat(31));
    let for_clients = format!("drover-client-{}", "ab".repeat(32));
    for (secret, cause) in
        [("hunter2", "24 to 512"), (&cut_short, "cut short"), (&for_clients, "admits only clients")]
    {
        let (is_valid, said) = validate(&format!("{SERVER}\njoin_secret = {secret:?}"));
        assert!(!is_valid && said.contains(cause) && !said.contains(secret), "{said}");
    }
    for setting in ["join_secret = hunter2", "server { encrypt = \"hunter2\" }"] {
        let (is_valid, said) = validate(&format!("{SERVER}\n{setting}"));
        assert!(!is_valid && !said.contains("hunter2"), "{said}");
    }
}
