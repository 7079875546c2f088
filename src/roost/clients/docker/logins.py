"""The user's login for an image's registry, from where `docker login` keeps it."""

import base64
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from roost.clients.http.errors import UNREADABLE

HUB = "docker.io"
_HUB_KEY = "https://index.docker.io/v1/"
_SECONDS_FOR_A_HELPER = 60


class _Entry(Struct):
    auth: str = ""
    identitytoken: str = ""


class _Config(Struct, rename="camel"):
    auths: dict[str, _Entry] = {}
    creds_store: str = ""
    cred_helpers: dict[str, str] = {}


def registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return first if is_host and first != f"index.{HUB}" else HUB


def as_header(login: Mapping[str, str]) -> tuple[str, str]:
    return "X-Registry-Auth", base64.urlsafe_b64encode(msgspec.json.encode(login)).decode()


def find_login(registry: str, environ: Mapping[str, str]) -> dict[str, str] | None:
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    file = Path(environ.get("DOCKER_CONFIG") or home / ".docker") / "config.json"
    key = _HUB_KEY if registry == HUB else registry
    # Whatever went wrong may quote a password, so it counts as no login.
    with suppress(OSError, ValueError, LookupError, subprocess.SubprocessError, *UNREADABLE):
        config = msgspec.json.decode(file.read_bytes(), type=_Config)
        if helper := config.cred_helpers.get(key, config.creds_store):
            said = subprocess.run(
                [f"docker-credential-{helper}", "get"],
                input=key.encode(),
                env=environ,
                capture_output=True,
                check=True,
                timeout=_SECONDS_FOR_A_HELPER,
            )
            kept = msgspec.json.decode(said.stdout, type=dict[str, str])
            user, secret = kept["Username"], kept["Secret"]
        else:
            entry = config.auths.get(key) or config.auths[f"https://{key}"]
            user, _, secret = base64.b64decode(entry.auth).decode().partition(":")
            if entry.identitytoken:
                user, secret = "<token>", entry.identitytoken
        if user == "<token>":
            return {"identitytoken": secret, "serveraddress": key}
        return {"username": user, "password": secret, "serveraddress": key}
    return None
