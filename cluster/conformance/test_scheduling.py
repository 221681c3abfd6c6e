"""Where allocations go, and what becomes of them when jobs and nodes change."""

import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from control_plane import job_hcl
from harness import Agent, free_port, wait_for
from node_support import alive

NODES = {
    "a": ("dc1", "small", {"rack": "r1", "disks": "9", "tags": "ssd,gpu", "app": "1.2.3"}),
    "b": ("dc1", "large", {"rack": "r2", "disks": "10", "tags": "ssd", "app": "1.10.0", "spare": "yes"}),
    "c": ("dc2", "large", {"rack": "r2", "disks": "2", "tags": "hdd", "app": "2.0.0-beta1"}),
}
MOST_OF_A_NODE = 12000
ONE_ADDRESS = 'host_network "v4" { cidr = "127.0.0.1/32" }\n'  # Ports count per address, and lo may have two.
PRINT_PID = "echo $$ > $NOMAD_ALLOC_DIR/pid; exec sleep 600"


def job(name, *, kind="service", script=PRINT_PID, top="", group="", **more):
    update = "update { max_parallel = 0 }" if kind == "service" else ""
    return job_hcl(name, script, names=("web", "main"), job=f'type = "{kind}"\n{top}', group=f"{update}\n{group}", **more)


def block(name, /, **fields):
    return f"{name} {{\n" + "".join(f" {key} = {json.dumps(value)}\n" for key, value in fields.items()) + "}\n"


def only_on(label):
    return block("constraint", attribute="${meta.label}", value=label)


def rather_on(label, weight=100):
    return block("affinity", attribute="${meta.label}", value=label, weight=weight)


class Cluster:
    """A server, and clients that are known by a label."""

    def __init__(self, server):
        self.server, self.clients, self.node_ids = server, {}, {}

    def join(self, label, datacenter="dc1", meta=None, hcl=""):
        client = Agent(server=False, join=self.server, datacenter=datacenter,
                       client_hcl=block("meta", label=label, **meta or {}) + ONE_ADDRESS + hcl)
        self.clients[label], self.node_ids[label] = client, client.node()["ID"]
        return client

    def schedule(self, hcl):
        """Registers a job and returns its evaluation once the scheduler is through with it."""
        path = f"/v1/evaluation/{self.server.run(hcl)['EvalID']}"
        return wait_for(lambda: (found := self.server.get(path))["Status"] == "complete" and found, "the evaluation")

    def labels(self, allocs):
        """The nodes of these allocations, such as "aab"."""
        by_id = {node_id: label for label, node_id in self.node_ids.items()}
        return "".join(sorted(by_id[alloc["NodeID"]] for alloc in allocs))

    def placed(self, name):
        return self.labels(alloc for alloc in self.server.allocs(name) if alloc["DesiredStatus"] == "run")

    def wait_placed(self, name, labels):
        def there():
            assert self.placed(name) == labels, self.placed(name)
            return True

        wait_for(there, f"{name} on {labels}", 60)

    def alloc(self, stub):
        return self.server.get(f"/v1/allocation/{stub['ID']}")

    def pid(self, alloc):
        return wait_for(lambda: int(self.server.read_file(alloc["ID"], "alloc/pid") or 0), "the task's pid")

    def node(self, label):
        return self.server.get(f"/v1/node/{self.node_ids[label]}")

    def set_eligibility(self, label, eligibility):
        self.server.put(f"/v1/node/{self.node_ids[label]}/eligibility", {"Eligibility": eligibility})

    def configure(self, **changes):
        path = "/v1/operator/scheduler/configuration"
        self.server.put(path, self.server.get(path)["SchedulerConfig"] | changes)

    def stop_jobs(self):
        """Waits for the evaluations too, so that no late placement takes room from the next check."""
        # Not purged: Nomad 1.11.3 panics if a job goes while its plan is applied.
        stops = {self.server.delete(f"/v1/job/{stub['ID']}")["EvalID"] for stub in self.server.get("/v1/jobs") if not stub["Stop"]}
        wait_for(lambda: not any(found["ID"] in stops and found["Status"] == "pending"
                                 for found in self.server.get("/v1/evaluations")), "the jobs to be stopped")
        wait_for(lambda: not any(alloc["ClientStatus"] in ("pending", "running")
                                 for alloc in self.server.get("/v1/allocations")), "the tasks to end", 60)

    @contextlib.contextmanager
    def outage(self, label):
        self.clients[label].kill()
        try:
            yield
        finally:
            self.clients[label].start()

    @contextlib.contextmanager
    def borrowed(self):
        """Afterwards the cluster is empty and configured as before."""
        config = self.server.get("/v1/operator/scheduler/configuration")["SchedulerConfig"]
        yield self
        self.stop_jobs()
        self.configure(**config)
        for node in self.server.get("/v1/nodes"):
            if node["SchedulingEligibility"] != "eligible":
                self.server.put(f"/v1/node/{node['ID']}/drain", {"DrainSpec": None, "MarkEligible": True})


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    volume = str(tmp_path_factory.mktemp("volume"))
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack.enter_context(contextlib.closing(Agent(client=False))))
        for label, (datacenter, node_class, meta) in NODES.items():
            volumes = "" if label == "a" else block('host_volume "data"', path=volume, read_only=label == "c")
            stack.callback(cluster.join(label, datacenter, meta, f'node_class = "{node_class}"\n{volumes}').close)
        yield cluster


@pytest.fixture
def cluster(three_nodes):
    with three_nodes.borrowed():
        yield three_nodes


@pytest.fixture(scope="module")
def two_nodes_with_short_heartbeats():
    with contextlib.ExitStack() as stack:
        server = Agent(client=False, server_hcl='min_heartbeat_ttl = "1s"\nheartbeat_grace = "6s"')
        cluster = Cluster(stack.enter_context(contextlib.closing(server)))
        for label in "ab":
            stack.callback(cluster.join(label).close)
        yield cluster


@pytest.fixture
def watchful(two_nodes_with_short_heartbeats):
    with two_nodes_with_short_heartbeats.borrowed() as borrowed:
        yield borrowed


# Which nodes may run a job


@pytest.mark.parametrize("attribute, operator, value, expected", [
    ("node.class", "=", "small", "a"),
    ("meta.spare", "!=", "yes", "ac"),
    ("meta.disks", ">", "9", "b"),
    ("meta.disks", "<=", "2", "c"),
    ("node.datacenter", "regexp", "^d.[2-9]$", "c"),
    ("meta.tags", "set_contains", "gpu,ssd", "a"),
    ("meta.tags", "set_contains_any", "gpu,hdd", "ac"),
    ("meta.app", "version", ">= 1.9", "b"),
    ("meta.app", "semver", ">= 2.0.0-alpha", "c"),
    ("meta.spare", "is_set", "", "b"),
    ("meta.spare", "is_not_set", "", "ac"),
])
def test_constraint_operator_selects_the_matching_nodes(cluster, attribute, operator, value, expected):
    name = f"operator-{operator.encode().hex()}"
    constraint = block("constraint", attribute=f"${{{attribute}}}", operator=operator, value=value)
    cluster.schedule(job(name, kind="system", top=constraint))
    assert cluster.placed(name) == expected


def test_unsatisfiable_constraint_is_named_in_the_evaluation(cluster):
    failure = cluster.schedule(job("nowhere", group=only_on("z")))["FailedTGAllocs"]["web"]
    assert failure["NodesFiltered"] == 3 and any("meta.label" in reason for reason in failure["ConstraintFiltered"])
    assert cluster.placed("nowhere") == ""


def test_job_is_not_placed_on_nodes_without_its_driver(cluster):
    failure = cluster.schedule(job("driverless").replace("raw_exec", "unheard-of"))["FailedTGAllocs"]["web"]
    assert failure["NodesFiltered"] == 3 and any("driver" in reason for reason in failure["ConstraintFiltered"])
    assert cluster.placed("driverless") == ""


def test_distinct_hosts_places_one_per_node_and_queues_the_rest(cluster):
    evaluation = cluster.schedule(job("hosts", count=4, group="constraint { distinct_hosts = true }"))
    assert (cluster.placed("hosts"), evaluation["QueuedAllocations"]) == ("abc", {"web": 1})


def test_distinct_property_places_one_per_value(cluster):
    cluster.schedule(job("racks", count=3, group='constraint { distinct_property = "${meta.rack}" }'))
    assert cluster.placed("racks") in ("ab", "ac")


@pytest.mark.parametrize("read_only, expected", [(False, "b"), (True, "bc")], ids=["writable", "read-only"])
def test_host_volume_limits_a_job_to_nodes_that_offer_it(cluster, read_only, expected):
    volume = block('volume "data"', type="host", source="data", read_only=read_only)
    cluster.schedule(job(f"volume-{expected}", kind="system", group=volume))
    assert cluster.placed(f"volume-{expected}") == expected


def test_static_port_is_given_out_once_per_node(cluster):
    network = "network {\n" + block('port "http"', static=free_port(), host_network="v4") + "}"
    evaluation = cluster.schedule(job("static", count=4, group=network))
    assert cluster.placed("static") == "abc"
    [(reason, nodes)] = evaluation["FailedTGAllocs"]["web"]["DimensionExhausted"].items()
    assert "port" in reason and nodes == 3


def test_system_job_runs_once_on_every_node_of_its_datacenters(cluster):
    cluster.schedule(job("daemon", kind="system", top='datacenters = ["dc1"]'))
    assert cluster.labels(cluster.server.wait_allocs("daemon", 2)) == "ab"
    cluster.schedule(job("daemon", kind="system", top='datacenters = ["dc*"]'))
    cluster.wait_placed("daemon", "abc")


def test_sysbatch_job_completes_once_on_every_node(cluster):
    hcl = job("sweep", kind="sysbatch", script="true")
    cluster.schedule(hcl)
    assert cluster.labels(cluster.server.wait_allocs("sweep", 3, "complete")) == "abc"
    cluster.schedule(hcl)
    assert len(cluster.server.allocs("sweep")) == 3


def test_job_of_a_node_pool_waits_for_a_node_of_that_pool_and_no_other_job_uses_it(cluster, own):
    cluster.server.put("/v1/node/pool/edge", {"Name": "edge"})
    assert cluster.schedule(job("edge", top='node_pool = "edge"'))["BlockedEval"]
    own(cluster.join("e", hcl='node_pool = "edge"'))
    cluster.wait_placed("edge", "e")
    cluster.schedule(job("default-pool", kind="system", top='datacenters = ["dc1"]'))
    cluster.schedule(job("all-pools", kind="system", top='datacenters = ["dc1"]\nnode_pool = "all"'))
    assert (cluster.placed("default-pool"), cluster.placed("all-pools")) == ("ab", "abe")


# Which of them is preferred


@pytest.mark.parametrize("label", "abc")
def test_affinity_draws_a_job_to_the_matching_node(cluster, label):
    cluster.schedule(job(f"drawn-{label}", group=rather_on(label)))
    assert cluster.placed(f"drawn-{label}") == label


def test_affinity_gives_way_when_the_matching_node_is_full(cluster):
    cluster.schedule(job("roomy", count=2, memory=MOST_OF_A_NODE, top='datacenters = ["dc1"]', group=rather_on("a")))
    assert cluster.placed("roomy") == "ab"


def test_spread_follows_its_target_percentages(cluster):
    spread = ('spread {\n attribute = "${node.datacenter}"\n weight = 100\n'
              'target "dc1" { percent = 25 }\n target "dc2" { percent = 75 }\n}')
    cluster.schedule(job("spread", count=4, group=spread))
    assert cluster.placed("spread") in ("accc", "bccc")


@pytest.mark.parametrize("algorithm, expected", [("binpack", "a"), ("spread", "b")])
def test_scheduler_algorithm_chooses_the_fuller_or_the_emptier_node(cluster, algorithm, expected):
    cluster.configure(SchedulerAlgorithm=algorithm)
    cluster.schedule(job(f"ballast-{algorithm}", memory=MOST_OF_A_NODE, group=only_on("a")))
    cluster.schedule(job(algorithm, top='datacenters = ["dc1"]'))
    assert cluster.placed(algorithm) == expected


# When there is no room


def test_job_without_room_is_blocked_until_another_makes_room(cluster):
    cluster.schedule(job("first", memory=MOST_OF_A_NODE, group=only_on("a")))
    evaluation = cluster.schedule(job("second", memory=MOST_OF_A_NODE, group=only_on("a")))
    assert evaluation["FailedTGAllocs"]["web"]["DimensionExhausted"] == {"memory": 1}
    assert cluster.server.get(f"/v1/evaluation/{evaluation['BlockedEval']}")["Status"] == "blocked"
    assert cluster.server.get("/v1/job/second/summary")["Summary"]["web"]["Queued"] == 1
    cluster.server.delete("/v1/job/first")
    assert cluster.labels(cluster.server.wait_allocs("second")) == "a"


def test_cpu_is_counted_like_memory_and_the_rest_of_a_group_is_queued(cluster):
    evaluation = cluster.schedule(job("hungry", count=4).replace("cpu    = 20", f"cpu = {MOST_OF_A_NODE}"))
    assert (cluster.placed("hungry"), evaluation["QueuedAllocations"]) == ("abc", {"web": 1})
    assert evaluation["FailedTGAllocs"]["web"]["DimensionExhausted"] == {"cpu": 3}


def test_jobs_registered_at_once_never_overfill_a_node(cluster):
    names = [f"rival-{number}" for number in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(cluster.server.run, (job(name, memory=MOST_OF_A_NODE) for name in names)))
    wait_for(lambda: not any(found["Status"] == "pending" for found in cluster.server.get("/v1/evaluations")
                             if found["JobID"] in names), "every evaluation")
    wait_for(lambda: len("".join(map(cluster.placed, names))) >= 3, "three placements")
    assert sorted("".join(map(cluster.placed, names))) == ["a", "b", "c"]


@pytest.mark.parametrize("kind, enable", [("system", False), ("service", True)])
def test_higher_priority_job_preempts_a_lower_one(cluster, kind, enable):
    if enable:
        cluster.configure(PreemptionConfig={"ServiceSchedulerEnabled": True})
    cluster.schedule(job(f"low-{kind}", memory=MOST_OF_A_NODE, top="priority = 20", group=only_on("a")))
    [victim] = cluster.server.wait_allocs(f"low-{kind}")
    cluster.schedule(job(f"high-{kind}", kind=kind, memory=MOST_OF_A_NODE, top="priority = 80", group=only_on("a")))
    [winner] = cluster.server.wait_allocs(f"high-{kind}")
    assert cluster.alloc(winner)["PreemptedAllocations"] == [victim["ID"]]
    assert (cluster.alloc(victim)["DesiredStatus"], cluster.alloc(victim)["PreemptedByAllocation"]) == ("evict", winner["ID"])


def test_service_job_does_not_preempt_by_default(cluster):
    cluster.schedule(job("meek", memory=MOST_OF_A_NODE, top="priority = 20", group=only_on("a")))
    assert cluster.schedule(job("proud", memory=MOST_OF_A_NODE, top="priority = 80", group=only_on("a")))["BlockedEval"]
    assert (cluster.placed("meek"), cluster.placed("proud")) == ("a", "")


def test_failed_allocation_is_rescheduled_elsewhere_after_the_delay_as_often_as_allowed(cluster):
    policy = (block("restart", attempts=0, mode="fail")
              + block("reschedule", attempts=1, interval="1h", delay="5s", delay_function="constant", unlimited=False))
    cluster.schedule(job("flop", kind="batch", script="exit 1", group=policy))
    first, second = map(cluster.alloc, cluster.server.wait_allocs("flop", 2, "failed", 60))
    assert (first["NextAllocation"], second["PreviousAllocation"]) == (second["ID"], first["ID"])
    assert second["NodeID"] != first["NodeID"] and second["CreateTime"] - first["CreateTime"] >= 5e9
    assert [event["PrevAllocID"] for event in second["RescheduleTracker"]["Events"]] == [first["ID"]]
    wait_for(lambda: cluster.server.get("/v1/job/flop")["Status"] == "dead", "the job to give up")
    assert len(cluster.server.allocs("flop")) == 2


def test_force_reschedule_replaces_a_failed_allocation_before_its_delay_is_over(cluster):
    policy = (block("restart", attempts=0, mode="fail")
              + block("reschedule", attempts=1, interval="24h", delay="1h", delay_function="constant", unlimited=False))
    cluster.schedule(job("forced", kind="batch", script="exit 1", group=policy))
    [first] = cluster.server.wait_allocs("forced", status="failed")
    cluster.server.put("/v1/job/forced/evaluate", {"JobID": "forced", "EvalOptions": {"ForceReschedule": True}})
    second = cluster.server.wait_allocs("forced", 2, "failed")[1]
    assert cluster.alloc(second)["PreviousAllocation"] == first["ID"]


# When the job changes


def test_in_place_update_keeps_the_allocation_its_process_and_its_shared_ports(cluster):
    network = 'network {\n port "http" {}\n port "admin" {}\n}\n'
    cluster.schedule(job("in-place", group=network))
    before = cluster.alloc(cluster.server.wait_allocs("in-place")[0])
    pid, shared = cluster.pid(before), before["AllocatedResources"]["Shared"]
    assert sorted(port["Label"] for port in shared["Ports"]) == ["admin", "http"] and shared["Networks"]
    service = block("service", name="in-place", provider="nomad", port="http")
    cluster.schedule(job("in-place", group=network + service))
    [after] = map(cluster.alloc, cluster.server.allocs("in-place"))
    assert (after["ID"], after["Job"]["Version"], after["AllocatedResources"]["Shared"]) == (before["ID"], 1, shared)
    [registered] = wait_for(lambda: cluster.server.get("/v1/service/in-place"), "the node to apply the update")
    assert [registered["Port"]] == [port["Value"] for port in shared["Ports"] if port["Label"] == "http"]
    assert cluster.pid(after) == pid and alive(pid)


def test_destructive_update_replaces_the_allocation_and_its_process(cluster):
    cluster.schedule(job("replaced"))
    [old] = cluster.server.wait_allocs("replaced")
    pid = cluster.pid(old)
    cluster.schedule(job("replaced", task='env { COLOUR = "red" }'))
    assert cluster.server.wait_allocs("replaced", status="complete")[0]["ID"] == old["ID"]
    [new] = cluster.server.wait_allocs("replaced")
    assert (new["Name"], new["JobVersion"], cluster.alloc(new)["PreviousAllocation"]) == (old["Name"], 1, old["ID"])
    assert alive(cluster.pid(new)) and not alive(pid)


def test_system_job_is_updated_one_node_at_a_time(cluster):
    update = block("update", max_parallel=1, health_check="task_states", min_healthy_time="2s")
    for version in range(2):
        cluster.schedule(job("stepwise", kind="system", group=update, task=block("env", RELEASE=str(version))))
        wait_for(lambda: (version, "successful") in [(found["JobVersion"], found["Status"]) for found in
                                                     cluster.server.get("/v1/job/stepwise/deployments")], "the rollout", 90)
    allocs = cluster.server.wait_allocs("stepwise", 3)
    assert (cluster.labels(allocs), [alloc["JobVersion"] for alloc in allocs]) == ("abc", [1, 1, 1])
    assert all(later["CreateTime"] - earlier["CreateTime"] >= 2e9 for earlier, later in itertools.pairwise(allocs))


# When nodes change


def test_ineligible_node_keeps_its_work_and_takes_no_more_until_eligible_again(cluster):
    cluster.schedule(job("resident", group=only_on("a")))
    cluster.set_eligibility("a", "ineligible")
    assert cluster.schedule(job("newcomer", group=only_on("a")))["BlockedEval"]
    assert (cluster.placed("resident"), cluster.placed("newcomer")) == ("a", "")
    cluster.set_eligibility("a", "eligible")
    cluster.wait_placed("newcomer", "a")


def test_drain_migrates_one_allocation_at_a_time_and_leaves_the_node_ineligible(cluster):
    migrate = block("migrate", max_parallel=1, health_check="task_states", min_healthy_time="3s")
    cluster.set_eligibility("b", "ineligible")
    cluster.schedule(job("moving", count=2, top='datacenters = ["dc1"]', group=migrate))
    assert cluster.labels(cluster.server.wait_allocs("moving", 2)) == "aa"
    cluster.set_eligibility("b", "eligible")
    cluster.server.cli("node", "drain", "-enable", "-yes", "-detach", cluster.node_ids["a"])
    cluster.wait_placed("moving", "bb")
    first, second = cluster.server.allocs("moving")[2:]
    assert second["CreateTime"] - first["CreateTime"] >= 3e9
    wait_for(lambda: cluster.node("a")["LastDrain"]["Status"] == "complete", "the drain to end")
    assert (cluster.node("a")["Drain"], cluster.node("a")["SchedulingEligibility"]) == (False, "ineligible")


def test_drain_deadline_ends_a_batch_job_and_ignore_system_jobs_spares_a_system_job(cluster):
    cluster.schedule(job("endless", kind="batch", group=only_on("a")))
    cluster.schedule(job("spared", kind="system", group=only_on("a")))
    [batch], [system] = cluster.server.wait_allocs("endless"), cluster.server.wait_allocs("spared")
    batch_pid, system_pid = cluster.pid(batch), cluster.pid(system)
    cluster.server.put(f"/v1/node/{cluster.node_ids['a']}/drain", {"DrainSpec": {"Deadline": 3 * 10**9, "IgnoreSystemJobs": True}})
    wait_for(lambda: not alive(batch_pid), "the batch task to be ended", 60)
    wait_for(lambda: cluster.node("a")["LastDrain"]["Status"] == "complete", "the drain to end")
    assert cluster.placed("spared") == "a" and alive(system_pid)


def test_allocation_of_a_lost_node_is_replaced_and_ended_when_the_node_returns(watchful):
    watchful.schedule(job("lost", group=rather_on("a")))
    [original] = watchful.server.wait_allocs("lost")
    pid = watchful.pid(original)
    with watchful.outage("a"):
        assert watchful.server.wait_allocs("lost", status="lost", timeout=60)[0]["ID"] == original["ID"]
        assert watchful.node("a")["Status"] == "down"
        assert watchful.labels(watchful.server.wait_allocs("lost")) == "b"
    wait_for(lambda: not alive(pid), "the returning node to end the lost task", 60)
    assert watchful.placed("lost") == "b"


def test_disconnected_allocation_is_unknown_and_covered_until_its_node_reconnects(watchful):
    disconnect = block("disconnect", lost_after="1h", replace=True, reconcile="keep_original")
    quickly = block("reschedule", delay="5s", delay_function="constant", unlimited=True)
    watchful.schedule(job("remote", group=rather_on("a") + disconnect + quickly))
    [original] = watchful.server.wait_allocs("remote")
    pid = watchful.pid(original)
    with watchful.outage("a"):
        assert watchful.server.wait_allocs("remote", status="unknown", timeout=60)[0]["ID"] == original["ID"]
        assert watchful.node("a")["Status"] == "disconnected"
        [stand_in] = watchful.server.wait_allocs("remote")
        assert watchful.labels([stand_in]) == "b"
    assert watchful.server.wait_allocs("remote", status="complete", timeout=60)[0]["ID"] == stand_in["ID"]
    assert watchful.server.wait_allocs("remote")[0]["ID"] == original["ID"] and alive(pid)
