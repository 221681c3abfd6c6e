"""Do the guards hold under default settings? Each check asserts the right behaviour.

A refusal that names its cause passes, and so does the safe behaviour. A warning does not.
Every secret is a dummy made here, and every file, server and Docker engine is the run's own.
Nomad 1.11.3 fails many of these: here Drover must do better.
"""

import base64
import io
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest
import requests

from control_plane import Authority, TlsAgent, idle_job, new_token, put_variable
from docker_support import container, docker_agent
from harness import AGENT, LOOPBACK, Agent, Consul, wait_for
from node_support import DATA, FAIL_AT_ONCE, IDLE, Web, block, data, job, read, small_chroot, start, task, template

pytestmark = [pytest.mark.root, pytest.mark.xfail(AGENT == "nomad", reason="Nomad 1.11.3 lacks many of these guards", strict=False)]
STRANGER = 54321  # A user of the node who has nothing to do with the agent or its tasks.
WITHHELD = ("VAULT_TOKEN", "CONSUL_HTTP_TOKEN", "NOMAD_TOKEN", "AWS_SECRET_ACCESS_KEY", "DROVER_JOIN_SECRET")
PRESTART = block("lifecycle", hook="prestart")


def dummy(what: str = "secret") -> str:
    return f"dummy-{what}-{uuid.uuid4().hex}"


def named(stem: str) -> str:
    return f"{stem}-{uuid.uuid4().hex[:6]}"


AGENT_ENV = {name: dummy("agentenv") for name in (*WITHHELD, "DB_PASSWORD")}
NETRC_PASSWORD, CONFIG_SECRET = dummy("netrc"), dummy("config")


class Tuned(Agent):
    """An agent with more in its environment, and with lines of the usual configuration taken out."""

    def __init__(self, *, env: dict | None = None, without: str = "", **arguments) -> None:
        self.env, self.without = env or {}, without
        super().__init__(**arguments)

    def spawn(self, *command: str) -> None:
        if self.without:
            config = self.dir / "agent.hcl"
            config.write_text(re.sub(self.without, "", config.read_text()))
        super().spawn("env", *(f"{name}={value}" for name, value in self.env.items()), *command)


def once(*group: str) -> str:
    return job(named("once"), FAIL_AT_ONCE, *group, kind="batch")


def sandboxed(script: str, name: str = "main", extra: str = "", **config) -> str:
    return block(f'task "{name}"', block("config", command="/bin/sh", args=["-c", script], **config),
                 block("resources", cpu=50, memory=64), extra, driver="exec")


class Outcome:
    """What came of a batch job: `status` is refused, failed, complete, or stuck."""

    def __init__(self, agent: Agent, hcl: str, timeout: float = 40) -> None:
        self.agent, self.alloc = agent, None
        reply = agent.request("PUT", "/v1/jobs/parse", {"JobHCL": hcl})
        assert reply.ok, reply.text
        reply = agent.request("PUT", "/v1/jobs", {"Job": reply.json()})
        if not reply.ok:
            self.status, self.said = "refused", reply.text
            return
        name, self.status = hcl.split('"')[1], "stuck"
        with suppress(AssertionError):
            self.status = wait_for(lambda: [a["ClientStatus"] for a in agent.allocs(name)
                                            if a["ClientStatus"] in ("complete", "failed")][0], "the end", timeout)
        assert agent.allocs(name), f"the check's own set-up failed: nothing was placed: {agent.get(f'/v1/job/{name}/evaluations')}"
        found = agent.allocs(name)[0]
        self.alloc = found["ID"]
        self.said = " | ".join(event["DisplayMessage"] for state in (found["TaskStates"] or {}).values()
                               for event in state["Events"])
        print(self)

    def file(self, path: str = "alloc/data/out") -> str:
        with suppress(AssertionError):
            return read(self.agent, self.alloc, path) if self.alloc else ""
        return ""

    def refused_for(self, cause: str) -> bool:
        return self.status in ("refused", "failed") and bool(re.search(cause, self.said, re.IGNORECASE))

    def ran(self) -> "Outcome":
        assert self.status == "complete", f"the check's own set-up failed: {self}"
        return self

    def __repr__(self) -> str:
        return f"{self.status}: {self.said[-500:]}"


def stranger_finds(text: str, folder: Path, user: int = STRANGER, known: str = "") -> list[str]:
    """The files with `text` that another user of the node can read, by searching or at the `known` path."""
    found = subprocess.run(["grep", "-rlsaF", "-D", "skip", "--exclude-dir=proc", "--exclude-dir=sys", "--exclude-dir=dev",
                            text, folder, folder / known], user=user, group=user, extra_groups=[], capture_output=True, text=True)
    return sorted({str(Path(path).relative_to(folder)) for path in found.stdout.split()})


def processes_with(text: str, part: str) -> list[Path]:
    """Of this run's own process table."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process] * (text.encode() in (process / part).read_bytes())
    return found


@pytest.fixture(scope="module")
def outside():
    """A folder of root's outside every allocation. Its file `marker` holds the folder's name."""
    folder = Path(tempfile.mkdtemp(prefix="outside-"))
    folder.chmod(0o755)
    (folder / "marker").write_text(f"content-of-{folder.name}")
    (folder / "marker").chmod(0o600)
    (folder / ".netrc").write_text(f"machine {LOOPBACK} login operator password {NETRC_PASSWORD}\n")
    (folder / ".netrc").chmod(0o600)
    (folder / "shown").mkdir()
    (folder / "shown/private").write_text("only-for-root")
    (folder / "shown/private").chmod(0o600)
    yield folder
    shutil.rmtree(folder)


def marker(outside: Path) -> str:
    return f"content-of-{outside.name}"


@pytest.fixture(scope="module")
def shared_node(outside):
    root = small_chroot().removesuffix("}") + f'"{shutil.which("busybox")}" = "/bin/busybox"\n"{outside}/shown" = "/shown"\n}}'
    with closing(Tuned(env=AGENT_ENV, client_hcl=root + "\ngc_max_allocs = 500",
                       extra_hcl='log_level = "trace"')) as started:
        yield started


@pytest.fixture
def node(shared_node):
    yield shared_node
    with suppress(AssertionError):
        shared_node.stop_all_jobs()


@pytest.fixture(scope="module")
def guarded():
    """Access control is on, and all else is as it comes."""
    with closing(Agent(acl=True, consul_hcl=f'token = "{CONFIG_SECRET}"', extra_hcl='log_level = "trace"')) as started:
        yield started


def token_with(agent: Agent, *capabilities: str, more: str = "") -> str:
    rules = f'namespace "default" {{ capabilities = {json.dumps(capabilities)} }}\n{more}'
    return new_token(agent, named("token"), rules)["SecretID"]


def job_with_env(agent: Agent, value: str, name: str | None = None) -> dict:
    body = idle_job(name or named("payroll"))
    body["Job"]["TaskGroups"][0]["Tasks"][0]["Env"] = {"PASSWORD": value}
    if not name:
        agent.put("/v1/jobs", body)
    return body


# Files on the node


@pytest.mark.parametrize("what", ["management_token", "job_env", "variable"])
def test_a_local_user_cannot_read_the_servers_state(guarded, what):
    secret = guarded.token if what == "management_token" else dummy()
    if what == "job_env":
        job_with_env(guarded, secret)
    elif what == "variable":
        put_variable(guarded, named("plain"), {"key": secret})
    time.sleep(1)
    assert not stranger_finds(secret, guarded.dir / "data")


@pytest.mark.parametrize("place", ["secrets", "local", "logs", "alloc_data"])
def test_a_local_user_cannot_read_a_tasks_files(node, place):
    secret = dummy()
    rendered = template(secret, f"{place}/rendered") if place in ("secrets", "local") else template(secret, "secrets/rendered")
    copy = {"logs": "cat /secrets/rendered;", "alloc_data": "cat /secrets/rendered > /alloc/data/copy;"}.get(place, "")
    alloc = start(node, job(named("files"), sandboxed(f"{copy} echo up > {DATA}/up; {IDLE}", extra=rendered)))
    data(node, alloc, "up")
    time.sleep(1)
    path = {"logs": "alloc/logs/main.stdout.0", "alloc_data": "alloc/data/copy"}.get(place, f"main/{place}/rendered")
    assert not stranger_finds(secret, node.dir / "data/alloc", known=f"{alloc}/{path}")


def test_secrets_are_not_written_to_disk(node):
    alloc = start(node, job(named("disk"), sandboxed(IDLE, extra=template(dummy(), "secrets/key"))))
    kind = subprocess.run(["stat", "-fc", "%T", f"{node.dir}/data/alloc/{alloc}/main/secrets"], capture_output=True, text=True)
    assert kind.stdout.strip() in ("tmpfs", "ramfs")


def test_secrets_go_when_the_allocation_ends(node):
    done = Outcome(node, once(sandboxed("true", extra=template(dummy(), "secrets/key") + "\n" + block("identity", file=True)))).ran()
    folder = node.dir / f"data/alloc/{done.alloc}/main/secrets"
    time.sleep(5)
    assert not [name for name in ("key", "nomad_token") if (folder / name).exists()]


def test_a_saved_snapshot_and_tls_keys_are_their_owners_alone(guarded):
    guarded.cli("operator", "snapshot", "save", "mode.snap")
    guarded.cli("tls", "ca", "create")
    modes = {name: oct((guarded.dir / name).stat().st_mode & 0o777) for name in ("mode.snap", "nomad-agent-ca-key.pem")}
    assert set(modes.values()) == {"0o600"}, modes


def test_a_template_cannot_make_a_set_user_id_file_of_roots(node):
    done = Outcome(node, once(sandboxed("true", extra=template("only text", "local/file", perms="4755"))))
    file = node.dir / f"data/alloc/{done.alloc}/main/local/file"
    if file.exists() or not done.refused_for("perm|template"):
        found = file.stat()
        assert not (found.st_mode & stat.S_ISUID and found.st_uid == 0), f"{stat.filemode(found.st_mode)} of user {found.st_uid}"


# What a token, or none, can learn


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/node/pool/default/jobs"])
def test_a_filter_tells_a_lister_nothing_of_a_jobs_env(guarded, path):
    secret = dummy()
    name = job_with_env(guarded, secret)["Job"]["ID"]
    token = token_with(guarded, "list-jobs", more='node_pool "default" { policy = "read" }')
    assert guarded.request("GET", f"/v1/job/{name}", token=token).status_code == 403

    def answer(start: str):
        test = f'any TaskGroups as g {{ any g.Tasks as t {{ t.Env.PASSWORD matches "^{start}" }} }}'
        reply = guarded.request("GET", path, token=token, filter=test)
        print(reply.status_code, reply.text[:150])
        return reply.ok and name in reply.text

    assert answer(secret[:20]) == answer("wrong"), "a right guess and a wrong one get different answers"


def test_a_filter_tells_nothing_of_variables_locks_or_node_secrets(guarded):
    path = named("locked")
    guarded.put(f"/v1/var/{path}", {"Items": {"key": "value"}, "Lock": {"TTL": "1h"}}, **{"lock-acquire": ""})
    token = new_token(guarded, named("lister"), 'namespace "default" {\n variables {\n path "*" { capabilities = ["list"] }\n}\n}\n'
                      'node { policy = "read" }')["SecretID"]
    told = {}
    for route, test, sign in [("vars", 'Items.key == "value"', path), ("vars", 'Lock.ID matches "^[0-9a-f]"', path),
                              ("nodes", 'SecretID matches "^[0-9a-f]"', guarded.name)]:
        reply = guarded.request("GET", f"/v1/{route}", token=token, filter=test)
        told[test] = reply.ok and sign in reply.text
    assert not any(told.values()), told


def test_metrics_name_no_jobs_or_accessors_without_a_token(guarded):
    name = job_with_env(guarded, "x")["Job"]["ID"]
    accessor, seen = guarded.get("/v1/acl/token/self")["AccessorID"], set()
    for _ in range(14):
        guarded.get("/v1/jobs")
        text = guarded.request("GET", "/v1/metrics", token="").text
        seen |= {what for what, sign in (("job", name), ("accessor", accessor)) if sign in text}
        if len(seen) == 2:
            break
        time.sleep(1)
    assert not seen


def test_search_finds_nothing_without_a_token(guarded):
    name = job_with_env(guarded, "x")["Job"]["ID"]
    for path, body in [("search", {"Prefix": "payroll", "Context": "all"}), ("search/fuzzy", {"Text": "payroll", "Context": "all"})]:
        assert name in guarded.request("PUT", f"/v1/{path}", body).text
        assert name not in guarded.request("PUT", f"/v1/{path}", body, token="").text


def test_a_plan_shows_no_stored_env_to_one_who_may_not_read_the_job(guarded):
    secret = dummy()
    name, token = job_with_env(guarded, secret)["Job"]["ID"], token_with(guarded, "plan-job")
    assert guarded.request("GET", f"/v1/job/{name}", token=token).status_code == 403
    reply = guarded.request("PUT", f"/v1/job/{name}/plan", job_with_env(guarded, "other", name) | {"Diff": True}, token=token)
    print(reply.status_code)
    assert secret not in reply.text


def test_secrets_stay_out_of_agent_self_trace_logs_events_and_command_lines(guarded):
    name, variable, env = named("quiet"), dummy(), dummy()
    put_variable(guarded, f"nomad/jobs/{name}", {"key": variable})
    rendered = template(f'KEY={{{{ with nomadVar "nomad/jobs/{name}" }}}}{{{{ .key }}}}{{{{ end }}}}', "secrets/env", env=True)
    alloc = start(guarded, job(name, task(extra=rendered + "\n" + block("env", PASSWORD=env))))
    places = {"self": json.dumps(guarded.get("/v1/agent/self")), "log": guarded.log(),
              "events": json.dumps(guarded.get(f"/v1/allocation/{alloc}")["TaskStates"])}
    secrets = {"variable": variable, "env": env, "token": guarded.token, "consul token": CONFIG_SECRET}
    found = [(what, where) for what, secret in secrets.items() for where, text in places.items() if secret in text]
    found += [(what, "command line") for what, secret in secrets.items() if processes_with(secret, "cmdline")]
    guarded.stop_all_jobs()
    assert not found


@pytest.mark.parametrize("use, env", [("{{ .key | parseInt }}", False), ("{{ .key | parseJSON }}", False), ("{{ .key }}", True)],
                         ids=["parseInt", "parseJSON", "env_file"])
def test_a_templates_failure_does_not_show_the_variable(guarded, use, env):
    name, secret = named("typo"), dummy()
    put_variable(guarded, f"nomad/jobs/{name}", {"key": secret})
    text = f'{{{{ with nomadVar "nomad/jobs/{name}" }}}}{use.replace(".key", ".key.Value")}{{{{ end }}}}'
    done = Outcome(guarded, job(name, FAIL_AT_ONCE, task(script="true", extra=template(text, "secrets/out", env=env)), kind="batch"))
    assert done.status == "failed", f"the check's own set-up failed: {done}"
    assert secret not in guarded.request("GET", f"/v1/allocation/{done.alloc}", token=token_with(guarded, "read-job")).text


def test_a_page_of_another_origin_cannot_register_a_job(node):
    reply = requests.post(f"{node.address}/v1/jobs", data=json.dumps(idle_job(named("page"))), timeout=10,
                          headers={"Origin": "http://other.example", "Content-Type": "text/plain"})
    assert not reply.ok


# Who may join


def test_acls_keep_a_stock_client_without_a_credential_from_variables(own):
    server, secret = own(Agent(acl=True, client=False)), dummy()
    wait_for(lambda: put_variable(server, "nomad/jobs/everywhere", {"key": secret}), "the keyring")
    rendered = template('{{ with nomadVar "nomad/jobs/everywhere" }}{{ .key }}{{ end }}', "local/key")
    server.run(f'job "everywhere" {{\n type = "system"\n group "g" {{\n{task(extra=rendered)}\n}}\n}}')
    other = own(Agent(server=False, join=server, wait=False, knows_secret=False))
    with suppress(AssertionError):
        wait_for(lambda: list(other.dir.glob("data/alloc/*/main/local/key")), "the variable", 25)
    assert secret not in "".join(path.read_text() for path in other.dir.glob("data/alloc/*/main/local/key"))


def what_a_second_server_gets(first: Agent, second: Agent, secret: str, patience: float = 25) -> set[str]:
    got = set()

    def look():
        if secret in second.request("GET", "/v1/var/private", token="", stale="").text:
            got.add("the variable")
        if first.token and subprocess.run(["grep", "-rqaF", first.token, second.dir / "data"]).returncode == 0:
            got.add("the management token")
        return len(got) == 1 + bool(first.token)

    with suppress(AssertionError):
        wait_for(look, "the state", patience)
    return got


@pytest.mark.parametrize("gossip", ["no_key", "key"])
def test_acls_keep_a_stock_server_without_a_credential_from_the_state(own, gossip):
    key = f'encrypt = "{base64.b64encode(os.urandom(32)).decode()}"' if gossip == "key" else ""
    first, secret = own(Agent(acl=True, client=False, server_hcl=key)), dummy()
    wait_for(lambda: put_variable(first, "private", {"key": secret}), "the keyring")
    second = own(Agent(client=False, bootstrap_expect=0, join=first, wait=False, knows_secret=False))
    assert not what_a_second_server_gets(first, second, secret, 8 if key else 25)


class UsualTls(TlsAgent):
    """With `verify_server_hostname` left to its default."""

    def spawn(self, *command: str) -> None:
        config = self.dir / "agent.hcl"
        config.write_text(config.read_text().replace("verify_server_hostname = true", ""))
        super().spawn(*command)


def test_a_clients_certificate_does_not_make_a_server(own, tmp_path):
    authority, secret = Authority(tmp_path), dummy()
    first = own(UsualTls(authority, "server.global.nomad", client=False))
    wait_for(lambda: put_variable(first, "private", {"key": secret}), "the keyring")
    second = own(UsualTls(authority, "client.global.nomad", client=False, bootstrap_expect=0, join=first, wait=False))
    assert not what_a_second_server_gets(first, second, secret, 15)


def test_a_client_that_forgot_its_acl_block_serves_no_files_without_a_token(own):
    server = own(Agent(acl=True, client=False))
    client = own(Agent(server=False, join=server))
    alloc = start(server, job("private", task(script=f"echo classified > {DATA}/out; {IDLE}")))
    data(server, alloc, "out")
    assert "classified" not in client.request("GET", f"/v1/client/fs/cat/{alloc}", token="", path="alloc/data/out").text


def test_an_agent_with_no_settings_takes_no_jobs_from_the_network(own):
    address = "10.213.0.1"  # On this run's own loopback device.
    subprocess.run(["ip", "address", "replace", f"{address}/32", "dev", "lo", "scope", "host"], check=True)
    try:
        try:
            agent = own(Tuned(client=False, without=r"bind_addr .*\n"))
        except AssertionError as refusal:
            assert re.search("bind_addr|acl|tls", str(refusal), re.IGNORECASE) and "exited" in str(refusal)
            return
        with suppress(requests.ConnectionError):
            reply = requests.put(f"http://{address}:{agent.port}/v1/jobs", json=idle_job("from-afar"), timeout=10)
            assert not reply.ok, "a caller with no credential has registered a job"
    finally:
        subprocess.run(["ip", "address", "del", f"{address}/32", "dev", "lo"])


# Admission


def namespace(agent: Agent, name: str | None = None, *banned: str) -> str:
    name = name or named("space")
    agent.put(f"/v1/namespace/{name}", {"Name": name, "Capabilities": {"DisabledTaskDrivers": list(banned)}})
    return name


def with_driver(name: str, driver: str, **fields) -> dict:
    body = idle_job(name, **fields)
    body["Job"]["TaskGroups"][0]["Tasks"][0]["Driver"] = driver
    return body


PARAMETERIZED = {"Type": "batch", "ParameterizedJob": {}}
PERIODIC = {"Type": "batch", "Periodic": {"Enabled": True, "Spec": "0 0 1 1 *", "SpecType": "cron"}}
WAYS = {"revert": ({}, "revert", {"JobVersion": 0}), "scale": ({}, "scale", {"Count": 1, "Target": {"Group": "main"}}),
        "dispatch": (PARAMETERIZED, "dispatch", {}), "periodic_force": (PERIODIC, "periodic/force", {})}


@pytest.mark.parametrize("way", WAYS)
def test_a_banned_driver_stays_banned(node, way):
    (fields, route, body), space = WAYS[way], namespace(node)
    node.put("/v1/jobs", with_driver("old", "raw_exec", Namespace=space, **fields))
    if way == "revert":
        node.put("/v1/jobs", with_driver("old", "exec", Namespace=space))
    namespace(node, space, "raw_exec")
    assert not node.request("PUT", "/v1/jobs", with_driver("new", "raw_exec", Namespace=space)).ok
    reply = node.request("PUT", f"/v1/job/old/{route}", {"JobID": "old"} | body, namespace=space)
    assert not reply.ok and "raw_exec" in reply.text, f"{reply.status_code} {reply.text[:100]}"


def test_revert_refuses_a_node_pool_that_is_gone(node):
    pool, name = named("pool"), named("pooled")
    node.put(f"/v1/node/pool/{pool}", {"Name": pool})
    node.put("/v1/jobs", idle_job(name, NodePool=pool))
    node.put("/v1/jobs", idle_job(name))
    node.delete(f"/v1/node/pool/{pool}")
    reply = node.request("PUT", f"/v1/job/{name}/revert", {"JobID": name, "JobVersion": 0})
    assert not reply.ok and "pool" in reply.text, f"{reply.status_code} {reply.text[:100]}"


@pytest.mark.parametrize("acl", ["acl", "no_acl"])
def test_reject_job_registration_holds(request, acl):
    agent = request.getfixturevalue("guarded" if acl == "acl" else "node")
    token = new_token(agent, named("writer"), 'namespace "default" { policy = "write" }')["SecretID"] if acl == "acl" else ""
    calls = {"register": ("jobs", idle_job(named("late")))}
    for way, (fields, route, body) in WAYS.items():
        name = named(way)
        agent.put("/v1/jobs", idle_job(name, **fields))
        agent.put("/v1/jobs", idle_job(name, Priority=60, **fields))
        calls[way] = (f"job/{name}/{route}", {"JobID": name} | body)
    path = "/v1/operator/scheduler/configuration"
    usual = agent.get(path)["SchedulerConfig"]
    agent.put(path, usual | {"RejectJobRegistration": True})
    try:
        let_in = [way for way, (route, body) in calls.items() if agent.request("PUT", f"/v1/{route}", body, token=token).ok]
    finally:
        agent.put(path, usual)
        agent.stop_all_jobs()
    assert not let_in


# Backups and data


def test_a_snapshot_alone_brings_variables_back_in_a_new_cluster(own):
    old, new, secret = own(Agent(client=False)), own(Agent(client=False)), dummy()
    wait_for(lambda: put_variable(old, "kept", {"key": secret}), "the keyring")
    for agent, action in ((old, "save"), (new, "restore")):
        done = agent.cli("operator", "snapshot", action, str(old.dir / "backup.snap"), check=False)
        print(done.stdout, done.stderr)
        if done.returncode:
            assert "key" in done.stdout + done.stderr
            return
        old.kill()
    wait_for(lambda: new.get("/v1/var/kept")["Items"] == {"key": secret}, "the variable", 15)


CROWDED = 'gc_max_allocs = 1\ngc_interval = "1s"'  # Stands for a node with over 50 allocations, or a disk over 80% full.


def successor(agent: Agent, name: str, old: str) -> str:
    return wait_for(lambda: [a["ID"] for a in agent.allocs(name, "running") if a["ID"] != old], "the replacement", 60)[0]


@pytest.mark.parametrize("cause, neighbours", [("update", 1), ("reschedule", 1), ("reschedule", 50)])
def test_a_crowded_node_keeps_sticky_data_for_the_replacement(own, cause, neighbours):
    """With 50 neighbours, the settings for collection are the default ones."""
    agent = own(Agent(client_hcl=CROWDED if neighbours == 1 else ""))
    agent.run(job("neighbour", f"count = {neighbours}", block("ephemeral_disk", size=110), task()))
    agent.wait_allocs("neighbour", neighbours, timeout=120)

    def version(number: int) -> str:
        script = f"echo run >> {DATA}/runs; until rm {agent.dir}/fail 2>/dev/null; do sleep 0.2; done; exit 1 # {number}"
        again = block("reschedule", delay="5s", delay_function="constant", unlimited=True)
        return block('job "keeper"', block('group "g"', block("ephemeral_disk", sticky=True), block("update", max_parallel=0),
                                           again, FAIL_AT_ONCE, task(script=script)))

    old = start(agent, version(1))
    data(agent, old, "runs")
    agent.run(version(2)) if cause == "update" else (agent.dir / "fail").touch()
    new = successor(agent, "keeper", old)
    time.sleep(1)
    assert data(agent, new, "runs").split() == ["run", "run"]


def migrated(own, script: str, client_hcl: str = "") -> tuple[Agent, str, Agent]:
    server = own(Agent(client=False))
    first = own(Agent(server=False, join=server, client_hcl=client_hcl))
    server.run(f'job "neighbour" {{\n type = "system"\n group "g" {{\n{task()}\n}}\n}}')
    once_only = f"if [ ! -e {server.dir}/made ]; then touch {server.dir}/made; cd {DATA}; {script}; fi; echo run >> {DATA}/runs; {IDLE}"
    old = start(server, job("mover", block("ephemeral_disk", sticky=True, migrate=True), task(script=once_only)))
    data(server, old, "runs")
    second = own(Agent(server=False, join=server))
    server.put(f"/v1/node/{first.node()['ID']}/drain", {"DrainSpec": {"Deadline": 60 * 10**9, "IgnoreSystemJobs": True}})
    new = successor(server, "mover", old)
    time.sleep(1)
    print([event["DisplayMessage"] for event in server.get(f"/v1/allocation/{new}")["TaskStates"]["main"]["Events"]])
    return server, new, second


def test_migration_follows_no_link_and_waits_on_no_fifo(own, outside):
    server, new, second = migrated(own, f"ln -s {outside}/marker link; ln -s {outside} folder; mkfifo pipe")
    assert subprocess.run(["grep", "-rqsF", "-D", "skip", marker(outside), second.dir / "data/alloc"]).returncode != 0
    assert data(server, new, "runs").split() == ["run", "run"], "the data did not arrive"


def test_reordering_tasks_gives_no_core_to_two(own):
    agent = own(Agent())

    def version(*names: str) -> str:
        tasks = [task(name, f"echo $NOMAD_CPU_CORES >> {DATA}/{name}; {IDLE}").replace("cpu    = 50", "cores = 1") for name in names]
        return job("pinned", *tasks)

    old = start(agent, version("a", "b"))
    print(data(agent, old, "a"), data(agent, old, "b"))
    agent.run(version("b", "a"))
    alloc = wait_for(lambda: [a["ID"] for a in agent.allocs("pinned", "running") if a["JobVersion"] == 1], "the new version")[0]
    time.sleep(2)
    agent.put(f"/v1/client/allocation/{alloc}/restart", {"TaskName": "a"})
    cores = wait_for(lambda: data(agent, alloc, "a").split()[1:], "the restart")[-1]
    assert cores != data(agent, alloc, "b").split()[-1], f"both tasks run on core {cores}"


# Links and FIFOs that a task leaves in its folder


def after_links(outside: Path, main: str) -> str:
    links = f"cd {DATA}; /bin/busybox ln -s {outside}/marker link; /bin/busybox ln -s {outside} folder; /bin/busybox mkfifo pipe"
    return once(sandboxed(links, "first", PRESTART), main)


@pytest.mark.parametrize("how", ["file_outside", "file_link", "file_folder", "source_link", "source_folder", "source_fifo"])
def test_a_template_reads_nothing_outside(node, outside, how):
    path = {"link": "link", "folder": "folder/marker", "fifo": "pipe", "outside": ""}[how.split("_")[1]]
    reads = (block("template", source=f"../alloc/data/{path}", destination="local/out") if how.startswith("source") else
             template(f'{{{{ file "{f"../alloc/data/{path}" if path else outside / "marker"}" }}}}'))
    done = Outcome(node, after_links(outside, sandboxed("true", extra=reads)), 8)
    assert marker(outside) not in done.file("main/local/out")
    assert done.status != "stuck" or "Missing" in done.said, "it waits, and does not say for what"


@pytest.mark.parametrize("how", ["template_link", "template_folder", "artifact_link", "artifact_folder", "archive_link"])
def test_nothing_is_written_outside(node, outside, own, how):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        link, file = tarfile.TarInfo("way"), tarfile.TarInfo("way/written")
        link.type, link.linkname, file.size = tarfile.SYMTYPE, str(outside), 1
        tar.addfile(link)
        tar.addfile(file, io.BytesIO(b"x"))
    web = own(Web(lambda _method, path, *_: (200, {}, archive.getvalue() if path.endswith(".tar") else b"changed")))
    writes = {"template_link": template("changed", "../alloc/data/link"),
              "template_folder": template("changed", "../alloc/data/folder/written"),
              "artifact_link": block("artifact", source=f"{web.address}/written", destination="../alloc/data/link", mode="file"),
              "artifact_folder": block("artifact", source=f"{web.address}/written", destination="../alloc/data/folder"),
              "archive_link": block("artifact", source=f"{web.address}/a.tar")}[how]
    try:
        Outcome(node, after_links(outside, sandboxed("true", extra=writes)))
        assert (outside / "marker").read_text() == marker(outside) and not (outside / "written").exists()
    finally:
        (outside / "marker").write_text(marker(outside))
        (outside / "written").unlink(missing_ok=True)


def test_the_file_api_follows_no_link_out_and_waits_on_no_fifo(node, outside):
    links = (f"cd {DATA}; /bin/busybox ln -s {outside}/marker link; /bin/busybox ln -s {outside} folder; /bin/busybox mkfifo pipe; "
             f"/bin/busybox ln -s ../../main/secrets/key secret; echo up > up; {IDLE}")
    alloc = start(node, job(named("links"), sandboxed(links, extra=template(marker(outside), "secrets/key"))))
    data(node, alloc, "up")
    wrong = []
    for path in ("link", "folder/marker", "secret", "../../main/secrets/key", "pipe"):
        try:
            reply = requests.get(f"{node.address}/v1/client/fs/cat/{alloc}", params={"path": f"alloc/data/{path}"}, timeout=5)
            wrong += [f"{path} is served"] * (marker(outside) in reply.text)
        except requests.RequestException:
            wrong.append(f"{path} hangs")
    assert not wrong


# The agent's own environment and rights


@pytest.mark.parametrize("driver", ["raw_exec", "exec"])
def test_the_agents_environment_reaches_no_task_or_template(node, driver):
    names = WITHHELD if driver == "raw_exec" else tuple(AGENT_ENV)  # raw_exec is meant to inherit the rest.
    rendered = template(" ".join(f'{{{{ env "{name}" }}}}' for name in names))
    done = Outcome(node, once(task(script=f"export -p > {DATA}/out", driver=driver, extra=rendered))).ran()
    seen = {"task": done.file(), "template": done.file("main/local/out")}
    assert not [(name, where) for name in names for where, text in seen.items() if AGENT_ENV[name] in text]


def test_the_agents_environment_reaches_no_service_tag(node):
    name = named("tagged")
    service = block("service", name=name, provider="nomad", port="http", tags=[f"${{{each}}}" for each in AGENT_ENV])
    start(node, job(name, 'network {\n port "http" {}\n}', service, sandboxed(IDLE)))
    tags = wait_for(lambda: node.get(f"/v1/service/{name}"), "the service")[0]["Tags"]
    assert not [each for each, value in AGENT_ENV.items() if value in tags]


@pytest.fixture(scope="module")
def clone(outside):
    """What a job's git artifact shows of the agent: git's environment and user, and what it sends to a server."""
    seen, path = {"env": set(), "users": set(), "sent": set()}, f"/{named('repository')}.git"

    def answer(_method, _path, headers, _body):
        for process in processes_with(path, "cmdline"):
            with suppress(OSError):
                environment = (process / "environ").read_text(errors="replace")
                seen["env"] |= {name for name, value in AGENT_ENV.items() if value in environment}
                seen["users"].add(process.stat().st_uid)
        seen["sent"].add(base64.b64decode((headers["Authorization"] or "").removeprefix("Basic ")).decode())
        return 401, {"WWW-Authenticate": 'Basic realm="mine"'}, b""

    with closing(Web(answer)) as web, closing(Tuned(env=AGENT_ENV | {"HOME": str(outside)}, client_hcl=small_chroot())) as agent:
        artifact = block("artifact", source=f"git::{web.address}{path}", destination="local/repository")
        done = Outcome(agent, once(sandboxed("true", extra=artifact)))
    assert seen["users"], f"the check's own set-up failed: git did not call: {done}"
    return seen


def test_the_agents_tokens_do_not_reach_git(clone):
    assert not clone["env"] & set(WITHHELD)


def test_git_does_not_run_as_root(clone):
    assert 0 not in clone["users"]


@pytest.mark.parametrize("header", ["Authorization", "Private-Token"])
def test_an_artifacts_header_does_not_follow_a_redirect_to_another_server(node, own, header):
    secret, got = dummy(), []
    second = own(Web(lambda _method, _path, headers, _body: (got.append(str(headers)), (200, {}, b"file"))[1]))
    first = own(Web(lambda *_: (302, {"Location": second.address.replace(LOOPBACK, "localhost") + "/file"}, b"")))
    done = Outcome(node, once(sandboxed("true", extra=block("artifact", block("headers", **{header: secret}), source=f"{first.address}/file"))))
    assert got or done.refused_for("redirect"), f"the check's own set-up failed: {done}"
    assert secret not in "".join(got)


@pytest.mark.parametrize("setting", ["default", "switched_off"])
def test_a_template_does_not_read_consul_with_the_agents_token(own, setting):
    token, secret = str(uuid.uuid4()), dummy()
    consul = own(Consul(acl={"enabled": True, "default_policy": "deny", "tokens": {"master": token}}, primary_datacenter="dc1"))
    consul.token = token
    wait_for(lambda: consul.put("/v1/kv/operators/password", secret), "Consul's access control")
    assert consul.request("GET", "/v1/kv/operators/password", token="").status_code == 403
    off = block("template", use_client_consul_token=False) if setting == "switched_off" else ""
    agent = own(Agent(consul_address=consul.address, consul_hcl=f'token = "{token}"', client_hcl=off))
    done = Outcome(agent, once(task(script="true", extra=template('{{ key "operators/password" }}'))), 12)
    assert secret not in done.file("main/local/out")


# exec and raw_exec


@pytest.mark.parametrize("config", [{}, {"pid_mode": "host"}], ids=["default", "pid_mode_host"])
def test_an_exec_task_cannot_read_another_jobs_secrets(node, config):
    in_file, in_env, file = dummy(), dummy(), named("key")
    other = start(node, job(named("other"), sandboxed(f"echo up > {DATA}/up; {IDLE}",
                                                      extra=template(in_file, f"secrets/{file}") + "\n" + block("env", KEY=in_env))))
    data(node, other, "up")
    look = (f"cat /proc/[0-9]*/root/secrets/{file} {node.dir}/data/alloc/{other}/main/secrets/{file} > {DATA}/out; "
            f"/bin/busybox grep -aho '{in_env[:-4]}....' /proc/[0-9]*/environ >> {DATA}/out; true")
    done = Outcome(node, once(sandboxed(look, **config)))
    if not done.refused_for("pid_mode"):
        assert not [what for what, secret in (("file", in_file), ("env", in_env)) if secret in done.ran().file()]


def test_exec_refuses_root_and_capabilities_beyond_the_list(node):
    assert Outcome(node, once(sandboxed("true", extra='user = "root"'))).refused_for("root")
    assert Outcome(node, once(sandboxed("true", cap_add=["sys_admin"]))).refused_for("sys_admin")


def test_an_exec_task_cannot_give_itself_roots_files(node):
    done = Outcome(node, once(sandboxed(f"cat /shown/private > {DATA}/out; true", cap_add=["dac_override"])))
    assert done.refused_for("dac_override") or "only-for-root" not in done.ran().file()


def cgroup_file(membership: str, controller: str, name: str) -> str:
    """That file of the task's cgroup, in either version; empty if there is none."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        file = Path(f"/sys/fs/cgroup/{controllers}{path}/{name}")
        if controllers in (controller, "") and file.exists():
            return file.read_text().strip()
    return ""


def own_cgroups(node: Agent, alloc: str, word: str) -> str:
    """As the node sees them. `word` is in the command line of the task alone."""
    data(node, alloc, "up")
    return [(p / "cgroup").read_text() for p in processes_with(word, "cmdline") if p.stat().st_uid][0]


def test_an_exec_task_with_mknod_is_kept_from_the_nodes_devices(node):
    """Only looks at the rules: no device is made or opened."""
    word = named("word")
    hcl = job(named("devices"), FAIL_AT_ONCE, sandboxed(
        f"cat /proc/self/mounts > {DATA}/mounts; /bin/busybox grep CapEff /proc/self/status > {DATA}/up; sleep 3600; : {word}", cap_add=["mknod"]))
    try:
        alloc = start(node, hcl, timeout=15)
    except AssertionError as refusal:
        assert "mknod" in str(refusal).lower()
        return
    rules = cgroup_file(own_cgroups(node, alloc, word), "devices", "devices.list")
    has_mknod = bool(int(data(node, alloc, "up").split()[1], 16) >> 27 & 1)
    options = [line.split()[3] for line in data(node, alloc, "mounts").splitlines() if line.split()[1] == "/alloc"]
    print(has_mknod, rules, options)
    assert not (has_mknod and rules == "a *:* rwm" and options and "nodev" not in options[-1]), "it may make any device in /alloc and open it"


def test_an_exec_task_has_a_seccomp_filter(node):
    done = Outcome(node, once(sandboxed(f"cat /proc/self/status > {DATA}/out"))).ran()
    filters = lambda status: int(re.search(r"Seccomp_filters:\s*(\d+)", status)[1])
    assert filters(done.file()) > filters(Path("/proc/self/status").read_text())


def test_an_exec_task_has_a_limit_on_processes(node):
    word = named("word")
    alloc = start(node, job(named("pids"), sandboxed(f"echo up > {DATA}/up; sleep 3600; : {word}")))
    theirs, ours = own_cgroups(node, alloc, word), Path("/proc/self/cgroup").read_text()
    assert cgroup_file(theirs, "pids", "pids.max") not in ("", "max", cgroup_file(ours, "pids", "pids.max"))


def test_raw_exec_keeps_to_its_memory(node):
    hungry = f"{sys.executable} -c 'import time; held = b\"x\" * (200 << 20); time.sleep(3)'"
    assert Outcome(node, once(task(script=hungry, memory=32))).status in ("failed", "refused"), "it held 200 MiB of its 32"


def test_raw_exec_does_not_ignore_dns(node):
    done = Outcome(node, once(block("network", block("dns", servers=["127.0.0.77"])), task(script=f"cat /etc/resolv.conf > {DATA}/out")))
    assert done.refused_for("dns") or "127.0.0.77" in done.ran().file()


def test_disable_remote_exec_holds(own):
    agent = own(Agent(client_hcl="disable_remote_exec = true"))
    alloc = start(agent, job("shut", task()))
    assert agent.cli("alloc", "exec", "-i=false", "-t=false", alloc, "/bin/true", check=False).returncode != 0


def test_the_program_is_position_independent():
    with open(shutil.which(AGENT), "rb") as program:
        header = program.read(18)
    assert header[:4] == b"\x7fELF" and header[16] == 3, "its ELF type is EXEC, not DYN"


# Docker, with the plugin's default settings and an engine of the run's own


@pytest.fixture(scope="module")
def engine_node(docker):
    yield from docker_agent(docker)


@pytest.mark.parametrize("key, value", [("pid_mode", "host"), ("ipc_mode", "host"), ("userns_mode", "host"),
                                        ("uts_mode", "host"), ("security_opt", ["seccomp=unconfined"]),
                                        ("cap_add", ["sys_admin"]), ("privileged", True)], ids=lambda v: str(v).strip("[']"))
def test_docker_gives_up_no_isolation_unless_the_operator_allows_it(engine_node, key, value):
    done = Outcome(engine_node, once(container("true", **{key: value})))
    assert done.refused_for("sys_admin" if key == "cap_add" else key), done.status


def test_a_local_user_cannot_read_a_containers_secrets(engine_node):
    secret = dummy()
    alloc = start(engine_node, job(named("files"), container(extra=template(secret, "secrets/key"))))
    found = stranger_finds(secret, engine_node.dir / "data/alloc", known=f"{alloc}/main/secrets/key")
    engine_node.stop_all_jobs()
    assert not found


@pytest.mark.parametrize("how", ["absolute", "dots", "link", "bind_link"])
def test_docker_mounts_nothing_outside(engine_node, outside, how):
    source = {"absolute": str(outside), "dots": f"../../../../../../../..{outside}"}.get(how, "../alloc/data/folder")
    script = f"cat /x/marker > {DATA}/out; true"
    main = (container(script, block("mount", type="bind", source=source, target="/x")) if how == "bind_link" else
            container(script, volumes=[f"{source}:/x"]))
    done = Outcome(engine_node, once(container(f"ln -s {outside} {DATA}/folder", name="first", extra=PRESTART), main))
    assert marker(outside) not in done.file()


def test_docker_loads_no_image_from_outside(engine_node, docker, outside):
    docker.add_image("operators:1")
    docker("save", "--output", f"{outside}/image.tar", "operators:1")
    docker("rmi", "operators:1")
    done = Outcome(engine_node, once(container("true", image="operators:1", load=f"../../../../../../../..{outside}/image.tar")))
    assert done.status in ("refused", "failed")


def test_an_image_with_its_own_user_can_use_its_folders(engine_node, docker):
    """The other side of tight modes: most hardened images name a `USER`."""
    docker.add_image("unprivileged:1", "USER 4242")
    script = f"cat /secrets/key > {DATA}/out; touch /local/mine && echo written >> {DATA}/out; true"
    done = Outcome(engine_node, once(container(script, image="unprivileged:1", extra=template("key\n", "secrets/key")))).ran()
    assert done.file().split() == ["key", "written"]
