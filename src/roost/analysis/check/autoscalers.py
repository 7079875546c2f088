"""All that `check` knows of particular autoscalers: their traces, and their nodes' labels."""

import re
from collections.abc import Iterable

from roost.analysis.offers import own_kinds
from roost.model import NodeInfo, NodeState, Problem, keys
from roost.model.node import NodePool
from roost.model.sizing import NodeType

WITH_NEW_NODES = "workloads on nodes that the autoscaler might add"
_KARPENTER = "Karpenter"
_WORKLOADS = {"cluster-autoscaler": "cluster-autoscaler", "karpenter": _KARPENTER}
_LABELS = {
    f"{keys.NODE_LABEL}karpenter.sh/": _KARPENTER,
    f"{keys.NODE_LABEL}k8s.io/cluster-autoscaler": "cluster-autoscaler",
    f"{keys.NODE_LABEL}cluster-autoscaler.kubernetes.io/": "cluster-autoscaler",
}
_TAINTS = ("DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler")
_SERIAL = re.compile(r"(pool|group)(-name)?$|provisioner-name$|[./]instance-|[./](zone|region)$")
_KARPENTERS = re.compile(r"node\.labels\.karpenter\.")
_NOT_KARPENTERS = re.compile(r"(eks\.amazonaws\.com|eksctl\.io)/nodegroup")
_WELL_KNOWN = re.compile(r"labels\.karpenter\.|kubernetes\.io/(arch|os|instance-type|zone|region)$")
_NEVER_GIVEN = re.compile(r"/(hostname|control-plane|master)$")


def autoscaler_of(problem: Problem) -> str | None:
    return next(iter(autoscalers_of(problem)), None)


def autoscalers_of(problem: Problem) -> list[str]:
    found = [_KARPENTER] * bool(problem.pools)
    for workload in problem.workloads:
        name = workload.name.rpartition("/")[2]
        for mark, autoscaler in _WORKLOADS.items():
            if (name == mark or name.endswith(f"-{mark}")) and workload.replicas:
                found.append(autoscaler)
    for key in sorted({key for node in problem.nodes for key in node.attributes}):
        found += [autoscaler for prefix, autoscaler in _LABELS.items() if key.startswith(prefix)]
    if any(taint.key in _TAINTS for node in problem.nodes for taint in node.taints):
        found.append("cluster-autoscaler")
    return list(dict.fromkeys(found))


def kinds_to_add(problem: Problem, models: Iterable[NodeInfo]) -> list[NodeType]:
    """Of the workers among the `models`. Karpenter adds only those of its pools."""
    workers = [
        n
        for n in models
        if n.state is NodeState.READY and n.attributes.get(keys.NODE_ROLE) != "manager"
    ]
    if problem.pools and autoscalers_of(problem) == [_KARPENTER]:
        workers = [node for node in workers if problem.pools[0].label in node.attributes]
    return own_kinds(workers, stay_in_their_zones=True)


def may_choose(pool: NodePool, key: str) -> bool:
    """Whether Karpenter gives a node of the pool the value that a pod asks for, if it can."""
    return key in pool.requirements or bool(_WELL_KNOWN.search(key))


def can_give(autoscaler: str, key: str) -> bool:
    others = _NOT_KARPENTERS if autoscaler == _KARPENTER else _KARPENTERS
    return is_pool_wide(key) and not others.search(key)


def is_pool_wide(key: str) -> bool:
    return key.startswith(keys.NODE_LABEL) and not _NEVER_GIVEN.search(key)


def is_serial(key: str) -> bool:
    """Whether its values differ by a letter or two, so that a near miss is no sign of a slip."""
    return bool(_SERIAL.search(key))
