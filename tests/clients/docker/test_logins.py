"""The login for a registry is found where `docker login` keeps it."""

import base64
import json
import os

import pytest

from roost.clients.docker.logins import find_login, registry_of


@pytest.mark.parametrize(
    ("image", "registry"),
    [
        ("nginx:1.27", "docker.io"),
        ("team/app@sha256:00", "docker.io"),
        ("localhost/app", "localhost"),
        ("registry.example:5000/team/app:1", "registry.example:5000"),
    ],
)
def test_the_registry_of_an_image(image, registry):
    assert registry_of(image) == registry


def test_a_login_comes_from_the_file_or_from_its_helper(tmp_path):
    helper = tmp_path / "docker-credential-lab"
    helper.write_text(
        '#!/bin/sh\necho "{\\"Username\\": \\"<token>\\", \\"Secret\\": \\"$(cat)\\"}"'
    )
    helper.chmod(0o755)
    config = {
        "auths": {"one.example": {"auth": base64.b64encode(b"me:pass:word").decode()}},
        "credHelpers": {"two.example": "lab", "three.example": "absent"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    environ = {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert find_login("one.example", environ) == {
        "username": "me",
        "password": "pass:word",
        "serveraddress": "one.example",
    }
    assert find_login("two.example", environ)["identitytoken"] == "two.example"
    assert find_login("three.example", environ) is None
    assert find_login("four.example", environ) is None
