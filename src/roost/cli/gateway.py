"""`roost gateway`."""

import os

import click

from roost.cli import options
from roost.cli.exits import ExitCode, Failure


@click.command("gateway")
@click.option(
    "--listen",
    multiple=True,
    required=True,
    metavar="URL",
    help="unix://PATH, or tcp://HOST:PORT with the three TLS flags. Repeatable.",
)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="[NAME=]URL",
    help="A Docker engine: unix://PATH, tcp://HOST:PORT or ssh://USER@HOST. Repeatable.",
)
@click.option(
    "--cluster",
    type=options.PATH,
    metavar="FILE",
    help="A cluster file whose nodes have a `url`, in place of --engine. It is read again when it "
    "changes.",
)
@click.option(
    "--ledger",
    metavar="PATH|URL",
    envvar="ROOST_LEDGER",
    help="An SQLite file, or postgresql://… for several gateways. By default roost/gateway.db in "
    "XDG_STATE_HOME.",
)
@options.strategy
@options.seconds(
    "--reschedule-after",
    30,
    "How long an engine is down before `reschedule:on-node-failure` applies.",
)
@click.option(
    "--reservation-lifetime",
    type=click.FloatRange(4, 3600),
    default=30.0,
    show_default=True,
    metavar="SECONDS",
    help="How long a create whose outcome is unknown may still reach its engine.",
)
@click.option(
    "--tlscacert",
    type=options.PATH,
    metavar="FILE",
    help="The authority that signs clients' certificates.",
)
@click.option("--tlscert", type=options.PATH, metavar="FILE", help="The gateway's own certificate.")
@click.option("--tlskey", type=options.PATH, metavar="FILE", help="Its key.")
@options.metrics
def command(
    listen: tuple[str, ...],
    engines: tuple[str, ...],
    cluster: str | None,
    ledger: str | None,
    strategy: str,
    reschedule_after: float,
    reservation_lifetime: float,
    tlscacert: str | None,
    tlscert: str | None,
    tlskey: str | None,
    metrics: str | None,
) -> None:
    """Be one Docker endpoint over several engines, and place each container by its rules.

    Whoever can connect is root on every engine.

    \b
    Example:
      roost gateway --listen unix:///tmp/roost.sock --engine a=ssh://me@a --engine b=ssh://me@b
      DOCKER_HOST=unix:///tmp/roost.sock docker compose up -d --scale web=2
    """
    if bool(engines) == bool(cluster):
        raise click.UsageError("Name the engines either with --engine or with --cluster.")
    import asyncio

    from roost.backends.gateway.app import run_gateway
    from roost.backends.gateway.gateway import Settings
    from roost.backends.gateway.http.listeners import Listener
    from roost.backends.gateway.ledger import LedgerTrouble
    from roost.clients.docker.endpoint import Tls
    from roost.model import Strategy
    from roost.runtime import until_signalled

    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    settings = Settings(
        ledger=ledger or os.path.join(state, "roost", "gateway.db"),
        strategy=Strategy(strategy),
        reservation_lifetime=reservation_lifetime,
        reschedule_after=reschedule_after,
    )
    listeners = [Listener(url, Tls(tlscacert, tlscert, tlskey)) for url in listen]
    running = run_gateway(
        settings, listeners, engines=engines, cluster=cluster, metrics=metrics, environ=os.environ
    )
    _allow_many_connections()
    try:
        asyncio.run(until_signalled(running))
    except LedgerTrouble as trouble:
        raise Failure(ExitCode.UNREACHABLE, f"The ledger can't be used: {trouble}.") from None


def _allow_many_connections() -> None:
    """Each engine and each stream takes file descriptors, and the usual soft limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 16), hard))
