"""Nearly full clusters, each made around a hidden placement that fits every replica."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.mix import HOST, ZONE, ZONES, Object
from roost.formats.reading import ReadOptions
from roost.inputs import load as loading
from roost.model import Problem

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SIZES = ((12, 1.0), (30, 1.0), (100, 0.97), (300, 0.95), (1000, 0.95))
_NODE_CPUS = (8, 16, 32)
_NODE_GIB_PER_CPU = 4
_POD_GIB_PER_CPU = (1, 2, 4, 4, 8)


class TightCluster:
    """`fill` is the share of all the CPU that is asked for. Nearly as much memory is."""

    def __init__(self, size: int, fill: float, seed: int) -> None:
        self._dice = dice = Random(seed)
        self._cpus = [dice.choice(_NODE_CPUS) for _ in range(size)]
        self._disks = [dice.choice(("ssd", "hdd")) for _ in range(size)]
        # In half CPUs, and in the memory that a node has for each of those.
        self._free = [[cpus * 2, cpus * 2.0] for cpus in self._cpus]
        self._spare = sum(self._cpus) * 2 * (1 - fill)
        self._homes: list[set[int]] = []
        self.deployments: list[Object] = []
        while sum(cpu for cpu, _ in self._free) > self._spare:
            self._add_workload()
        dice.shuffle(self.deployments)
        self.nodes = [self._node(number) for number in range(size)]
        self.replicas = sum(each["spec"]["replicas"] for each in self.deployments)

    def problem(self) -> Problem:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, "work.json"), Path(folder, "nodes.json")]
            for file, items in zip(files, (self.deployments, self.nodes), strict=True):
                file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
            return loading.load([str(files[0])], [str(files[1])], ReadOptions()).problem

    def _add_workload(self) -> None:
        dice = self._dice
        # The emptiest node sets the size, so that small replicas only fill what is left at the end.
        cpu_left, memory_left = max(self._free)
        halves = min(dice.randint(1, 12), cpu_left)
        memory = min(
            halves * dice.choice(_POD_GIB_PER_CPU) / _NODE_GIB_PER_CPU,
            _usable(cpu_left, memory_left, halves),
        )
        kind = dice.choice(("plain", "selector", "alone", "avoiding", "spread"))
        disk, rival = dice.choice(("ssd", "hdd")), dice.randrange(len(self._homes) or 1)
        fitting = [
            node
            for node, free in enumerate(self._free)
            if free[0] >= halves and _usable(*free, halves) >= memory
            if kind != "selector" or self._disks[node] == disk
            if kind != "avoiding" or (self._homes and node not in self._homes[rival])
        ]
        homes = dice.sample(fitting, min(len(fitting), dice.randint(1, 9)))
        by_zone = Counter(node % len(ZONES) for node in homes)
        while kind == "spread" and max(by_zone.values()) > min(by_zone[z] for z in range(3)) + 1:
            zone = by_zone.most_common(1)[0][0]
            homes.remove(next(node for node in homes if node % len(ZONES) == zone))
            by_zone[zone] -= 1
        if not homes:
            return
        for node in homes:
            self._free[node][0] -= halves
            self._free[node][1] -= memory
        name = f"w{len(self._homes)}"
        self._homes.append(set(homes))
        requests = {
            "cpu": f"{halves * 500}m",
            "memory": f"{int(memory * 512 * _NODE_GIB_PER_CPU)}Mi",
        }
        rules = _rules(kind, name, disk, f"w{rival}")
        self.deployments.append(deployment_object(name, len(homes), {"requests": requests}, rules))

    def _node(self, number: int) -> Object:
        name, cpus = f"n{number}", self._cpus[number]
        labels = {HOST: name, ZONE: ZONES[number % len(ZONES)], "disk": self._disks[number]}
        room = {"cpu": str(cpus), "memory": f"{cpus * _NODE_GIB_PER_CPU}Gi", "pods": "110"}
        return node_object(name, labels, room)


def node_object(name: str, labels: Object, room: Object) -> Object:
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": room, "capacity": room, "conditions": ready},
    }


def deployment_object(name: str, replicas: int, resources: Object, rules: Object) -> Object:
    spec = {"containers": [{"name": "c", "image": "i", "resources": resources}], **rules}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "tight"},
        "spec": {"replicas": replicas, "selector": _app(name), "template": template},
    }


def _usable(cpu: int, memory: float, halves: int) -> float:
    """Leaves enough memory for the rest of the node's CPU to be asked for too."""
    return memory - (cpu - halves) * min(_POD_GIB_PER_CPU) / _NODE_GIB_PER_CPU


def _app(name: str) -> Object:
    return {"matchLabels": {"app": name}}


def _rules(kind: str, name: str, disk: str, rival: str) -> Object:
    if kind == "selector":
        return {"nodeSelector": {"disk": disk}}
    if kind == "spread":
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [{**spread, "labelSelector": _app(name)}]}
    if kind == "plain":
        return {}
    term = {"labelSelector": _app(name if kind == "alone" else rival), "topologyKey": HOST}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
