"""Runs a gateway until it is cancelled."""

import asyncio
import gc
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from roost.backends.gateway import membership
from roost.backends.gateway.api import (
    containers,
    images,
    lifecycle,
    listings,
    networks,
    services,
    system,
    volumes,
)
from roost.backends.gateway.gateway import Gateway, Settings
from roost.backends.gateway.http.listeners import Listener
from roost.backends.gateway.http.routing import Router
from roost.runtime import Monitor, log

_APIS = (system, listings, lifecycle, containers, images, networks, volumes, services)


async def run_gateway(
    settings: Settings,
    listeners: Sequence[Listener],
    *,
    engines: Sequence[str],
    cluster: str | None,
    metrics: str | None,
    environ: Mapping[str, str],
) -> None:
    """The engines are those of the `cluster` file, if there is one."""
    monitor = Monitor()
    monitor.set_health("it is starting")
    gateway = Gateway(settings, monitor)
    router = Router(gateway, [route for api in _APIS for route in api.ROUTES])
    declared = (
        membership.from_file(cluster, environ)
        if cluster
        else membership.from_flags(engines, environ)
    )
    async with AsyncExitStack() as stack:
        if metrics:
            await stack.enter_async_context(monitor.serve(metrics))
        await stack.enter_async_context(gateway.running(declared))
        for listener in listeners:
            await stack.enter_async_context(listener.serving(router))
        gc.freeze()  # Spares each collection a walk through all that was imported and listed.
        listening = ",".join(listener.url for listener in listeners)
        log("ready", listen=listening, engines=len(declared), up=len(gateway.fleet.up()))
        if cluster:
            await membership.follow_file(cluster, environ, gateway.memories.enlist)
        await asyncio.Event().wait()
