"""Which engines there are: from flags, or from a cluster file that may change."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from roost.docker import (
    BadEndpoint,
    DockerClient,
    DockerError,
    Endpoint,
    Unreachable,
    find_endpoint,
)
from roost.formats.docker_json.engines import Declaration, read_declarations
from roost.gateway.fleet import PATIENCE, Fleet
from roost.model import InputError
from roost.runtime import log

Members: TypeAlias = list[tuple[Declaration, Endpoint]]

_LOOK_EVERY = 0.5
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)=(.+)", re.ASCII)


async def from_flags(flags: Sequence[str], environ: Mapping[str, str]) -> Members:
    """Each is `NAME=URL`, or a URL, whose engine then goes by its host's name."""

    async def declared(flag: str) -> tuple[Declaration, Endpoint]:
        named = _NAMED.fullmatch(flag)
        endpoint = find_endpoint(named[2] if named else flag, None, environ)
        name = named[1] if named else await _own_name(endpoint)
        return Declaration(name=name, url=endpoint.url), endpoint

    return _distinct(list(await asyncio.gather(*map(declared, flags))))


def from_file(path: str, environ: Mapping[str, str]) -> Members:
    members = []
    for declaration in read_declarations(path):
        try:
            members.append((declaration, find_endpoint(declaration.url, None, environ)))
        except BadEndpoint as error:
            raise InputError(declaration.origin, str(error)) from None
    return _distinct(members)


async def follow_file(path: str, environ: Mapping[str, str], fleet: Fleet) -> None:
    """A file that can't be read changes nothing."""
    applied = seen = None
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        before, seen = seen, _stamp(path)
        if seen != before or seen == applied:  # It may be half written.
            continue
        try:
            fleet.declare(from_file(path, environ))
            if applied is not None:
                log("reload", file=path, engines=len(fleet.engines))
        except InputError as error:
            log("error", why=f"{error} The engines stay as they were.")
        applied = seen


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


async def _own_name(endpoint: Endpoint) -> str:
    try:
        async with DockerClient(endpoint, PATIENCE) as client:
            return str((await client.get("/info"))["Name"])
    except (DockerError, Unreachable) as error:
        name = endpoint.address.host or endpoint.url
        log("warning", why=f"{error}. It goes by {name} until a restart; NAME=URL avoids that")
        return name


def _distinct(members: Members) -> Members:
    """An engine under two names would take two containers that must be apart."""
    seen: set[str] = set()
    for declaration, endpoint in members:
        for word in {declaration.name, endpoint.url}:
            if word in seen:
                problem = f"Two engines have `{word}`; each needs a name and a URL of its own."
                raise InputError(declaration.origin, problem)
            seen.add(word)
    return members
