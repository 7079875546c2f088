"""What no real engine can be made to do: old versions, broken answers, a wrong clock."""

import asyncio
import time
from email.utils import formatdate

import pytest

from roost.clients.docker import DockerClient, DockerError, Endpoint, Unreachable
from roost.clients.http import caller

HANG_UP, SILENCE = b"", None


def answer(body=b"{}", version="1.41", status=200, extra=""):
    head = f"HTTP/1.1 {status} X\r\nApi-Version: {version}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{extra}\r\n".encode() + body


@pytest.fixture
def converse(tmp_path):
    """Runs `work` against a server that gives these answers in turn. Returns what it was asked."""

    def run(answers, work, timeout=30):
        asked, script = [], iter(answers)

        async def attend(reader, writer):
            while line := await reader.readline():
                await reader.readuntil(b"\r\n\r\n")
                asked.append(line.decode().removesuffix(" HTTP/1.1\r\n"))
                if (reply := next(script)) is not SILENCE:
                    writer.write(reply)
                    if not reply.endswith(b"}"):
                        break
            writer.close()

        async def main():
            async with (
                await asyncio.start_unix_server(attend, tmp_path / "s"),
                DockerClient(Endpoint(f"unix://{tmp_path}/s"), timeout) as client,
            ):
                await work(client)

        asyncio.run(main())
        return asked

    return run


def test_a_read_is_repeated_but_a_write_never_is(converse):
    async def work(client):
        assert await client.get("/a") == {}
        with pytest.raises(Unreachable, match=r"POST /v1\.41/b may or may not have been made"):
            await client.post("/b")

    asked = converse([answer(), HANG_UP, answer(), HANG_UP], work)
    assert asked == ["GET /_ping", "GET /v1.41/a", "GET /v1.41/a", "POST /v1.41/b"]


def test_an_upgraded_engine_is_read_again_in_its_own_version(converse):
    answers = [answer(version="1.40"), answer(version="1.100"), answer(version="1.100")]
    asked = converse(answers, lambda client: client.get("/a"))
    assert asked == ["GET /_ping", "GET /v1.40/a", "GET /v1.100/a"]


def test_an_engine_that_has_dropped_the_version_is_next_asked_in_its_own(converse):
    """The write is not repeated: its spec was read in the old version, and may lack fields."""
    too_old = answer(b'{"message": "client version 1.41 is too old"}', "1.52", 400)

    async def work(client):
        with pytest.raises(DockerError, match="too old"):
            await client.post("/a")
        await client.post("/b")

    asked = converse([answer(), too_old, answer(version="1.52")], work)
    assert asked == ["GET /_ping", "POST /v1.41/a", "POST /v1.52/b"]


def test_events_may_span_reads_but_have_a_limit(converse, monkeypatch):
    monkeypatch.setattr(caller, "LONGEST_LINE", 300_000)
    long = "x" * 200_000
    events = []

    async def work(client):
        async for event in client.events():
            events.append(event)

    with pytest.raises(Unreachable, match="has no end"):
        converse([answer(), answer(f'1\n\r\n"{long}"\n2\n{long}{long}}}'.encode())], work)
    assert events == [1, long, 2]


def test_names_stay_text(converse):
    params = {"filters": {"name": ["a&b"]}, "all": True, "unset": None}
    asked = converse([answer()] * 2, lambda client: client.get("/a b?#\r\n", params))
    query = "filters=%7B%22name%22%3A%5B%22a%26b%22%5D%7D&all=true"
    assert asked[1] == f"GET /v1.41/a%20b%3F%23%0D%0A?{query}"


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([answer(version="1.39")], "needs 1.40"),
        ([answer(version="1.9")], "needs 1.40"),
        ([answer(version="none")], "is not Docker"),
        ([b"SSH-2.0-OpenSSH\r\n\r\n"], "not HTTP"),
        pytest.param([answer(extra=f"a:{' ' * 60_000}\0\r\n")], "not HTTP", id="blanks"),
        ([answer()[:-1]], "cut short"),
        ([answer(), answer(b"<html>}")], "not JSON"),
    ],
)
def test_an_unusable_answer(converse, answers, words):
    with pytest.raises(Unreachable, match=words):
        converse(answers, lambda client: client.get("/a"))


def test_silence_times_out(converse):
    with pytest.raises(Unreachable, match="did not answer in time"):
        converse([SILENCE], lambda client: client.get("/a"), timeout=0.05)


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (answer(b"403 Forbidden\nby rule", status=403), r"^403 Forbidden by rule$"),
        (answer(b"not a swarm manager", status=503, extra="Roost-Gateway: 1\r\n"), "is a gateway"),
        (answer(b"", status=502), "answered with HTTP status 502"),
        (answer(b"Client sent an HTTP request to an HTTPS server.", "", 400), "DOCKER_TLS_VERIFY"),
        (
            answer(b"<html>", status=302, extra="Location: https://sso/in?ticket=SECRET\r\n"),
            r"redirects to https://sso/in\?\.\.\., and",
        ),
    ],
)
def test_a_refusal_is_one_line_that_helps(converse, refusal, words):
    with pytest.raises(DockerError, match=words):
        converse([answer(), refusal], lambda client: client.get("/a"))


@pytest.mark.parametrize("skew", [-86400, 3600])
def test_the_clock_is_the_servers(converse, skew):
    second = int(time.time()) + skew

    async def work(client):
        started = time.monotonic()
        await client.get("/a")
        assert second <= client.now() <= second + 1 + time.monotonic() - started

    converse([answer(extra=f"Date: {formatdate(second, usegmt=True)}\r\n")] * 2, work)
