"""The flags that every command which reads workloads and a cluster shares."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

import click

from roost.cli.connection import DOCKER_OPTIONS, KUBE_OPTIONS, with_options


@dataclass(frozen=True)
class Inputs:
    files: tuple[str, ...]
    clusters: tuple[str, ...]
    stack: str | None
    namespace: str | None
    run_as: Literal["stack", "engines"] | None
    profiles: tuple[str, ...]
    env_files: tuple[str, ...]
    scale: dict[str, int]
    down: tuple[str, ...]
    strategy: str
    time_limit: float
    output: str
    complete: bool
    host: str | None = None
    docker_context: str | None = None
    kubeconfig: str | None = None
    kube_context: str | None = None


def _parse_scale(ctx: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    if ctx.resilient_parsing or not pairs:
        return {}
    from roost.formats.reading import MAX_REPLICAS

    scale = {}
    for pair in pairs:
        match = re.fullmatch(r"(.+)=([0-9]{1,30})", pair)
        if match is None:
            raise click.BadParameter(f"{pair!r} is not NAME=N with a whole number, as in web=3.")
        if int(match[2]) > MAX_REPLICAS:
            raise click.BadParameter(f"a workload can have at most {MAX_REPLICAS:,} replicas.")
        scale[match[1]] = int(match[2])
    return scale


def check_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds) or seconds < 0:
        raise click.BadParameter("give a number of seconds from 0 up.")
    return seconds


_OPTIONS = (
    click.option(
        "-f",
        "--file",
        "files",
        multiple=True,
        metavar="PATH",
        help="Compose files or Kubernetes manifests: a file, a folder, or - for standard input. "
        "Repeatable.",
    ),
    click.option(
        "--cluster",
        "clusters",
        multiple=True,
        metavar="FILE",
        help="A cluster file, a snapshot, `kubectl get` output, or Docker's JSON for nodes, "
        "services and tasks. Repeatable. Without it, the live cluster.",
    ),
    *DOCKER_OPTIONS,
    *KUBE_OPTIONS,
    click.option("-p", "--stack", metavar="NAME", help="The stack or Compose project's name."),
    click.option("-n", "--namespace", metavar="NAME", help="For manifests that name none."),
    click.option(
        "--as",
        "run_as",
        type=click.Choice(["stack", "engines"]),
        help="How a Compose file is run. By default as a stack if any service has `deploy:`.",
    ),
    click.option(
        "--profile",
        "profiles",
        multiple=True,
        metavar="NAME",
        help="A Compose profile to enable. Repeatable.",
    ),
    click.option(
        "--env-file",
        "env_files",
        multiple=True,
        metavar="FILE",
        help="Variables for Compose files, in place of .env. Repeatable.",
    ),
    click.option(
        "--scale",
        multiple=True,
        metavar="NAME=N",
        callback=_parse_scale,
        help="What if this workload had N replicas? Repeatable.",
    ),
    click.option(
        "--down", multiple=True, metavar="NODE", help="What if this node were down? Repeatable."
    ),
    click.option(
        "--strategy",
        type=click.Choice(["spread", "pack"]),
        default="spread",
        show_default=True,
        help="Where the rules leave a choice: even load, or the fewest nodes.",
    ),
    click.option(
        "--time-limit",
        type=float,
        default=10.0,
        show_default=True,
        metavar="SECONDS",
        callback=check_seconds,
        help="How long to search for a better plan.",
    ),
    click.option(
        "-o",
        "--output",
        type=click.Choice(["table", "json", "html"]),
        default="table",
        show_default=True,
        help="The form of the result. html is one page for a browser.",
    ),
    click.option("--all", "complete", is_flag=True, help="Show everything; summarise nothing."),
)


def with_inputs(run: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared flags to a command, which gets them as its first argument."""

    @functools.wraps(run)
    def gather(**flags: Any) -> None:
        run(Inputs(**{field.name: flags.pop(field.name) for field in fields(Inputs)}), **flags)

    return with_options(_OPTIONS, gather)
