"""Network namespaces of allocations: bridge mode and the operator's own CNI networks."""

import ipaddress
import json
import os
import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import requests

from harness import LOOPBACK, free_port, wait_for
from node_support import (BRIDGE, IDLE, Node, block, data, job, ports, serve, small_chroot, start, state, task, wait_equal)

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("stop_jobs")]
WEB = f"echo hello > $NOMAD_ALLOC_DIR/data/page; {serve(host='0.0.0.0')}"
NOTE_NAMESPACE = "readlink /proc/self/ns/net >> $NOMAD_ALLOC_DIR/data/$NOMAD_TASK_NAME"
CUSTOM_SUBNET = "10.77.0.0/24"
# A CNI plugin whose answer does not say which interface is inside the namespace, as the specification allows.
TERSE_PLUGIN = """#!/bin/sh
case $CNI_COMMAND in
  VERSION) echo '{"cniVersion": "0.4.0", "supportedVersions": ["0.4.0"]}' ;;
  ADD) echo '{"cniVersion": "0.4.0", "interfaces": [{"name": "eth0"}],
              "ips": [{"version": "4", "address": "10.78.0.9/24", "interface": 0}]}' ;;
esac
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cni")
    ipam = {"type": "host-local", "subnet": CUSTOM_SUBNET, "dataDir": str(folder / "leases")}
    plugins = [{"type": "loopback"}, {"type": "bridge", "bridge": "custom0", "isGateway": True, "ipam": ipam}]
    for name, chain in {"custom": plugins, "terse": [{"type": "terse"}]}.items():
        (folder / f"{name}.conflist").write_text(json.dumps({"cniVersion": "0.4.0", "name": name, "plugins": chain}))
    programs = tmp_path_factory.mktemp("plugins")
    (programs / "terse").write_text(TERSE_PLUGIN)
    (programs / "terse").chmod(0o755)
    with closing(Node(client_hcl=f'cni_config_dir = "{folder}"\n{small_chroot()}',
                      replacing={'"/usr/lib/cni"': f'"/usr/lib/cni:{programs}"'})) as started:
        yield started


def wait_page(host, port):
    wait_equal(lambda: requests.get(f"http://{host}:{port}/page", timeout=3).text, "hello\n", f"a page from {host}:{port}")


def network_status(agent, alloc):
    return wait_for(lambda: agent.get(f"/v1/allocation/{alloc}")["NetworkStatus"], "the allocation's address")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def is_mounted(namespace):
    return namespace in Path("/proc/self/mountinfo").read_text()


def is_mapped(port):
    return re.search(rf"\b{port}\b", output("iptables-save") + output("nft", "--stateless", "list", "ruleset"))


def wait_released(namespace, port):
    wait_for(lambda: not is_mounted(namespace), "the namespace to be released")
    wait_for(lambda: not is_mapped(port), "the port mapping to go")


def test_bridge_maps_dynamic_and_static_host_ports_to_the_inner_port(agent):
    static = free_port()
    network = block("network", block('port "http"', to=8080), block('port "fixed"', static=static, to=8080), mode="bridge")
    note = "echo $NOMAD_PORT_http $NOMAD_HOST_PORT_http > $NOMAD_ALLOC_DIR/data/ports"
    alloc = start(agent, job("mapped", network, task(script=f"{note}; {WEB}")))
    dynamic = ports(agent, alloc)["http"]
    assert data(agent, alloc, "ports") == f"8080 {dynamic}"
    wait_page(LOOPBACK, dynamic)
    wait_page(LOOPBACK, static)
    assert ipaddress.ip_address(network_status(agent, alloc)["Address"]) in ipaddress.ip_network("172.26.64.0/20")


def test_tasks_of_one_allocation_share_a_namespace_that_no_other_has(agent):
    script = f"{NOTE_NAMESPACE}; {IDLE}"
    agent.run(job("shared", "count = 2", BRIDGE, task("raw", script), task("isolated", script, driver="exec")))
    allocs = [alloc["ID"] for alloc in agent.wait_allocs("shared", 2, timeout=90)]
    first, second = ({data(agent, alloc, name) for name in ("raw", "isolated")} for alloc in allocs)
    assert len(first) == len(second) == 1
    assert len(first | second | {os.readlink("/proc/thread-self/ns/net")}) == 3


def test_restarted_agent_resumes_the_namespace_without_restarting_its_tasks(agent):
    alloc = start(agent, job("resumed", BRIDGE, task("web", f"{NOTE_NAMESPACE}; {WEB}"),
                             task("isolated", f"{NOTE_NAMESPACE}; {IDLE}", driver="exec")))
    port, namespace, address = ports(agent, alloc)["http"], data(agent, alloc, "isolated"), network_status(agent, alloc)["Address"]
    wait_page(LOOPBACK, port)
    with agent.down(signal.SIGINT):
        wait_page(LOOPBACK, port)
    wait_page(LOOPBACK, port)
    for name in ("web", "isolated"):
        assert (state(agent, alloc, name)["State"], state(agent, alloc, name)["Restarts"]) == ("running", 0)
        assert data(agent, alloc, name) == namespace
    assert network_status(agent, alloc)["Address"] == address
    agent.put(f"/v1/client/allocation/{alloc}/restart", {"TaskName": "isolated"})
    wait_equal(lambda: data(agent, alloc, "isolated").split(), [namespace] * 2, "a restarted task to join the same namespace")
    agent.delete("/v1/job/resumed")
    wait_released(namespace, port)


def test_stopping_removes_the_namespace_its_link_and_its_port_mapping(agent):
    def links():
        return {link["ifname"] for link in json.loads(output("ip", "-json", "link")) if link.get("master") == "nomad"}

    earlier = links()
    alloc = start(agent, job("tidy", BRIDGE, task(script=f"{NOTE_NAMESPACE}; {WEB}")))
    namespace, port, (link,) = data(agent, alloc, "main"), ports(agent, alloc)["http"], links() - earlier
    wait_page(LOOPBACK, port)
    agent.delete("/v1/job/tidy")
    wait_for(lambda: link not in links(), "the link to go")
    wait_released(namespace, port)


def test_named_cni_network_gives_the_allocation_an_address_that_services_can_advertise(agent):
    service = block("service", name="custom", provider="nomad", port="8080", address_mode="alloc")
    script = f"echo hello > $NOMAD_ALLOC_DIR/data/page; {serve(8080, '0.0.0.0')}"
    alloc = start(agent, job("custom", block("network", mode="cni/custom"), service, task(script=script)))
    address = network_status(agent, alloc)["Address"]
    assert ipaddress.ip_address(address) in ipaddress.ip_network(CUSTOM_SUBNET)
    wait_page(address, 8080)
    wait_equal(lambda: [(s["Address"], s["Port"]) for s in agent.get("/v1/service/custom")], [(address, 8080)], "the service")


def test_address_is_found_when_a_cni_plugin_marks_no_interface_as_the_sandboxs(agent):
    alloc = start(agent, job("terse", block("network", mode="cni/terse"), task()))
    status = network_status(agent, alloc)
    assert (status["InterfaceName"], status["Address"]) == ("eth0", "10.78.0.9")


def test_job_for_an_unknown_cni_network_is_not_placed(agent):
    evaluation = agent.run(job("unknown", block("network", mode="cni/unknown"), task()))["EvalID"]
    failure = wait_for(lambda: agent.get(f"/v1/evaluation/{evaluation}")["FailedTGAllocs"], "a placement failure")
    assert (failure["g"]["NodesFiltered"], agent.allocs("unknown")) == (1, [])
