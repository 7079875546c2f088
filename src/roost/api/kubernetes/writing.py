"""Workloads as Kubernetes manifests."""

from collections.abc import Iterable

from roost.api import checks
from roost.api.container import ContainerTemplate, HostPort, is_indivisible
from roost.api.kubernetes.pod_spec import Json, add_rules
from roost.api.labels import passes
from roost.api.manifests.loaded import Bundle, Loaded
from roost.api.pods import Pods
from roost.api.updates import Recreate, Rolling
from roost.api.verbs import Placeable
from roost.api.workloads import OWN_LABEL, Written

_API_VERSIONS = {"Pod": "v1", "Job": "batch/v1", "CronJob": "batch/v1"}
_ROUNDS_DOWN_TO_NONE = 3  # Replicas, of which the default maxUnavailable of 25% is zero.


def to_kubernetes(workloads: Iterable[Placeable], *, namespace: str | None = None) -> list[Json]:
    """One manifest for each, in order, after a PriorityClass for each `priority` among them.

    `namespace` is for those that name none. `Manifests` give all their objects, with only the
    rules added.
    """
    if namespace is not None:
        checks.dns_label(namespace, "namespace")
    if isinstance(workloads, Bundle):
        return workloads._objects(namespace)
    listed = workloads_in(workloads, namespace)
    manifests = [add_rules(bare_manifest(each, namespace), each, namespace) for each in listed]
    return [*priority_classes(listed), *manifests]


def workloads_in(workloads: Iterable[Placeable], namespace: str | None = None) -> list[Placeable]:
    listed = [
        checks.instance(each, Placeable, "Each of the workloads")
        for each in checks.several(workloads, "workloads")
    ]
    seen = set()
    for workload in listed:
        # Two of one name would share the label that picks their pods.
        home = workload.namespace or namespace
        key = home, workload.name, isinstance(workload, Written) or workload.kind
        if key in seen:
            raise ValueError(f"Two workloads are called {workload}.")
        seen.add(key)
    return listed


def priority_classes(workloads: Iterable[Placeable]) -> list[Json]:
    values = {each._template.priority for each in workloads if isinstance(each, Written)}
    return [
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": _class_name(value)},
            "value": value,
        }
        for value in sorted(value for value in values if value is not None)
    ]


def bare_manifest(workload: Placeable, namespace: str | None) -> Json:
    """A fresh manifest with all but what the verbs have said."""
    if isinstance(workload, Loaded):
        return workload._bare(namespace)
    assert isinstance(workload, Written)
    kind, home = workload.kind, workload.namespace or namespace

    def labels() -> Json:
        return {**workload._template.labels, OWN_LABEL: workload.name}

    spec = _pod_spec(workload)
    if kind != "Pod":
        spec = {**_controls(workload), "template": {"metadata": {"labels": labels()}, "spec": spec}}
    if kind == "CronJob":
        spec = {"schedule": workload._schedule, "jobTemplate": {"spec": spec}}
    metadata = {"name": workload.name, **({"namespace": home} if home else {}), "labels": labels()}
    version = _API_VERSIONS.get(kind, "apps/v1")
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _controls(workload: Written) -> Json:
    kind, count = workload.kind, workload._replicas
    if kind in ("Job", "CronJob"):
        return {"parallelism": count, "completions": workload._completions or count or 1}
    controls: Json = {} if kind == "DaemonSet" or count is None else {"replicas": count}
    controls["selector"] = {"matchLabels": {OWN_LABEL: workload.name}}
    if kind == "StatefulSet":
        controls["serviceName"] = workload.name
    elif update := workload._update or _update_that_cannot_jam(workload):
        controls["updateStrategy" if kind == "DaemonSet" else "strategy"] = _strategy(update)
    return controls


def _update_that_cannot_jam(workload: Written) -> Rolling | None:
    """With one replica to a domain and none to spare, an old one must be able to go first."""
    excludes_itself = bool(workload._template.host_ports) or any(
        rule.verb == "separate" and rule.is_required and _may_pick(rule.subject, workload)
        for rule in workload.rules
    )
    is_small = workload.kind == "Deployment" and (workload._replicas or 1) <= _ROUNDS_DOWN_TO_NONE
    return Rolling(max_surge=1, max_unavailable=1) if excludes_itself and is_small else None


def _may_pick(other: object, workload: Written) -> bool:
    if not isinstance(other, Pods):
        return other is workload
    where, labels = other.namespaces, {**workload._template.labels, OWN_LABEL: workload.name}
    if where and where.names and not where.tests and workload.namespace not in (None, *where.names):
        return False
    return all(passes(labels, test) for test in other.tests)


def _strategy(update: Rolling | Recreate) -> Json:
    if isinstance(update, Recreate):
        return {"type": "Recreate"}
    limits = {"maxSurge": update.max_surge, "maxUnavailable": update.max_unavailable}
    return {"type": "RollingUpdate", "rollingUpdate": limits}


def _pod_spec(workload: Written) -> Json:
    template = workload._template
    priority = template.priority
    fields = {
        "containers": [_container(workload.name, template)],
        "restartPolicy": "OnFailure" if workload.kind in ("Job", "CronJob") else None,
        "priorityClassName": template.priority_class if priority is None else _class_name(priority),
        "schedulerName": template.scheduler,
    }
    return {name: value for name, value in fields.items() if value}


def _container(name: str, template: ContainerTemplate) -> Json:
    whole = {name: amount for name, amount in template.requests.items() if is_indivisible(name)}
    resources = {"requests": dict(template.requests), "limits": {**whole, **template.limits}}
    fields = {
        "name": name,
        "image": template.image,
        "command": [_literal(word) for word in template.command],
        "env": [{"name": key, "value": _literal(value)} for key, value in template.env.items()],
        "ports": [_port(port) for port in template.host_ports],
        "resources": {part: amounts for part, amounts in resources.items() if amounts},
    }
    return {field: value for field, value in fields.items() if value}


def _port(port: HostPort) -> Json:
    protocol = {} if port.protocol == "tcp" else {"protocol": port.protocol.upper()}
    address = {"hostIP": port.address} if port.address else {}
    return {"containerPort": port.number, "hostPort": port.number, **protocol, **address}


def _literal(text: str) -> str:
    """Kubernetes would put a variable's value for `$(NAME)`, and one `$` for two."""
    return text.replace("$", "$$") if "$(" in text or "$$" in text else text


def _class_name(priority: int) -> str:
    return f"roost-priority-{priority}" if priority >= 0 else f"roost-priority-minus-{-priority}"
