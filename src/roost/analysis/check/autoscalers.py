"""All that the engine knows of particular autoscalers: their traces, and their nodes' labels."""

import re

from roost.model import Problem, keys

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
_NEVER_GIVEN = re.compile(r"/(hostname|control-plane|master)$")


def autoscaler_of(problem: Problem) -> str | None:
    return next(iter(autoscalers_of(problem)), None)


def autoscalers_of(problem: Problem) -> list[str]:
    found = []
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


def can_give(autoscaler: str, key: str) -> bool:
    others = _NOT_KARPENTERS if autoscaler == _KARPENTER else _KARPENTERS
    return is_pool_wide(key) and not others.search(key)


def is_pool_wide(key: str) -> bool:
    return key.startswith(keys.NODE_LABEL) and not _NEVER_GIVEN.search(key)


def is_serial(key: str) -> bool:
    """Whether its values differ by a letter or two, so that a near miss is no sign of a slip."""
    return bool(_SERIAL.search(key))
