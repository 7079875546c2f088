"""Whether the live cluster that a command means is Docker's or Kubernetes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import click


@dataclass(frozen=True)
class Signs:
    """What on the command line points to one of the two, in words for a message."""

    firm: str = ""
    """An address, or the kind of the files."""
    faint: bool = False
    """A flag that only this one has a use for, such as -n."""


def means_kubernetes(docker: Signs, kubernetes: Signs) -> bool:
    if docker.firm and kubernetes.firm:
        raise click.UsageError(
            f"{docker.firm} is for Docker and {kubernetes.firm} for Kubernetes, and one live "
            "cluster can't be both. Leave one out, or give the nodes with --cluster FILE."
        )
    if docker.firm or kubernetes.firm:
        return bool(kubernetes.firm)
    if not (context := _kubernetes_here()):
        return False
    if not (endpoint := _docker_here()):
        return True
    if docker.faint != kubernetes.faint:
        return kubernetes.faint
    raise click.UsageError(
        f"Both Docker ({endpoint}) and Kubernetes ({context}) are set up here. Say which with "
        "-H or --docker-context, or with --kubeconfig or --kube-context."
    )


def first_given(flags: Mapping[str, object]) -> str:
    return next((words for words, value in flags.items() if value), "")


def _kubernetes_here() -> str:
    from roost.kube import NoCluster, find_access
    from roost.model import InputError
    from roost.wire.errors import BadEndpoint

    try:
        return f"context {find_access(None, None, os.environ).name}"
    except NoCluster:
        return ""
    except (InputError, BadEndpoint):
        return "with a fault in its settings"


def _docker_here() -> str:
    from roost.docker import BadEndpoint, find_endpoint

    try:
        endpoint = find_endpoint(None, None, os.environ)
    except BadEndpoint:
        return "with a fault in its settings"
    is_absent = endpoint.address.scheme == "unix" and not os.path.exists(endpoint.address.path)
    return "" if is_absent else endpoint.url
