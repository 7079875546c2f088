"""A model of how Karpenter provisions and consolidates. It is not Karpenter, and has no delays.

Pods go by CPU and then memory, descending, each to the planned node with the fewest pods that some
type would still hold. Only then is each node's cheapest type bought. Consolidation replaces one
node or several by none, or by one that is cheaper.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_MOST_TOGETHER = 100


class Machine(NamedTuple):
    price: float
    room: tuple[int, ...]
    """Millicpus, mebibytes and pods, beside the DaemonSet."""


class Deployment(NamedTuple):
    size: tuple[int, ...]
    replicas: int
    is_apart: bool
    is_spread: bool


@dataclass(eq=False)
class _Node:
    zone: int
    used: np.ndarray
    pods: Counter[int] = field(default_factory=Counter)
    machine: Machine | None = None


class _Model:
    def __init__(self, machines: list[Machine], deployments: list[Deployment], zones: int) -> None:
        self._machines, self._deployments = sorted(machines), deployments
        self._rooms = np.array([each.room for each in self._machines])
        self._largest = np.array(
            [
                r
                for r in np.unique(self._rooms, axis=0)
                if (self._rooms >= r).all(axis=1).sum() == (self._rooms == r).all(axis=1).sum()
            ]
        )
        self._sizes = np.array([each.size for each in deployments])
        self.by_zone = np.zeros((len(deployments), zones), np.int64)

    def schedule(
        self, pods: list[int], bought: list[_Node], most_new: float
    ) -> tuple[list[_Node], list[tuple[int, _Node]]] | None:
        """The planned nodes and each pod's place, booked. `None` if that takes too many nodes."""
        planned, places = [], []
        free = np.array([np.array(n.machine.room) - n.used for n in bought]).reshape(-1, 3)
        for pod in sorted(pods, key=lambda each: self._deployments[each].size, reverse=True):
            spec, size, counts = self._deployments[pod], self._sizes[pod], self.by_zone[pod]
            zones = (counts == counts.min()) | (not spec.is_spread)

            def admits(node: _Node, pod: int = pod, zones: np.ndarray = zones) -> bool:
                return zones[node.zone] and not (self._deployments[pod].is_apart and node.pods[pod])

            at = next(
                (n for n in (free >= size).all(axis=1).nonzero()[0] if admits(bought[n])), None
            )
            if at is not None:
                node = bought[at]
                free[at] -= size
            else:
                node = self._among_planned(planned, size, admits)
            if node is None:
                if len(planned) >= most_new:
                    self.book(places, -1)
                    return None
                planned.append(
                    node := _Node(
                        int(counts.argmin()) if spec.is_spread else len(planned) % len(zones),
                        size * 0,
                    )
                )
            self.book([(pod, node)], 1)
            places.append((pod, node))
        for node in planned:
            node.machine = self._machines[(self._rooms >= node.used).all(axis=1).argmax()]
        return planned, places

    def _among_planned(self, planned: list[_Node], size: np.ndarray, admits) -> _Node | None:
        used = np.array([node.used for node in planned]).reshape(-1, 3)
        fits = (self._largest[None] >= (used + size)[:, None]).all(axis=2).any(axis=1).nonzero()[0]
        return next(
            (planned[n] for n in fits[used[fits, 2].argsort(kind="stable")] if admits(planned[n])),
            None,
        )

    def book(self, places: list[tuple[int, _Node]], sign: int) -> None:
        for pod, node in places:
            node.used += sign * self._sizes[pod]
            node.pods[pod] += sign
            self.by_zone[pod, node.zone] += sign

    def consolidated(self, nodes: list[_Node], going: list[_Node]) -> list[_Node] | None:
        lifted = [(pod, node) for node in going for pod in node.pods.elements()]
        self.book(lifted, -1)
        staying = [node for node in nodes if node not in going]
        if found := self.schedule([pod for pod, _ in lifted], staying, 1):
            if _price(found[0]) < _price(going):
                return staying + found[0]
            self.book(found[1], -1)
        self.book(lifted, 1)
        return None


def _price(nodes: list[_Node]) -> float:
    return sum(node.machine.price for node in nodes)


def karpenter_price(machines: list[Machine], deployments: list[Deployment], zones: int) -> float:
    model = _Model(machines, deployments, zones)
    pods = [number for number, each in enumerate(deployments) for _ in range(each.replicas)]
    nodes, _ = model.schedule(pods, [], float("inf"))
    while True:
        price = _price(nodes)
        nodes.sort(key=lambda node: node.pods.total())
        count = min(len(nodes), _MOST_TOGETHER)
        while count > 1 and not (fewer := model.consolidated(nodes, nodes[:count])):
            count //= 2
        nodes = fewer if count > 1 else nodes
        for node in list(nodes):
            nodes = model.consolidated(nodes, [node]) or nodes
        if _price(nodes) >= price:
            return price
