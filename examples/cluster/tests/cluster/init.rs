//! `init` and `join`, on machines that are network namespaces of the test's own.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::*;

/// `on N COMMAND` runs a command on machine N, at 10.77.0.N, which has its own name, `/etc/drover`,
/// `/var/lib/drover` and home.
const MACHINES: &str = r#"set -euo pipefail
work=$PWD
mkdir bin && ln -s "$0" bin/cluster && export PATH=$work/bin:$PATH
ip link set lo up && ip link add lan type bridge && ip link set lan up
mount -t tmpfs none /run
soon() { timeout 90 sh -c "until $1; do sleep 0.1; done" || { echo "waited in vain for: $1"; exit 1; }; }
cat > bin/on <<'ON'
#!/bin/sh
n=$1; shift
exec nsenter --net --mount --uts --target "$(cat /run/machine$n)" --wd="$PWD" env HOME=/run/home$n "$@"
ON
chmod +x bin/on
machine() {
  mkdir /run/home$1 /run/etc$1 /run/scratch$1 lib$1
  unshare --net --mount --uts sh -c "hostname m$1; mount --bind lib$1 /var/lib
    mount -t overlay none -o lowerdir=/etc,upperdir=/run/etc$1,workdir=/run/scratch$1 /etc
    echo \$\$ > /run/machine$1; exec sleep 1000" &
  soon "test -s /run/machine$1"
  ip link add to$1 master lan up type veth peer name eth0 netns "$(cat /run/machine$1)"
  on $1 sh -c "ip link set lo up; ip link set eth0 up; ip address add 10.77.0.$1/24 dev eth0; ip route add default dev eth0"
}
"#;

/// What `story` prints. All that it has started ends with it.
fn tell(name: &str, story: &str, files: &[(&str, &str)]) -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        eprintln!("skipped without root: {name}");
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child", "bash", "-c"]);
    command.arg(format!("{MACHINES}{story}")).arg(program().get_program()).current_dir(&folder);
    command.env_clear().envs(program().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = command.output().unwrap();
    let logs = (1..=5).filter_map(|n| {
        std::fs::read_to_string(folder.path().join(format!("lib{n}/drover/agent.log"))).ok()
    });
    assert!(
        output.status.success(),
        "{}\n{}",
        said(&output),
        logs.collect::<Vec<_>>().join("----\n")
    );
    Some(said(&output))
}

#[test]
fn three_servers_and_two_clients_are_set_up_by_init_and_join_alone_and_renew_their_certificates() {
    const STORY: &str = r#"
for n in 1 2 3 4 5; do machine $n; on $n mkdir /etc/drover; on $n cp tuning.hcl /etc/drover; done
on 1 cluster init | tee printed
for n in 2 3; do on $n $(grep 'cluster join -server' printed); done
for n in 4 5; do on $n $(grep 'cluster join -secret' printed); done
soon "[ \$(on 1 cluster operator raft list-peers | grep -c true) = 3 ]"
on 1 cluster job run -detach job.hcl
soon "[ \$(on 1 cluster job allocs web | grep -c running) = 5 ]"
! grep -r drover-client- /run/etc[45] lib[45]/drover --include='*.hcl' --include='*.json' --include='*.log' --include=join-secret || exit 1

shown() { on 3 openssl s_client -verify_return_error -CAfile lib3/drover/ca.pem -verify_ip 10.77.0.$1 10.77.0.$1:4646 </dev/null 2>/dev/null | openssl x509; }
for n in 2 5; do shown $n > first$n.pem; done
for n in 2 5; do soon "! openssl x509 -in first$n.pem -checkend 0 > /dev/null"; shown $n | openssl x509 -checkend 0; done
on 1 cluster job logs web | sort -u | grep -o 'hello from m.'

state() { cat /run/etc[14]/drover/* /run/home1/.config/drover/* lib[14]/drover/agent.lock; }
state > before
on 1 cluster init | grep 'cluster join' | diff - <(grep 'cluster join' printed)
on 4 $(grep 'cluster join -secret' printed)
state | diff before -
! on 4 cluster job status || exit 1

# The first server loses its disk.
kill $(cat lib1/drover/agent.lock)
soon "flock -n lib1/drover/agent.lock true"
rm -r lib1/drover/server
! grep -r bootstrap_expect /run/etc1 || exit 1
# Another comes back by its own line, although the server in that is down.
kill $(cat lib5/drover/agent.lock)
soon "flock -n lib5/drover/agent.lock true"
on 5 $(grep 'cluster join -secret' printed)
on 1 $(grep 'cluster join -server' printed | sed s/10.77.0.1:/10.77.0.2:/)
on 1 cluster job status web
"#;
    let tuning = "tls { certificate_ttl = \"12s\" }\nautopilot { server_stabilization_time = \"1s\" }\n\
        plugin \"raw_exec\" { config { enabled = true } }";
    let job = job("web", &format!("echo hello from $(uname -n); {IDLE}"), "type = \"system\"", "");
    let files = [("tuning.hcl", tuning), ("job.hcl", &job)];
    let Some(told) = tell("three_servers_and_two_clients_are_set_up", STORY, &files) else {
        return;
    };
    assert!((1..=5).all(|n| told.contains(&format!("hello from m{n}"))), "{told}");
    assert_eq!(told.matches("Certificate will not expire").count(), 2, "{told}");
    assert!(told.contains("the request has no token"), "{told}");
}

#[test]
fn a_mistake_changes_nothing_and_a_stopped_or_purged_machine_comes_back_by_the_same_line() {
    const STORY: &str = r#"
machine 1; machine 2
fails() { ! "$@" 2>&1 || exit 1; }
fails on 1 cluster init -bind 10.77.0.99
fails on 1 cluster init -advertise 10.77.0.1:4647
fails on 1 cluster init -region 'e u'
on 1 rm -r /etc/drover /var/lib/drover
(umask 000; on 1 cluster init -server-only > printed)
[ "$(on 1 stat -c %a /etc/drover /var/lib/drover | xargs)" = "755 711" ]
join=$(grep 'cluster join -secret' printed)
fails on 1 cluster init -dc other
fails on 2 $join -server
fails on 2 cluster join -secret 0123456789abcdefghijklmnopqrstuvwxyz 10.77.0.1
test ! -e /run/etc2/drover -a ! -e lib2/drover
on 2 $join

node() { on 1 cluster node status -verbose | grep -o '^[0-9a-f-]\{36\}'; }
old=$(node)
on 1 cluster node purge $old
soon "flock -n lib2/drover/agent.lock true"
on 1 cluster operator join-secret rotate > printed
fails on 2 $join
on 2 $(grep 'cluster join -secret' printed)
[ "$(node)" != $old ]

# It is purged while its agent is down, and its certificate's authority is gone when it returns.
old=$(node)
kill $(cat lib2/drover/agent.lock)
soon "flock -n lib2/drover/agent.lock true"
on 1 cluster node purge $old
on 1 cluster operator join-secret rotate > printed
on 2 $(grep 'cluster join -secret' printed)
[ "$(node)" != $old ]

kill $(cat lib1/drover/agent.lock)
soon "flock -n lib1/drover/agent.lock true"
on 1 cluster init > /dev/null
node
# The token is for this agent alone.
fails on 1 cluster node status -address https://10.77.0.2:4646 -ca-cert lib1/drover/ca.pem
fails on 1 env HOME=/run/other cluster init
"#;
    let Some(told) = tell("a_mistake_changes_nothing", STORY, &[]) else { return };
    let mut rest = told.as_str();
    for words in [
        "cannot use 10.77.0.99:4646",
        "the port with -port",
        "takes only letters",
        "-dc does not agree",
        "admits only clients",
        "the join secret is not this cluster's",
        "or has been rotated",
        "the request has no token",
        "this user has no management token",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {told}")).1;
    }
}

#[test]
fn no_task_ends_while_a_cluster_is_founded_anew_and_restored() {
    const STORY: &str = r#"
for n in 1 2 3 4; do machine $n; on $n mkdir /etc/drover; on $n cp tuning.hcl /etc/drover; done
on 1 cluster init > printed
for n in 2 3; do on $n $(grep 'cluster join -secret' printed); done
on 1 cluster job run -detach job.hcl
soon "[ \$(on 1 cluster job allocs web | grep -c running) = 3 ]"
on 1 cluster operator snapshot save backup.snap
token=$(grep -o '[0-9a-f-]\{36\}' /run/home1/.config/drover/cli.json)
stop() { kill $(cat lib$1/drover/agent.lock); soon "flock -n lib$1/drover/agent.lock true"; }
restore() { on $1 cluster operator snapshot restore backup.snap; on $1 env NOMAD_TOKEN=$token cluster init > printed; }
are_back() { for n in $2; do soon "on $1 cluster job logs web | grep -q 'hello from m$n'"; done; }

# On the same machine, whose own tasks still run.
stop 1
rm -r lib1/drover/server
on 1 cluster init 2>&1 | grep 'Warning: this node belongs to another cluster'
soon "grep -q 'gives no certificate' lib2/drover/agent.log"
restore 1
are_back 1 "1 2 3"

# At another address. One client joins too early.
stop 1
on 4 cluster init -server-only > printed
! on 2 $(grep 'cluster join -secret' printed) 2> refused || exit 1
grep 'belongs to another cluster' refused
restore 4
on 3 $(grep 'cluster join -secret' printed)
are_back 4 "2 3"
for pid in $(cat /run/pids); do test -e /proc/$pid/exe; done
[ $(wc -l < /run/pids) = 3 ]
"#;
    let script = format!("echo $$ >> /run/pids; echo hello from $(uname -n); {IDLE}");
    let job = job("web", &script, "type = \"system\"", "");
    let tuning = "plugin \"raw_exec\" { config { enabled = true } }";
    tell("no_task_ends_while", STORY, &[("tuning.hcl", tuning), ("job.hcl", &job)]);
}

#[test]
fn a_cluster_on_ipv6_takes_no_other_flag_than_its_address() {
    const STORY: &str = r#"
for n in 1 2; do machine $n; on $n ip address add fd00::$n/64 dev eth0 nodad; done
on 1 cluster init -advertise fd00::1 > twin &
on 1 cluster init -advertise fd00::1 > printed
wait $!
eval "on 2 $(grep 'cluster join -server' printed)"
on 1 cluster operator raft list-peers
"#;
    let Some(told) = tell("a_cluster_on_ipv6", STORY, &[]) else { return };
    assert!(told.contains("[fd00::2]:4647"), "{told}");
}

#[test]
fn the_first_token_is_not_given_to_another_machine() {
    const STORY: &str = r#"
machine 1; machine 2
on 1 cluster agent -config agent.hcl > /dev/null 2>&1 &
soon "on 2 cluster operator api -address http://10.77.0.1:4646 /v1/status/leader 2> /dev/null"
! on 2 cluster acl bootstrap -address http://10.77.0.1:4646 2>&1 || exit 1
on 1 cluster acl bootstrap -address http://10.77.0.1:4646
"#;
    let settings = format!("data_dir = \"/var/lib/drover\"\n{SERVER}\n{ACL}");
    let Some(told) = tell("the_first_token_is_not_given", STORY, &[("agent.hcl", &settings)])
    else {
        return;
    };
    assert!(
        told.contains("only on the agent's own machine") && told.contains("Secret ID"),
        "{told}"
    );
}

#[test]
fn a_client_with_access_control_is_no_open_door_to_a_server_that_lacks_it() {
    const STORY: &str = r#"
machine 1; machine 2
export DROVER_JOIN_SECRET=0123456789abcdefghijklmnopqrstuvwxyz
on 1 cluster agent -server -bootstrap-expect 1 -data-dir server > /dev/null 2>&1 &
on 1 cluster agent -client -servers 127.0.0.1 -config agent.hcl > /dev/null 2>&1 &
soon "on 1 cluster job status -address http://127.0.0.1:5656 2> /dev/null"
! on 2 cluster job run -address http://10.77.0.1:5656 job.hcl 2>&1 || exit 1
"#;
    let settings = format!("data_dir = \"/var/lib/drover\"\nports {{ http = 5656 }}\n{ACL}");
    let files = [("agent.hcl", &*settings), ("job.hcl", &job("web", IDLE, "", ""))];
    let Some(told) = tell("a_client_with_access_control_is_no_open_door", STORY, &files) else {
        return;
    };
    assert!(told.contains("which the server m1 lacks"), "{told}");
}

#[test]
fn under_the_name_nomad_init_writes_a_job_file() {
    let folder = tempfile::tempdir().unwrap();
    let output = program()
        .arg0("/usr/bin/nomad")
        .args(["init", "-short"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(folder.path().join("example.nomad.hcl").exists(), "{}", said(&output));
}
