"""Consul Connect: sidecars and gateways. Envoy is not needed: other programs stand in as the proxy."""

import json
import re
import shutil
import signal
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import LOOPBACK, Consul, wait_for
from node_support import (BRIDGE, FAIL_AT_ONCE, IDLE, Node, Recorder, Web, block, checks, data, idle_proxy, instances, job, ports,
                          refusal, registered, serve, shell, start, state, task, wait_equal)

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("stop_jobs")]
HOST = "192.0.2.1"  # an address inside the run's own network, which allocations can reach
INGRESS = block("ingress", block("listener", block("service", name="web"), port=8080, protocol="tcp"))
TERMINATING = block("terminating", block("service", name="legacy"))


@pytest.fixture(scope="module")
def consul():
    subprocess.run(["ip", "address", "add", f"{HOST}/32", "dev", "lo"], check=True)
    try:
        with closing(Consul(addresses={"http": f"{LOOPBACK} {HOST}"})) as started:
            yield started
    finally:
        subprocess.run(["ip", "address", "delete", f"{HOST}/32", "dev", "lo"], check=True)


def without_newer_ingress_fields(path, body):
    """Nomad always sends three fields of an ingress service, empty, that Consul 1.8 predates and refuses."""
    if urlsplit(path).path != "/v1/config" or b"ingress-gateway" not in body:
        return body
    entry = json.loads(body)
    for listener in entry["Listeners"]:
        for service in listener["Services"]:
            for field in ("TLS", "RequestHeaders", "ResponseHeaders"):
                service.pop(field, None)
    return json.dumps(entry).encode()


@pytest.fixture(scope="module")
def agent(consul):
    with closing(Recorder(consul, without_newer_ingress_fields)) as relay, closing(Node(
            consul_address=relay.address, consul_hcl=f'grpc_address = "{LOOPBACK}:{consul.grpc_port}"',
            client_hcl=block('host_network "mesh"', cidr=f"{HOST}/32"))) as started:
        yield started


def connect(name, *blocks, **fields):
    return block("service", block("connect", *blocks), name=name, **fields)


def upstream(name, port):
    return block("upstreams", destination_name=name, local_bind_port=port)


def submitted(agent, name, *group):
    """The group as stored, of a job for a datacenter that has no nodes."""
    agent.run(job(name, *group, extra='datacenters = ["nowhere"]'))
    return agent.get(f"/v1/job/{name}")["TaskGroups"][0]


def constraints(holder):
    return {(c["LTarget"], c["Operand"], c["RTarget"]) for c in holder["Constraints"]}


def bootstrap(agent, alloc, name):
    """The proxy's copy of the Envoy configuration in its secrets folder."""
    return json.loads(data(agent, alloc, name))


def copying_proxy(name):
    script = f"cp $NOMAD_SECRETS_DIR/envoy_bootstrap.json $NOMAD_ALLOC_DIR/data/{name}; {IDLE}"
    return block("sidecar_task", shell(script), driver="raw_exec", shutdown_delay="0s")


def test_sidecar_service_adds_a_proxy_task_a_port_and_constraints(agent):
    group = submitted(agent, "injected", BRIDGE, connect("api", block("sidecar_service"), port="http"), task())
    _, proxy = group["Tasks"]
    assert (proxy["Name"], proxy["Kind"], proxy["Driver"]) == ("connect-proxy-api", "connect-proxy:api", "docker")
    assert proxy["Config"]["image"] == "${meta.connect.sidecar_image}"
    assert proxy["Lifecycle"] == {"Hook": "prestart", "Sidecar": True}
    assert (proxy["Resources"]["CPU"], proxy["Resources"]["MemoryMB"]) == (250, 128)
    assert {("${attr.consul.version}", "semver", ">= 1.8.0"), ("${attr.consul.grpc}", ">", "0")} <= constraints(proxy)
    assert {p["Label"]: p["To"] for p in group["Networks"][0]["DynamicPorts"]} == {"http": 8080, "connect-proxy-api": -1}


def test_sidecar_task_overrides_only_what_it_names(agent):
    custom = block("sidecar_task", block("config", image="my/envoy:1"), block("resources", cpu=77, memory=66),
                   block("env", LEVEL="debug"), kill_timeout="9s")
    _, proxy = submitted(agent, "custom", BRIDGE, connect("api", block("sidecar_service"), custom, port="http"), task())["Tasks"]
    assert (proxy["Config"]["image"], proxy["Env"], proxy["KillTimeout"]) == ("my/envoy:1", {"LEVEL": "debug"}, 9 * 10**9)
    assert (proxy["Resources"]["CPU"], proxy["Resources"]["MemoryMB"]) == (77, 66)
    assert proxy["Driver"] == "docker"
    assert "${NOMAD_SECRETS_DIR}/envoy_bootstrap.json" in proxy["Config"]["args"]


def test_sidecar_on_the_host_network_is_refused(agent):
    hcl = job("hosted", block("network", 'port "http" {}'), connect("api", block("sidecar_service"), port="http"), task())
    assert "bridge" in refusal(agent, hcl)


def test_sidecar_is_registered_bootstrapped_and_removed_with_its_service(agent, consul):
    sidecar = block("sidecar_service", block("proxy", upstream("db", 5432)))
    script = f"echo $NOMAD_UPSTREAM_ADDR_db > $NOMAD_ALLOC_DIR/data/db; {IDLE}"
    alloc = start(agent, job("meshed", BRIDGE, connect("meshed", sidecar, copying_proxy("envoy"), port="8080", tags=["v1"]),
                             task(script=script)))
    parent, proxy = registered(consul, "meshed"), registered(consul, "meshed-sidecar-proxy")
    assert (proxy["Kind"], proxy["ID"], proxy["Tags"]) == ("connect-proxy", parent["ID"] + "-sidecar-proxy", ["v1"])
    assert proxy["Port"] == proxy["Proxy"]["Config"]["bind_port"] == ports(agent, alloc)["connect-proxy-meshed"]
    assert (proxy["Proxy"]["DestinationServiceID"], proxy["Proxy"]["LocalServicePort"]) == (parent["ID"], 8080)
    assert sorted(check["Type"] for check in checks(consul, "meshed-sidecar-proxy").values()) == ["alias", "tcp"]
    assert bootstrap(agent, alloc, "envoy")["node"]["id"] == proxy["ID"]
    assert data(agent, alloc, "db") == "127.0.0.1:5432"
    agent.delete("/v1/job/meshed")
    wait_for(lambda: not instances(consul, "meshed") + instances(consul, "meshed-sidecar-proxy"), "both to go")


def test_changed_upstreams_reach_consul(agent, consul):
    def version(*upstreams):
        sidecar = block("sidecar_service", block("proxy", *upstreams))
        return job("rewired", BRIDGE, connect("rewired", sidecar, idle_proxy(), port="http"), task())

    def seen():
        return [[(u["DestinationName"], u["LocalBindPort"]) for u in proxy["Proxy"]["Upstreams"]]
                for proxy in instances(consul, "rewired-sidecar-proxy")]

    start(agent, version(upstream("db", 5432)))
    wait_equal(seen, [[("db", 5432)]], "the first upstream")
    agent.run(version(upstream("db", 6543), upstream("cache", 6379)))
    wait_equal(seen, [[("db", 6543), ("cache", 6379)]], "the changed upstreams")


def test_sidecar_survives_an_agent_restart_and_can_still_be_restarted(agent, consul):
    proxy = block("sidecar_task", shell(f"echo started >> $NOMAD_ALLOC_DIR/data/starts; {IDLE}"), driver="raw_exec", shutdown_delay="0s")
    alloc = start(agent, job("kept", BRIDGE, connect("kept", block("sidecar_service"), proxy, port="http"), task()))
    before = registered(consul, "kept"), registered(consul, "kept-sidecar-proxy")
    data(agent, alloc, "starts")
    agent.restart(signal.SIGINT)
    assert (registered(consul, "kept"), registered(consul, "kept-sidecar-proxy")) == before
    assert [(state(agent, alloc, name)["State"], state(agent, alloc, name)["Restarts"])
            for name in ("main", "connect-proxy-kept")] == [("running", 0)] * 2
    agent.put(f"/v1/client/allocation/{alloc}/restart", {"TaskName": "connect-proxy-kept"})
    wait_equal(lambda: data(agent, alloc, "starts").split(), ["started"] * 2, "the proxy's second start")
    agent.delete("/v1/job/kept")
    wait_for(lambda: not instances(consul, "kept") + instances(consul, "kept-sidecar-proxy"), "both to go")


def test_ingress_gateway_entry_is_written_at_submission(agent, consul):
    group = submitted(agent, "door", BRIDGE, connect("door", block("gateway", block("proxy"), INGRESS), port="http"))
    (listener,) = consul.get("/v1/config/ingress-gateway/door")["Listeners"]
    assert (listener["Port"], listener["Protocol"], [s["Name"] for s in listener["Services"]]) == (8080, "tcp", ["web"])
    (gateway,) = group["Tasks"]
    assert (gateway["Name"], gateway["Kind"]) == ("connect-ingress-door", "connect-ingress:door")
    assert ("${attr.consul.version}", "semver", ">= 1.8.0") in constraints(gateway)


def test_terminating_gateway_entry_is_written_at_submission_and_follows_the_job(agent, consul):
    def submit(*services):
        return submitted(agent, "exit", BRIDGE, connect("exit", block("gateway", block("proxy"), block("terminating", *services))))

    def linked():
        return [(s["Name"], s.get("SNI")) for s in consul.get("/v1/config/terminating-gateway/exit")["Services"]]

    group = submit(block("service", name="legacy"))
    assert linked() == [("legacy", None)]
    (gateway,) = group["Tasks"]
    assert (gateway["Name"], gateway["Kind"]) == ("connect-terminating-exit", "connect-terminating:exit")
    assert ("${attr.consul.version}", "semver", ">= 1.8.0") in constraints(gateway)
    submit(block("service", name="legacy"), block("service", name="billing", ca_file="/etc/ca.pem", sni="billing.test"))
    assert linked() == [("legacy", None), ("billing", "billing.test")]


def test_terminating_gateway_is_registered_on_a_port_of_its_own(agent, consul):
    gateway = block("gateway", block("proxy", connect_timeout="2s"), TERMINATING)
    alloc = start(agent, job("outlet", BRIDGE, connect("outlet", gateway, copying_proxy("envoy"))))
    seen, port = registered(consul, "outlet"), ports(agent, alloc)["connect-terminating-outlet"]
    assert (seen["Kind"], seen["Port"], seen["Proxy"]["Config"]["connect_timeout_ms"]) == ("terminating-gateway", port, 2000)
    assert list(seen["Proxy"]["Config"]["envoy_gateway_bind_addresses"].values()) == [{"Address": "0.0.0.0", "Port": port}]
    assert bootstrap(agent, alloc, "envoy")["node"]["id"] == seen["ID"]
    assert [link["Service"]["Name"] for link in consul.get("/v1/catalog/gateway-services/outlet")] == ["legacy"]


def test_mesh_gateway_is_registered_at_its_wan_address_and_binds_a_lan_port_too(agent, consul):
    network = block("network", block('port "wan"', host_network="mesh"), mode="bridge")
    gateway = block("gateway", block("proxy"), block("mesh"))
    alloc = start(agent, job("border", network, connect("border", gateway, copying_proxy("envoy"), port="wan")))
    seen, given = registered(consul, "border"), ports(agent, alloc)
    assert (seen["Kind"], seen["Address"], seen["Port"]) == ("mesh-gateway", HOST, given["wan"])
    bound = {name: address["Port"] for name, address in seen["Proxy"]["Config"]["envoy_gateway_bind_addresses"].items()}
    assert bound == {"wan": given["wan"], "lan": given["connect-mesh-border-lan"]}
    assert bootstrap(agent, alloc, "envoy")["node"]["id"] == seen["ID"]


def test_gateway_without_a_proxy_block_gets_the_default_timeout_and_bind_address(agent):
    group = submitted(agent, "bare", BRIDGE, connect("bare", block("gateway", INGRESS), port="http"))
    proxy = group["Services"][0]["Connect"]["Gateway"]["Proxy"]
    assert (proxy["ConnectTimeout"], proxy["EnvoyGatewayNoDefaultBind"]) == (5 * 10**9, True)
    assert [(a["Address"], a["Port"]) for a in proxy["EnvoyGatewayBindAddresses"].values()] == [("0.0.0.0", 8080)]


def test_two_ingress_gateways_on_one_node_have_ids_of_their_own(agent, consul):
    agent.run(job("twins", "count = 2", BRIDGE, connect("twins", block("gateway", INGRESS), copying_proxy("envoy"), port="http")))
    expected = {alloc["ID"]: f"_nomad-task-{alloc['ID']}-group-g-twins-http" for alloc in agent.wait_allocs("twins", 2, timeout=90)}
    wait_equal(lambda: {s["ID"]: s["Kind"] for s in instances(consul, "twins")},
               dict.fromkeys(expected.values(), "ingress-gateway"), "both gateways")
    assert {alloc: bootstrap(agent, alloc, "envoy")["node"]["id"] for alloc in expected} == expected


class Docker(Web):
    """Just enough of a Docker engine to be asked for images. It has none and can pull none."""

    def __init__(self):
        self.pulls = []
        known = {"_ping": "OK", "version": {"Version": "24.0.0", "ApiVersion": "1.43"}, "info": {"OSType": "linux"},
                 "networks": [], "containers/json": []}

        def answer(_method, target, *_):
            path, query = re.sub(r"^/(v[\d.]+/)?", "", urlsplit(target).path), parse_qs(urlsplit(target).query)
            if path == "images/create":
                self.pulls.append(":".join(query["fromImage"] + query.get("tag", [])).removeprefix("docker.io/"))
            reply = json.dumps(known.get(path, {"message": "not found"})).encode()
            return 200 if path in known else 404, {"Content-Type": "application/json", "Api-Version": "1.43"}, reply

        super().__init__(answer)


@pytest.mark.parametrize("node_image, task_image, expected", [
    (None, None, "envoyproxy/envoy:v{newest}"),
    ("example/envoy:${NOMAD_envoy_version}-slim", None, "example/envoy:{newest}-slim"),
    ("example/envoy:${NOMAD_envoy_version}-slim", "example/pinned:1", "example/pinned:1"),
], ids=["default", "node-meta", "sidecar-task"])
def test_envoy_image_is_the_newest_that_consul_supports_unless_one_is_chosen(own, node_image, task_image, expected):
    consul, docker = own(Consul()), own(Docker())
    agent = own(Node(consul_address=consul.address, replacing={"raw_exec,exec": "raw_exec,docker"},
                     client_hcl=block("meta", f'"connect.gateway_image" = "{node_image}"') if node_image else "",
                     extra_hcl=block('plugin "docker"', block("config", endpoint=docker.address.replace("http", "tcp")))))
    newest = consul.get("/v1/agent/self")["xDS"]["SupportedProxies"]["envoy"][0]
    custom = block("sidecar_task", block("config", image=task_image)) if task_image else ""
    agent.run(job("pulls", FAIL_AT_ONCE, block("network", mode="host"), connect("pulls", block("gateway", TERMINATING), custom)))
    wait_equal(lambda: set(docker.pulls), {expected.format(newest=newest)}, "the image to be pulled", 60)


def test_node_names_the_default_envoy_images(agent):
    meta = agent.get(f"/v1/node/{agent.node()['ID']}")["Meta"]
    assert meta["connect.sidecar_image"] == meta["connect.gateway_image"] == "docker.io/envoyproxy/envoy:v${NOMAD_envoy_version}"


def test_native_service_is_registered_without_a_sidecar(agent, consul):
    start(agent, job("native", block("network", 'port "http" {}'), connect("native", "native = true", port="http"), task()))
    assert registered(consul, "native")["Connect"] == {"Native": True}
    assert [t["Kind"] for t in agent.get("/v1/job/native")["TaskGroups"][0]["Tasks"]] == ["connect-native:native"]
    assert instances(consul, "native-sidecar-proxy") == []


def built_in_proxy(consul):
    """Consul's own proxy, set up as Envoy would be: from the registration that its bootstrap file names.

    It gets flags because with -proxy-id it would bind the host's address, not the registered bind_address.
    """
    flags = (r'.Proxy | "-service \(.DestinationServiceName) -service-addr \(.LocalServiceAddress):\(.LocalServicePort)",'
             r'"-listen \(.Config.bind_address):\(.Config.bind_port)", (.Upstreams[]? | "-upstream \(.DestinationName):\(.LocalBindPort)")')
    registration = f"curl -s http://{HOST}:{consul.port}/v1/agent/service/$(jq -r .node.id $NOMAD_SECRETS_DIR/envoy_bootstrap.json)"
    script = f"exec {shutil.which('consul')} connect proxy -http-addr {HOST}:{consul.port} $({registration} | jq -r '{flags}')"
    return block("sidecar_task", shell(script), block("resources", memory=256), driver="raw_exec", shutdown_delay="0s")


def test_traffic_flows_through_the_mesh_until_an_intention_denies_it(agent, consul):
    built_in = built_in_proxy(consul)
    network = block("network", block('port "proxy"', host_network="mesh", to=-1), mode="bridge")
    start(agent, job("back", network, connect("back", block("sidecar_service", port="proxy"), built_in, port="8080"),
                     task(script=f"echo hello > $NOMAD_ALLOC_DIR/data/page; {serve(8080)}")))
    poll = ("cd $NOMAD_ALLOC_DIR/data; while sleep 1; do "
            "curl -s -m 5 http://$NOMAD_UPSTREAM_ADDR_back/page > next || echo cut-off > next; mv next reply; done")
    sidecar = block("sidecar_service", block("proxy", upstream("back", 9191)), port="proxy")
    front = start(agent, job("front", network, connect("front", sidecar, built_in, port="8080"), task(script=poll)))
    wait_equal(lambda: data(agent, front, "reply"), "hello", "a reply through both proxies", 90)
    consul.call("POST", "/v1/connect/intentions", {"SourceName": "front", "DestinationName": "back", "Action": "deny"})
    wait_equal(lambda: data(agent, front, "reply"), "cut-off", "the intention to apply")
    assert state(agent, front, "connect-proxy-front")["State"] == "running"
