"""Streams through the gateway, over its unix socket and over mutual TLS."""

import fcntl
import http.client
import os
import pty
import select
import socket
import ssl
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from tests.clients.docker.servers import make_certificates
from tests.labs import wait_for
from tests.labs.docker import IMAGE, Spawned
from tests.labs.gateway import IDLE, LabGateway


@pytest.fixture(scope="module")
def gateway(engines_lab):
    """With the container `box` running. Its TCP side is at `port`, for holders of `keys`."""
    keys = make_certificates(engines_lab.folder / "keys")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gateway = LabGateway(
        engines_lab,
        f"--listen=tcp://127.0.0.1:{port}",
        f"--tlscacert={keys}/ca.pem",
        f"--tlscert={keys}/server.pem",
        f"--tlskey={keys}/server.key",
    )
    gateway.keys, gateway.port = keys, port
    gateway.docker("run", "-d", "--name=box", "-e", "constraint:node==e2", IMAGE, *IDLE)
    yield gateway
    assert "Traceback" not in gateway.process.output()
    assert "event=error" not in gateway.process.output()


@pytest.fixture(params=["unix", "tls"])
def environ(request, gateway):
    over_tls = {
        "DOCKER_HOST": f"tcp://127.0.0.1:{gateway.port}",
        "DOCKER_TLS_VERIFY": "1",
        "DOCKER_CERT_PATH": str(gateway.keys),
    }
    return gateway.environ() | (over_tls if request.param == "tls" else {})


def test_output_goes_on_after_the_input_has_ended(gateway, environ):
    data = os.urandom(3 << 20)
    command = ["docker", "exec", "-i", "box", "sh", "-c", "cat > /in; cat /in"]
    assert gateway.run(*command, input=data, text=False, env=environ).stdout == data


def test_output_is_whole_when_the_command_ends_before_its_input(gateway, environ):
    script = "yes | docker exec -i box head -c 2000000 /dev/zero | wc -c"
    assert gateway.run("sh", "-c", script, env=environ).stdout.strip() == "2000000"


def test_exec_has_a_terminal_that_follows_the_window(environ):
    ours, theirs = pty.openpty()
    seen = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def has_size(size):
        os.write(ours, b"stty size\n")
        while select.select([ours], [], [], 0.05)[0]:
            seen.extend(os.read(ours, 4096))
        return size in seen

    resize(31, 97)
    command = ["setsid", "--ctty", "docker", "exec", "-it", "box", "sh"]
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environ)
    try:
        wait_for(lambda: has_size(b"31 97"), "the first size")
        resize(40, 120)
        wait_for(lambda: has_size(b"40 120"), "the new size")
        os.write(ours, b"exit 9\n")
        assert shell.wait(30) == 9
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_a_file_is_copied_in_and_out_unchanged(gateway, environ, tmp_path):
    (tmp_path / "in").write_bytes(os.urandom(5 << 20))
    gateway.docker("cp", tmp_path / "in", "box:/copied", env=environ)
    gateway.docker("cp", "box:/copied", tmp_path / "out", env=environ)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


def test_an_upload_that_is_refused_at_once_gets_the_refusal(gateway):
    status, answer = gateway.request(
        "PUT", "/containers/box/archive?path=/no/where", "x" * (4 << 20)
    )
    assert status == 404
    assert "box" in answer["message"]


def test_a_start_may_have_an_empty_object_for_a_body(gateway):
    assert gateway.request("POST", "/v1.41/containers/box/start", {}) == (304, None)


def test_an_exec_made_elsewhere_is_found(gateway):
    body = {"Cmd": ["true"]}
    made = gateway.lab.api("/containers/box/exec", node="e2", method="POST", body=body)["Id"]
    assert gateway.request("GET", f"/exec/{made}/json")[1]["ID"] == made
    assert gateway.request("GET", "/exec/abc/json") == (
        404,
        {"message": "No such exec instance: abc"},
    )


def sockets_of(process):
    found = set()
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            found.add(os.readlink(descriptor))
        except FileNotFoundError:
            continue
    return {each for each in found if each.startswith("socket:")}


@pytest.mark.parametrize(
    ("call", "upstreams"),
    [
        ("GET /containers/box/logs?follow=1&stdout=1", 1),
        ("GET /containers/box/stats", 1),
        ("POST /containers/box/wait", 1),
        ("GET /events", 3),
    ],
)
def test_the_head_comes_at_once_and_a_client_that_leaves_frees_the_engine(gateway, call, upstreams):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(20)
        client.connect(str(gateway.socket_path))
        client.sendall(f"{call} HTTP/1.1\r\nHost: docker\r\n\r\n".encode())
        assert client.recv(4096).startswith(b"HTTP/1.1 200")
        held = sockets_of(gateway.process)
    wait_for(lambda: len(held - sockets_of(gateway.process)) > upstreams, "both ends to be closed")


def test_logs_arrive_while_they_are_followed(gateway, tmp_path):
    follower = Spawned(["docker", "logs", "-f", "box"], tmp_path / "log", env=gateway.environ())
    try:
        gateway.docker("exec", "box", "sh", "-c", "echo news > /proc/1/fd/1")
        wait_for(lambda: "news" in follower.output(), "the line")
    finally:
        follower.end()


def ping_over_tls(gateway, keys):
    # Python 3.13's default context refuses an authority with no key usage. Docker takes one.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(gateway.keys / "ca.pem")
    if keys:
        context.load_cert_chain(keys / "cert.pem", keys / "key.pem")
    return ping(http.client.HTTPSConnection("127.0.0.1", gateway.port, timeout=20, context=context))


def ping(connection):
    try:
        connection.request("GET", "/_ping")
        return connection.getresponse().read()
    finally:
        connection.close()


def test_tcp_needs_a_certificate_from_the_authority(gateway, tmp_path):
    assert ping_over_tls(gateway, gateway.keys) == b"OK"
    for keys in (None, make_certificates(tmp_path / "others")):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            ping_over_tls(gateway, keys)
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        ping(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=20))
