"""Programs that others wrote for Nomad work unchanged: nomad-tools, Ansible, Vault's secrets engine and Traefik."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import requests

from control_plane import READ_DEFAULT, put_policy
from harness import AGENT, LOOPBACK, Agent, Service, Vault, free_port, wait_for
from node_support import DATA, HTTP_PORT, block, job, ports, serve, start, task

QUICK = block("update", health_check="task_states", min_healthy_time="1s")
hangs_on_nomad = pytest.mark.skipif(AGENT == "nomad", reason="with Nomad 1.11.3, `nomadtools watch` waits for ever")


@pytest.fixture(scope="module")
def agent():
    with closing(Agent(acl=True, drivers="raw_exec")) as started:
        yield started


def run(agent, *command, status=0):
    environment = os.environ | {"NOMAD_ADDR": agent.address, "NOMAD_TOKEN": agent.token, "HOME": str(agent.dir), "LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, env=environment, cwd=agent.dir, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150)
    assert done.returncode == status and "Traceback" not in done.stderr and "WARNING error" not in done.stderr, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def saved(agent, hcl):
    (agent.dir / "job.nomad.hcl").write_text(hcl)
    return "job.nomad.hcl"


@hangs_on_nomad
def test_nomadtools_follows_a_batch_job_to_its_exit_status(agent):
    file = saved(agent, job("counted", block("restart", attempts=0), task(script="echo one; echo two >&2; sleep 2; exit 7"), kind="batch"))
    shown = run(agent, "nomadtools", "watch", "--purge", "run", file, status=7)
    assert "one" in shown and "two" in shown
    assert agent.request("GET", "/v1/job/counted").status_code == 404


@hangs_on_nomad
def test_nomadtools_follows_a_service_from_its_deployment_to_its_stop(agent):
    file = saved(agent, job("served", HTTP_PORT, QUICK, task(script=serve())))
    run(agent, "nomadtools", "watch", "start", file)
    assert agent.get("/v1/job/served/deployment")["Status"] == "successful"
    [alloc] = agent.wait_allocs("served")
    assert str(ports(agent, alloc["ID"])["http"]) in run(agent, "nomadtools", "port", "served")
    run(agent, "nomadtools", "watch", "stop", "served", status=128 + signal.SIGINT)
    assert agent.allocs("served")[0]["ClientStatus"] == "complete"


def ansible(agent, module, **arguments):
    python = Path(shutil.which("ansible")).resolve().with_name("python")
    arguments |= {"host": LOOPBACK, "port": agent.port, "use_ssl": False, "token": agent.token}
    shown = run(agent, "ansible", "localhost", "-i", "localhost,", "-c", "local", "-e", f"ansible_python_interpreter={python}",
                "-m", f"community.general.{module}", "-a", json.dumps(arguments))
    return json.JSONDecoder().raw_decode(shown, shown.index("=> {") + 3)[0]


def test_ansible_makes_changes_and_removes_a_token(agent):
    put_policy(agent, "reader", READ_DEFAULT)
    made = ansible(agent, "nomad_token", name="robot", token_type="client", policies=["reader"], state="present")["result"]
    assert agent.request("GET", "/v1/jobs", token=made["secret_id"]).ok and made["hash"]
    changed = ansible(agent, "nomad_token", name="robot", token_type="client", policies=["reader", "other"], state="present")["result"]
    assert changed["accessor_id"] == made["accessor_id"] and changed["hash"] != made["hash"]
    assert ansible(agent, "nomad_token", name="robot", state="absent")["changed"]
    assert agent.request("GET", f"/v1/acl/token/{made['accessor_id']}").status_code == 404


def test_ansible_runs_a_job_once_and_stops_it(agent):
    hcl = job("managed", QUICK, task())
    assert ansible(agent, "nomad_job", state="present", content=hcl)["changed"]
    agent.wait_allocs("managed")
    assert not ansible(agent, "nomad_job", state="present", content=hcl)["changed"]
    assert [found["ID"] for found in ansible(agent, "nomad_job_info", name="managed")["result"]] == ["managed"]
    assert ansible(agent, "nomad_job", state="absent", name="managed")["changed"]
    agent.wait_allocs("managed", status="complete")


def test_vault_gives_out_a_token_and_takes_it_back(agent, own):
    vault = own(Vault())
    put_policy(agent, "reader", READ_DEFAULT)
    vault.put("/v1/sys/mounts/nomad", {"type": "nomad"})
    vault.put("/v1/nomad/config/access", {"address": agent.address, "token": agent.token})
    vault.put("/v1/nomad/role/reader", {"policies": "reader"})
    lease = vault.get("/v1/nomad/creds/reader")
    assert agent.request("GET", "/v1/jobs", token=lease["data"]["secret_id"]).ok
    vault.put("/v1/sys/leases/revoke", {"lease_id": lease["lease_id"], "sync": True})
    wait_for(lambda: agent.request("GET", "/v1/jobs", token=lease["data"]["secret_id"]).status_code == 403, "the token's end", 60)


@pytest.mark.parametrize("mode", ["watch=true", "refreshInterval=1s"])
def test_traefik_routes_to_a_service_for_as_long_as_it_runs(agent, own, mode):
    traefik, port, name = own(Service()), free_port(), f"routed-{mode[0]}"
    traefik.spawn("traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
                  f"--entryPoints.web.address={LOOPBACK}:{port}", f"--providers.nomad.{mode}",
                  f"--providers.nomad.endpoint.address={agent.address}", f"--providers.nomad.endpoint.token={agent.token}")
    service = block("service", name=name, port="http", provider="nomad", tags=[f"traefik.http.routers.{name}.rule=Path(`/hello`)"])
    start(agent, job(name, HTTP_PORT, QUICK, service, task(script=f"printf hello > {DATA}/hello; {serve()}")))

    def fetch():
        return requests.get(f"http://{LOOPBACK}:{port}/hello", timeout=5)

    wait_for(lambda: fetch().text == "hello", "the route", 60)
    agent.delete(f"/v1/job/{name}")
    wait_for(lambda: fetch().status_code == 404, "the route's end", 60)
