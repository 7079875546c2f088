"""Words a refusal or a broken connection for the user."""

import re

import msgspec

from roost.docker.endpoint import Endpoint
from roost.docker.errors import DockerError

_RPC_PREFIX = re.compile(r"rpc error: code = \w+ desc = ")
_LONGEST_MESSAGE = 1000


def refusal(endpoint: Endpoint, status: int, body: bytes) -> DockerError:
    try:
        said = str(msgspec.json.decode(body)["message"])
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
        said = body.decode(errors="replace")
    message = " ".join(_RPC_PREFIX.sub("", said).split())[:_LONGEST_MESSAGE]
    if "not a swarm manager" in message and "Worker nodes" in message:
        message = f"{endpoint} is a worker. Point roost at one of the Swarm's managers with -H."
    elif "not a swarm manager" in message:
        message = (
            f"{endpoint} is in no Swarm. Point roost at a manager with -H, or start a Swarm there "
            "with `docker swarm init`."
        )
    return DockerError(status, message or f"{endpoint} answered with HTTP status {status}")
