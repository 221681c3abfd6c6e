"""Checks that a side did all the work and keeps Nomad's promises, so that it cannot win by doing less."""

import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import Json
from jobs import empty
from jobs import job as new_job
from measure import until
from processes import family, is_traced
from side import Agent

SYNC_CALLS, SLOW_SYNC_S, WRITERS = "fsync,fdatasync,msync", 0.3, 8
LISTED_FIELDS = {"ID", "EvalID", "Name", "Namespace", "NodeID", "NodeName", "JobID", "JobType", "JobVersion", "TaskGroup",
                 "DesiredStatus", "ClientStatus", "TaskStates", "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime"}


def placements(server: Agent, jobs: list[Json]) -> list[Json]:
    """Returns the jobs' allocations: all there, on nodes with room for them, with ports of their own."""
    nodes = {node["ID"]: node["NodeResources"] for node in server.read("/v1/nodes?resources=true")}
    groups = {job["ID"]: job["TaskGroups"][0] for job in jobs}
    allocs = [alloc for alloc in server.read("/v1/allocations?resources=true") if alloc["JobID"] in groups]
    assert all(alloc["DesiredStatus"] == "run" for alloc in allocs), "some allocations were stopped"
    for job in jobs:
        _is_complete(job, [alloc for alloc in allocs if alloc["JobID"] == job["ID"]], set(nodes))

    cpu, memory, ports = Counter[str](), Counter[str](), Counter[tuple[str, int]]()
    for alloc in allocs:
        group, node = groups[alloc["JobID"]], alloc["NodeID"]
        asked, held = group["Tasks"][0]["Resources"], alloc["AllocatedResources"]["Tasks"]["task"]
        assert (held["Cpu"]["CpuShares"], held["Memory"]["MemoryMB"]) == (asked["CPU"], asked["MemoryMB"]), \
            f"{alloc['Name']} does not hold the resources that it asked for"
        cpu[node] += asked["CPU"]
        memory[node] += asked["MemoryMB"]
        given = [port["Value"] for port in alloc["AllocatedResources"]["Shared"]["Ports"] or []]
        assert len(given) == sum(len(network["DynamicPorts"]) for network in group.get("Networks", [])), \
            f"{alloc['Name']} has ports {given}"
        assert all(20000 <= port <= 32000 for port in given), f"{alloc['Name']} has ports {given}"
        ports.update((node, port) for port in given)
    for node in cpu:
        assert cpu[node] <= nodes[node]["Cpu"]["CpuShares"], f"node {node} is over its CPU"
        assert memory[node] <= nodes[node]["Memory"]["MemoryMB"], f"node {node} is over its memory"
    assert ports.total() == len(ports), f"a port is given out twice: {ports.most_common(1)}"
    return allocs


def preferences(server: Agent, allocs: list[Json], datacenter: str, racks: int) -> None:
    """Both are soft, so the bounds are loose; a scheduler that ignores them still falls outside."""
    nodes = {node_id: server.read(f"/v1/node/{node_id}") for node_id in {alloc["NodeID"] for alloc in allocs}}
    share = sum(nodes[alloc["NodeID"]]["Datacenter"] == datacenter for alloc in allocs) / len(allocs)
    assert share >= 0.6, f"only {share:.0%} of the allocations follow the affinity"
    for job in {alloc["JobID"] for alloc in allocs}:
        per_rack = Counter(nodes[alloc["NodeID"]]["Meta"]["rack"] for alloc in allocs if alloc["JobID"] == job)
        even = per_rack.total() / racks
        assert len(per_rack) == racks and max(per_rack.values()) <= even * 1.2 + 2, f"{job} is not spread: {per_rack}"


def anti_affinity(allocs: list[Json]) -> None:
    """Stacking a job on a few nodes is quicker and packs tighter, but one failure then takes much of it."""
    per_job = Counter(alloc["JobID"] for alloc in allocs)
    for (job, _), count in Counter((alloc["JobID"], alloc["NodeID"]) for alloc in allocs).items():
        assert count <= per_job[job] / 4, f"one node holds {count} of the {per_job[job]} allocations of {job}"


def records(server: Agent, listed: Json) -> None:
    """An allocation comes with what an operator looks up: its job, why it is there, and its deployment."""
    assert LISTED_FIELDS <= listed.keys(), f"a listed allocation lacks {sorted(LISTED_FIELDS - listed.keys())}"
    alloc = server.read(f"/v1/allocation/{listed['ID']}")
    assert alloc["NodeID"] == listed["NodeID"], "the restart moved an allocation"
    assert alloc["Job"]["TaskGroups"][0]["Tasks"], "an allocation lacks its job"
    assert alloc["Metrics"]["NodesEvaluated"] and alloc["Metrics"]["ScoreMetaData"], "an allocation lacks its scores"
    if listed["JobType"] == "service":
        deployment = server.read(f"/v1/job/{listed['JobID']}/deployment")
        assert deployment and deployment["ID"] == alloc["DeploymentID"], "an allocation lacks its deployment"


def registrations(server: Agent, acknowledged: list[str]) -> list[str]:
    """Returns the jobs of the acknowledged evaluations: one each, evaluated, and stored with its defaults."""
    evaluated = {found["ID"]: found["JobID"] for found in server.read("/v1/evaluations") if found["Status"] == "complete"}
    stored = {job["ID"] for job in server.read("/v1/jobs")}
    names = sorted(stored & {evaluated.get(evaluation) for evaluation in acknowledged})
    assert len(names) == len(acknowledged), f"{len(acknowledged)} jobs were acknowledged; {len(names)} are stored and evaluated"
    job = server.read(f"/v1/job/{names[-1]}")
    assert job["ID"] == names[-1] and job["TaskGroups"][0].get("RestartPolicy"), f"{names[-1]} reads back as {job}"
    return names


def writes_wait_for_the_disk(server: Agent, slowed: list[Agent]) -> None:
    """`kill -9` spares the page cache, so this slows every sync instead: no answer may come sooner than one takes."""
    def seconds_to_write(number: int) -> float:
        time.sleep(SLOW_SYNC_S * number / WRITERS)  # All but the first arrive during a sync that does not cover them.
        started = time.monotonic()
        server.put("/v1/jobs", {"Job": empty(f"durable-{number}")})
        return time.monotonic() - started

    pids = [pid for agent in slowed for pid in family(agent.child.pid)]
    with subprocess.Popen(["strace", "-fqq", "-o", "/dev/null", f"--trace={SYNC_CALLS}",
                           f"--inject={SYNC_CALLS}:delay_exit={SLOW_SYNC_S}s", *(f"--attach={pid}" for pid in pids)]) as tracer:
        try:
            until(lambda: all(map(is_traced, pids)), "strace to attach", 10)
            with ThreadPoolExecutor(WRITERS) as pool:
                fastest = min(pool.map(seconds_to_write, range(WRITERS)))
        finally:
            tracer.terminate()
    assert fastest >= SLOW_SYNC_S, f"a write is not durable: it was answered in {fastest:.3f} s, and a sync takes {SLOW_SYNC_S} s"


def task_outlives_its_client(server: Agent, client: Agent) -> None:
    """This is what Nomad's processes beside each task buy: output and exit status are kept while the client is dead."""
    gate = client.dir / "gate"
    script = f"echo before; until [ -e {gate} ]; do sleep 0.05; done; echo after; rm {gate}; exit 7"
    server.submit(new_job("survivor", 1, kind="batch", command=["/bin/sh", "-c", script],
                          RestartPolicy={"Attempts": 0, "Mode": "fail"}, ReschedulePolicy={"Attempts": 0, "Unlimited": False}))
    server.wait_allocs("survivor")
    client.crash()
    gate.touch()
    until(lambda: not gate.exists(), "the task to go on without its client", 10)
    client.start()
    [alloc] = server.wait_allocs("survivor", status="failed")
    codes = [event["ExitCode"] for event in alloc["TaskStates"]["task"]["Events"] if event["Type"] == "Terminated"]
    output = client.read_file(alloc["ID"], "alloc/logs/task.stdout.0")
    assert (codes, output) == ([7], "before\nafter\n"), f"the task's exit codes are {codes} and its output is {output!r}"


def _is_complete(job: Json, allocs: list[Json], nodes: set[str]) -> None:
    if job["Type"] == "system":
        wanted, found = nodes, [alloc["NodeID"] for alloc in allocs]
    else:
        wanted = {f"{job['ID']}.group[{index}]" for index in range(job["TaskGroups"][0]["Count"])}
        found = [alloc["Name"] for alloc in allocs]
    assert sorted(found) == sorted(wanted), \
        f"{job['ID']} has {len(found)} allocations ({len(set(found))} distinct), not {len(wanted)}"
