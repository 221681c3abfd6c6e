//! A CNI network, in namespaces of the test's own. Its plugin is a script, as no real one answers so.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::*;

const PLUGIN: &str = r#"#!/bin/sh
cat > /dev/null
echo $CNI_COMMAND >> "$(dirname "$0")/calls"
echo '{"interfaces": [{"name": "odd0"}], "ips": [{"address": "10.9.8.7/24", "interface": 0}]}'
"#;

const STORY: &str = r#"ip link set lo up
soon() { timeout 90 sh -c "until $1; do sleep 0.05; done" || exit 1; }
"$0" agent -config agent.hcl >> log 2>&1 &
soon "$0 job run -detach job.hcl > /dev/null"
soon 'cat data/alloc/*/alloc/logs/main.stdout.0 | grep .'
kill -9 $!
wait
"$0" agent -config agent.hcl >> log 2>&1 &
soon "$0 job stop -detach web > /dev/null"
soon "grep -q DEL cni/calls && ! grep -q $PWD /proc/mounts"
cat data/alloc/*/alloc/logs/main.stdout.0 cni/calls
"#;

#[test]
fn an_address_outside_any_sandbox_is_used_and_the_network_outlasts_its_agent_but_not_its_job() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped without root: an_address_outside_any_sandbox_is_used");
    }
    let mut agent = Agent::start(&[SERVER, CLIENT]);
    agent.kill();
    let write = |name: &str, text: &str| std::fs::write(agent.path(name), text).unwrap();
    std::fs::create_dir(agent.path("cni")).unwrap();
    write(
        "cni/odd.conflist",
        r#"{"cniVersion": "1.0.0", "name": "odd", "plugins": [{"type": "odd"}]}"#,
    );
    write("cni/odd", PLUGIN);
    std::fs::set_permissions(agent.path("cni/odd"), PermissionsExt::from_mode(0o755)).unwrap();
    let settings = std::fs::read_to_string(agent.path("agent.hcl")).unwrap();
    write(
        "agent.hcl",
        &format!(
            "{settings}\nclient {{ cni_path = {0:?}, cni_config_dir = {0:?} }}",
            agent.path("cni")
        ),
    );
    let network = "network {\nmode = \"cni/odd\"\nport \"http\" {}\n}";
    write("job.hcl", &job("web", &format!("echo $NOMAD_ALLOC_IP_http; {IDLE}"), "", network));

    let (cluster, mut command) = (program(), Command::new("unshare"));
    command
        .args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child", "sh", "-c", STORY])
        .arg(cluster.get_program());
    command.env_clear().envs(cluster.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = command
        .env("NOMAD_ADDR", format!("http://{}", agent.http))
        .current_dir(agent.dir())
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "10.9.8.7\n10.9.8.7\nADD\nDEL\n",
        "{}",
        said(&output)
    );
}
