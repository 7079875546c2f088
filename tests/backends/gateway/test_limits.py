"""What the gateway refuses. These need no engine, so its only one is absent."""

import asyncio
import json
import socket
import stat
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from roost.backends.gateway.http import listeners, messages
from roost.backends.gateway.http.messages import LARGEST_PARSED_BODY, Reply
from roost.backends.gateway.http.server import LARGEST_HEAD, serve
from roost.clients.http.streams import SocketStream
from tests.labs import wait_for
from tests.labs.docker import ROOST, Spawned, request_at


def command(folder, listen):
    engine = f"--engine=absent=unix://{folder}/absent.sock"
    return [*ROOST, "gateway", "--listen", listen, engine, f"--ledger={folder}/ledger.db"]


@pytest.fixture(scope="module")
def gateway():
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "gateway.sock"
        process = Spawned(command(name, f"unix://{path}"), Path(name) / "log", umask=0)
        try:
            wait_for(lambda: "event=ready" in process.output() or process.poll(), "the gateway")
            assert process.poll() is None, process.output()
            yield path
            assert "Traceback" not in process.output()
        finally:
            process.end()


def status_of(path, data):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(20)
        client.connect(str(path))
        with suppress(ConnectionError):  # It may be refused before the end.
            client.sendall(data)
        return int(client.recv(4096).split()[1])


def test_the_socket_is_its_owners_alone(gateway):
    assert stat.S_IMODE(gateway.stat().st_mode) == 0o600


def test_it_will_not_listen_on_tcp_without_tls(tmp_path):
    done = subprocess.run(
        command(tmp_path, "tcp://127.0.0.1:1"), capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 2
    assert "--tlscacert" in done.stderr


@pytest.mark.parametrize(
    ("size", "status"), [(LARGEST_HEAD - 100, 200), (LARGEST_HEAD + 1, 431), (1 << 20, 431)]
)
def test_the_head_is_limited(gateway, size, status):
    head = b"GET /_ping HTTP/1.1\r\nHost: d\r\nX: %b\r\n\r\n" % (b"x" * size)
    assert status_of(gateway, head) == status


@pytest.mark.parametrize(
    "data",
    [
        b"hello\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nHost: d\r\n\r\n",
        b"GET /a/../info HTTP/1.1\r\nHost: d\r\n\r\n",
    ],
)
def test_nonsense_is_refused(gateway, data):
    assert status_of(gateway, data) == 400


@pytest.mark.parametrize(("labels", "status"), [(10_000, 503), (10_001, 400)])
def test_the_entries_of_a_create_are_limited(gateway, labels, status):
    """Within the limit, it gets as far as finding that no engine is up."""
    body = json.dumps({"Image": "x", "Labels": dict.fromkeys(map(str, range(labels)), "")})
    head = f"POST /containers/create HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    assert status_of(gateway, (head + body).encode()) == status


def test_a_parsed_body_is_limited(gateway):
    body = {"Image": "x" * LARGEST_PARSED_BODY}
    assert request_at(gateway, "POST", "/containers/create", body)[0] == 413


@pytest.mark.parametrize(
    ("call", "status", "text"),
    [
        ("GET /containers/x/checkpoints", 501, "doesn't offer GET /containers/x/checkpoints"),
        ("POST /v1.40/plugins/pull", 501, "doesn't offer POST /plugins/pull"),
        (
            "GET /v1.999/info",
            400,
            "client version 1.999 is too new. Maximum supported API version is",
        ),
        ("GET /containers/json?filters=[", 400, "invalid filter"),
        ("GET /containers/json?limit=few", 400, "not a number"),
        ("GET /events?until=nan", 400, "not a Unix time"),
        ("GET /version", 503, "no engine"),
    ],
)
def test_a_refusal_says_why(gateway, call, status, text):
    got, body = request_at(gateway, *call.split())
    assert got == status
    assert text in json.loads(body)["message"]


async def read_body(request):
    await request.json_object()
    return Reply(204)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"GET /_ping HTTP/1.1\r\nHo", b""),
        (b"POST / HTTP/1.1\r\nHost: d\r\nContent-Length: 2\r\n\r\n{}", b"HTTP/1.1 204"),
        (b"POST / HTTP/1.1\r\nHost: d\r\nContent-Length: 2\r\n\r\n{", b"HTTP/1.1 408"),
    ],
)
def test_a_silent_client_is_dropped(monkeypatch, sent, answer):
    monkeypatch.setattr(messages, "SECONDS_FOR_A_PARSED_BODY", 0.05)
    monkeypatch.setattr("roost.backends.gateway.http.server.SECONDS_TO_DRAIN", 0.05)

    async def attend(near):
        stream = SocketStream(*await asyncio.open_unix_connection(sock=near))
        client.sendall(sent)
        await asyncio.wait_for(serve(stream, read_body, idle_seconds=0.05), 20)

    near, client = socket.socketpair()
    with client, client.makefile("rb") as answers:
        asyncio.run(attend(near))
        assert answers.read()[:12] == answer


def test_connections_are_limited(monkeypatch):
    monkeypatch.setattr(listeners, "MOST_CONNECTIONS", 2)

    async def connect_thrice(path):
        answers, clients = [], []
        async with listeners.Listener(f"unix://{path}", None).serving(read_body):
            for is_welcome in (True, True, False):
                clients.append(client := SocketStream(*await asyncio.open_unix_connection(path)))
                if is_welcome:
                    await client.write(b"POST / HTTP/1.1\r\nHost: d\r\nContent-Length: 2\r\n\r\n{}")
                answers.append((await asyncio.wait_for(client.read(), 20))[:12])
        for client in clients:
            client.close()
        return answers

    with tempfile.TemporaryDirectory() as folder:
        assert asyncio.run(connect_thrice(f"{folder}/s")) == [b"HTTP/1.1 204"] * 2 + [b""]
