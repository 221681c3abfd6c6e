"""The same job on the real Nomad and on the product gives a real Docker engine the same container, for each key of `config`."""

import os
import re
import subprocess
from contextlib import closing

import pytest

from docker_support import IDLE, IMAGE, PAUSE_IMAGE, running_docker
from harness import Agent, wait_for
from node_support import BRIDGE, FAIL_AT_ONCE, HTTP_PORT, block, job
from shapes import Nomad
from side_by_side import chance_values, flattened, unlisted

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("private_run"), pytest.mark.timeout(900)]
# Each is in docs/compatibility.md.
LISTED = [
    r"^/Config/Labels/drover.node: \(absent\)",
    r"^/HostConfig/LogConfig/Config/max-size: 2m \| 10m",
    rf"^/HostConfig/CpuShares: \d+ \| {20000 // len(os.sched_getaffinity(0))}$",
    r"^/HostConfig/CpusetCpus: \(absent\)",
    r"^/Mounts/.*/Mode: \(absent\) \| True",
    r"^/resolv.conf/nameserver 127.0.0.53: True \| \(absent\)",
]
# Addresses that are kept for documentation. Nothing asks them.
RESOLVER = "nameserver 127.0.0.53\nnameserver 192.0.2.53\nsearch node.test\noptions ndots:3\n"
VOLUME = block('volume "shared"', type="host", source="shared")


def container(*nested, extra="", resources=None, **config):
    """`nested` and `config` go in the task's config block, and `extra` beside it."""
    usual = {"image": IMAGE, "command": "/bin/sh", "args": ["-c", IDLE]}
    config = {key: value for key, value in (usual | config).items() if value is not None}
    return block('task "main"', block("config", *nested, **config), resources or block("resources", cpu=50, memory=64), extra,
                 driver="docker")


def network(*nested, **fields):
    return block("network", *nested, **fields)


def mounting(destination, **fields):
    return block("volume_mount", volume="shared", destination=destination, **fields)


# A group's blocks. Keys that do not bear on each other share a container.
CASES = {
    "plain": [container()],
    "image-defaults": [container(image="defaults:local", command=None, args=None)],
    "process": [container(entrypoint=["/bin/sh"], command="-c", args=[IDLE], work_dir="/bin", hostname="own", interactive=True,
                          tty=True, init=False, readonly_rootfs=True, group_add=["45"], extra='user = "1000:1000"')],
    "arguments-only": [container(entrypoint=["/bin/sh", "-c"], command=None, args=[IDLE])],
    "labels": [container('labels = { "a.b" = "${NOMAD_JOB_NAME}" }', block("healthchecks", disable=True),
                         extra=block("env", A="1", PATH="/bin") + "\n" + block("meta", tier="gold"))],
    "limits": [container(block("ulimit", nofile="512:1024", nproc="4000"), 'sysctl = { "net.core.somaxconn" = "256" }',
                         shm_size=1048576, pids_limit=99, oom_score_adj=7, cpuset_cpus="0", memory_hard_limit=128)],
    "hard-cpu": [container(cpu_hard_limit=True, cpu_cfs_period=50000, resources=block("resources", cpu=2000, memory=64))],
    "cores": [container(resources=block("resources", cores=1, memory=64))],
    "logging": [container(block("logging", block("config", **{"max-size": "1m"}), type="json-file"))],
    "capabilities": [container(cap_add=["net_raw", "sys_time"], cap_drop=["mknod", "chown"], security_opt=["no-new-privileges"])],
    "no-capabilities": [container(cap_add=["chown"], cap_drop=["all"])],
    "privileged": [container(privileged=True)],
    "namespaces": [container(pid_mode="host", ipc_mode="host", uts_mode="host", userns_mode="host", cgroupns="private",
                             runtime="runc")],
    "devices": [container('devices = [{ host_path = "/dev/zero", container_path = "/dev/z", cgroup_permissions = "r" }, '
                          '{ host_path = "/dev/full" }]')],
    "volumes": [container(volumes=["local/a:/a", "/usr/share:/b:ro", "../alloc/data:/c:rw,rprivate"])],
    "named-volume": [container(volumes=["named:/a"], volume_driver="local")],
    "mounts": [container(
        block("mount", block("bind_options", propagation="rprivate"), type="bind", source="local", target="/a", readonly=True),
        block("mount", block("tmpfs_options", size=100000, mode=448), type="tmpfs", target="/b"),
        block("mount", block("volume_options", block("labels", a="b"), block("driver_config", name="local"), no_copy=True),
              type="volume", source="kept", target="/c"))],
    "host-volume": [VOLUME, container(extra="\n".join([mounting("/a"), mounting("/b", read_only=True),
                                                       mounting("/c", selinux_label="z")]))],
    "ports": [network('port "http" {}', block('port "admin"', to=9090), 'port "unlisted" {}'), container(ports=["http", "admin"])],
    "port-map": [container(block("port_map", http=80), resources=block("resources", HTTP_PORT, cpu=50, memory=64))],
    "host-network": [HTTP_PORT, container(network_mode="host", ports=["http"])],
    "own-network": [container(network_mode="own", network_aliases=["alias"], ipv4_address="198.51.100.9",
                              mac_address="02:00:00:00:00:09")],
    "names": [container(dns_servers=["192.0.2.1"], dns_search_domains=["a.test"], dns_options=["ndots:2"],
                        extra_hosts=["far:192.0.2.2"])],
    "group-dns": [network(block("dns", servers=["192.0.2.1"], searches=["a.test"], options=["ndots:2"])), container()],
    "group-searches": [network(block("dns", searches=["a.test"])), container()],
    "bridge": [BRIDGE, container(ports=["http"])],
    "bridge-names": [network(mode="bridge", hostname="own"), container(extra_hosts=["far:192.0.2.2", "six:2001:db8::1"])],
    "bridge-servers": [network(block("dns", servers=["192.0.2.1"]), mode="bridge"), container()],
    "bridge-searches": [network(block("dns", searches=["a.test"]), mode="bridge"), container()],
}


@pytest.fixture(scope="module")
def docker(tmp_path_factory):
    resolver = tmp_path_factory.mktemp("etc") / "resolv.conf"
    resolver.write_text(RESOLVER)
    subprocess.run(["mount", "--no-mtab", "--bind", resolver, "/etc/resolv.conf"], check=True)
    with running_docker() as engine:
        engine.add_image("defaults:local", f'CMD ["/bin/sh", "-c", "{IDLE}"]', "USER 1000", "WORKDIR /bin", "EXPOSE 81",
                         "ENV PATH=/bin HOME=/own USER=own LANG=own TMPDIR=/own", "LABEL a=b")
        engine("network", "create", "--subnet=198.51.100.0/24", "own")
        yield engine
    subprocess.run(["umount", "--no-mtab", "--lazy", "/etc/resolv.conf"], check=True)


def observe(agent, docker, name):
    def settled():
        alloc = agent.allocs(name)[0]
        return alloc["ClientStatus"] in ("running", "failed") and alloc

    alloc = wait_for(settled, f"{name} to run", 180)
    if alloc["ClientStatus"] == "failed":
        print(name, [event["DisplayMessage"] for event in alloc["TaskStates"]["main"]["Events"]])
        return {"/failed": "true"}
    found = docker.inspect(alloc["ID"])
    config, host = found["Config"], found["HostConfig"]
    # The other variables of that family are the same for every driver.
    is_compared = re.compile(r"(?!NOMAD_)|NOMAD_(PORT_|\w+_DIR=)").match
    config["Env"] = dict(entry.split("=", 1) for entry in config["Env"] if is_compared(entry))
    config["ExposedPorts"] = sorted(config.get("ExposedPorts") or [])
    host["Ulimits"] = {limit["Name"]: limit for limit in host["Ulimits"] or []}
    # There are several ways to ask for these, so it is the outcome that counts.
    for key in ("Binds", "Mounts", "CapAdd", "CapDrop", "Dns", "DnsSearch", "DnsOptions", "ExtraHosts"):
        host.pop(key, None)
    inside = "grep CapBnd /proc/self/status; echo =; cat /etc/resolv.conf; echo =; cat /etc/hosts"
    capabilities, resolver, hosts = ([" ".join(line.split()) for line in part.splitlines() if line and line[0] != "#"]
                                     for part in docker("exec", found["Id"], "/bin/sh", "-c", inside).split("=\n"))
    networks = found["NetworkSettings"]["Networks"]
    seen = {
        "Config": config, "HostConfig": host, "capabilities": capabilities, "resolv.conf": dict.fromkeys(resolver, True),
        "hosts": {f"{line.split()[0]} {word}": True for line in hosts for word in line.split()[1:]},
        "Mounts": {mount["Destination"]: mount | {"Mode": "z" in mount["Mode"]} for mount in found["Mounts"]
                   if not mount["Destination"].startswith("/etc/")},
        "Networks": {key: [one["IPAMConfig"], sorted(one["Aliases"] or [], key=len)] for key, one in networks.items()},
    }
    holder = host["NetworkMode"].removeprefix("container:") if ":" in host["NetworkMode"] else found["Id"]
    names = {holder: "HOLDER", holder[:12]: "HOLDER"}
    names |= {one["IPAddress"]: "OWN-IP" for one in networks.values() if one["IPAddress"]}
    return flattened(seen, chance_values(agent, alloc["ID"]) | names)


def run_all(kind, docker, shared):
    settings = block("config", block("gc", image=False), block("volumes", enabled=True), endpoint=docker.endpoint,
                     infra_image=PAUSE_IMAGE, allow_privileged=True, allow_caps=["all"], extra_labels=["*"])
    with closing(kind(drivers="raw_exec,docker", extra_hcl=block('plugin "docker"', settings),
                      client_hcl=block('host_volume "shared"', path=str(shared)))) as agent:
        wait_for(lambda: agent.node()["Drivers"]["docker"]["Healthy"], "the docker driver to be healthy", 60)
        for name, blocks in CASES.items():
            agent.run(job(name, FAIL_AT_ONCE, *blocks))
        return {name: observe(agent, docker, name) for name in CASES}


def test_each_key_of_the_driver_gives_the_same_container(docker, tmp_path):
    nomad, product = (run_all(kind, docker, tmp_path) for kind in (Nomad, Agent))
    print(f"{len(CASES)} jobs, {sum(map(len, nomad.values()))} values")
    found = [f"{name}{line}" for name in CASES for line in unlisted(nomad[name], product[name], LISTED)]
    assert not found, "\n".join(found)
    # Only a machine that has every capability itself can start a privileged container.
    assert {name for name, values in nomad.items() if len(values) < 2} <= {"privileged"}, "Nomad itself does not run these"
