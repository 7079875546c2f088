"""`roost scheduler`."""

from typing import TYPE_CHECKING

import click

from roost.cli import options
from roost.cli.options import with_kube

if TYPE_CHECKING:
    from roost.clients.kube import Access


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
@options.seconds(
    "--gather",
    0.05,
    "How long a lone pod waits for others to be planned with. A burst ends after 5 times as long "
    "with no new pod, or 40 times in all.",
)
@options.strategy
@options.seconds(
    "--time-limit", 10, "How long to search before binding any of a batch that doesn't fit."
)
@options.metrics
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
    import gc

    from roost.backends.kubernetes.scheduler import Scheduler, Settings
    from roost.cli.serving import serve
    from roost.clients.kube import KubeClient
    from roost.model import Strategy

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
    gc.set_threshold(50_000, 20, 100)  # A list of every pod makes millions of lasting objects.
    serve(
        lambda: KubeClient(access),
        lambda client, monitor: Scheduler(client, settings, monitor).run(),
        metrics,
    )
