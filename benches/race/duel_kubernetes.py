"""Many separate submissions, each of a size of its own: how many are placed and stored for a second of processor time.

The clock would time this script's own callers as much as a fast server.
"""

import contextlib
import http.client
import json
import random
import ssl
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jobs
from harness import LOOPBACK, Json, free_port
from measure import until
from processes import cpu_ms, everyone
from scenario_place import NODE_CPU, NODE_MEMORY, SILENT_NODES_STAY_READY, simulated_nodes
from side import Side

NODES, SUBMISSIONS, CALLERS = 2_000, 10_000, 4
TOKEN = "duel"
Connect = Callable[[], http.client.HTTPConnection]


def sizes(scale: float) -> list[tuple[int, int]]:
    draw = random.Random(1).randrange
    return [(draw(50, 2_000), draw(64, 4_096)) for _ in range(int(SUBMISSIONS * scale))]


def call(connection: http.client.HTTPConnection, method: str, path: str, body: Json | None = None, **headers: str) -> Any:
    connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json", **headers})
    reply = connection.getresponse()
    content = reply.read()
    if reply.status >= 300:
        raise http.client.HTTPException(f"{method} {path}: {reply.status} {content[:300]!r}")
    return json.loads(content)


def send_all(connect: Connect, path: str, bodies: list[Json], **headers: str) -> list[Json]:
    def send(part: int) -> list[Json]:
        with contextlib.closing(connect()) as connection:
            return [call(connection, "POST", path, body, **headers) for body in bodies[part::CALLERS]]

    with ThreadPoolExecutor(CALLERS) as pool:
        return [reply for replies in pool.map(send, range(CALLERS)) for reply in replies]


def check(wanted: list[tuple[int, int]], nodes: dict[str, str]) -> None:
    """`nodes` maps each submission's name to its node."""
    cpu, memory = Counter[str](), Counter[str]()
    for index, (its_cpu, its_memory) in enumerate(wanted):
        cpu[nodes[f"work-{index}"]] += its_cpu
        memory[nodes[f"work-{index}"]] += its_memory
    assert max(cpu.values()) <= NODE_CPU and max(memory.values()) <= NODE_MEMORY, "a node is over capacity"


def product(side: Side, scale: float) -> float:
    server, wanted = side.server(server_hcl=SILENT_NODES_STAY_READY), sizes(scale)
    server.wait_serving()
    bodies = [{"Job": jobs.job(f"work-{i}", 1, kind="batch", cpu=cpu, memory=memory)} for i, (cpu, memory) in enumerate(wanted)]
    with simulated_nodes(side, server, int(NODES * scale)):
        before = cpu_ms([server.child.pid])
        replies = send_all(lambda: http.client.HTTPConnection(LOOPBACK, server.port), "/v1/jobs", bodies)
        last = max(replies, key=lambda reply: reply["JobModifyIndex"])["EvalID"]
        until(lambda: server.read(f"/v1/evaluation/{last}")["Status"] == "complete", "the last evaluation", 600)
        finished_ns = time.time_ns()
        spent = cpu_ms([server.child.pid]) - before
        allocs = server.read("/v1/allocations")
        assert all(alloc["CreateTime"] <= finished_ns for alloc in allocs), "some were placed after the count stopped"
        check(wanted, {alloc["JobID"]: alloc["NodeID"] for alloc in allocs})
    return len(wanted) / spent * 1000


def peer(folder: Path, scale: float) -> float:
    """etcd, kube-apiserver and kube-scheduler with their rate limits lifted, on nodes that have no kubelet."""
    wanted, key = sizes(scale), {"Authorization": f"Bearer {TOKEN}"}
    room = {"cpu": f"{NODE_CPU}m", "memory": f"{NODE_MEMORY}Mi", "pods": "500"}
    nodes = [{"metadata": {"name": f"node-{i}"}, "status": {"capacity": room, "allocatable": room}}
             for i in range(int(NODES * scale))]
    pods = [{"metadata": {"name": f"work-{i}"}, "spec": {"containers": [
        {"name": "task", "image": "none", "resources": {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}}}]}}
        for i, (cpu, memory) in enumerate(wanted)]
    with control_plane(folder) as connect:

        def read(query: str) -> list[Json]:
            with contextlib.closing(connect()) as connection:
                return list(call(connection, "GET", f"/api/v1/namespaces/default/pods{query}", None, **key)["items"])

        def all_bound(pause_s: float = 0) -> bool:
            time.sleep(pause_s)
            return not read("?fieldSelector=spec.nodeName%3D&limit=1")

        send_all(connect, "/api/v1/nodes", nodes, **key)
        send_all(connect, "/api/v1/namespaces/default/pods", [pods[0] | {"metadata": {"name": "warm-up"}}], **key)
        until(all_bound, "the scheduler to be ready", 120)
        before = cpu_ms(everyone())
        send_all(connect, "/api/v1/namespaces/default/pods", pods, **key)
        until(lambda: all_bound(pause_s=3), "every pod to be bound", 900)  # Each look costs the peer a scan.
        spent = cpu_ms(everyone()) - before
        check(wanted, {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in read("")})
    return len(wanted) / spent * 1000


@contextlib.contextmanager
def control_plane(folder: Path) -> Iterator[Connect]:
    etcd, gossip, api = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", "accounts.key", "2048"], cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_text(f"{TOKEN},duel,1,system:masters\n")
    (folder / "kubeconfig").write_text(json.dumps({
        "clusters": [{"name": "c", "cluster": {"server": f"https://{api}", "insecure-skip-tls-verify": True}}],
        "users": [{"name": "u", "user": {"token": TOKEN}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}], "current-context": "x"}))
    (folder / "scheduler.json").write_text(json.dumps({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "kubeconfig", "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": False}}))

    def connect() -> http.client.HTTPConnection:
        return http.client.HTTPSConnection(api, timeout=120, context=ssl._create_unverified_context())

    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "log", "wb"))

        def start(command: str) -> None:
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)

        start(f"etcd --data-dir etcd --listen-client-urls http://{etcd} --advertise-client-urls http://{etcd} "
              f"--listen-peer-urls http://{gossip} --initial-advertise-peer-urls http://{gossip} "
              f"--initial-cluster default=http://{gossip}")
        start(f"kube-apiserver --etcd-servers http://{etcd} --cert-dir certs --bind-address {LOOPBACK} "
              f"--advertise-address {LOOPBACK} --secure-port {api.rpartition(':')[2]} --endpoint-reconciler-type none "
              "--token-auth-file tokens --service-account-key-file accounts.key --service-account-issuer duel "
              "--service-account-signing-key-file accounts.key --enable-priority-and-fairness=false "
              "--disable-admission-plugins ServiceAccount,TaintNodesByCondition")
        until(lambda: call(connect(), "GET", "/api/v1/namespaces/default", Authorization=f"Bearer {TOKEN}"), "the API", 120)
        start("kube-scheduler --config scheduler.json --secure-port 0")
        yield connect
