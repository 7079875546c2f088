"""Every field that decides admission, so that a test can show that its input used them all.

A field is a dotted path with no list indexes, alone or with `=VALUE`.
"""

import json
from collections.abc import Iterable, Iterator

from tests.oracle.dice import EFFECTS, GPU, HUGE_PAGES
from tests.oracle.random_rules import PREFERRED, REQUIRED, SET_OPERATORS

ABSENT = "absent"


def _under(prefix: str, *fields: str) -> set[str]:
    return {f"{prefix}.{field}" for field in fields}


def _one_of(field: str, *values: object) -> list[str]:
    return [f"{field}={value}" for value in values]


_SELECTION = (
    "topologyKey",
    "matchLabelKeys",
    "labelSelector.matchLabels",
    *_one_of("labelSelector", "{}", ABSENT),
    *_one_of("labelSelector.matchExpressions.operator", *SET_OPERATORS),
)
_POD_TERM = (
    *_SELECTION,
    "mismatchLabelKeys",
    "namespaces",
    "namespaceSelector={}",
    "namespaceSelector.matchLabels",
    "namespaceSelector.matchExpressions",
)
_NODE_TERMS = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"
_RESOURCES = ("cpu", "memory", "ephemeral-storage", GPU, HUGE_PAGES)

OF_PODS = {
    "spec.nodeSelector",
    f"{_NODE_TERMS}={{}}",
    *_under(_NODE_TERMS, *_one_of("matchExpressions.operator", *SET_OPERATORS, "Gt", "Lt")),
    *_under(_NODE_TERMS, *_one_of("matchFields.operator", "In", "NotIn")),
    *_under("spec.tolerations", "key", "value", "tolerationSeconds", *_one_of("effect", *EFFECTS)),
    *_under("spec.tolerations", *_one_of("operator", "Equal", "Exists")),
    "spec.tolerations.key=node.kubernetes.io/unschedulable",
    *_under(f"spec.affinity.podAffinity.{REQUIRED}", *_POD_TERM),
    *_under(f"spec.affinity.podAntiAffinity.{REQUIRED}", *_POD_TERM),
    *_under("spec.affinity", f"nodeAffinity.{PREFERRED}", f"podAffinity.{PREFERRED}"),
    f"spec.affinity.podAntiAffinity.{PREFERRED}",
    *_under(
        "spec.topologySpreadConstraints",
        *_SELECTION,
        "maxSkew",
        "minDomains",
        *_one_of("whenUnsatisfiable", "DoNotSchedule", "ScheduleAnyway"),
        *_one_of("nodeAffinityPolicy", "Honor", "Ignore"),
        *_one_of("nodeTaintsPolicy", "Honor", "Ignore"),
    ),
    *_under("spec.containers.resources.requests", *_RESOURCES, "cpu=0"),
    *_under("spec.containers.resources.limits", *_RESOURCES),
    *_under("spec.initContainers", "resources.requests", "resources.limits", "ports.hostPort"),
    "spec.initContainers.restartPolicy=Always",
    *_under("spec.resources.requests", "cpu", "memory", HUGE_PAGES),
    *_under("spec.resources.limits", "cpu", "memory", HUGE_PAGES),
    *_under("spec", "overhead", "runtimeClassName", "hostNetwork=true"),
    *_under("spec.containers.ports", "hostPort=80", "hostPort=0"),
    *_under("spec.containers.ports", *_one_of("protocol", "TCP", "UDP", "SCTP")),
    *_under("spec.containers.ports", *_one_of("hostIP", "0.0.0.0", "::", "10.0.0.1")),
}

OF_CLUSTERS = {
    "metadata.labels.team",
    "spec.unschedulable=true",
    *_under("spec.taints", "value", *_one_of("effect", *EFFECTS)),
    *_under("status.allocatable", "pods", *_RESOURCES),
    "status.conditions.status=False",
    *_under("spec", "nodeName", "schedulerName=another", "containers.ports.hostPort", "overhead"),
    f"spec.affinity.podAntiAffinity.{REQUIRED}",
    f"spec.affinity.podAffinity.{REQUIRED}",
    "metadata.deletionTimestamp",
    *_under("status", *_one_of("phase", "Pending", "Running", "Succeeded", "Failed")),
    *_under("status.containerStatuses", "resources.requests", "allocatedResources"),
    *_under("status.initContainerStatuses", "resources.requests", "allocatedResources"),
    *_under("status.conditions", *_one_of("reason", "Infeasible", "Deferred")),
}


def _fields(value: object, path: str) -> Iterator[str]:
    yield path
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, path)
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key)
        if "topologyKey" in value and "labelSelector" not in value:
            yield f"{path}.labelSelector={ABSENT}"
    else:
        yield f"{path}={value if isinstance(value, str) else json.dumps(value)}"


def fields_in(objects: Iterable[object]) -> set[str]:
    return {field for item in objects for field in _fields(item, "")}
