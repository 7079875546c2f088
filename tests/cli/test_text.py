"""Names stay text and secrets stay out, in all that each command writes."""

import json
import os
import re
import shlex
import socket
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from roost.cli.main import main
from tests.clients.docker.servers import make_certificates
from tests.clients.kube.relay import answer, serving
from tests.labs import wait_for
from tests.labs.docker import IMAGE
from tests.labs.gateway import IDLE, LabGateway

NODES = ("pi",)
SECRET = "hunter2"
# An escape code, its one-character form, a right-to-left override and a delete.
CONTROLS = "\x1b[2J\x9b2J\u202e\x7f"
MARKUP = r"<img/src=x>[a](b)\[c\](d)'--%s"
ODD = f"odd{CONTROLS}{MARKUP}"
PAGES = ("table", "json", "html")
REPORTS = [
    *(f"{command} -o {form}" for command in ("plan", "explain", "rebalance") for form in PAGES),
    *(f"check --survive node -o {form}" for form in (*PAGES, "sarif")),
]


def assert_harmless(text):
    assert SECRET not in text
    assert [each for each in set(text) if not each.isprintable() and each != "\n"] == []


def write(name, document):
    Path(name).write_text(yaml.safe_dump(document))
    return shlex.quote(name)


@pytest.fixture
def run(roost):
    """As `roost`, but it judges what is written, and click strips no escape code from it."""

    def run(line, codes=(0, 1)):
        result = CliRunner().invoke(main, shlex.split(line), color=True, catch_exceptions=False)
        result.text = (result.stdout_bytes + result.stderr_bytes).decode()
        assert result.exit_code in codes, result.text
        assert_harmless(result.text)
        return result

    return run


def compose_file():
    web = {
        "image": "${TOKEN}/web",
        "command": ["--password", "${TOKEN}"],
        "environment": {"A": "${TOKEN}", "B": "${FROM_SHELL}", "C": SECRET},
        "env_file": ".env",
        "labels": {"login": "${TOKEN}", ODD: ODD},
        "volumes": ["share:/data"],
        "deploy": {"replicas": 3, "placement": {"max_replicas_per_node": 1}},
        "x-roost": [{"colocate": {"labels": {"team": ODD}}, "weight": 1}],
    }
    share = {"driver_opts": {"type": "cifs", "o": "password=${TOKEN}", "device": "//nas/share"}}
    Path(".env").write_text(f"TOKEN={SECRET}\n")
    return write(f"{CONTROLS}.yml", {"services": {ODD: web}, "volumes": {"share": share}})


def manifest():
    container = {"name": "c", "args": [SECRET], "env": [{"name": "A", "value": SECRET}]}
    spec = {"priorityClassName": ODD, "nodeSelector": {"disk": "ssd"}, "containers": [container]}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(spec)}
    metadata = {"name": ODD, "labels": {"api-token": SECRET}, "annotations": applied}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("dialect", ["compose", "kubernetes"])
def test_reports(run, monkeypatch, dialect, report):
    monkeypatch.setenv("FROM_SHELL", SECRET)
    file = compose_file() if dialect == "compose" else write(f"{CONTROLS}.yml", manifest())
    node = {"name": ODD, "labels": {"disk": f"not {ODD}", "join-token": SECRET}}
    result = run(f"{report} -f {file} --cluster {write('cluster.yml', {'nodes': [node]})}")
    assert "odd" in result.stdout
    if report.endswith("json"):
        assert json.dumps(ODD)[1:-1] in json.dumps(json.loads(result.stdout))
    if report.endswith("html"):
        assert "<img" not in result.stdout
        assert r"2J\\u202e" in result.stdout
    if report.endswith("sarif"):
        for finding in json.loads(result.stdout)["runs"][0]["results"]:
            assert_harmless(finding["message"]["text"])
            assert "[" not in re.sub(r"\\.", "", finding["message"]["text"])


@pytest.mark.parametrize("form", ["yaml", "json"])
@pytest.mark.parametrize("target", ["compose", "labels", "kubernetes"])
@pytest.mark.parametrize("odd", [ODD, "a\u202eb"])
def test_a_conversion_keeps_text_and_expands_no_secret(run, target, form, odd):
    Path(".env").write_text(f"TOKEN={SECRET}\n")
    web = {"image": odd, "environment": {"A": "${TOKEN}"}, "env_file": ".env"}
    result = run(f"convert --to {target} -o {form} -f {write('c.yml', {'services': {'web': web}})}")
    assert json.dumps(odd) in json.dumps(list(yaml.safe_load_all(result.stdout)))


@pytest.mark.parametrize(
    ("dotenv", "service"),
    [
        (f"A B={SECRET}", "{}"),
        (f"A='{SECRET}", "{}"),
        (f"A=${{{SECRET}!}}", "{}"),
        (f"A={SECRET}", "{deploy: {replicas: $A}}"),
        (f"A={SECRET}", "{deploy: {resources: {reservations: {memory: $A}}}}"),
        (f"A={SECRET}", "{environment: $A}"),
        ("", f'{{environment: {{A: "{SECRET}\\q"}}}}'),
        ("", f"{{environment: {{A: {SECRET}, A: {SECRET}}}}}"),
    ],
)
def test_a_fault_beside_a_secret(run, dotenv, service):
    Path(".env").write_text(dotenv)
    Path("c.yml").write_text(f"services:\n  web: {service}")
    result = run("plan -f c.yml --cluster examples/pi-and-jetson/cluster.yml", [2])
    assert re.match(r"\S*(\.env|c\.yml):\d+: ", result.stderr)


@pytest.mark.parametrize("password", [SECRET, f"a/{SECRET}", f"a={SECRET}", f"a@{SECRET}"])
@pytest.mark.parametrize(
    "line",
    [
        "status -H {}",
        "gateway --listen {} --engine a=unix://absent --ledger ledger.db",
        "gateway --listen unix://g.sock --engine a={} --ledger ledger.db",
        "gateway --listen unix://g.sock --cluster cluster.yml --ledger ledger.db",
    ],
)
def test_a_password_in_an_engines_address(run, line, password):
    url = f"tcp://me:{password}@127.0.0.1:1"
    write("cluster.yml", {"nodes": [{"name": "a", "url": url}]})
    run(line.format(url), [2])


@pytest.mark.parametrize(
    "ledger",
    [
        f"postgresql://me:{SECRET}@/db?host={{}}",
        f"postgresql://me:{SECRET}/a@/db?host={{}}",
        f"postgresql://me:%{SECRET}@/db?host={{}}",
        f"postgresql:///db?host={{}}&password={SECRET}",
        f"'host={{}} password={SECRET}'",
    ],
)
def test_a_password_in_the_ledgers_address(run, tmp_path, ledger):
    flags = f"--listen unix://g.sock --engine a=unix://absent --ledger {ledger.format(tmp_path)}"
    assert "ledger" in run(f"gateway {flags}", [2, 3]).stderr


def kubeconfig(cluster, user):
    context = {"name": "a", "context": {"cluster": "a", "user": "a"}}
    named = {
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": user}],
    }
    return write("kubeconfig", {"current-context": "a", "contexts": [context], **named})


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
def test_a_servers_refusal(run, kind):
    def refuse(_, peer):
        headers = 'Api-Version: 1.41\r\nWarning: 299 - "odd\x9b\u202e"\r\n'
        answer(peer, 403, json.dumps({"message": ODD}), headers)

    with serving(refuse) as address:
        flags = f"--kubeconfig {kubeconfig({'server': f'http://{address}'}, {})}"
        result = run(f"snapshot {f'-H {address}' if kind == 'docker' else flags}", [3])
    assert MARKUP in result.stderr


def test_a_proxy_that_quotes_the_request(run, tmp_path):
    certificates = make_certificates(tmp_path / "tls")
    with serving(lambda head, peer: answer(peer, 400, head), certificates) as address:
        cluster = {"server": f"https://{address}", "certificate-authority": "tls/ca.pem"}
        result = run(f"snapshot --kubeconfig {kubeconfig(cluster, {'token': SECRET})}", [3])
    assert "Bearer ..." in result.stderr


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("is_in_file", [False, True])
def test_a_password_in_a_proxys_address(run, monkeypatch, scheme, is_in_file):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with serving(lambda head, peer: answer(peer, 407, head)) as address:
        proxy = f"{scheme}://me:{SECRET}@{address}"
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        cluster = {"server": "https://api.invalid", "proxy-url": proxy * is_in_file}
        result = run(f"snapshot --kubeconfig {kubeconfig(cluster, {'token': SECRET})}", [2, 3])
    assert "proxy" in result.stderr


@pytest.mark.parametrize(
    "status",
    [{"token": [SECRET]}, {"token": f"{SECRET}\n{SECRET}"}, {"expirationTimestamp": SECRET}],
)
def test_a_plugins_output(run, monkeypatch, status):
    monkeypatch.setenv("ROOST_DEBUG", "1")
    version = "client.authentication.k8s.io/v1"
    program = f"print({json.dumps({'apiVersion': version, 'status': status})!r})"
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", program]}
    with serving(lambda *_: None) as address:
        file = kubeconfig({"server": f"https://{address}"}, {"exec": plugin})
        assert sys.executable in run(f"snapshot --kubeconfig {file}", [3]).stderr


def test_a_snapshot_of_kubernetes(run):
    def serve(head, peer):
        items = [manifest()] * head.startswith("GET /api/v1/pods?")
        items += [{"metadata": {"name": "n"}}] * head.startswith("GET /api/v1/nodes?")
        answer(peer, 200, json.dumps({"metadata": {}, "items": items}))

    with serving(serve) as address:
        result = run(f"snapshot --kubeconfig {kubeconfig({'server': f'http://{address}'}, {})}")
    assert json.dumps(ODD) in json.dumps(json.loads(result.stdout))


def metrics_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def metrics_at(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as response:
        return response.read().decode()


def test_a_live_swarm(run, swarm, monkeypatch):
    for name, value in swarm.environ().items() - os.environ.items():
        monkeypatch.setenv(name, value)
    swarm.docker("node", "update", f"--label-add=disk={ODD}", f"--label-add=token={SECRET}", "pi")
    rules = json.dumps([{"colocate": {"labels": {"team": ODD}}, "weight": 1}])
    labels = {"roost.rules": rules, "login": "${TOKEN}"}
    web = {"image": IMAGE, "command": [word.replace("$", "$$") for word in IDLE]}
    web |= {"environment": {"A": "${TOKEN}"}, "deploy": {"labels": labels}}
    monkeypatch.setenv("TOKEN", SECRET)
    run(f"deploy --resolve-image never -c {write('c.yml', {'services': {'web': web}})} shop")
    swarm.docker("service", "update", "-d", f"--label-add=roost.rules=[{ODD}", "shop_web")
    controller = swarm.spawn_roost("controller", "--metrics", address := metrics_address())
    wait_for(lambda: "shop" in controller.output(), "the controller's warning")
    assert_harmless(metrics_at(address))
    run("status")
    swarm.docker("service", "update", "-d", f"--label-add=roost.rules={rules}", "shop_web")
    for line in ("status", "status -o json", "snapshot"):
        assert "odd" in run(line).stdout
    for line in (*REPORTS, "pause shop_web", "resume shop_web", "unpin"):
        run(line)
    controller.terminate()
    controller.wait()
    assert_harmless(controller.output())
    run("uninstall --yes")


def test_a_gateway(run, swarm):
    node = {"name": ODD, "url": swarm.url(), "labels": {"disk": ODD, "token": SECRET}}
    write("cluster.yml", {"nodes": [node]})
    flags = ["--cluster", Path("cluster.yml").resolve()]
    gateway = LabGateway(swarm, "--metrics", address := metrics_address(), engines=flags)
    fields = {"Env": [f"A={SECRET}"], "Labels": {"password": SECRET, ODD: ODD}}
    assert gateway.create("web", **fields)[0] == 201
    assert gateway.create("web", **fields)[0] == 409
    assert gateway.create("db", Env=[f"={SECRET}"], Image=ODD)[0] >= 400
    assert gateway.create("db", Env=[f"A={SECRET}", f"constraint:disk=={ODD}x"])[0] >= 400
    for line in ("snapshot", *REPORTS):
        run(f"{line} -H {gateway.url}")
    assert "odd" in gateway.process.output()
    assert_harmless(gateway.process.output())
    assert_harmless(metrics_at(address))
    ledger = gateway.ledger.parent.glob(f"{gateway.ledger.name}*")
    assert f"A={SECRET}".encode() not in b"".join(file.read_bytes() for file in ledger)
