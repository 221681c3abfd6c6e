"""Tasks log in to Vault with their workload identity and read secrets from it."""

import time
from contextlib import closing

import pytest

from harness import wait_for
from node_support import (FAIL_AT_ONCE, IDLE, Node, block, data, events, job, read, refusal, start, state, task, template,
                          wait_equal)

pytestmark = pytest.mark.usefixtures("stop_jobs")
NOTE_TOKENS = f"echo $(cat $NOMAD_SECRETS_DIR/vault_token) env=$VAULT_TOKEN > $NOMAD_ALLOC_DIR/data/tokens; {IDLE}"


@pytest.fixture(scope="module")
def agent(vault):
    identity = block("default_identity", aud=["vault.io"], ttl="1h")
    with closing(Node(extra_hcl=block("vault", identity, enabled=True, address=vault.address))) as started:
        vault.put("/v1/sys/auth/jwt-nomad", {"type": "jwt"})
        vault.put("/v1/auth/jwt-nomad/config", {"jwks_url": f"{started.server.address}/.well-known/jwks.json", "default_role": "app",
                                                "jwt_supported_algs": ["RS256", "EdDSA"]})
        for role, path, period in [("app", "secret/data/*", "30m"), ("issuer", "pki/issue/*", "30m"), ("brief", "none", "20s")]:
            vault.put(f"/v1/sys/policies/acl/{role}", {"policy": block(f'path "{path}"', capabilities=["read", "update"])})
            vault.put(f"/v1/auth/jwt-nomad/role/{role}", {
                "role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id", "token_period": period,
                "claim_mappings": {"nomad_namespace": "namespace", "nomad_job_id": "job", "nomad_task": "task"},
                "token_policies": [role]})
        yield started


def lookup(vault, token):
    return vault.get("/v1/auth/token/lookup-self", token=token)["data"]


def test_task_gets_a_token_for_its_own_identity_in_a_file_and_the_environment(agent, vault):
    alloc = start(agent, job("login", task(script=NOTE_TOKENS, extra=block("vault"))))
    token, variable = data(agent, alloc, "tokens").split()
    assert variable == f"env={token}"
    seen = lookup(vault, token)
    assert seen["meta"] == {"role": "app", "namespace": "default", "job": "login", "task": "main"}
    assert seen["policies"] == ["app", "default"]
    assert token not in agent.request("GET", f"/v1/client/fs/cat/{alloc}", path="main/secrets/vault_token").text


def test_role_is_used_and_env_false_keeps_the_token_out_of_the_environment(agent, vault):
    alloc = start(agent, job("role", task(script=NOTE_TOKENS, extra=block("vault", role="issuer", env=False))))
    token, variable = data(agent, alloc, "tokens").split()
    assert variable == "env="
    assert lookup(vault, token)["policies"] == ["default", "issuer"]


def test_token_is_renewed_past_its_period(agent, vault):
    alloc = start(agent, job("renewed", task(script=NOTE_TOKENS, extra=block("vault", role="brief"))))
    token, _ = data(agent, alloc, "tokens").split()
    time.sleep(lookup(vault, token)["creation_ttl"] + 3)
    assert lookup(vault, token)["ttl"] > 0
    assert (data(agent, alloc, "tokens").split()[0], state(agent, alloc)["Restarts"]) == (token, 0)


def test_task_does_not_start_when_vault_refuses_the_login(agent):
    alloc = start(agent, job("refused", FAIL_AT_ONCE, task(extra=block("vault", role="no-such-role"))), "failed")
    assert events(agent, alloc, "Started") == []
    assert any("no-such-role" in event["DisplayMessage"] for event in state(agent, alloc)["Events"])


def test_template_reads_a_kv_secret(agent, vault):
    vault.put("/v1/secret/data/db", {"data": {"password": "hunter2"}})
    secret = template('PASSWORD={{ with secret "secret/data/db" }}{{ .Data.data.password }}{{ end }}', "secrets/env", env=True)
    alloc = start(agent, job("kv", task(script=f"echo $PASSWORD > $NOMAD_ALLOC_DIR/data/seen; {IDLE}", extra=f"vault {{}}\n{secret}")))
    assert data(agent, alloc, "seen") == "hunter2"


def test_vault_block_of_a_group_reaches_its_tasks_with_defaults(agent):
    agent.run(job("defaults", block("vault"), task(), extra='datacenters = ["nowhere"]'))
    group = agent.get("/v1/job/defaults")["TaskGroups"][0]
    stored = group["Tasks"][0]["Vault"]
    assert (stored["ChangeMode"], stored["Env"], stored["DisableFile"], stored["Cluster"]) == ("restart", True, False, "default")
    assert "${attr.vault.version}" in [constraint["LTarget"] for constraint in group["Constraints"]]


def test_unknown_vault_change_mode_is_refused(agent):
    assert "sometimes" in refusal(agent, job("invalid", task(extra=block("vault", change_mode="sometimes"))))


def test_change_mode_fires_for_a_dynamic_secret_reissued_after_an_agent_restart(agent, vault):
    vault.put("/v1/sys/mounts/pki", {"type": "pki"})
    vault.put("/v1/pki/root/generate/internal", {"common_name": "root.test", "key_type": "ec", "ttl": "24h"})
    vault.put("/v1/pki/roles/web", {"allow_any_name": True, "key_type": "ec", "ttl": "1h"})
    vault.put("/v1/secret/data/fixed", {"data": {"value": "same"}})
    script = f"cat local/out >> $NOMAD_ALLOC_DIR/data/$NOMAD_TASK_NAME; {IDLE}"
    serial = template('{{ with secret "pki/issue/web" "common_name=web.test" }}{{ .Data.serial_number }}{{ end }}\n')
    fixed = template('{{ with secret "secret/data/fixed" }}{{ .Data.data.value }}{{ end }}\n')
    alloc = start(agent, job("reissued", block("restart", delay="1s"),
                             task("dynamic", script, f"{block('vault', role='issuer')}\n{serial}"),
                             task("static", script, f"{block('vault')}\n{fixed}")))
    first = data(agent, alloc, "dynamic")
    assert data(agent, alloc, "static") == "same"
    agent.restart()
    wait_equal(lambda: len(data(agent, alloc, "dynamic").split()), 2, "the task to restart", 60)
    assert data(agent, alloc, "dynamic").split() == [first, read(agent, alloc, "dynamic/local/out").strip()] != [first] * 2
    wait_for(lambda: state(agent, alloc, "dynamic")["Restarts"] == 1, "the restart count")
    assert (data(agent, alloc, "static"), state(agent, alloc, "static")["Restarts"]) == ("same", 0)
