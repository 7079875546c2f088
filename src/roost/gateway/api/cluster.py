"""What `roost plan`, `explain` and `snapshot` read of a gateway."""

from roost.formats.docker_json.fleets import SCHEMA, FleetContainer, FleetSnapshot, engine_of
from roost.gateway.gateway import Gateway
from roost.gateway.http.messages import Reply, Request, json_reply
from roost.gateway.http.routing import Route


async def describe(gateway: Gateway, request: Request) -> Reply:
    fleet = gateway.fleet
    await fleet.refresh("containers")
    engines = [engine_of(n, is_down=not fleet.engines[n.name].is_up) for n in fleet.nodes()]
    containers = [
        FleetContainer(each.engine, each.facts)
        for each in sorted(fleet.inventory.containers.values(), key=lambda each: each.name)
        if not each.facts.is_spent
    ]
    return json_reply(FleetSnapshot(schema=SCHEMA, engines=engines, containers=containers))


ROUTES = [Route("GET", "/roost/cluster", describe)]
