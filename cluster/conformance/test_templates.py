"""The template block: what it can read, where it writes, and what a change does to the task."""

import time
from contextlib import closing

import pytest

from harness import AGENT, LOOPBACK, wait_for
from node_support import (HTTP_PORT, IDLE, Node, block, data, events, job, ports, read, refusal, start, state, task, template,
                          wait_equal)

pytestmark = pytest.mark.usefixtures("stop_jobs")
NOTE = "cat $NOMAD_TASK_DIR/out >> $NOMAD_ALLOC_DIR/data/{}"
WATCHER = f"trap '{NOTE.format('signalled')}' HUP; {NOTE.format('started')}; while true; do sleep 0.3; done"


@pytest.fixture(scope="module")
def agent(consul):
    with closing(Node(consul_address=consul.address)) as started:
        yield started


def set_variable(agent, name, value):
    agent.put(f"/v1/var/nomad/jobs/{name}", {"Items": {"value": value}})


def reads_variable(name):
    return '{{ with nomadVar "nomad/jobs/%s" }}{{ .value }}{{ end }}\n' % name


def wait_rendered(agent, alloc, expected):
    wait_equal(lambda: read(agent, alloc, "main/local/out"), expected, "the rendered file")


def test_template_reads_the_environment_meta_and_node_attributes(agent):
    text = '{{ env "NOMAD_JOB_NAME" }} {{ env "NOMAD_META_tier" | toUpper }} {{ env "OWN" }} {{ env "node.datacenter" }} {{ env "attr.kernel.name" }}'
    alloc = start(agent, job("facts", block("meta", tier="gold"), task(script=WATCHER, extra=f"{block('env', OWN='mine')}\n{template(text)}")))
    assert data(agent, alloc, "started") == "facts GOLD mine dc1 linux"


def test_delimiters_and_permissions_can_be_chosen(agent):
    custom = template('{{ kept }} [[ add 1 2 ]]', left_delimiter="[[", right_delimiter="]]", perms="750")
    alloc = start(agent, job("styled", task(extra=f"{custom}\n{template('plain', 'local/plain')}")))
    wait_rendered(agent, alloc, "{{ kept }} 3")
    modes = {entry["Name"]: entry["FileMode"] for entry in agent.get(f"/v1/client/fs/ls/{alloc}", path="main/local")}
    assert modes == {"out": "-rwxr-x---", "plain": "-rw-r--r--"}


def test_env_template_becomes_the_tasks_environment(agent):
    variables = template('# a comment\nPLAIN=one\nQUOTED="two words"\nJOB={{ env "NOMAD_JOB_NAME" }}\n', env=True)
    alloc = start(agent, job("exported", task(script=f'echo "$PLAIN|$QUOTED|$JOB" > $NOMAD_ALLOC_DIR/data/seen; {IDLE}', extra=variables)))
    assert data(agent, alloc, "seen") == "one|two words|exported"


def test_task_waits_for_a_missing_consul_key(agent, consul):
    alloc = start(agent, job("patient", task(script=WATCHER, extra=template('{{ key "patient/size" }}'))), "pending")
    wait_for(lambda: any("patient/size" in e["DisplayMessage"] for e in state(agent, alloc)["Events"]), "an event naming the key")
    assert state(agent, alloc)["State"] == "pending"
    consul.put("/v1/kv/patient/size", 42)
    assert data(agent, alloc, "started") == "42"


def test_template_follows_a_consul_service(agent, consul):
    text = '{{ range service "db" }}{{ .Address }}:{{ .Port }};{{ else }}none{{ end }}'
    alloc = start(agent, job("follows-consul", task(extra=template(text, change_mode="noop"))))
    wait_rendered(agent, alloc, "none")
    consul.put("/v1/agent/service/register", {"Name": "db", "Address": LOOPBACK, "Port": 5432})
    wait_rendered(agent, alloc, f"{LOOPBACK}:5432;")


def test_template_follows_a_native_service(agent):
    backend = start(agent, job("backend", HTTP_PORT, block("service", name="backend", port="http", provider="nomad"), task()))
    text = '{{ range nomadService "backend" }}{{ .Address }}:{{ .Port }};{{ else }}none{{ end }}'
    alloc = start(agent, job("follows-native", task(extra=template(text, change_mode="noop"))))
    wait_rendered(agent, alloc, f"{LOOPBACK}:{ports(agent, backend)['http']};")
    agent.delete("/v1/job/backend")
    wait_rendered(agent, alloc, "none")


def changed(agent, name, *nested, **fields):
    """Starts a task whose template reads a variable as "old", then makes it "new"."""
    set_variable(agent, name, "old")
    stanza = block("template", *nested, data=reads_variable(name), destination="local/out", splay="0s", **fields)
    alloc = start(agent, job(name, block("restart", attempts=0, delay="1s"), task(script=WATCHER, extra=stanza)))
    assert data(agent, alloc, "started") == "old"
    set_variable(agent, name, "new")
    wait_rendered(agent, alloc, "new\n")
    return alloc


def test_change_restarts_the_task_by_default_without_using_up_its_restart_attempts(agent):
    alloc = changed(agent, "restarts")
    wait_equal(lambda: data(agent, alloc, "started").split(), ["old", "new"], "a second start")
    wait_equal(lambda: (state(agent, alloc)["State"], state(agent, alloc)["Restarts"]), ("running", 1), "the task's state")


def test_change_mode_signal_signals_the_running_task(agent):
    alloc = changed(agent, "signals", change_mode="signal", change_signal="SIGHUP")
    assert (data(agent, alloc, "signalled"), data(agent, alloc, "started")) == ("new", "old")


def test_change_mode_script_runs_in_the_task(agent):
    script = block("change_script", command="/bin/sh", args=["-c", NOTE.format("scripted")], timeout="20s")
    alloc = changed(agent, "scripts", script, change_mode="script")
    assert (data(agent, alloc, "scripted"), data(agent, alloc, "started")) == ("new", "old")


def test_change_mode_noop_only_rewrites_the_file(agent):
    alloc = changed(agent, "ignores", change_mode="noop")
    time.sleep(4)
    assert [entry["Name"] for entry in agent.get(f"/v1/client/fs/ls/{alloc}", path="alloc/data")] == ["started"]
    assert (data(agent, alloc, "started"), state(agent, alloc)["Restarts"]) == ("old", 0)


def test_template_is_left_alone_by_an_agent_restart_and_still_followed_after_it(agent):
    set_variable(agent, "resumes", "old")
    alloc = start(agent, job("resumes", block("restart", delay="1s"), task(script=WATCHER, extra=template(reads_variable("resumes")))))
    assert data(agent, alloc, "started") == "old"
    agent.restart()
    assert (data(agent, alloc, "started"), state(agent, alloc)["Restarts"]) == ("old", 0)
    set_variable(agent, "resumes", "new")
    wait_equal(lambda: data(agent, alloc, "started").split(), ["old", "new"], "a second start")


def test_destination_outside_the_allocation_is_refused(agent):
    assert "destination" in refusal(agent, job("outside", task(extra=template("text", "../../../escaped")))).lower()


@pytest.mark.skipif(AGENT == "nomad", reason="Nomad finds the mistake only on a node")
def test_inline_template_that_does_not_parse_is_refused(agent):
    assert "noSuchFunction" in refusal(agent, job("refused", task(extra=template("{{ noSuchFunction }}"))))


def test_template_file_that_does_not_parse_fails_the_task_before_it_starts(agent):
    writer = task("writer", "echo '{{ noSuchFunction }}' > $NOMAD_ALLOC_DIR/data/text", block("lifecycle", hook="prestart"))
    reader = task(extra=block("template", source="../alloc/data/text", destination="local/out"))
    alloc = start(agent, job("broken", writer, reader), "failed")
    assert events(agent, alloc, "Started") == []
    assert any("noSuchFunction" in event["DisplayMessage"] for event in state(agent, alloc)["Events"])
