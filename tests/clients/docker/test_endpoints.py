import subprocess
import sys

import pytest
from click.testing import CliRunner

from roost.cli.main import main
from roost.clients.docker import BadEndpoint, Endpoint, find_endpoint
from roost.clients.docker.endpoint import Address
from roost.clients.docker.transport import ssh_arguments


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("unix:///a b/d.sock", Address("unix", path="/a b/d.sock")),
        ("pi:2376", Address("tcp", "pi", 2376)),
        ("tcp://[::1]/prefix/", Address("tcp", "::1", 2375, path="/prefix")),
        ("ssh://me@Pi:22/run/d.sock", Address("ssh", "Pi", 22, "me", "/run/d.sock")),
        ("ssh://me@[::1]:22", Address("ssh", "::1", 22, "me")),
    ],
)
def test_addresses(url, address):
    assert Endpoint(url).address == address


@pytest.mark.parametrize(
    "url",
    [
        "ssh://-oProxyCommand=x",
        "ssh://-l@pi",
        "ssh://a%20b@pi",
        "ssh://pi;id",
        "ssh://",
        "ssh://me:SECRET@pi",
        "ssh://me:SECRET/x@pi",
        "tcp://me:12/SECRET@pi",
        "tcp://SECRET@pi",
        "https://pi?token=SECRET",
        "tcp://pi:99999",
        "tcp://pi\n:1",
        "http://pi",
        "npipe:////./pipe/docker_engine",
        "/run/docker.sock",
    ],
)
def test_unusable_addresses(url):
    with pytest.raises(BadEndpoint) as refused:
        Endpoint(url)
    assert "SECRET" not in str(refused.value)


def test_a_remote_path_stays_one_word():
    remote = "docker '--host=unix:///a;b $c' system dial-stdio"
    assert ssh_arguments(Endpoint("ssh://pi/a;b%20$c").address)[-3:] == ["--", "pi", remote]


def test_a_damaged_configuration_is_not_taken_for_none(tmp_path):
    (tmp_path / "config.json").write_text('{"currentContext": "prod"')
    with pytest.raises(BadEndpoint, match=r"config\.json: This is not as Docker writes it"):
        find_endpoint(None, None, {"DOCKER_CONFIG": str(tmp_path)})


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("snapshot", 3, "absent.sock: No such file or directory"),
        ("plan", 3, "No such file or directory. To plan without a live cluster"),
        ("snapshot --docker-context prod", 2, "no Docker context `prod`"),
        ("snapshot -H unix://none --docker-context prod", 2, "not both"),
        ("plan -H unix://none --cluster c.yml", 2, "not both"),
        ("explain -H ftp://pi", 2, "ssh://USER@HOST"),
    ],
)
def test_messages_and_exit_codes(line, code, words):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (code, "")
    assert words in result.stderr


def test_the_client_loads_no_numpy():
    program = "import sys, roost.clients.docker.swarm_lists; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"
