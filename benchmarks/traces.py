"""Alibaba's public traces as problems. The files are read from a folder that the user names.

The GPU trace is by Alibaba and HKUST (hkust-adsl/kubernetes-scheduler-simulator). The Tianchi set
is Alibaba's, as prepared in DSSGroup-Leeds/LRA-binpacking-expe.
"""

import csv
from ast import literal_eval
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.mix import Object
from benchmarks.tight_clusters import REQUIRED, deployment_object, node_object
from roost.model import (
    CPU,
    MEMORY,
    Apart,
    NodeInfo,
    On,
    OneOf,
    Problem,
    Request,
    WorkloadInfo,
    equals,
    keys,
)

_MODEL = keys.NODE_LABEL + "model"


def _rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _requests(**amounts: int) -> tuple[Request, ...]:
    return tuple(Request(resource, amount) for resource, amount in amounts.items() if amount)


def gpu_problem(folder: Path, variant: str) -> Problem:
    """One batch. A node's GPUs are pooled in thousandths, and alike pods are one workload."""
    nodes = tuple(
        NodeInfo(
            row["sn"],
            {keys.NODE_NAME: row["sn"], _MODEL: row["model"]},
            {
                CPU: int(row["cpu_milli"]),
                MEMORY: int(row["memory_mib"]),
                "gpu": int(row["gpu"]) * 1000,
            },
        )
        for row in _rows(folder / "openb_node_list_all_node.csv")
    )
    shapes = Counter(
        (
            int(r["cpu_milli"]),
            int(r["memory_mib"]),
            int(r["num_gpu"]) * int(r["gpu_milli"]),
            r["gpu_spec"],
        )
        for r in _rows(folder / f"openb_pod_list_{variant}.csv")
    )
    workloads = tuple(
        WorkloadInfo(
            name=f"shape-{number}",
            replicas=count,
            requests=_requests(cpu=cpu, memory=memory, gpu=gpu),
            rules=(On(OneOf(_MODEL, frozenset(models.split("|")))),) if models else (),
        )
        for number, ((cpu, memory, gpu, models), count) in enumerate(shapes.items())
    )
    return Problem(nodes, workloads)


def tianchi_problem(folder: Path, size: int) -> Problem:
    nodes = tuple(
        NodeInfo(f"n{n}", {keys.NODE_NAME: f"n{n}"}, {CPU: 64, MEMORY: 128}) for n in range(size)
    )
    workloads = tuple(
        WorkloadInfo(
            name=row["app_id"],
            attributes={keys.WORKLOAD: row["app_id"]},
            replicas=int(row["nb_instances"]),
            requests=_requests(cpu=int(row["core"]), memory=int(row["memory"])),
            rules=tuple(
                Apart(equals(keys.WORKLOAD, str(other)), at_most=most)
                for other, most in literal_eval(row["inter_aff"])
            ),
        )
        for row in _rows(folder / "TClab_dataset_2D.csv", "\t")
    )
    return Problem(nodes, workloads)


def as_kubernetes(problem: Problem) -> tuple[list[Object], list[Object]]:
    """The nodes and Deployments of a GPU problem."""

    def amounts(pairs: Iterable[tuple[str, int]]) -> Object:
        units = {CPU: ("cpu", "m"), MEMORY: ("memory", "Mi"), "gpu": ("example.com/gpu", "")}
        return {units[name][0]: f"{amount}{units[name][1]}" for name, amount in pairs}

    nodes = [
        node_object(
            node.name,
            {"model": node.attributes[_MODEL]},
            {**amounts(node.capacity.items()), "pods": "1000"},
        )
        for node in problem.nodes
    ]
    deployments = []
    for workload in problem.workloads:
        asked = amounts((each.resource, each.amount) for each in workload.requests)
        rules = {}
        for rule in workload.rules:
            test = {"key": "model", "operator": "In", "values": sorted(rule.predicate.values)}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
            rules = {"affinity": {"nodeAffinity": {REQUIRED: terms}}}
        resources = {"requests": asked, "limits": asked}
        deployments.append(deployment_object(workload.name, workload.replicas, resources, rules))
    return nodes, deployments
