"""Variables: small encrypted maps under a path, with check-and-set and locks."""

import base64
import contextlib
import json
import secrets

import pytest

from control_plane import new_token, put_variable, status
from harness import Agent, wait_for


@pytest.fixture(scope="module")
def agent():
    with contextlib.closing(Agent(client=False, acl=True)) as started:
        wait_for(lambda: put_variable(started, "ready", {"key": "value"}), "the keyring")
        yield started


def paths(agent, **params) -> list[str]:
    return [variable["Path"] for variable in agent.get("/v1/vars", **params)]


def test_a_variable_is_created_replaced_whole_and_deleted(agent):
    created = put_variable(agent, "app/db", {"user": "ada", "password": "pässword\n"})
    assert agent.get("/v1/var/app/db") == created
    assert (created["Namespace"], created["Path"], created["Items"]["password"]) == ("default", "app/db", "pässword\n")
    put_variable(agent, "app/db", {"user": "grace"})
    replaced = agent.get("/v1/var/app/db")
    assert replaced["Items"] == {"user": "grace"}
    assert replaced["CreateIndex"] == created["CreateIndex"] < replaced["ModifyIndex"]
    assert status(agent, "DELETE", "/v1/var/app/db") == 204
    assert status(agent, "GET", "/v1/var/app/db") == 404


def test_a_write_with_an_old_index_answers_409_with_the_current_value(agent):
    first = put_variable(agent, "contested", {"by": "first"}, cas=0)
    second = put_variable(agent, "contested", {"by": "second"}, cas=first["ModifyIndex"])
    for index in (0, first["ModifyIndex"]):
        conflict = agent.request("PUT", "/v1/var/contested", {"Items": {"by": "late"}}, cas=index)
        assert (conflict.status_code, conflict.json()) == (409, second)
    assert agent.get("/v1/var/contested") == second


def test_a_delete_with_an_old_index_is_refused(agent):
    old = put_variable(agent, "doomed", {"version": "1"})
    current = put_variable(agent, "doomed", {"version": "2"})
    assert status(agent, "DELETE", "/v1/var/doomed", cas=old["ModifyIndex"]) == 409
    assert agent.get("/v1/var/doomed") == current
    assert status(agent, "DELETE", "/v1/var/doomed", cas=current["ModifyIndex"]) == 204


def test_the_list_is_sorted_filtered_by_prefix_and_shows_no_values(agent):
    for path in ("tree/b", "tree/a/deep", "tree/a", "trek"):
        put_variable(agent, path, {"key": "not-for-lists"})
    assert paths(agent, prefix="tree/") == ["tree/a", "tree/a/deep", "tree/b"]
    assert "not-for-lists" not in agent.request("GET", "/v1/vars").text


def test_namespaces_keep_variables_of_the_same_path_apart(agent):
    agent.put("/v1/namespace/other", {"Name": "other"})
    for name in ("default", "other"):
        put_variable(agent, "twin", {"home": name}, namespace=name)
    assert [agent.get("/v1/var/twin", namespace=name)["Items"]["home"] for name in ("default", "other")] == ["default", "other"]
    assert [v["Namespace"] for v in agent.get("/v1/vars", prefix="twin", namespace="*")] == ["default", "other"]


def test_keys_and_values_together_hold_up_to_64_kib(agent):
    assert status(agent, "PUT", "/v1/var/large", {"Items": {"k": "x" * 65535}}) == 200
    refused = agent.request("PUT", "/v1/var/large", {"Items": {"k": "x" * 65536}})
    assert refused.status_code == 400 and "64" in refused.text


def test_invalid_and_reserved_paths_are_refused(agent):
    expected = {"A-z_0~9/ok": 200, "x" * 128: 200, "nomad/jobs/any": 200, "nomad/job-templates/mine": 200,
                "has.dot": 400, "has space": 400, "at@sign": 400, "x" * 129: 400, "nomad": 400, "nomad/other": 400}
    assert {path: status(agent, "PUT", f"/v1/var/{path}", {"Items": {"k": "v"}}) for path in expected} == expected


def test_a_policy_grants_variables_by_path(agent):
    token = new_token(agent, "project", """namespace "default" {
      variables {
        path "project/*"        { capabilities = ["read", "list"] }
        path "project/secret/*" { capabilities = ["deny"] }
      }
    }""")["SecretID"]
    expected = {"project/open": 200, "project/secret/key": 403, "elsewhere": 403}
    for path in expected:
        put_variable(agent, path, {"key": "value"})
    assert {path: status(agent, "GET", f"/v1/var/{path}", token=token) for path in expected} == expected
    assert paths(agent, token=token) == ["project/open"]
    assert status(agent, "DELETE", "/v1/var/project/open", token=token) == 403


def test_write_on_a_namespace_gives_no_right_to_its_variables(agent):
    put_variable(agent, "private", {"key": "value"})
    token = new_token(agent, "deployer", 'namespace "default" { policy = "write" }')["SecretID"]
    assert status(agent, "GET", "/v1/var/private", token=token) == 403
    assert status(agent, "PUT", "/v1/var/private", {"Items": {"key": "changed"}}, token=token) == 403


def test_the_wildcard_namespace_lists_only_the_variables_that_the_token_may_list(agent):
    for name in ("listed", "unlisted"):
        agent.put(f"/v1/namespace/{name}", {"Name": name})
        for path in ("open/one", "closed/one"):
            put_variable(agent, path, {"key": "value"}, namespace=name)
    rules = 'namespace "listed" {\n variables {\n path "open/*" { capabilities = ["list"] }\n}\n}'
    token = new_token(agent, "lister", rules)["SecretID"]
    listing = agent.get("/v1/vars", namespace="*", token=token)
    assert [(variable["Namespace"], variable["Path"]) for variable in listing] == [("listed", "open/one")]
    assert status(agent, "GET", "/v1/var/open/one", namespace="listed", token=token) == 403


def test_a_lock_has_one_holder_until_it_is_released(agent):
    wish = {"Items": {"holder": "first"}, "Lock": {"TTL": "5m", "LockDelay": "10s"}}
    held = {"Lock": {"ID": agent.put("/v1/var/leader?lock-acquire", wish)["Lock"]["ID"]}}
    assert status(agent, "PUT", "/v1/var/leader?lock-acquire", wish) == 409
    assert status(agent, "PUT", "/v1/var/leader", {"Items": {"holder": "second"}}) == 409
    assert agent.put("/v1/var/leader?lock-renew", held)["Lock"]["ID"] == held["Lock"]["ID"]
    agent.put("/v1/var/leader?lock-release", held)
    assert agent.get("/v1/var/leader")["Items"] == {"holder": "first"}
    assert agent.put("/v1/var/leader?lock-acquire", wish)["Lock"]["ID"] != held["Lock"]["ID"]


def test_var_put_get_list_and_purge(agent):
    agent.cli("var", "put", "cli/db", "user=ada", "url=a=b")
    assert agent.cli("var", "get", "-item=url", "cli/db").stdout.strip() == "a=b"
    assert json.loads(agent.cli("var", "get", "-out=json", "cli/db").stdout)["Items"] == {"user": "ada", "url": "a=b"}
    assert agent.cli("var", "list", "-out=terse", "cli/d").stdout.split() == ["cli/db"]
    assert agent.cli("var", "put", "cli/db", "user=unforced", check=False).returncode == 1
    agent.cli("var", "put", "-force", "cli/db", "user=grace")
    assert agent.get("/v1/var/cli/db")["Items"] == {"user": "grace"}
    agent.cli("var", "purge", "cli/db")
    assert agent.cli("var", "get", "cli/db", check=False).returncode == 1


def test_var_put_warns_of_keys_that_templates_cannot_name_and_stores_them(agent):
    warning = agent.cli("var", "put", "keys/odd", "db-host=a", "plain_1=b").stderr
    assert "db-host" in warning and "index" in warning and "plain_1" not in warning
    assert agent.get("/v1/var/keys/odd")["Items"] == {"db-host": "a", "plain_1": "b"}
    assert "plain_1" not in agent.cli("var", "put", "keys/plain", "plain_1=b").stderr


def test_var_put_and_purge_with_an_old_check_index_exit_1_and_change_nothing(agent):
    old = put_variable(agent, "cli/checked", {"version": "1"})["ModifyIndex"]
    agent.cli("var", "put", f"-check-index={old}", "cli/checked", "version=2")
    assert agent.cli("var", "put", f"-check-index={old}", "cli/checked", "version=3", check=False).returncode == 1
    assert agent.cli("var", "purge", f"-check-index={old}", "cli/checked", check=False).returncode == 1
    assert agent.get("/v1/var/cli/checked")["Items"] == {"version": "2"}


def test_values_survive_a_crash_and_are_never_on_disk_in_the_clear(agent):
    secret = secrets.token_hex(24)
    put_variable(agent, "at-rest", {"secret": secret})
    agent.kill()
    on_disk = b"".join(path.read_bytes() for path in agent.dir.rglob("*") if path.is_file())
    agent.start()
    assert wait_for(lambda: agent.get("/v1/var/at-rest"), "the variable")["Items"] == {"secret": secret}
    encoded = [base64.b64encode(secret[shift:shift + 36].encode()) for shift in range(3)]
    assert [form for form in (secret.encode(), *encoded) if form in on_disk] == []


def test_rotating_the_root_key_keeps_variables_readable(agent):
    active = lambda: [k["KeyID"] for k in agent.get("/v1/operator/keyring/keys") if k["State"] == "active"]
    put_variable(agent, "rotated/before", {"key": "old"})
    [old] = active()
    agent.cli("operator", "root", "keyring", "rotate", "-now")
    [new] = active()
    assert new != old
    wait_for(lambda: put_variable(agent, "rotated/after", {"key": "new"}), "a write under the new key")
    assert [agent.get(f"/v1/var/rotated/{when}")["Items"]["key"] for when in ("before", "after")] == ["old", "new"]
