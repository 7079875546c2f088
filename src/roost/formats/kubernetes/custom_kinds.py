"""Custom kinds as the controllers that they amount to: by their pod templates, or by a table."""

import re
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

from roost.formats.documents import Path
from roost.formats.kubernetes.objects.affinity import REQUIRED
from roost.model import Origin, RuleReason
from roost.model.findings import NOT_CHECKED


class Operator(NamedTuple):
    """Where a kind with no pod template keeps its parts. Paths are dotted, and under `spec`."""

    counts: tuple[str, ...]
    """They are multiplied."""
    fields: Mapping[str, str]
    """By their place in a pod's spec."""
    labels: Mapping[str, str]
    """`NAME` stands for the object's name."""
    apart: tuple[str, str, str] | None = None
    """A path, the value there that keeps its pods apart, and the path of the topology key."""


def _as_named(*keys: str) -> dict[str, str]:
    return {key: key for key in keys}


def _monitoring(name: str, *counts: str) -> Operator:
    fields = _as_named("nodeSelector", "affinity", "tolerations", "hostNetwork", *_LATER_FIELDS)
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": "NAME", name: "NAME"}
    return Operator(("replicas", *counts), fields, labels)


_LATER_FIELDS = ("topologySpreadConstraints", "priorityClassName")
_OPERATORS = {
    "postgresql.cnpg.io/Cluster": Operator(
        ("instances",),
        {
            "nodeSelector": "affinity.nodeSelector",
            "tolerations": "affinity.tolerations",
            "affinity.nodeAffinity": "affinity.nodeAffinity",
            **_as_named("schedulerName", *_LATER_FIELDS),
        },
        {"cnpg.io/cluster": "NAME", "cnpg.io/podRole": "instance"},
        ("affinity.podAntiAffinityType", "required", "affinity.topologyKey"),
    ),
    "monitoring.coreos.com/Prometheus": _monitoring("prometheus", "shards"),
    "monitoring.coreos.com/Alertmanager": _monitoring("alertmanager"),
    "monitoring.coreos.com/ThanosRuler": _monitoring("thanos-ruler"),
    "rabbitmq.com/RabbitmqCluster": Operator(
        ("replicas",), _as_named("affinity", "tolerations"), {"app.kubernetes.io/name": "NAME"}
    ),
}
# These make pods, though nothing in them need look like one.
_OPAQUE = re.compile(
    r"(helm|kustomize)\.toolkit\.fluxcd\.io/.*|helm\.cattle\.io/HelmChart"
    r"|argoproj\.io/(Application|ApplicationSet|Rollout|Workflow|CronWorkflow|EventBus)"
    r"|tekton\.dev/\w+Run|kubevirt\.io/VirtualMachine\w*|kafka\.strimzi\.io/Kafka"
    r"|gateway\.networking\.k8s\.io/Gateway|operators\.coreos\.com/Subscription"
    r"|serving\.kserve\.io/InferenceService|\w+\.k8s\.elastic\.co/.*"
)
# These speak of pods, or hold patterns for them, and make none.
_INERT = re.compile(
    r".*/\w*(Template|Policy|Class|Definition|Revision|Runtime|Composition|Monitor|Issuer|Preset)"
    r"|(\w+\.)*(kyverno\.io|gatekeeper\.sh|karpenter\.sh|cluster\.x-k8s\.io)/.*"
    r"|(autoscaling|admissionregistration|kustomize\.config|rbac\.authorization)\.k8s\.io/.*"
    r"|tekton\.dev/(Task|Pipeline)|kafka\.strimzi\.io/KafkaTopic|/(ConfigMap|Secret)"
)
_COUNTS = ("replicas", "count", "instances", "parallelism")
_SIGNS_OF_PODS = frozenset(
    (
        "replicas",
        "instances",
        "clusterSize",
        "nodeCount",
        "image",
        "containers",
        "podTemplate",
        "tolerations",
        "affinity",
    )
)
_DEEPEST = 8


class Equivalent(NamedTuple):
    manifest: dict[str, Any]
    path: Path
    """That of the pod template."""


def not_checked(origin: Origin, why: str) -> RuleReason:
    advice = "; give roost the objects that it makes, or check it some other way"
    return RuleReason(origin, why + advice, code=NOT_CHECKED, workload="")


def name_of(data: Any) -> str:
    return str(_at(data, "metadata.name") or _at(data, "metadata.generateName") or "").rstrip("-")


def may_make_pods(group: str, kind: str) -> bool:
    return not _INERT.fullmatch(f"{group}/{kind}")


def makes_pods(group: str, kind: str, data: Any) -> bool:
    return bool(_OPAQUE.fullmatch(f"{group}/{kind}")) or _has_sign(data.get("spec"), 0)


def controllers_in(group: str, kind: str, data: Any) -> list[Equivalent]:
    if operator := _OPERATORS.get(f"{group}/{kind}"):
        return [Equivalent(_controller(data, "", *_of_operator(operator, data)), ())]
    found = list(templates_in(data))
    names = [label for _, _, label, _ in found]
    equivalents = []
    for number, (path, template, label, count) in enumerate(found, 1):
        suffix = f"-{label}" if label and names.count(label) == 1 else f"-{number}"
        manifest = _controller(data, suffix * (len(found) > 1), template, count)
        if f"{group}/{kind}" == "argoproj.io/Rollout":
            manifest["spec"]["strategy"] = {"canary": {}} | (_at(data, "spec.strategy") or {})
        equivalents.append(Equivalent(manifest, path))
    return equivalents


def templates_in(data: Any) -> Iterator[tuple[Path, Any, str, int | None]]:
    """Each pod template with its path, a word for it, and its count if any is given."""
    return _templates(data.get("spec"), ("spec",), "", None)


def _templates(
    value: Any, path: Path, label: str, count: int | None
) -> Iterator[tuple[Path, Any, str, int | None]]:
    if len(path) > _DEEPEST:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = _at(item, "name") or _at(item, "groupName")
            yield from _templates(
                item, (*path, index), name if isinstance(name, str) else "", count
            )
    elif isinstance(value, dict):
        if "template" in str(path[-1]).lower() and _is_list(_at(value, "spec.containers")):
            yield path, value, label, count
            return
        own = next((value[key] for key in _COUNTS if type(value.get(key)) is int), None)
        count = count if own is None else own * (1 if count is None else count)
        for key, part in value.items():
            is_role = not re.search(r"(?i)template|^spec$|specs$", key) and not _is_list(part)
            word = re.sub(r"(Group)?Spec$", "", key).lower() if is_role else label
            yield from _templates(part, (*path, key), word, count)


def _controller(data: Any, suffix: str, template: Any, count: int | None) -> dict[str, Any]:
    metadata = {"name": name_of(data) + suffix, "namespace": _at(data, "metadata.namespace")}
    return {"metadata": metadata, "spec": {"replicas": count, "template": template}}


def _of_operator(operator: Operator, data: Any) -> tuple[dict[str, Any], int | None]:
    spec, name = data.get("spec"), name_of(data)
    labels = {key: name if value == "NAME" else value for key, value in operator.labels.items()}
    pod: dict[str, Any] = {"containers": [{"name": "main", "resources": _at(spec, "resources")}]}
    if operator.apart and _at(spec, operator.apart[0]) == operator.apart[1]:
        key = _at(spec, operator.apart[2]) or "kubernetes.io/hostname"
        term = {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
        pod["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    for place, source in operator.fields.items():
        outer, _, key = place.rpartition(".")
        (pod.setdefault(outer, {}) if outer else pod)[key] = _at(spec, source)
    written = _at(spec, "podMetadata.labels")
    metadata = {"labels": (written if isinstance(written, dict) else {}) | labels}
    counts = [count for path in operator.counts if type(count := _at(spec, path)) is int]
    return {"metadata": metadata, "spec": pod}, prod(counts) if counts else None


def _has_sign(value: Any, depth: int) -> bool:
    if depth > 2 or not isinstance(value, dict):
        return False
    return (
        not _SIGNS_OF_PODS.isdisjoint(value)
        or _at(value, "resources.requests.cpu") is not None
        or any(_has_sign(part, depth + 1) for part in value.values())
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
