"""Secrets in what other programs say."""

import msgspec
import pytest

from roost.formats.credentials import masked
from roost.formats.docker_json.schema import TaskStatus


@pytest.mark.parametrize(
    "said",
    [
        'OCI runtime create failed: invalid environment variable "DB=a hunter2\\x00": unknown',
        "invalid environment variable: =hunter2",
        "can't set DB_URL=hunter2 here",
        "error mounting //nas/x: data: username=me,password=hunter2,vers=3",
        'the helper said {"Secret": "a hunter2"}',
        "dial postgres://me:hunter2@db/x failed",
        "sent Authorization: Bearer hunter2hunter2",
        "refused eyJhbGciOiJub25lIn0.hunter2.x",
        "bad -----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_what_looks_like_a_secret_is_masked(said):
    assert "hunter2" not in masked(said)
    assert "***" in masked(said)
    status = msgspec.json.decode(msgspec.json.encode({"Err": said}), type=TaskStatus)
    assert status.err == masked(said)


@pytest.mark.parametrize(
    "said",
    [
        "no suitable node (scheduling constraints not satisfied on 3 nodes)",
        "me@a: Permission denied (publickey,password).",
        "secret not found: db_password",
        "key 'node.labels.ZONE==a' is invalid",
        "no basic auth credentials",
        "can't reach ssh://me@a:22",
    ],
)
def test_the_cause_stays_readable(said):
    assert masked(said) == said


def test_a_variables_value_gives_way_to_its_name():
    variables = [("A", "open"), ("PASSWORD", 'open "sesame"'), ("N", "3"), ("DEBUG", "true")]
    said = 'invalid port "open \\"sesame\\"" on 3 nodes, true'
    assert masked(said, variables) == 'invalid port "${PASSWORD}" on 3 nodes, true'
