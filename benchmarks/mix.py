"""Seeded clusters and workloads for the benchmark. `python -m benchmarks.mix DIR` writes them.

There is room to spare and no two rules pull against each other, so every replica can be placed
with every soft rule met.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

Object = dict[str, Any]

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SIZE = "node.kubernetes.io/instance-type"
ZONES = ("zone-a", "zone-b", "zone-c")
NODE_CPUS = {"small": 16, "medium": 32, "large": 64}
# Labels that a third or more of the nodes in every zone carry.
COMMON_LABELS = [("disk", "ssd"), ("disk", "hdd"), (SIZE, "medium"), (SIZE, "large")]
MILLICPUS = (50, 100, 100, 200, 250, 250, 500, 500, 1000, 2000)
MEBIBYTES = (64, 128, 256, 256, 512, 512, 1024, 2048, 4096, 8192)
DEPLOYMENTS_PER_NAMESPACE = 100
LARGEST_CIRCLE = 12


@dataclass(frozen=True)
class Mix:
    name: str
    nodes: int
    deployments: int
    replicas: int
    is_dense: bool = False
    """Whether every Deployment has hard anti-affinity, to itself and to others."""

    def scaled(self, factor: float) -> "Mix":
        sizes = (self.nodes, self.deployments, self.replicas)
        return Mix(self.name, *(round(size * factor) for size in sizes), self.is_dense)


REPLICATED = Mix("replicated", nodes=5_000, deployments=5_000, replicas=150_000)
SINGLES = Mix("singles", nodes=5_000, deployments=10_000, replicas=10_000)
DENSE = Mix("dense", nodes=5_000, deployments=5_000, replicas=150_000, is_dense=True)
MIXES = (REPLICATED, SINGLES)
SMALLEST_SCALE = 0.05


def make_nodes(mix: Mix, seed: int) -> list[Object]:
    random = Random(seed)
    nodes = []
    for index in range(mix.nodes):
        name = f"node-{index:05}"
        size = random.choice(list(NODE_CPUS))
        labels = {
            HOST: name,
            ZONE: ZONES[index % len(ZONES)],
            SIZE: size,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "disk": random.choice(("ssd", "hdd")),
        }
        spec = {}
        if index % 10 == 9:
            labels["pool"] = "batch"
            spec["taints"] = [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]
        room = {"cpu": str(NODE_CPUS[size]), "memory": f"{4 * NODE_CPUS[size]}Gi", "pods": "110"}
        nodes.append(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels},
                "spec": spec,
                "status": {
                    "capacity": room,
                    "allocatable": room,
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            }
        )
    return nodes


def _term(app: str, topology: str) -> Object:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}


def _affinity(kind: str, app: str, topology: str, weight: int | None = None) -> Object:
    term = _term(app, topology)
    if weight is None:
        return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    preference = {"weight": weight, "podAffinityTerm": term}
    return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}}


def _weight(random: Random) -> int:
    return random.choice((10, 50, 100))


def _selector(random: Random, app: str) -> Object:
    if random.random() < 0.25:
        toleration = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
        return {"nodeSelector": {"pool": "batch"}, "tolerations": [toleration]}
    return {"nodeSelector": dict([random.choice(COMMON_LABELS)])}


def _soft_node_affinity(random: Random, app: str) -> Object:
    key, value = random.choice(COMMON_LABELS)
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    preferences = [{"weight": _weight(random), "preference": term}]
    affinity = {"preferredDuringSchedulingIgnoredDuringExecution": preferences}
    return {"affinity": {"nodeAffinity": affinity}}


def _hard_anti_affinity(random: Random, app: str) -> Object:
    return _affinity("podAntiAffinity", app, HOST)


def _soft_anti_affinity(random: Random, app: str) -> Object:
    return _affinity("podAntiAffinity", app, HOST, _weight(random))


def _zone_spread(random: Random, app: str) -> Object:
    constraint = {
        "maxSkew": random.choice((1, 1, 2)),
        "topologyKey": ZONE,
        "whenUnsatisfiable": random.choice(("DoNotSchedule", "DoNotSchedule", "ScheduleAnyway")),
        "labelSelector": {"matchLabels": {"app": app}},
    }
    return {"topologySpreadConstraints": [constraint]}


def _pod_affinity(random: Random, app: str) -> Object:
    return _affinity("podAffinity", app, ZONE, random.choice((None, _weight(random))))


RULES: tuple[Callable[[Random, str], Object], ...] = (
    _selector,
    _soft_node_affinity,
    _hard_anti_affinity,
    _soft_anti_affinity,
    _zone_spread,
    _pod_affinity,
)


def _replica_counts(mix: Mix, random: Random) -> list[int]:
    """Many small Deployments and a few large ones, none too large to have a node per replica."""
    weights = [min(random.lognormvariate(0, 1), 20) for _ in range(mix.deployments)]
    counts = [1] * mix.deployments
    while spare := mix.replicas - sum(counts):
        for index in random.choices(range(mix.deployments), weights, k=spare):
            counts[index] = min(counts[index] + 1, mix.nodes // 2)
    return counts


def _deployment(random: Random, app: str, namespace: str, replicas: int, rules: Object) -> Object:
    requests = {"cpu": f"{random.choice(MILLICPUS)}m", "memory": f"{random.choice(MEBIBYTES)}Mi"}
    container = {"name": "main", "image": f"example/{app}", "resources": {"requests": requests}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": app, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": app}},
            "template": {
                "metadata": {"labels": {"app": app}},
                "spec": {"containers": [container], **rules},
            },
        },
    }


def _dense_deployments(mix: Mix, random: Random) -> Iterator[Object]:
    """Each names every Deployment of its circle, itself included, as one to keep away from.

    A circle needs a node for each replica, so it is kept to three quarters of the nodes.
    """
    replicas = mix.replicas // mix.deployments
    size = min(LARGEST_CIRCLE, mix.nodes * 3 // 4 // replicas)
    for index in range(mix.deployments):
        first = index - index % size
        terms = [_term(f"app-{each:05}", HOST) for each in range(first, first + size)]
        rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        namespace = f"team-{first // DEPLOYMENTS_PER_NAMESPACE:03}"
        yield _deployment(random, f"app-{index:05}", namespace, replicas, {"affinity": rules})


def make_deployments(mix: Mix, seed: int) -> list[Object]:
    """Names sort in the order made, so kube-scheduler's queue has a leader before its follower."""
    random = Random(seed)
    if mix.is_dense:
        return list(_dense_deployments(mix, random))
    deployments = []
    leaders: list[tuple[str, int]] = []
    for index, replicas in enumerate(_replica_counts(mix, random)):
        app = f"app-{index:05}"
        team, position = divmod(index, DEPLOYMENTS_PER_NAMESPACE)
        if position == 0:
            leaders.clear()
        rule = random.choice(RULES) if random.random() < 0.75 else None
        if rule is _pod_affinity and leaders and random.random() < 0.7:
            leader, leader_replicas = leaders.pop(random.randrange(len(leaders)))
            # Sharing nodes is asked only where that takes at most one follower for each leader.
            topology = HOST if replicas <= leader_replicas else ZONE
            weight = random.choice((None, _weight(random)))
            rules = _affinity("podAffinity", leader, topology, weight)
        else:
            rules = rule(random, app) if rule else {}
        if rule in (None, _hard_anti_affinity, _soft_anti_affinity, _zone_spread):
            leaders.append((app, replicas))
        deployments.append(_deployment(random, app, f"team-{team:03}", replicas, rules))
    return deployments


def write_mix(mix: Mix, seed: int, folder: Path) -> tuple[Path, Path]:
    """Writes the nodes and the workloads as `kubectl get -o json` would, and returns both paths."""
    folder.mkdir(parents=True, exist_ok=True)
    nodes, workloads = folder / "nodes.json", folder / "workloads.json"
    for path, items in (nodes, make_nodes(mix, seed)), (workloads, make_deployments(mix, seed)):
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4))
    return nodes, workloads


def _scale(text: str) -> float:
    if float(text) < SMALLEST_SCALE:
        raise argparse.ArgumentTypeError(f"below {SMALLEST_SCALE} the replicas may not all fit")
    return float(text)


def add_mix_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=_scale, default=1.0, help="a factor on every size")
    parser.add_argument("--seed", type=int, default=1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.mix", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    add_mix_options(parser)
    options = parser.parse_args()
    for mix in MIXES:
        print(*write_mix(mix.scaled(options.scale), options.seed, options.folder / mix.name))


if __name__ == "__main__":
    main()
