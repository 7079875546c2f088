"""Each way of logging in, against a real API server."""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from urllib.parse import urlsplit

import pytest

from roost.clients.blocking import run_with_kube
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError, find_access, kubeconfig as kubeconfigs
from tests.clients.kube.relay import answer, serving, tunnel_to
from tests.labs.programs import run

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
V1 = "client.authentication.k8s.io/v1"
PLUGIN = """\
import json, os, sys
with open(os.environ["RUNS"], "a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
answers = json.loads(sys.argv[1])
status = answers[min(len(open(os.environ["RUNS"]).readlines()), len(answers)) - 1]
version = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["apiVersion"]
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""


async def review(client: KubeClient) -> dict:
    return json.loads(await client.send("POST", REVIEWS, {}))["status"]["userInfo"]


def who(access, at_once: int = 1) -> str:
    async def ask(client):
        return await asyncio.gather(*(review(client) for _ in range(at_once)))

    (name,) = {each["username"] for each in run_with_kube(access, ask)}
    return name


def encoded(path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


@pytest.fixture
def login(kube_lab, tmp_path):
    def find(user, cluster=None, environ=None):
        path = kube_lab.write_kubeconfig(tmp_path / "config", user, cluster)
        return find_access(str(path), None, environ or {})

    return find


@pytest.fixture
def identity(kube_lab, tmp_path):
    """Alice's certificate and key."""
    key, request, certificate = (tmp_path / f"alice.{end}" for end in ("key", "csr", "crt"))
    new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key)
    run("openssl", "req", *new_key, "-subj", "/CN=alice", "-out", request)
    signer = ("-CA", kube_lab.folder / "clients.crt", "-CAkey", kube_lab.folder / "clients.key")
    run("openssl", "x509", "-req", "-in", request, *signer, "-set_serial", "1", "-out", certificate)
    return certificate, key


@pytest.fixture
def plugin(tmp_path):
    """A user whose plugin gives these answers in turn, and notes each run in `runs`."""

    def user(*answers, **fields):
        command = {"command": sys.executable, "args": ["-Sc", PLUGIN, json.dumps(answers)]}
        environ = [{"name": "RUNS", "value": str(tmp_path / "runs")}]
        return {"exec": {"apiVersion": V1, **command, "env": environ, **fields}}

    return user


def runs(folder) -> list[dict]:
    return [json.loads(line) for line in (folder / "runs").read_text().splitlines()]


def test_a_client_certificate_in_files(login, identity):
    assert who(login({"client-certificate": "alice.crt", "client-key": "alice.key"})) == "alice"


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_inline_keys_leave_no_file(
    login, identity, kube_lab, tmp_path, monkeypatch, has_memory_files
):
    (scratch := tmp_path / "scratch").mkdir()
    os.utime(scratch, (0, 0))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not has_memory_files:
        monkeypatch.delattr("os.memfd_create", raising=False)
    user = {
        "client-certificate-data": encoded(identity[0]),
        "client-key-data": encoded(identity[1]),
    }
    trust = {"certificate-authority": "", "certificate-authority-data": encoded(kube_lab.authority)}

    assert who(login(user, trust)) == "alice"
    assert not list(scratch.iterdir())
    # A file that came and went has changed the folder's time.
    assert (scratch.stat().st_mtime == 0) == has_memory_files


def test_a_key_of_another_certificate_is_told(login, identity, kube_lab):
    user = {"client-certificate": "alice.crt", "client-key": str(kube_lab.folder / "clients.key")}
    with pytest.raises(Unreachable, match=r"alice\.crt .* belongs to another"):
        who(login(user))


def test_many_connections_share_one_tls_context(login, kube_lab, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(
        ssl.SSLContext, "load_verify_locations", lambda *a, **k: loads.append(load(*a, **k))
    )
    assert who(login({"token": kube_lab.token}), at_once=20) == "admin"
    assert len(loads) == 1


def test_a_rotated_token_is_read_again_for_every_request_under_way(login, kube_lab, tmp_path):
    (tmp_path / "token").write_text("expired")
    access = login({"tokenFile": "token"})
    with pytest.raises(KubeError) as refusal:
        who(access)
    assert refusal.value.status == 401

    (tmp_path / "token").write_text(kube_lab.token)
    assert who(access, at_once=20) == "admin"


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
def test_a_plugin_runs_once_for_many_requests(login, plugin, kube_lab, tmp_path, version):
    user = plugin({"token": kube_lab.token}, apiVersion=version, provideClusterInfo=True)
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}]

    assert who(login(user, {"extensions": extensions}), at_once=20) == "admin"
    (request,) = runs(tmp_path)
    assert request["apiVersion"] == version
    assert request["spec"]["cluster"] == {
        "server": kube_lab.url,
        "certificate-authority-data": encoded(kube_lab.authority),
        "config": {"audience": "lab"},
    }


def test_a_plugin_runs_again_when_its_token_is_refused(login, plugin, kube_lab, tmp_path):
    assert who(login(plugin({"token": "revoked"}, {"token": kube_lab.token})), 20) == "admin"
    assert [each["spec"] for each in runs(tmp_path)] == [{"interactive": False}] * 2


def test_a_plugin_runs_again_when_its_token_has_expired(login, plugin):
    old = {"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"}
    new = {"token": "new", "expirationTimestamp": "2999-01-01T00:00:00Z"}
    access = login(plugin(old, new, {"token": "needless"}))
    tokens = [asyncio.run(access.headers())[0][1] for _ in range(3)]
    assert tokens == ["Bearer old", "Bearer new", "Bearer new"]


def test_a_plugin_may_give_a_certificate(login, plugin, identity):
    certificate, key = (path.read_text() for path in identity)
    issued = {"clientCertificateData": certificate, "clientKeyData": key}
    assert who(login(plugin({"token": "revoked"}, issued)), at_once=5) == "alice"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"command": "./absent", "installHint": "Ask Bob for it"}, "Ask Bob for it"),
        ({"args": ["-Sc", "print('hunter2')"]}, "did not print an ExecCredential"),
        ({"args": ["-Sc", "print('hunter2'); raise SystemExit(4)"]}, "exit code 4"),
        (
            {
                "args": ["-Sc", "import os; raise SystemExit('bad ' + os.environ['API_KEY'])"],
                "env": [{"name": "API_KEY", "value": "hunter2"}],
            },
            "bad ${API_KEY}",
        ),
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({}, "not one line"),
    ],
)
def test_a_failing_plugin_is_told_without_its_output(roost, login, plugin, fields, words):
    login(plugin({"token": "hunter2\nmore"}, **fields))
    result = roost("snapshot --kubeconfig config")
    assert result.exit_code == 3
    assert words in result.stderr
    assert "hunter2" not in result.output


def test_impersonation(login, kube_lab):
    other = {
        "as": "Zoë",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x.io/y": ["z"]},
    }
    assert run_with_kube(login({"token": kube_lab.token, **other}), review) == {
        "username": "Zoë",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"x.io/y": ["z"]},
    }


def test_the_server_is_checked_unless_told_not_to_be(login, kube_lab):
    user = {"token": kube_lab.token}
    stranger = {"certificate-authority": str(kube_lab.folder / "clients.crt")}
    for cluster in stranger, {"certificate-authority": ""}, {"tls-server-name": "other.test"}:
        with pytest.raises(Unreachable, match="not trusted"):
            who(login(user, cluster))
    unchecked = {"certificate-authority": "", "insecure-skip-tls-verify": True}
    assert who(login(user, unchecked)) == "admin"


def test_through_a_proxy(login, kube_lab):
    heads = []

    def proxy(head, peer):
        heads.append(head)
        if base64.b64encode(b"me:hunter@2").decode() in head:
            tunnel_to(urlsplit(kube_lab.url).port, peer)
        else:
            answer(peer, 407)

    user = {"token": kube_lab.token}
    far = {"server": "https://api.invalid:6443", "tls-server-name": "kubernetes.default"}
    with serving(proxy) as address:
        assert who(login(user, {"proxy-url": f"http://me:hunter%402@{address}"})) == "admin"
        assert who(login(user, far, {"HTTPS_PROXY": f"me:hunter%402@{address}"})) == "admin"
        assert heads[-1].startswith("CONNECT api.invalid:6443 ")
        with pytest.raises(Unreachable, match=f"the proxy {address}: it refused with status 407"):
            who(login(user, {"proxy-url": f"http://me:wrong@{address}"}))


def test_in_a_pod(kube_lab, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfigs, "ACCOUNT_FOLDER", str(tmp_path))
    (tmp_path / "token").write_text(kube_lab.token)
    (tmp_path / "namespace").write_text("roost")
    (tmp_path / "ca.crt").write_bytes(kube_lab.authority.read_bytes())
    url = urlsplit(kube_lab.url)
    environ = {"KUBERNETES_SERVICE_HOST": url.hostname, "KUBERNETES_SERVICE_PORT": str(url.port)}

    access = find_access(None, None, environ)
    assert (who(access), access.namespace) == ("admin", "roost")
