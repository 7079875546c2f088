"""Finishes a deploy whose process is killed, where no controller would.

A shell waits beside the deploy, on a pipe. If that closes with no word on it, the shell runs this
module, which gives the services their counts and reopens their nodes.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from roost.backends.swarm.deploy.session import Session
from roost.backends.swarm.errors import TROUBLES
from roost.backends.swarm.shared_state import SharedState, change_shared_state
from roost.clients.docker import ELECTION, DockerClient, Endpoint, find_endpoint

_LONGEST_ROLLOUT = 3600
_LONGEST_TROUBLE = 60


class Watchdog:
    """`holder` is the deploy's name in the shared state. It also awaits what inherits `pipe`."""

    def __init__(self, endpoint: Endpoint, holder: str) -> None:
        place = ["", endpoint.context] if endpoint.context else [endpoint.url, ""]
        self._command = [sys.executable, "-P", "-m", __name__, holder, *place]
        self.pipe = -1

    def __enter__(self) -> Self:
        end, self.pipe = os.pipe()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "roost-watchdog", *self._command],
            stdin=end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(end)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.pipe)

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self.pipe, b"\n")
        self._shell.wait()


async def _finish(endpoint: Endpoint, holder: str) -> None:
    def without_holder(shared: SharedState) -> SharedState:
        claims = tuple(each for each in shared.claims if each.holder != holder)
        is_its_lease = shared.lease is not None and shared.lease.holder == holder
        return replace(shared, claims=claims, lease=None if is_its_lease else shared.lease)

    async with DockerClient(endpoint, patience=ELECTION) as client:
        session = Session(client, "deploy's watchdog")
        started = worked = time.monotonic()
        while (now := time.monotonic()) < min(
            started + _LONGEST_ROLLOUT, worked + _LONGEST_TROUBLE
        ):
            with suppress(*TROUBLES):
                await change_shared_state(client, without_holder)
                if not await session.catch_up(follows_rollouts=False):
                    return
                worked = now
            await asyncio.sleep(min(0.1 + (now - started) / 10, 2))


if __name__ == "__main__":
    name, host, context = sys.argv[1:]
    asyncio.run(_finish(find_endpoint(host or None, context or None), name))
