"""A client for Docker's API, over a unix socket, TCP, TLS or ssh."""

from roost.docker.client import ELECTION, DockerClient
from roost.docker.discovery import find_endpoint
from roost.docker.endpoint import Endpoint
from roost.docker.errors import DockerError
from roost.wire.errors import BadEndpoint, Unreachable

__all__ = [
    "ELECTION",
    "BadEndpoint",
    "DockerClient",
    "DockerError",
    "Endpoint",
    "Unreachable",
    "find_endpoint",
]
