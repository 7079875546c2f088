"""Flags that several commands take, so that each is spelled and explained once."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import click

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]

# It lets the shell complete names. The readers check the file, and say more about a fault.
PATH = click.Path(readable=False, allow_dash=True)


def together(*options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def seconds(flag: str, default: float, help: str) -> Decorator:
    return click.option(
        flag,
        type=float,
        default=default,
        show_default=True,
        metavar="SECONDS",
        callback=_check_seconds,
        help=help,
    )


def _check_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds) or seconds < 0:
        raise click.BadParameter("give a number of seconds from 0 up.")
    return seconds


def output(*forms: str) -> Decorator:
    """The first form is the default."""
    return click.option(
        "-o",
        "--output",
        type=click.Choice(forms),
        default=forms[0],
        show_default=True,
        help="The form of the result.",
    )


def files(*, required: bool = False) -> Decorator:
    return click.option(
        "-f",
        "--file",
        "files",
        type=PATH,
        multiple=True,
        required=required,
        metavar="PATH",
        help="Compose files or Kubernetes manifests: a file, a folder, or - for standard input. "
        "Repeatable.",
    )


def places(check: Callable[..., str | None] | None = None) -> Decorator:
    return together(
        click.option(
            "-p",
            "--stack",
            metavar="NAME",
            callback=check,
            help="The stack or Compose project's name.",
        ),
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            callback=check,
            help="For manifests that name none.",
        ),
    )


def run_as(help: str) -> Decorator:
    return click.option("--as", "run_as", type=click.Choice(["stack", "engines"]), help=help)


compose = together(
    run_as("How a Compose file is run. By default as a stack if any service has `deploy:`."),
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
        type=PATH,
        multiple=True,
        metavar="FILE",
        help="Variables for Compose files, in place of .env. Repeatable.",
    ),
)
docker = together(
    click.option(
        "-H",
        "--host",
        metavar="URL",
        help="A Docker endpoint: unix://PATH, tcp://HOST:PORT or ssh://USER@HOST. By default the "
        "one that `docker` would use.",
    ),
    click.option("--docker-context", metavar="NAME", help="A Docker context, in place of -H."),
)
kubernetes = together(
    click.option(
        "--kubeconfig",
        type=PATH,
        metavar="FILE",
        help="Names a Kubernetes cluster. By default the one that `kubectl` would use.",
    ),
    click.option("--kube-context", metavar="NAME", help="A context of the kubeconfig."),
)
strategy: Decorator = click.option(
    "--strategy",
    type=click.Choice(["spread", "pack"]),
    default="spread",
    show_default=True,
    help="Where the rules leave a choice: even over the nodes, or on the fewest.",
)
complete: Decorator = click.option(
    "--all", "complete", is_flag=True, help="Show everything; summarise nothing."
)
metrics: Decorator = click.option(
    "--metrics", metavar="[HOST]:PORT", help="Serve /metrics and /healthz there."
)


def with_docker(run: Callable[..., None]) -> Callable[..., None]:
    """Adds -H and --docker-context to a command, which gets the keyword `endpoint`."""

    @functools.wraps(run)
    def find(*arguments: Any, host: str | None, docker_context: str | None, **flags: Any) -> None:
        from roost.clients.docker import find_endpoint

        run(*arguments, endpoint=find_endpoint(host, docker_context, os.environ), **flags)

    return docker(find)


def with_kube(run: Callable[..., None]) -> Callable[..., None]:
    """Adds --kubeconfig and --kube-context to a command, which gets the keyword `access`."""

    @functools.wraps(run)
    def find(
        *arguments: Any, kubeconfig: str | None, kube_context: str | None, **flags: Any
    ) -> None:
        from roost.clients.kube import find_access

        run(*arguments, access=find_access(kubeconfig, kube_context, os.environ), **flags)

    return kubernetes(find)
