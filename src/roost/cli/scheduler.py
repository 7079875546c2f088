"""`roost scheduler`."""

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import click

from roost.cli.connection import with_kube
from roost.cli.inputs import check_seconds

if TYPE_CHECKING:
    from roost.kube import Access


@click.command("scheduler")
@with_kube
@click.option(
    "--name",
    default="roost",
    show_default=True,
    help="The schedulerName of the pods to place. The Lease has this name too.",
)
@click.option(
    "--lease-namespace",
    metavar="NAME",
    default="kube-system",
    show_default=True,
    help="Where the Lease is. All schedulers of one name must agree on it.",
)
@click.option(
    "--lease-duration",
    type=click.IntRange(1, 3600),
    default=15,
    show_default=True,
    metavar="SECONDS",
    help="How long a leader may be silent before another takes over.",
)
@click.option(
    "--gather",
    type=float,
    default=0.05,
    show_default=True,
    metavar="SECONDS",
    callback=check_seconds,
    help="How long a lone pod waits for others to be planned with. A burst ends after 5 times as "
    "long with no new pod, or 40 times in all.",
)
@click.option(
    "--strategy",
    type=click.Choice(["spread", "pack"]),
    default="spread",
    show_default=True,
    help="Where the rules leave a choice: even load, or the fewest nodes.",
)
@click.option(
    "--time-limit",
    type=float,
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    callback=check_seconds,
    help="How long to search before binding any of a batch that doesn't fit.",
)
@click.option("--metrics", metavar="[HOST]:PORT", help="Serve /metrics and /healthz there.")
def command(
    access: "Access",
    name: str,
    lease_namespace: str,
    lease_duration: int,
    gather: float,
    strategy: str,
    time_limit: float,
    metrics: str | None,
) -> None:
    """Schedule the Kubernetes pods whose schedulerName is roost, until stopped.

    It plans pending pods together, and runs beside the stock scheduler. Each action is a line on
    standard error.

    \b
    Examples:
      roost scheduler
      roost scheduler --kube-context staging --strategy pack --metrics 127.0.0.1:9464
    """
    import asyncio
    import gc

    from roost.kube import KubeClient
    from roost.model import Strategy
    from roost.runtime import Monitor, until_signalled
    from roost.scheduler import Scheduler, Settings

    if name == "default-scheduler":
        raise click.BadParameter("kube-scheduler would place the same pods.", param_hint="--name")
    settings = Settings(
        name=name,
        lease_namespace=lease_namespace,
        lease_seconds=lease_duration,
        gather=gather,
        strategy=Strategy(strategy),
        time_limit=time_limit,
    )

    async def run() -> None:
        monitor = Monitor()
        async with AsyncExitStack() as stack:
            if metrics:
                await stack.enter_async_context(monitor.serve(metrics))
            client = await stack.enter_async_context(KubeClient(access))
            await Scheduler(client, settings, monitor).run()

    gc.freeze()  # Spares each collection a walk through all that was imported.
    gc.set_threshold(50_000, 20, 100)  # A list of every pod makes millions of lasting objects.
    asyncio.run(until_signalled(run()))
