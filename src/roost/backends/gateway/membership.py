"""Which engines there are: from flags, or from a cluster file that may change."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

from roost.backends.gateway.ledger import LedgerTrouble
from roost.clients.docker import BadEndpoint, Endpoint, find_endpoint
from roost.formats.docker_json.engines import Declaration, read_declarations
from roost.model import InputError
from roost.runtime import log

Members: TypeAlias = list[tuple[Declaration, Endpoint]]

_LOOK_EVERY = 0.5
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)=(.+)", re.ASCII)


def from_flags(flags: Sequence[str], environ: Mapping[str, str]) -> Members:
    """Each is `NAME=URL`, or a URL, whose engine has no name as yet."""
    members = []
    for flag in flags:
        named = _NAMED.fullmatch(flag)
        endpoint = find_endpoint(named[2] if named else flag, None, environ)
        members.append((Declaration(name=named[1] if named else "", url=endpoint.url), endpoint))
    return distinct(members)


def from_file(path: str, environ: Mapping[str, str]) -> Members:
    members = []
    for declaration in read_declarations(path):
        try:
            members.append((declaration, find_endpoint(declaration.url, None, environ)))
        except BadEndpoint as error:
            raise InputError(declaration.origin, str(error)) from None
    return distinct(members)


async def follow_file(
    path: str, environ: Mapping[str, str], enlist: Callable[[Members], Awaitable[None]]
) -> None:
    """A file that can't be read changes nothing."""
    applied = seen = None
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        before, seen = seen, _stamp(path)
        if seen != before or seen == applied:  # It may be half written.
            continue
        try:
            await enlist(members := from_file(path, environ))
            if applied is not None:
                log("reload", file=path, engines=len(members))
        except LedgerTrouble:  # Another chore logs that.
            continue
        except InputError as error:
            log("error", why=f"{error} The engines stay as they were.")
        applied = seen


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


def distinct(members: Members) -> Members:
    """An engine under two names would take two containers that must be apart."""
    seen: set[str] = set()
    for declaration, endpoint in members:
        for word in {declaration.name, endpoint.url} - {""}:
            if word in seen:
                problem = f"Two engines have `{word}`; each needs a name and a URL of its own."
                raise InputError(declaration.origin, problem)
            seen.add(word)
    return members
