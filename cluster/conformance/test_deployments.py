"""How a new version of a service is rolled out. Manual health keeps a rollout still while it is looked at."""

import json
import sys
import time

import pytest

from harness import LOOPBACK, wait_for

MANUAL = {"health_check": "manual"}


def job(release, *, count=1, broken=False, script="exec sleep 600", group="", **update):
    update = {"health_check": "task_states", "min_healthy_time": "1s"} | update
    settings = "\n".join(f"{key} = {json.dumps(value)}" for key, value in update.items())
    return f"""
job "placeholder" {{
  group "web" {{
    count = {count}
    update {{
      {settings}
    }}
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    {group}
    task "main" {{
      driver = "raw_exec"
      env {{ RELEASE = "{release}" }}
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps('exit 1' if broken else script)}]
      }}
      resources {{
        cpu    = 20
        memory = 32
      }}
    }}
  }}
}}
"""


class App:
    """One job and its latest deployment."""

    def __init__(self, agent, name):
        self.agent, self.name = agent, name

    def submit(self, hcl):
        self.agent.run(hcl.replace("placeholder", self.name))

    def install(self, count=1):
        self.submit(job("first", count=count))
        self.wait_deployment(0, "successful")

    def deployment(self):
        return self.agent.get(f"/v1/job/{self.name}/deployment")

    def wait_deployment(self, version, status):
        def reached():
            found = [d for d in self.agent.get(f"/v1/job/{self.name}/deployments") if d["JobVersion"] == version][0]
            assert found["Status"] == status, found["StatusDescription"]
            return found

        return wait_for(reached, f"the deployment of version {version} to be {status}", 90)

    def act(self, action, **body):
        deployment_id = self.deployment()["ID"]
        return self.agent.request("PUT", f"/v1/deployment/{action}/{deployment_id}", {"DeploymentID": deployment_id, **body})

    def mark_healthy(self, version):
        reply = self.act("allocation-health", HealthyAllocationIDs=[a["ID"] for a in self.wanted() if a["JobVersion"] == version])
        assert reply.ok, reply.text

    def wanted(self):
        return [alloc for alloc in self.agent.allocs(self.name) if alloc["DesiredStatus"] == "run"]

    def versions(self):
        return sorted(alloc["JobVersion"] for alloc in self.wanted())

    def wait_running(self, versions):
        def reached():
            found = sorted((alloc["JobVersion"], alloc["ClientStatus"]) for alloc in self.wanted())
            assert found == [(version, "running") for version in versions], found
            return True

        wait_for(reached, f"running allocations of versions {versions}", 60)

    def assert_holds(self, versions):
        """Even a fresh evaluation leaves the rollout where it is."""
        path = f"/v1/evaluation/{self.agent.put(f'/v1/job/{self.name}/evaluate')['EvalID']}"
        wait_for(lambda: self.agent.get(path)["Status"] not in ("pending", "blocked"), "the evaluation")
        assert self.versions() == versions


@pytest.fixture
def app(agent, request):
    yield App(agent, request.node.name.removeprefix("test_").replace("_", "-"))
    agent.stop_all_jobs()


def test_successful_deployment_counts_its_allocations_and_marks_the_version_stable(app):
    app.install(count=2)
    group = app.deployment()["TaskGroups"]["web"]
    assert [group[key] for key in ("DesiredTotal", "PlacedAllocs", "HealthyAllocs", "UnhealthyAllocs")] == [2, 2, 2, 0]
    assert [alloc["DeploymentStatus"]["Healthy"] for alloc in app.wanted()] == [True, True]
    wait_for(lambda: app.agent.get(f"/v1/job/{app.name}")["Stable"], "the version to be stable")


def test_allocation_is_healthy_only_after_min_healthy_time(app):
    started = time.monotonic()
    app.submit(job("first", min_healthy_time="6s"))
    app.wait_deployment(0, "successful")
    assert time.monotonic() - started >= 6


def test_health_by_checks_waits_for_the_check_to_pass(app, tmp_path):
    script = f"cd {tmp_path}; exec {sys.executable} -m http.server --bind {LOOPBACK} $NOMAD_PORT_http"
    checked = """
    network {
      port "http" {}
    }
    service {
      name     = "checked"
      provider = "nomad"
      port     = "http"
      check {
        type     = "http"
        path     = "/ready"
        interval = "1s"
        timeout  = "5s"
      }
    }"""
    app.submit(job("first", script=script, group=checked, health_check="checks"))
    app.wait_running([0])
    time.sleep(4)  # Well past min_healthy_time.
    assert (app.deployment()["Status"], app.deployment()["TaskGroups"]["web"]["HealthyAllocs"]) == ("running", 0)
    (tmp_path / "ready").touch()
    app.wait_deployment(0, "successful")


def test_rolling_update_replaces_max_parallel_at_a_time(app):
    app.install(count=3)
    app.submit(job("second", count=3, max_parallel=2, **MANUAL))
    app.wait_running([0, 1, 1])
    app.assert_holds([0, 1, 1])
    app.mark_healthy(1)
    app.wait_running([1, 1, 1])
    assert app.deployment()["Status"] == "running"
    app.mark_healthy(1)
    app.wait_deployment(1, "successful")


def test_canary_runs_beside_the_old_version_until_promoted(app):
    app.install(count=2)
    app.submit(job("second", count=2, canary=1))
    app.wait_running([0, 0, 1])
    wait_for(lambda: app.deployment()["TaskGroups"]["web"]["HealthyAllocs"] == 1, "a healthy canary")
    app.assert_holds([0, 0, 1])
    canary = app.wanted()[-1]
    assert canary["DeploymentStatus"]["Canary"] and app.deployment()["TaskGroups"]["web"]["PlacedCanaries"] == [canary["ID"]]
    app.agent.cli("deployment", "promote", "-detach", app.deployment()["ID"])
    assert app.wait_deployment(1, "successful")["TaskGroups"]["web"]["Promoted"]
    assert app.versions() == [1, 1] and canary["ID"] in [alloc["ID"] for alloc in app.wanted()]


def test_canary_that_is_not_healthy_cannot_be_promoted(app):
    app.install()
    app.submit(job("second", canary=1, **MANUAL))
    app.wait_running([0, 1])
    reply = app.act("promote", All=True)
    assert not reply.ok and "health" in reply.text
    app.assert_holds([0, 1])


def test_auto_promote_finishes_the_rollout_unattended(app):
    app.install(count=2)
    app.submit(job("second", count=2, canary=1, auto_promote=True))
    group = app.wait_deployment(1, "successful")["TaskGroups"]["web"]
    assert (group["DesiredCanaries"], group["Promoted"], app.versions()) == (1, True, [1, 1])


def test_unhealthy_version_fails_the_deployment_and_spares_the_other_allocations(app):
    app.install(count=2)
    app.submit(job("second", count=2, broken=True, min_healthy_time="10s", progress_deadline="0s"))
    assert app.wait_deployment(1, "failed")["TaskGroups"]["web"]["UnhealthyAllocs"] == 1
    assert [alloc["JobVersion"] for alloc in app.agent.wait_allocs(app.name)] == [0]
    current = app.agent.get(f"/v1/job/{app.name}")
    assert (current["Version"], current["Stable"]) == (1, False)


def test_auto_revert_returns_to_the_last_stable_version(app):
    app.install()
    app.submit(job("second", broken=True, min_healthy_time="10s", progress_deadline="0s", auto_revert=True))
    app.wait_deployment(1, "failed")
    app.wait_deployment(2, "successful")
    assert app.agent.get(f"/v1/job/{app.name}")["TaskGroups"][0]["Tasks"][0]["Env"] == {"RELEASE": "first"}
    assert [alloc["JobVersion"] for alloc in app.agent.wait_allocs(app.name)] == [2]


def test_auto_revert_without_a_stable_version_leaves_the_job_as_it_is(app):
    app.submit(job("first", broken=True, min_healthy_time="10s", progress_deadline="0s", auto_revert=True))
    app.wait_deployment(0, "failed")
    assert [found["Version"] for found in app.agent.get(f"/v1/job/{app.name}/versions")["Versions"]] == [0]


def test_deployment_fails_when_nothing_is_healthy_by_the_progress_deadline(app):
    started = time.monotonic()
    app.submit(job("first", healthy_deadline="2s", progress_deadline="6s", **MANUAL))
    assert "deadline" in app.wait_deployment(0, "failed")["StatusDescription"]
    assert time.monotonic() - started >= 5.9


def test_paused_deployment_replaces_nothing_until_resumed(app):
    app.install(count=2)
    app.submit(job("second", count=2, **MANUAL))
    app.wait_running([0, 1])
    app.agent.cli("deployment", "pause", app.deployment()["ID"])
    app.mark_healthy(1)
    app.assert_holds([0, 1])
    assert app.deployment()["Status"] == "paused"
    app.agent.cli("deployment", "resume", "-detach", app.deployment()["ID"])
    app.wait_running([1, 1])


def test_failing_a_deployment_by_hand_stops_its_canary_and_keeps_the_old_version(app):
    app.install()
    [old] = app.wanted()
    app.submit(job("second", canary=1))
    app.wait_running([0, 1])
    app.agent.cli("deployment", "fail", "-detach", app.deployment()["ID"])
    app.wait_deployment(1, "failed")
    app.wait_running([0])
    assert app.wanted()[0]["ID"] == old["ID"]
    assert not app.act("promote", All=True).ok


def test_stopping_the_job_cancels_its_deployment_and_stops_both_versions(app):
    app.install()
    app.submit(job("second", canary=1))
    app.wait_running([0, 1])
    app.agent.delete(f"/v1/job/{app.name}")
    app.wait_deployment(1, "cancelled")
    app.agent.wait_allocs(app.name, 2, "complete")


def test_count_change_adds_and_removes_the_highest_indexes_and_keeps_the_rest(app):
    app.install()
    [first] = app.wanted()
    app.submit(job("first", count=3))
    app.wait_deployment(1, "successful")
    by_name = {alloc["Name"]: alloc["ID"] for alloc in app.wanted()}
    assert sorted(by_name) == [f"{app.name}.web[{index}]" for index in range(3)] and by_name[first["Name"]] == first["ID"]
    app.submit(job("first", count=2))
    app.wait_running([2, 2])
    del by_name[f"{app.name}.web[2]"]
    assert {alloc["Name"]: alloc["ID"] for alloc in app.wanted()} == by_name
