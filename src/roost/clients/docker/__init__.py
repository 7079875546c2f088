"""A client for Docker's API, over a unix socket, TCP, TLS or ssh."""

from roost.clients.docker.client import ELECTION as ELECTION, DockerClient as DockerClient
from roost.clients.docker.endpoint import Endpoint as Endpoint, find_endpoint as find_endpoint
from roost.clients.docker.errors import DockerError as DockerError
from roost.clients.http.errors import BadEndpoint as BadEndpoint, Unreachable as Unreachable
