"""Reads what a Docker endpoint stands for: a gateway's engines, or a Swarm."""

from roost.cli.connection import run_with_client
from roost.docker import DockerClient, DockerError, Endpoint
from roost.docker.swarm_lists import RawSwarm, SwarmLists, decode_swarm, fetch_swarm
from roost.formats.docker_json.fleets import FleetSnapshot, decode_fleet
from roost.model import Origin


def read_live(endpoint: Endpoint, *, as_swarm: bool) -> FleetSnapshot | SwarmLists:
    """With `as_swarm`, a gateway is only the way to its manager."""

    async def fetch(client: DockerClient) -> bytes | RawSwarm:
        try:
            if not as_swarm:
                return await client.get_raw("/roost/cluster")
        except DockerError as error:
            if error.status not in (403, 404):  # An engine, or a proxy that lists what it allows.
                raise
        return await fetch_swarm(client)

    answer = run_with_client(endpoint, fetch)
    if isinstance(answer, RawSwarm):
        return decode_swarm(answer)
    return decode_fleet(answer, Origin("", endpoint.url))
