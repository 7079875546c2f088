"""Finding a cluster, and refusing what can't be used. Nothing here connects."""

import asyncio
import os
from pathlib import Path

import pytest

from roost.clients.http.errors import BadEndpoint
from roost.clients.kube import NoCluster, find_access
from roost.clients.kube.proxies import proxy_from
from roost.model import InputError

CONFIG = """\
current-context: {name}
contexts:
- name: {name}
  context: {{cluster: {name}, user: me, namespace: {name}-space}}
clusters:
- name: {name}
  cluster:
    server: {server}
    {cluster}
users:
- name: me
  user:
    {user}
"""


def config(path: Path, name="one", server="https://127.0.0.1:1", cluster="", user="") -> str:
    path.parent.mkdir(exist_ok=True)
    path.write_text(CONFIG.format(name=name, server=server, cluster=cluster, user=user))
    return str(path)


def headers(access) -> dict[str, str]:
    return dict(asyncio.run(access.headers()))


def test_the_first_file_to_give_a_name_wins_and_paths_start_from_their_own_file(tmp_path):
    first = config(tmp_path / "a" / "config", user="tokenFile: token")
    second = config(tmp_path / "b" / "config", "two", "https://127.0.0.1:2/k8s", user="token: b")
    (tmp_path / "a" / "token").write_text("first\n")
    environ = {"KUBECONFIG": os.pathsep.join(["", str(tmp_path / "absent"), first, second])}

    assert find_access(None, None, environ).namespace == "one-space"
    other = find_access(None, "two", environ)
    assert other.server == "https://127.0.0.1:2/k8s"
    assert headers(other) == {"Authorization": "Bearer first"}
    assert find_access(second, None, environ).name == "two"
    with pytest.raises(BadEndpoint, match="Did you mean `two`"):
        find_access(None, "twoo", environ)


def test_the_home_folder_counts_only_without_the_variable(tmp_path):
    config(tmp_path / ".kube" / "config")
    assert find_access(None, None, {"HOME": str(tmp_path)}).name == "one"
    with pytest.raises(NoCluster):
        find_access(None, None, {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")})


def test_no_token_is_sent_in_the_clear(tmp_path):
    path = config(tmp_path / "c", server="http://127.0.0.1:1", user="{token: hunter2, as: eve}")
    assert headers(find_access(path, None, {})) == {"Impersonate-User": "eve"}


@pytest.mark.parametrize(
    ("fields", "line", "words"),
    [
        ({"user": "auth-provider: {config: {id-token: hunter2}}"}, 13, "`auth-provider`"),
        ({"user": "{username: me, password: hunter2}"}, 13, "`username`"),
        ({"user": 'token: "hunter2\\nmore"'}, 13, "one line"),
        ({"user": "token: [hunter2]"}, 13, "must be text"),
        ({"user": "token: *hunter2"}, 13, "not valid YAML"),
        ({"user": "client-key-data: hunter2!"}, 13, "not base64"),
        ({"user": "client-key: hunter2"}, 13, "missing"),
        ({"user": "client-certificate-data: AAAA"}, 13, "no `client-key`"),
        ({"user": "exec: {apiVersion: client.authentication.k8s.io/v1alpha1}"}, 13, "v1beta1"),
        ({"server": "https://me:hunter2@127.0.0.1:1"}, 8, "`server` must be"),
        ({"server": "https://127.0.0.1:99999"}, 8, "`server` must be"),
        ({"cluster": "proxy-url: socks5://me:hunter2@127.0.0.1:1"}, 9, "SOCKS"),
        ({"cluster": "insecure-skip-tls-verify: maybe"}, 9, "true or false"),
    ],
)
def test_a_fault_has_its_line_and_no_secret(roost, tmp_path, fields, line, words):
    config(tmp_path / "config", **fields)
    result = roost("plan --kubeconfig config")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"config:{line}: ")
    assert words in result.stderr
    assert "hunter2" not in result.output


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        find_access(str(tmp_path / "absent"), None, {})


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        ("api.corp.test", "", True),
        ("api.corp.test", "other.test, corp.test", False),
        ("api.corp.test", ".corp.test", False),
        ("corp.test", ".corp.test", True),
        ("notcorp.test", "corp.test", True),
        ("corp.test", "corp.test:6443", False),
        ("corp.test", "corp.test:443", True),
        ("corp.test", "*", False),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.8", True),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("127.0.0.1", "", False),
        ("[::1]", "", False),
    ],
)
def test_no_proxy(host, no_proxy, is_proxied):
    environ = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    expected = "http://proxy.test:3128" if is_proxied else ""
    assert proxy_from(environ, f"https://{host}:6443") == expected
