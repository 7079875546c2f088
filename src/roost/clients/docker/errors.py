"""Docker's refusals, worded for the user."""

import re

from roost.clients.docker.endpoint import Endpoint
from roost.clients.http.caller import Answer
from roost.formats.credentials import masked

_RPC_PREFIX = re.compile(r"rpc error: code = \w+ desc = ")
_LEADERLESS = re.compile(
    "context deadline exceeded|stream terminated by RST_STREAM|does not have a leader"
    "|lost leader status|no elected cluster leader|transport is closing|error reading from server"
)
NO_QUORUM = (
    "the Swarm has no leader, so its managers have probably lost their quorum. More than half of "
    "them must be up and in touch; running tasks go on meanwhile"
)


def is_leaderless(message: str) -> bool:
    """Whether this is how a manager fails during an election, or with no quorum."""
    return message == NO_QUORUM or _LEADERLESS.search(message) is not None


class DockerError(Exception):
    """Docker answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def is_stale(self) -> bool:
        """Whether someone else wrote the object first. Docker says so with a 500, not a 409."""
        return "update out of sequence" in self.message

    @property
    def is_leaderless(self) -> bool:
        """A write that fails so may still be made, when there is a leader again."""
        return self.status >= 500 and is_leaderless(self.message)


def refusal(endpoint: Endpoint, answer: Answer) -> DockerError:
    message = masked(_RPC_PREFIX.sub("", answer.complaint()))
    if "not a swarm manager" in message and "Worker nodes" in message:
        message = f"{endpoint} is a worker. Point roost at one of the Swarm's managers with -H."
    elif "not a swarm manager" in message and answer.header(b"roost-gateway"):
        message = (
            f"{endpoint} is a gateway, and none of its engines manages a Swarm. `roost plan` shows "
            "what runs where."
        )
    elif "not a swarm manager" in message:
        message = (
            f"{endpoint} is in no Swarm. Point roost at a manager with -H, or start a Swarm there "
            "with `docker swarm init`."
        )
    elif "HTTP request to an HTTPS server" in message:
        message = f"{endpoint} wants TLS. Set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH."
    silence = f"{endpoint} answered with HTTP status {answer.status}"
    return DockerError(answer.status, message or silence)
