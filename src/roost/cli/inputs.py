"""The flags that every command which reads workloads and a cluster shares."""

import functools
import re
import shlex
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import click

from roost.cli import options

if TYPE_CHECKING:
    from roost.inputs.live import Flags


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
    at: str | None = None
    host: str | None = None
    docker_context: str | None = None
    kubeconfig: str | None = None
    kube_context: str | None = None

    def insist_on_the_live_cluster(self) -> None:
        what_ifs = {
            "-f": self.files,
            "--cluster": self.clusters,
            "--scale": self.scale,
            "--down": self.down,
            "--at": self.at,
        }
        if flags := [flag for flag, value in what_ifs.items() if value]:
            raise click.UsageError(
                f"--apply acts on the live cluster as it is, so it takes no {' or '.join(flags)}."
            )

    def of_live_cluster(self) -> "Flags":
        from roost.inputs.live import Flags

        return Flags(**{field.name: getattr(self, field.name) for field in fields(Flags)})


class TakesFiles(click.Command):
    """Tells one who names a file, as for most linters, that it needs -f."""

    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            meant = " ".join(f"-f {shlex.quote(each)}" for each in ctx.args)
            raise click.UsageError(f"Each file needs -f, as in: roost {self.name} {meant}", ctx)
        return super().invoke(ctx)


def _parse_scale(ctx: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    if ctx.resilient_parsing or not pairs:
        return {}
    from roost.model.workload import MAX_REPLICAS

    scale = {}
    for pair in pairs:
        match = re.fullmatch(r"(.+)=([0-9]{1,30})", pair)
        if match is None:
            raise click.BadParameter(f"{pair!r} is not NAME=N with a whole number, as in web=3.")
        if int(match[2]) > MAX_REPLICAS:
            raise click.BadParameter(f"a workload can have at most {MAX_REPLICAS:,} replicas.")
        scale[match[1]] = int(match[2])
    return scale


def with_inputs(*more_forms: str) -> options.Decorator:
    """Adds the shared flags to a command, which gets them as its first argument."""
    add_flags = options.together(
        options.files(),
        click.option(
            "--cluster",
            "clusters",
            type=options.PATH,
            multiple=True,
            metavar="FILE",
            help="A cluster file, a snapshot, `kubectl get` output, or Docker's JSON for nodes, "
            "services and tasks. Repeatable. Without it, the live cluster.",
        ),
        options.docker,
        options.kubernetes,
        options.places(),
        options.compose,
        click.option(
            "--scale",
            multiple=True,
            metavar="NAME=N",
            callback=_parse_scale,
            help="What if this workload had N replicas? Repeatable.",
        ),
        click.option(
            "--down",
            multiple=True,
            metavar="NODE",
            help="What if this node, or those that a glob matches, were down? Repeatable.",
        ),
        click.option(
            "--at",
            type=click.Choice(["max"]),
            help="What if every autoscaled workload were at its maximum?",
        ),
        options.strategy,
        options.seconds("--time-limit", 10, "How long to work after the first pass."),
        options.output("table", "json", "html", *more_forms),
        options.complete,
    )

    def decorate(run: options.Command) -> options.Command:
        @functools.wraps(run)
        def gather(**flags: Any) -> None:
            run(Inputs(**{field.name: flags.pop(field.name) for field in fields(Inputs)}), **flags)

        return add_flags(gather)

    return decorate
