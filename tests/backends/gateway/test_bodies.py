"""The limits on what the gateway parses, at their edges."""

import asyncio

import pytest
from h11 import _readers

from roost.backends.gateway.http.messages import DEEPEST_PARSED_BODY, LARGEST_PARSED_BODY, Reply
from roost.backends.gateway.http.server import serve
from tests.fuzz.gateway import Client, framed


async def read_body(request):
    await request.json_object()
    return Reply(204)


def status_of(data):
    client = Client(data, read_body)
    asyncio.run(serve(client, client.ask))
    return int(client.received.split()[1]) if client.received else None


@pytest.mark.parametrize(
    ("depth", "status"), [(DEEPEST_PARSED_BODY, 204), (DEEPEST_PARSED_BODY + 1, 400), (10**6, 400)]
)
def test_nesting_is_limited(depth, status):
    assert (
        status_of(framed(b'POST /\n{"a": %b}' % (b"[" * (depth - 1) + b"]" * (depth - 1))))
        == status
    )


def test_a_body_that_is_said_to_be_too_large_is_not_waited_for():
    head = b"POST / HTTP/1.1\r\nHost: d\r\nContent-Length: %d\r\n\r\n" % (LARGEST_PARSED_BODY + 1)
    assert status_of(head) == 413


@pytest.mark.parametrize(("extra", "status"), [(0, 204), (1, 413)])
def test_a_body_of_no_stated_length_is_limited(extra, status):
    body = b"{}".ljust(LARGEST_PARSED_BODY + extra)
    head = b"POST / HTTP/1.1\r\nHost: d\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert status_of(head + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)) == status


CHUNKED = b"POST / HTTP/1.1\r\nHost: d\r\nTransfer-Encoding: chunked\r\n"
BLANKS = b" " * 250_000


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        pytest.param(b"A:%b\0\r\n\r\n" % BLANKS, 400, id="header"),
        pytest.param(b"\r\n2;%b\n\r\n" % BLANKS, None, id="chunk"),
        pytest.param(b"A:%bb\r\n\r\n2;a=b \r\n{}\r\n0\r\n\r\n" % BLANKS, 204, id="valid"),
    ],
)
def test_a_long_run_of_blanks_is_read_without_backtracking(rest, status):
    # h11's own patterns take minutes over the first two.
    assert b"*+" in _readers.header_field_re.pattern
    assert b"*+" in _readers.chunk_header_re.pattern
    assert status_of(CHUNKED + rest) == status
