"""Clusters whose rules pick most workloads: each Deployment is a tenant, and all have one label."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.mix import HOST, ZONE, Mix, Object, make_nodes

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_EVERYONE = {"labelSelector": {"matchLabels": {"tier": "app"}}}


def _others(tenant: str, topology: str = HOST) -> Object:
    test = {"key": "tenant", "operator": "NotIn", "values": [tenant]}
    return {"labelSelector": {"matchExpressions": [test]}, "topologyKey": topology}


def _required(term: Object, kind: str = "podAntiAffinity") -> Object:
    return {"affinity": {kind: {_REQUIRED: [term]}}}


def _preferred(term: Object) -> Object:
    return {"affinity": {"podAntiAffinity": {_PREFERRED: [{"weight": 9, "podAffinityTerm": term}]}}}


def _spread(_: str) -> Object:
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | _EVERYONE]}


RULES: dict[str, Callable[[str], Object]] = {
    "none": lambda _: {},
    "not-in": lambda tenant: _required(_others(tenant)),
    "preferred": lambda tenant: _preferred(_others(tenant)),
    "mismatch": lambda _: _required(
        _EVERYONE | {"topologyKey": HOST, "mismatchLabelKeys": ["tenant"]}
    ),
    "zone": lambda tenant: _required(_others(tenant, ZONE)),
    "preferred-zone": lambda tenant: _preferred(_others(tenant, ZONE)),
    "shared-apart": lambda _: _required(_EVERYONE | {"topologyKey": HOST}),
    "shared-preferred": lambda _: _preferred(_EVERYONE | {"topologyKey": HOST}),
    "shared-near": lambda _: _required(_EVERYONE | {"topologyKey": ZONE}, "podAffinity"),
    "shared-spread": _spread,
}


@dataclass(frozen=True)
class Tenants:
    rule: str
    deployments: int = 2_000
    nodes: int = 4_000
    replicas: int = 2
    cpu: str = "500m"
    is_running: bool = False
    """Whether each has its pods already, dealt out over the nodes with no regard for the rule."""

    def write(self, folder: Path) -> tuple[Path, Path]:
        """The cluster's file and the workloads'."""
        nodes = make_nodes(Mix("tenants", self.nodes, 0, 0), seed=1)
        cluster, deployments = [node | {"spec": {}} for node in nodes], []
        for index in range(self.deployments):
            deployments.append(deployment := self._deployment(f"tenant-{index:05}"))
            numbers = range(index * self.replicas, (index + 1) * self.replicas)
            hosts = [nodes[n // 3 % self.nodes]["metadata"]["name"] for n in numbers]
            cluster += _running(deployment, hosts) if self.is_running else ()
        paths = folder / "cluster.json", folder / "tenants.json"
        for path, items in zip(paths, (cluster, deployments), strict=True):
            path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return paths

    def _deployment(self, tenant: str) -> Object:
        labels = {"tenant": tenant, "tier": "app"}
        container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": self.cpu}}}
        pod = {"containers": [container], **RULES[self.rule](tenant)}
        return {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": tenant, "namespace": "default", "uid": tenant},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": {"tenant": tenant}},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }


def _running(deployment: Object, hosts: list[str]) -> list[Object]:
    def owned(kind: str, name: str, owner: Object) -> Object:
        link = {"kind": owner["kind"], "controller": True}
        link |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata = {"name": name, "namespace": "default", "uid": name, "ownerReferences": [link]}
        return {"kind": kind, "metadata": metadata | template["metadata"]}

    template, name = deployment["spec"]["template"], deployment["metadata"]["name"]
    replica_set = owned("ReplicaSet", f"{name}-a", deployment)
    replica_set |= {"apiVersion": "apps/v1", "spec": deployment["spec"]}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    pods = [
        owned("Pod", f"{name}-a-{number}", replica_set)
        | {"apiVersion": "v1", "spec": template["spec"] | {"nodeName": host}, "status": status}
        for number, host in enumerate(hosts)
    ]
    return [deployment, replica_set, *pods]
