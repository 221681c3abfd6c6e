"""Renders the same templates on the real Nomad and on AGENT, from one Consul and one Vault, and compares the bytes.

The cases are in alloc-runner/tests/templates, where the crate's tests read them too, and in template_sources.txt beside this file.
DROVER_UPDATE=1 writes Nomad's results below them. JOBS names a folder of job files, whose templates are compared as well.
"""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import Agent, Consul, Vault, wait_for
from node_support import Web, block
from shapes import Nomad
from template_support import FAILS, WAITS, Renderer, Template, read_cases, write_cases

HERE = Path(__file__).parent
LISTS = [*sorted((HERE / "../../alloc-runner/tests/templates").glob("*.txt")), HERE / "template_sources.txt"]
ENV = {"WORD": "sesame", "EMPTY": ""}
pytestmark = [pytest.mark.root, pytest.mark.timeout(1500)]


class World:
    """The two agents, and what their templates read."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        def own(service):
            return stack.enter_context(contextlib.closing(service))

        self.consul, self.vault = own(Consul(node_name="home")), own(Vault())
        self.vault.put("/v1/sys/policies/acl/all", {"policy": block('path "*"', capabilities=["create", "read", "update", "list"])})
        self.agents = []
        for kind, path in [(Nomad, "jwt-nomad"), (Agent, "jwt-other")]:
            identity = block("default_identity", aud=["vault.io"], ttl="1h")
            vault = block("vault", identity, enabled=True, address=self.vault.address, jwt_auth_backend_path=path)
            agent = own(kind(consul_address=self.consul.address, extra_hcl=vault, client_hcl="gc_max_allocs = 5000"))
            self.vault.put(f"/v1/sys/auth/{path}", {"type": "jwt"})
            self.vault.put(f"/v1/auth/{path}/config", {"jwks_url": f"{agent.address}/.well-known/jwks.json", "default_role": "all",
                                                       "jwt_supported_algs": ["RS256", "EdDSA"]})
            self.vault.put(f"/v1/auth/{path}/role/all", {"role_type": "jwt", "bound_audiences": ["vault.io"], "token_period": "1h",
                                                         "user_claim": "nomad_job_id", "token_policies": ["all"]})
            self.agents.append(agent)

    def key(self, path: str, value: str, **params) -> None:
        subprocess.run(["consul", "kv", "put", f"-http-addr={self.consul.address}", *(f"-{k}={v}" for k, v in params.items()),
                        path, "-"], input=value.encode(), check=True, capture_output=True)

    def service(self, name: str, node: int, status: str = "passing", **fields) -> None:
        service = {"ID": f"{name}-{node}", "Service": name, "Port": 8000 + node} | fields
        check = {"CheckID": f"up-{service['ID']}", "Name": "up", "Status": status, "ServiceID": service["ID"], "Notes": "a note",
                 "Output": "fine", "Type": "http", "Definition": {"HTTP": "http://web.test/", "Interval": "10s"}}
        self.consul.put("/v1/catalog/register", {
            "Node": f"n{node}", "Address": f"10.0.0.{node}", "NodeMeta": {"rack": f"r{node}"},
            "TaggedAddresses": {"wan": f"198.51.100.{node}"}, "Service": service, "Checks": [check]})

    def variable(self, path: str, items: dict[str, str]) -> None:
        for agent in self.agents:
            agent.put(f"/v1/var/{path}", {"Items": items})

    def native_services(self, job: str, first_port: int, services: list[tuple[str, list[str]]]) -> None:
        """In one allocation, so that their ids are in the same order on both."""
        ports = [{"Label": f"p{at:03}", "Value": first_port + at} for at in range(len(services))]
        blocks = [{"Name": name, "Tags": tags, "Provider": "nomad", "PortLabel": port["Label"]}
                  for (name, tags), port in zip(services, ports, strict=True)]
        task = {"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["3600"]}}
        group = {"Name": "g", "Networks": [{"ReservedPorts": ports}], "Services": blocks, "Tasks": [task]}
        for agent in self.agents:
            agent.put("/v1/jobs", {"Job": {"ID": job, "TaskGroups": [group]}})
            agent.wait_allocs(job)
            wait_for(lambda agent=agent: agent.get(f"/v1/service/{services[-1][0]}"), "the services")

    def authority(self, mount: str, role: str) -> None:
        if f"{mount}/" not in self.vault.get("/v1/sys/mounts"):
            self.vault.put(f"/v1/sys/mounts/{mount}", {"type": "pki", "config": {"max_lease_ttl": "9000h"}})
            self.vault.put(f"/v1/{mount}/root/generate/internal", {"common_name": "root.test", "key_type": "ec", "ttl": "9000h"})
        self.vault.put(f"/v1/{mount}/roles/{role}", {"allow_any_name": True, "enforce_hostnames": False, "key_type": "ec", "ttl": "9h"})


def seed(world: World) -> None:
    consul, vault = world.consul, world.vault
    for path, value in {"app/name": "shop", "app/empty": "", "app/db/host": "db.test", "app/db/port": "5432", "app/db/": "",
                        "app/web/tls/on": "true", "apple": "pie", "json": '{"n": 1000000, "l": [1, "a"]}', "a b/é": "odd"}.items():
        world.key(path, value, flags=len(path))
    world.service("web", 3, Tags=["v2", "blue"], Meta={"ring": "2", "zone": "a b"}, Weights={"Passing": 5, "Warning": 2})
    world.service("web", 1, Tags=["v1", "blue", "a.b"], Meta={"ring": "10"}, Address="10.1.0.1",
                  TaggedAddresses={"wan": {"Address": "198.51.100.9", "Port": 80}})
    world.service("web", 2, Port=8001)
    world.service("web", 4, "warning", Tags=["v1"])
    world.service("web", 5, "critical")
    world.service("db", 1, Tags=["z", "a"])
    world.service("db-proxy", 1, Kind="connect-proxy", Proxy={"DestinationServiceName": "db"})
    for node, distance in [("n1", 0.03), ("n2", 0.01), ("n3", 0.0), ("n4", 0.05), ("n5", 0.07)]:
        consul.put("/v1/coordinate/update", {"Node": node, "Coord": {"Vec": [distance] + [0] * 7, "Error": 1, "Height": 1e-5}})
    wait_for(lambda: sum(one["Node"] != "home" for one in consul.get("/v1/coordinate/nodes")) == 5, "the coordinates")
    vault.put("/v1/sys/mounts/old", {"type": "kv", "options": {"version": "1"}})
    vault.put("/v1/old/app", {"password": "p<w>", "n": 1000000, "f": 1.5, "on": True, "list": [1, "a"], "none": None})
    vault.put("/v1/old/written", {"k": "v"})
    for name, data in [("app", {"password": "first"}), ("app", {"password": "second", "n": 12345678}), ("dir/a", {"k": "v"}),
                       ("written", {"k": "v"})]:
        vault.put(f"/v1/secret/data/{name}", {"data": data})
    vault.put("/v1/sys/auth/approle", {"type": "approle"})
    vault.put("/v1/auth/approle/role/app", {"secret_id_ttl": "2h"})
    vault.put("/v1/sys/mounts/transit", {"type": "transit"})
    vault.put("/v1/transit/keys/k", {})
    world.authority("pki", "web")
    world.variable("app/config", {"user": "ann", "a-b": "<c>", "n": "7", "blank": "", "lines": "a\nb"})
    world.variable("app/other", {"k": "v"})
    world.native_services("shop", 7100, [("shop", ["v2", "blue"]), ("shop", ["v1"]), ("shop", []), ("till", ["z", "a"])])


@pytest.fixture(scope="module")
def world():
    # For `sockaddr`: a private and a public network on interfaces that lead nowhere, in this run's own namespace.
    assert [link["ifname"] for link in json.loads(subprocess.check_output(["ip", "-j", "link", "show", "up"]))] == ["lo"], "use ./run"
    subprocess.run(["ip", "-batch", "-"], check=True, text=True, input="""\
link add one address 02:00:00:00:00:01 type veth peer name two address 02:00:00:00:00:02
link set one addrgenmode none
link set two addrgenmode none
link set one up
link set two up
address add 10.9.8.7/16 dev one
address add fd00::7/64 dev one nodad
address add fe80::7/64 dev one nodad
address add 192.168.7.7/24 dev two
address add 11.0.0.7/28 dev two
route add default dev two metric 9 via 192.168.7.7
""")
    with contextlib.ExitStack() as stack:
        made = World(stack)
        seed(made)
        yield made


def report(template: Template, nomad: str, product: str, renderers: list[Renderer]) -> str:
    causes = [renderer.causes.get(template, "")[:300] for renderer in renderers]
    return f"{template.text[:1500]}\n    Nomad:  {nomad[:3000]} {causes[0]}\n    Drover: {product[:3000]} {causes[1]}"


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.stem)
def test_listed_templates_give_the_same_bytes(world, path):
    lines = read_cases(path)
    cases = [case for case in lines if case.line and not case.line.startswith("#")]
    renderers = [Renderer(agent, ENV) for agent in world.agents]

    def results(renderer, expected):
        alone = [case.template for case in cases if expected(case) in (FAILS, WAITS) or "define" in case.line]
        return renderer.render([case.template for case in cases if case.template not in alone], alone)

    nomad = results(renderers[0], lambda case: case.nomad)
    if os.environ.get("DROVER_UPDATE"):
        for case in cases:
            case.nomad = nomad[case.template]
            print(case.line, "\n   ", renderers[0].causes[case.template][:300]) if case.template in renderers[0].causes else None
        write_cases(path, lines)
        return
    product = results(renderers[1], lambda case: case.drover or case.nomad)
    wrong = [report(case.template, nomad[case.template], product[case.template], renderers) for case in cases
             if product[case.template] != (case.drover or nomad[case.template])]
    print(f"{path.stem}: {len(cases)} templates, {len(wrong)} differ")
    assert not wrong, "\n".join(wrong)


# What Consul answers on the routes that 1.8.7, the version that can be installed, lacks.
NEWER_ROUTES = {
    "/v1/peerings": [
        {"ID": "2", "Name": "west", "State": "PENDING", "Meta": {"a": "b"}},
        {"ID": "1", "Name": "east", "State": "ACTIVE", "PeerID": "p", "PeerServerName": "s", "PeerServerAddresses": ["10.0.0.1:8503"],
         "StreamStatus": {"ImportedServices": ["db"], "LastHeartbeat": "2021-03-04T05:06:07Z"}, "Remote": {"Datacenter": "dc2"}}],
    "/v1/partitions": [{"Name": "two"}, {"Name": "one", "Description": "first"}],
    "/v1/exported-services": [{"Service": "web", "Consumers": {"Peers": ["east"]}}, {"Service": "db", "Consumers": {"Partitions": ["two"]}}],
    "/v1/imported-services": [{"Service": "web", "Namespace": "n", "SourcePartition": "two", "SourcePeer": "east"}],
}


def test_a_nodes_settings_and_newer_routes_of_consul_give_the_same_bytes(own, tmp_path):
    asked = []

    def answer(_method, target, _headers, _body):
        asked.append(target)
        found = NEWER_ROUTES.get(target.partition("?")[0])
        headers = {"X-Consul-Index": "1", "X-Consul-LastContact": "0", "X-Consul-KnownLeader": "true"}
        return (200, headers, json.dumps(found).encode()) if found else (404, {}, b"")

    (tmp_path / "outside").write_text("from the node")
    rendered = [Template(text) for text in [
        "{{ range peerings }}{{ toJSON . }} {{ .StreamStatus.LastHeartbeat }} {{ .Remote }};{{ end }}",
        "{{ range partitions }}{{ . }}{{ end }} {{ partitions | toJSON }}",
        '{{ exportedServices "one" }} {{ exportedServices "one" | toJSON }}',
        '{{ importedServices "one" }} {{ importedServices "one" | toJSON }}',
        f'{{{{ file "{tmp_path}/outside" }}}}',
        '{{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }}{{ executeTemplate "t" }}',
        '[{{ "a" | writeToFile (print (env "NOMAD_TASK_DIR") "/side") "" "" "0644" }}]']]
    denied = [Template('{{ toLower "A" }}'), Template("{{ sprig_list }}")]
    settings = block("template", function_denylist=["toLower", "sprig_*"], disable_file_sandbox=True)
    consul, results, renderers = own(Web(answer)), [], []
    for kind in (Nomad, Agent):
        asked.clear()
        renderer = Renderer(own(kind(consul_address=consul.address, client_hcl=settings)), {})
        results.append(renderer.render([], rendered + denied))
        renderers.append(renderer)
        assert all("stale" in target for target in asked if target.startswith("/v1/peerings"))
    assert [template for template, result in results[0].items() if result in (FAILS, WAITS)] == denied, renderers[0].causes
    for template, wanted in results[0].items():
        assert results[1][template] == wanted, report(template, wanted, results[1][template], renderers)


def templates_of(folder: Path, nomad: Agent) -> list[Template]:
    found = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".nomad", ".hcl", ".job") and path.is_file() and b"template" in path.read_bytes():
            flags = [f"-var-file={path.name}.vars"] if Path(f"{path}.vars").exists() else []
            done = subprocess.run(["nomad", "job", "run", "-output", *flags, path.name], cwd=path.parent, capture_output=True,
                                  env=os.environ | {"NOMAD_ADDR": nomad.address})
            groups = json.loads(done.stdout)["Job"]["TaskGroups"] if done.returncode == 0 else []
            for one in (one for group in groups or [] for task in group["Tasks"] or [] for one in task["Templates"] or []):
                if one["EmbeddedTmpl"]:
                    found[Template(one["EmbeddedTmpl"], one["LeftDelim"] or "{{", one["RightDelim"] or "}}", bool(one["ErrMissingKey"]))] = 1
    return list(found)


class Supplier:
    """Makes the keys, variables, secrets and services that the templates of real jobs read."""

    def __init__(self, world: World, templates: list[Template]) -> None:
        self.world, self.made = world, set()
        self.text = "\n".join(template.text for template in templates)
        self.templates = templates

    def items(self, path: str) -> dict[str, str]:
        """Each name that a template which mentions `path` may look for."""
        text = "\n".join(one.text for one in self.templates if path in one.text) or self.text
        names = re.findall(r'(?:[\s({]|\.Data|\.data|\$\w+)\.(\w+)(?=[\s|)}]|\.Value)', text) + re.findall(r'index \S+ "([^"]+)"', text)
        value = "YQ==" if "base64Decode" in text else None
        return {name: value or f"the-{name}" for name in [*names[:200], "item"] if name not in ("data", "Data")}

    def make(self, kind: str, path: str) -> bool:
        path, vault = path.strip("/").partition("?")[0], self.world.vault
        if not path or "%" in path or (kind, path) in self.made:
            return False
        self.made.add((kind, path))
        mount, _, rest = path.partition("/")
        if kind == "key":
            self.world.key(path, '{"a": "b"}' if re.search(rf'{re.escape(path)}"[^}}]*parse(JSON|YAML)', self.text) else "17")
        elif kind == "variable" and re.fullmatch(r"(nomad/jobs|(?!nomad/)[\w~-]+)(/[\w~-]+)*", path):
            self.world.variable(path, self.items(path))
        elif kind == "secret" and "/issue/" in path:
            self.world.authority(*path.split("/issue/"))
        elif kind == "secret":
            if f"{mount}/" not in vault.get("/v1/sys/mounts"):
                version = "2" if f"{mount}/data/" in self.text else "1"
                vault.request("PUT", f"/v1/sys/mounts/{mount}", {"type": "kv", "options": {"version": version}})
            if (vault.get("/v1/sys/mounts").get(f"{mount}/", {}).get("options") or {}).get("version") == "2":
                wait_for(lambda: vault.put(f"/v1/{mount}/data/{rest.removeprefix('data/')}", {"data": self.items(path)}), path)
            else:
                vault.request("PUT", f"/v1/{path}", self.items(path) | {"data": self.items(path)})
        return True

    def make_named(self) -> None:
        def named(functions):
            return sorted(set(re.findall(rf'\b(?:{functions}) +(?:\d+ +\S+ +)?"([^"\n]+)"', self.text)))

        for functions, kind in [("key", "key"), ("nomadVar", "variable"), ("secret|pkiCert", "secret")]:
            for path in named(functions):
                self.make(kind, path)
        for path in named("ls|tree|safeLs|safeTree"):
            self.make("key", f"{path.strip('/')}/a"), self.make("key", f"{path.strip('/')}/b/c")
        services = {}
        for functions in ("service|connect", "nomadService"):
            pairs = [re.split(r"[|@~]", one)[0].rpartition(".") for one in named(functions)]
            services[functions] = [(name, [tag or "x", "a"]) for tag, _, name in pairs if re.fullmatch(r"[a-z0-9-]+", name)]
        for at, (name, tags) in enumerate(services["service|connect"]):
            for node in (2, 1):
                self.world.service(name, node, ID=f"{name}-{at}", Tags=tags, Meta={"ring": "1"})
        self.world.native_services("wanted", 7200, services["nomadService"] * 2)

    def make_missing(self, said: str) -> bool:
        kinds = {"kv.block": "key", "vault.read": "secret", "nomad.var.block": "variable"}
        return any([self.make(kinds[kind], path) for kind, path in re.findall(r"([a-z.]+)\(([^)@]*)", said) if kind in kinds])  # noqa: C419

    def env(self) -> dict[str, str]:
        names = set(re.findall(r'\benv +"(\w+)"', self.text))
        own = re.compile(r"NOMAD_(ALLOC_|TASK_|SECRETS_|JOB_|GROUP_|DC|REGION|NAMESPACE|SHORT_)|PATH|VAULT_TOKEN")
        return {name: "4321" if re.search("port|count|limit", name, re.IGNORECASE) else f"the-{name}" for name in names if not own.match(name)}


def test_templates_of_real_jobs_give_the_same_bytes(real_jobs, world):
    templates = templates_of(real_jobs, world.agents[0])
    supplier = Supplier(world, templates)
    supplier.make_named()
    renderers = [Renderer(world.agents[0], supplier.env(), supplier.make_missing), Renderer(world.agents[1], supplier.env())]
    nomad = renderers[0].render(templates, [])
    alone = [template for template in templates if nomad[template] in (FAILS, WAITS)]
    product = renderers[1].render([template for template in templates if template not in alone], alone)

    def plain(result):
        """Without what is new each time, but with its frame."""
        result = re.sub(r"(-----BEGIN [A-Z ]+-----)[\w+/=\\ ]+?(\\n *-----END)", r"\1…\2", result)
        return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z|\b[12]\d{9}\b|hvs\.[\w-]+", "…", result)

    wrong = [report(one, nomad[one], product[one], renderers) for one in templates if plain(nomad[one]) != plain(product[one])]
    for template in alone:
        print(nomad[template], renderers[0].causes[template][:200])
    print(f"{len(templates)} templates, of which Nomad renders {len(templates) - len(alone)}; {len(wrong)} differ")
    assert not wrong, "\n".join(wrong)
