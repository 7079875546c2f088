"""Nodes and pods as Kubernetes objects, and what roost's engine makes of manifests on them."""

import roost
from roost import engine
from roost.model import Problem
from tests.formats.kubernetes.building import read


def node(name, labels=None, taints=(), **room):
    """A taint is a key, which is then `NoSchedule`, or the whole object."""
    room = {"cpu": "4", "memory": "8Gi", "pods": "500", **room}
    listed = [{"key": t, "effect": "NoSchedule"} if isinstance(t, str) else t for t in taints]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {roost.Topology.HOST.key: name, **(labels or {})}},
        "spec": {"taints": listed},
        "status": {"allocatable": room, "capacity": room},
    }


def pod(name, node_name, namespace="default", labels=None):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"nodeName": node_name, "containers": [{"name": "c", "image": "app"}]},
        "status": {"phase": "Running"},
    }


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def problem_of(manifests, cluster):
    reading = read(manifests, cluster)
    return Problem(tuple(reading.nodes), tuple(reading.workloads))


def admitted(problem):
    """The nodes that are open to the first workload."""
    (answer,) = engine.explain(problem, None, [problem.workloads[0].name])
    return set(answer.admitted)


def verdict(workload, cluster):
    return admitted(problem_of(roost.to_kubernetes([workload]), cluster))


def planned(workloads, cluster):
    plan = engine.plan(problem_of(roost.to_kubernetes(workloads), cluster))
    return {outcome.name.rpartition("/")[2]: dict(outcome.nodes) for outcome in plan.outcomes}
