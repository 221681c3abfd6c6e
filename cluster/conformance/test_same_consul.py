"""The same jobs on the real Nomad and on the product give a real Consul the same services, checks, proxies and gateways.

With JOBS, a folder of job files, the services of each are compared too, on tasks that only sleep.
"""

import base64
import json
import subprocess
from contextlib import closing, suppress
from urllib.parse import unquote

import pytest

from harness import LOOPBACK, Agent, Consul, wait_for
from node_support import BRIDGE, HTTP_PORT, IDLE, Recorder, block, job, read, shell, task
from shapes import Nomad
from side_by_side import chance_values, flattened, unlisted

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("private_run"), pytest.mark.timeout(1800)]
# Each is in docs/compatibility.md.
LISTED = [
    r"/drover_(owner|proxy)(/Address)?: \(absent\)",
    r"/Meta/external-source: (nomad|\(absent\)) ",
    r"-sidecar-proxy/Meta/[^:]*: .*\$\{",
    r"/Notes: \(absent\)",
    r"/TTL: |/Timeout: [\d.]+ \| \(absent\)",
    r"/(LocalServicePort|ListenerPort): PORT\(.*\) \| \d+$",
    r"/NOMAD_UPSTREAM_(ADDR|IP)_.*: 127\.0\.0\.1\b",
    r"/CONSUL_HTTP_ADDR: (\(absent\)|unix:///alloc/)",
    r"/pipe/path: alloc/tmp/consul_grpc.sock \| \.\./alloc/",
    r"PORT\(svc_.*PORT\(connect-check-",
    # A gateway on the host's network.
    r"/socket_address/(port_value: (\(absent\)|8502) |address: 127.0.0.2 \| 127.0.0.1)|/NOMAD_ENVOY_\w+: [\d.]+:0 ",
]
BATCH = 25
ROOT = "root"
TWO_PORTS = block("network", 'port "http" {}', 'port "admin" {}')
MAPPED = block("network", block('port "http"', to=8080), block('port "admin"', to=9090), mode="bridge")
HOST = block("network", 'port "http" {}', mode="host")
NOTE_PROXY = "cp $NOMAD_SECRETS_DIR/envoy_bootstrap.json $NOMAD_ALLOC_DIR/data/$NOMAD_TASK_NAME.json"
NOTE_VARIABLES = "env > $NOMAD_TASK_DIR/env; mv $NOMAD_TASK_DIR/env $NOMAD_ALLOC_DIR/data/$NOMAD_TASK_NAME.env"
MAIN = task(script=f"{NOTE_VARIABLES}; {IDLE}")
PROXY = block("sidecar_task", shell(f"{NOTE_PROXY}; {NOTE_VARIABLES}; {IDLE}"), driver="raw_exec", shutdown_delay="0s")
INGRESS = block("ingress", block("listener", block("service", name="web"), port=8080, protocol="tcp"))
TERMINATING = block("terminating", block("service", name="legacy"))
IDENTITY = block("identity", aud=["consul.io"])


def service(*nested, **fields):
    return block("service", *nested, **{"name": "${JOB}", "port": "http"} | fields)


def check(kind, *nested, **fields):
    return block("check", *nested, **{"type": kind, "interval": "1h", "timeout": "2s"} | fields)


def sidecar(*nested, **fields):
    return block("connect", block("sidecar_service", *nested, **fields), PROXY)


def gateway(*nested):
    return block("connect", block("gateway", *nested), PROXY)


def upstream(name, port, *nested, **fields):
    return block("upstreams", *nested, destination_name=name, local_bind_port=port, **fields)


def of_task(*services):
    return task(script=f"{NOTE_VARIABLES}; {IDLE}", extra="\n".join(services))


# A group's blocks. It gets the task MAIN unless it has one.
CASES = {
    "plain": [HTTP_PORT, service()],
    "unnamed": [HTTP_PORT, block("service", port="http"), of_task(block("service", port="http"))],
    "portless": [block("service", name="portless")],
    "numbered": [BRIDGE, service(port="8080"), service(port="8081", name="inner", address_mode="alloc")],
    "labels": [HTTP_PORT, service(block("meta", a="${NOMAD_ALLOC_INDEX}", b="${node.datacenter}", c="${meta.none}"),
                                  tags=["b", "a", "a", "${NOMAD_PORT_http}", "${attr.kernel.name}", "${UNKNOWN}"],
                                  enable_tag_override=True)],
    "source": [HTTP_PORT, service(block("meta", **{"external-source": "mine"}))],
    "weights": [HTTP_PORT, service(block("weights", passing=5, warning=2)), service(block("weights", passing=3), name="half")],
    "tagged": [HTTP_PORT, service(block("tagged_addresses", public="192.0.2.7", wan="192.0.2.8:81", own="${NOMAD_IP_http}"))],
    "addressed": [HTTP_PORT, service(check("tcp"), address="localhost"), service(check("tcp"), name="six", address="::1")],
    "addressed-by-number": [service(check("tcp"), address="127.0.0.9", port="81")],
    "modes": [MAPPED, *(service(check("tcp", name="usual"), check("tcp", name="inner", address_mode="alloc"),
                                name=f"mode-{mode}", address_mode=mode) for mode in ("auto", "host", "alloc"))],
    "variables": [HTTP_PORT, block("meta", tier="gold"), service(check("tcp"), name="${NOMAD_JOB_NAME}-${NOMAD_META_tier}"),
                  of_task(service(check("tcp", name="${NOMAD_TASK_NAME}"), name="${TASKGROUP}-${TASK}-${NOMAD_ALLOC_INDEX}"))],
    "http": [TWO_PORTS, service(
        check("http", path="/"), check("http", name="query", path="health?full=1&a=b%20c", port="admin"),
        check("http", block("header", Accept=["a", "b"], Host=["${NOMAD_JOB_NAME}"]), name="post", path="/x", method="POST",
              body="{}"),
        check("http", name="secure", path="/x", protocol="https", tls_skip_verify=True),
        check("http", name="escaped", path="/a b/${NOMAD_ALLOC_INDEX}"))],
    "grpc": [HTTP_PORT, service(check("grpc", name="all"),
                                check("grpc", name="one", grpc_service="a.B", grpc_use_tls=True, tls_skip_verify=True))],
    "thresholds": [HTTP_PORT, service(check("tcp", initial_status="passing", success_before_passing=2, notes="Why",
                                            failures_before_critical=3, interval="90m", timeout="1500ms"))],
    "script": [HTTP_PORT, service(check("script", command="/bin/true", task="main")),
               of_task(service(check("script", command="/bin/true", args=["x"], interval="10m"), name="own-script"))],
    "twice": [TWO_PORTS, service(check("tcp")), service(check("tcp"), port="admin")],
    "identity": [HTTP_PORT, service(IDENTITY), of_task(service(IDENTITY, name="task-identity"))],
    "identity-job": [HTTP_PORT, service(IDENTITY, name="${NOMAD_JOB_NAME}")],
    "identity-task": [HTTP_PORT, of_task(service(IDENTITY, name="${NOMAD_GROUP_NAME}-${NOMAD_TASK_NAME}"))],
    "identity-meta": [HTTP_PORT, block("meta", tier="gold"), service(IDENTITY, name="a-${NOMAD_META_tier}-${NOMAD_ALLOC_INDEX}")],
    "identity-node": [HTTP_PORT, service(IDENTITY, name="a-${node.datacenter}-${attr.kernel.name}")],
    "native": [HTTP_PORT, service(block("connect", native=True))],
    "native-bridge": [BRIDGE, service(block("connect", native=True), task="main")],
    "sidecar": [BRIDGE, service(sidecar(), block("meta", a="1"), port="8080", tags=["v1"])],
    "sidecar-label": [BRIDGE, service(sidecar())],
    "sidecar-portless": [BRIDGE, block("service", sidecar(), name="${JOB}")],
    "sidecar-inner": [BRIDGE, service(sidecar(), address_mode="alloc")],
    "sidecar-addressed": [BRIDGE, service(sidecar(), address="127.0.0.9")],
    "sidecar-variable": [BRIDGE, service(sidecar(), name="${NOMAD_JOB_NAME}")],
    "sidecar-own": [MAPPED, service(sidecar(block("meta", b="${NOMAD_ALLOC_INDEX}"), tags=["${NOMAD_JOB_NAME}"], port="admin",
                                            disable_default_tcp_check=True),
                                    block("meta", a="1"), block("weights", passing=4), tags=["v1"], enable_tag_override=True)],
    "sidecar-proxy": [BRIDGE, service(sidecar(block(
        "proxy", block("config", protocol="http", bind_address="127.0.0.1", timeout_ms=5, name="${NOMAD_JOB_NAME}"),
        upstream("db", 5432), upstream("far-away", 5433, block("mesh_gateway", mode="local"), datacenter="dc2"),
        upstream("cache", 6379, block("config", connect_timeout_ms=7), local_bind_address="127.0.0.3"),
        upstream("query", 6380, destination_type="prepared_query"),
        local_service_address="127.0.0.4", local_service_port=81)))],
    "exposed": [MAPPED, service(sidecar(block("proxy", block("expose", block(
        "path", path="/metrics", protocol="http", local_path_port=9000, listener_port="admin")))), port="8080")],
    "exposed-check": [MAPPED, service(sidecar(), check("http", path="/health", expose=True, port="admin"), port="8080")],
    "two-sidecars": [MAPPED, service(sidecar()), service(sidecar(), name="second", port="admin")],
    "ingress": [BRIDGE, service(gateway(INGRESS))],
    "ingress-variable": [BRIDGE, service(gateway(INGRESS), name="${NOMAD_JOB_NAME}")],
    "ingress-host": [HOST, service(gateway(INGRESS))],
    "ingress-tls": [BRIDGE, service(gateway(block("ingress", block("tls", enabled=True), block(
        "listener", block("service", name="*"), port=8443, protocol="http"))))],
    "ingress-bound": [BRIDGE, service(gateway(INGRESS, block(
        "proxy", block('envoy_gateway_bind_addresses "web"', address="0.0.0.0", port=8080), block("config", a="b"),
        connect_timeout="500ms", envoy_gateway_no_default_bind=True, envoy_dns_discovery_type="STRICT_DNS")))],
    "terminating": [BRIDGE, block("service", gateway(block("proxy"), block("terminating", block(
        "service", name="billing", ca_file="/ca.pem", cert_file="/c.pem", key_file="/k.pem", sni="b.test"))), name="${JOB}")],
    "terminating-host": [HOST, service(gateway(block("proxy"), TERMINATING))],
    "terminating-tagged": [HOST, service(gateway(block("proxy", envoy_gateway_bind_tagged_addresses=True), TERMINATING),
                                         block("tagged_addresses", lan="127.0.0.5:81"))],
    "mesh": [block("network", block('port "http"', host_network="mesh"), mode="bridge"),
             service(gateway(block("proxy"), block("mesh")))],
}


def for_old_consul(path, body):
    """Nomad always sends some fields of an ingress gateway, empty, that Consul 1.8 predates and refuses."""
    if not path.startswith("/v1/config") or b"ingress-gateway" not in body:
        return body
    entry = json.loads(body)
    for routed in (routed for listener in entry["Listeners"] for routed in listener["Services"]):
        for field in ("TLS", "RequestHeaders", "ResponseHeaders"):
            routed.pop(field, None)
    entry["TLS"] = {key: value for key, value in (entry.get("TLS") or {}).items() if value}
    return json.dumps(entry).encode()


def seconds(text):
    units, total, number = {"h": 3600, "m": 60, "s": 1, "M": 0.001}, 0.0, ""
    for letter in text.replace("ms", "M"):
        total, number = (total + float(number) * units[letter], "") if letter in units else (total, number + letter)
    return total


def check_definitions(writes):
    """Consul does not list them, so they are read from what it was sent. By their services' ids, and then by name."""
    found = {}
    for path, body in writes:
        sent = json.loads(body) if "/register" in path else {}
        beside = (sent.get("Connect") or {}).get("SidecarService") or {}
        definitions = [(sent.get("ServiceID"), sent)] if "/check/" in path and sent else []
        definitions += [(sent["ID"], one) for one in sent.get("Checks") or []]
        definitions += [(f"{sent['ID']}-sidecar-proxy", one) for one in beside.get("Checks") or []]
        for owner, one in definitions:
            kept = {key: seconds(value) if key in ("Interval", "Timeout", "TTL") and value else value
                    for key, value in one.items() if key not in ("ID", "CheckID", "ServiceID")}
            # Consul takes either spelling for the same.
            kept |= {"HTTP": unquote(one.get("HTTP") or ""), "GRPC": (one.get("GRPC") or "").removesuffix("/")}
            kept["Timeout"] = kept.get("Timeout") or (10.0 if one.get("TCP") else None)
            found.setdefault(owner, {})[one["Name"]] = {"Status": "critical"} | {k: v for k, v in kept.items() if v}
    return found


def claims(writes):
    """Those of each identity that was shown to Consul."""
    tokens = (json.loads(body)["BearerToken"] for path, body in writes if path.startswith("/v1/acl/login"))
    return [json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")) for token in tokens]


def noted(agent, alloc, tasks):
    """The variables of Consul and the mesh that each task has, and each proxy's bootstrap file."""
    found = {}
    for one in tasks:
        lines = wait_for(lambda name=one["Name"]: read(agent, alloc, f"alloc/data/{name}.env"), "a task's variables")
        variables = (line.split("=", 1) for line in lines.splitlines() if line.startswith(("CONSUL", "NOMAD_UPS", "NOMAD_ENVOY")))
        found[one["Name"]] = {"variables": dict(variables)}
        if one["Kind"] and "native" not in one["Kind"]:
            found[one["Name"]]["bootstrap"] = json.loads(read(agent, alloc, f"alloc/data/{one['Name']}.json"))
    return found


def plainly(service):
    """Without what means nothing to Envoy: the names of an ingress gateway's addresses, and a default that is spelled out."""
    proxy = service.get("Proxy") or {}
    bound = (proxy.get("Config") or {}).get("envoy_gateway_bind_addresses")
    if bound and service["Kind"] == "ingress-gateway":
        proxy["Config"]["envoy_gateway_bind_addresses"] = sorted({f"{one['Address']}:{one['Port']}" for one in bound.values()})
    for path in (proxy.get("Expose") or {}).get("Paths") or []:
        path.setdefault("Protocol", "http")
    return service


def observe(agent, consul, relay, name):
    """All that Consul has of the job's one allocation, once that runs and each of its services is there."""
    (group,) = agent.get(f"/v1/job/{name}")["TaskGroups"]

    def settled():
        alloc = agent.allocs(name)[0]
        states = {state["State"] for state in (alloc["TaskStates"] or {}).values()}
        return (alloc["ClientStatus"] == "failed" or states == {"running"}) and alloc

    wait_for(lambda: any(one["Status"] == "complete" for one in agent.get(f"/v1/job/{name}/evaluations")), "a plan", 180)
    if not agent.allocs(name):
        return {"/unplaced": "true"}
    alloc = wait_for(settled, f"{name} to run", 180)
    if alloc["ClientStatus"] == "failed":
        print(name, [event["DisplayMessage"] for state in alloc["TaskStates"].values() for event in state["Events"]])
        return {"/failed": "true"}
    written = [one for holder in (group, *group["Tasks"]) for one in holder["Services"] or []]
    count = len(written) + sum(bool((one["Connect"] or {}).get("SidecarService")) for one in written)

    def own(route, key):
        return [one for one in consul.get(route).values() if alloc["ID"] in one[key]]

    with suppress(AssertionError):  # What Consul refuses never comes.
        wait_for(lambda: len(own("/v1/agent/services", "ID")) >= count
                 and len(own("/v1/agent/checks", "ServiceID")) >= sum(len(one["Checks"] or []) for one in written), name, 10)
    services = {one["ID"]: plainly(one) for one in own("/v1/agent/services", "ID")}
    definitions = check_definitions(relay.writes)
    kinds = [(one["Kind"], one["Service"]) for one in services.values() if one.get("Kind", "").startswith(("ingress", "term"))]
    entries = [consul.request("GET", f"/v1/config/{kind}/{entry}") for kind, entry in kinds]
    seen = {
        "services": services,
        "checks": {id: definitions.get(id) for id in services},
        "entries": [entry.ok and entry.json() | {"CreateIndex": 0, "ModifyIndex": 0} for entry in entries],
        "identities": {one["nomad_service"]: one | dict.fromkeys(("iat", "nbf", "jti"))
                       for one in claims(relay.writes) if one["nomad_allocation_id"] == alloc["ID"]},
        "tasks": noted(agent, alloc["ID"], group["Tasks"]),
    }
    ports = {str(relay.server.server_address[1]): "CONSUL-HTTP", str(consul.grpc_port): "CONSUL-GRPC"}
    return flattened(seen, chance_values(agent, alloc["ID"]) | ports)


def trust(consul, agent):
    """Lets a service log in with its identity, for a token of the service that this names."""
    consul.token = ROOT
    config = {"JWKSURL": f"{agent.address}/.well-known/jwks.json", "BoundAudiences": ["consul.io"],
              "ClaimMappings": {"nomad_service": "service"}}
    wait_for(lambda: consul.put("/v1/acl/auth-method", {"Name": "nomad-workloads", "Type": "jwt", "Config": config}), "ACLs")
    consul.put("/v1/acl/binding-rule", {"AuthMethod": "nomad-workloads", "BindType": "service", "BindName": "${value.service}"})


def run_all(kind, jobs):
    """What an agent of this class makes of each job, which is HCL or JSON."""
    seen, names = {}, list(jobs)
    acl = {"enabled": True, "default_policy": "allow", "tokens": {"master": ROOT}}
    with closing(Consul(acl=acl, primary_datacenter="dc1")) as consul, closing(Recorder(consul, for_old_consul)) as relay, closing(kind(
            consul_address=relay.address, consul_hcl=f'grpc_address = "{LOOPBACK}:{consul.grpc_port}"',
            client_hcl=block('host_network "mesh"', cidr="127.0.0.1/32"))) as agent:
        trust(consul, agent)
        for batch in (names[start:start + BATCH] for start in range(0, len(names), BATCH)):
            for name in batch:
                parsed = agent.parse(jobs[name]) if isinstance(jobs[name], str) else jobs[name]
                if not (reply := agent.request("PUT", "/v1/jobs", {"Job": parsed})).ok:
                    print(name, reply.text)
                    seen[name] = {"/refused": "true"}
            seen |= {name: observe(agent, consul, relay, name) for name in batch if name not in seen}
            agent.stop_all_jobs()
    return seen


def compare(jobs):
    nomad, product = run_all(Nomad, jobs), run_all(Agent, jobs)
    print(f"{len(jobs)} jobs, {sum(map(len, nomad.values()))} values")
    found = [f"{name}{line}" for name in jobs for line in unlisted(nomad[name], product[name], LISTED)]
    assert not found, "\n".join(found)
    return nomad


def test_each_key_of_a_service_gives_consul_the_same():
    with_task = {name: blocks if any(text.startswith("task") for text in blocks) else [*blocks, MAIN]
                 for name, blocks in CASES.items()}
    nomad = compare({name: job(name, *blocks) for name, blocks in with_task.items()})
    assert [name for name, values in nomad.items() if len(values) < 2] == [], "Nomad itself does not run these"


def only_services(name, parsed, group):
    """A job of that one group, with its networks and its services in Consul, and nothing that needs another machine."""
    sleeping = {"Driver": "raw_exec", "Config": {"command": "/bin/sh", "args": ["-c", f"{NOTE_VARIABLES}; {IDLE}"]}}
    proxy = {"Driver": "raw_exec", "Config": {"command": "/bin/sh", "args": ["-c", f"{NOTE_PROXY}; {NOTE_VARIABLES}; {IDLE}"]},
             "ShutdownDelay": 0}

    def networks(holder):
        return [{"Mode": "bridge" if (one["Mode"] or "host") != "host" else one["Mode"],
                 "DynamicPorts": [{"Label": port["Label"], "To": port["To"]}
                                  for port in (one["DynamicPorts"] or []) + (one["ReservedPorts"] or [])]}
                for one in (holder or {}).get("Networks") or []]

    def services(holder):
        kept = [one for one in holder["Services"] or [] if one["Provider"] != "nomad"]
        for one in kept:
            # Nothing is to be probed or run but on this machine, and a task that sleeps has no address of its own.
            one["Address"] = one["Address"] and LOOPBACK
            for part in (one, *(one["Checks"] or [])):
                part["AddressMode"] = "host" if part["AddressMode"] == "driver" else part["AddressMode"]
                part["CheckRestart"] = None
            for probe in one["Checks"] or []:
                probe |= {"Command": "/bin/true"} if probe["Command"] else {}
                probe |= {"Path": "/"} if "://" in probe["Path"] else {}
            if one["Connect"] and not one["Connect"]["Native"]:
                one["Connect"]["SidecarTask"] = proxy
        return kept

    tasks = [{"Name": one["Name"], "Meta": one["Meta"], "Services": services(one), **sleeping,
              "Resources": {"CPU": 20, "MemoryMB": 64, "Networks": networks(one["Resources"])}} for one in group["Tasks"] or []]
    kept = {"Name": group["Name"], "Meta": group["Meta"], "Networks": networks(group), "Services": services(group),
            "Tasks": tasks, "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
    has_any = kept["Services"] or any(one["Services"] for one in tasks)
    return has_any and {"ID": name, "Name": parsed["Name"], "Meta": parsed["Meta"], "TaskGroups": [kept]}


def test_the_services_of_real_jobs_give_consul_the_same(real_jobs):
    jobs = {}
    files = [path for path in sorted(real_jobs.rglob("*")) if path.suffix in (".nomad", ".hcl", ".job")]
    for number, path in enumerate(path for path in files if path.is_file() and b"service" in path.read_bytes()):
        flags = [f"-var-file={path.name}.vars"] * path.with_name(f"{path.name}.vars").exists()
        done = subprocess.run(["nomad", "job", "run", "-output", *flags, path.name], cwd=path.parent, capture_output=True)
        parsed = json.loads(done.stdout)["Job"] if done.returncode == 0 else {"TaskGroups": []}
        for position, group in enumerate(parsed["TaskGroups"] or []):
            name = f"real-{number}-{position}"
            # Drover refuses a transparent proxy by name.
            if (kept := only_services(name, parsed, group)) and '"TransparentProxy": {' not in json.dumps(kept):
                print(name, path)
                jobs[name] = kept
    assert jobs, "no job there has a service in Consul"
    compare(jobs)
