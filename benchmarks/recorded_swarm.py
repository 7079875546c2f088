"""A large Swarm's three lists, multiplied from what a small real one answers."""

import copy
import json
from typing import Any

from roost.backends.swarm.deciding import Circumstances, decide
from roost.backends.swarm.view import Observer
from roost.clients.docker.swarm_lists import RawSwarm
from roost.formats.node_labels import NUDGE_PREFIX

Object = dict[str, Any]

NODES, SERVICES, REPLICAS = 100, 500, 10
_ZONES = 5


def _rules(number: int) -> list[object]:
    """Every service has a rule. Three in ten need a fence with labels."""
    zone, other = number // 10 % _ZONES, (number // 10 + 1) % _ZONES
    return {
        0: [f"node.labels.zone == z{zone} || node.labels.zone == z{other}"],
        1: [{"separate": f"s{number + 1}"}],
        3: [{"separate": f"s{number}"}],
        4: [{"spread": "node.labels.zone", "weight": 10}],
        5: [{"separate": f"s{number}", "weight": 10}],
    }.get(number % 10, [f"node.labels.zone ==~ z{zone}"])


def _homes(number: int) -> list[int]:
    """Nodes on which the service's rules are all met. Node n is in zone n modulo five."""
    if number % 10 in (1, 3, 4, 5):
        return [(number * 7 + step) % NODES for step in range(REPLICAS)]
    free = [n for n in range(NODES) if n % _ZONES == number // 10 % _ZONES]
    if number % 10 == 2:
        free = [n for n in free if n not in _homes(number - 1)]
    return [free[(number + step) % len(free)] for step in range(REPLICAS)]


class RecordedSwarm:
    """`node`, `service` and `task` are whole answers of a real engine."""

    def __init__(self, node: Object, service: Object, task: Object) -> None:
        self.nodes = [self._node(node, number) for number in range(NODES)]
        self.services = [self._service(service, number) for number in range(SERVICES)]
        self.tasks = [
            {
                **task,
                "ID": f"task{number}x{slot}",
                "ServiceID": f"service{number}",
                "NodeID": f"node{home}",
                "Slot": slot,
            }
            for number in range(SERVICES)
            for slot, home in enumerate(_homes(number), 1)
        ]
        self._fence()

    def raw(self) -> RawSwarm:
        return RawSwarm(*(json.dumps(e).encode() for e in (self.nodes, self.services, self.tasks)))

    def _node(self, model: Object, number: int) -> Object:
        node = copy.deepcopy(model) | {"ID": f"node{number}"}
        node["Description"]["Hostname"] = f"host-{number}"
        node["Spec"]["Labels"] = {"zone": f"z{number % _ZONES}", NUDGE_PREFIX + node["ID"]: "yes"}
        return node

    def _service(self, model: Object, number: int) -> Object:
        service = copy.deepcopy(model) | {"ID": f"service{number}"}
        service["Spec"] |= {
            "Name": f"s{number}",
            "Labels": {"roost.rules": json.dumps(_rules(number))},
            "Mode": {"Replicated": {"Replicas": REPLICAS}},
        }
        return service

    def _fence(self) -> None:
        """Makes the writes that a controller would, until it has none left."""
        nodes = {node["Description"]["Hostname"]: node["Spec"] for node in self.nodes}
        services = {service["Spec"]["Name"]: service for service in self.services}
        while fencing := decide(Observer(None).view_of(self.raw(), 0), Circumstances()).fencing:
            for write in fencing.nodes:
                labels = {**nodes[write.node]["Labels"], **write.labels}
                nodes[write.node]["Labels"] = {k: v for k, v in labels.items() if v is not None}
            for write in fencing.services:
                service = services[write.service]
                service["Spec"] = service["PreviousSpec"] = write.edited(service["Spec"])
