"""A workload's rules as a JSON patch (RFC 6902), for kustomize, kubectl and cdk8s."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from roost.api import checks
from roost.api.checks import Approximated
from roost.api.kubernetes.pod_spec import Json, add_rules, pod_in, pod_spec_path
from roost.api.manifests.loaded import Loaded
from roost.api.verbs import Placeable
from roost.api.workloads import OWN_LABEL, Written


def to_patch(
    workload: Placeable, base: Mapping[str, Any] | None = None, *, namespace: str | None = None
) -> list[Json]:
    """What adds the verbs' rules to a manifest: `base`, or else a loaded workload's own.

    With neither, it is for a manifest whose pods have labels and no such rules yet. `test`
    operations make it fail on a manifest where it would overwrite something.
    """
    checks.instance(workload, Placeable, "workload")
    if namespace is not None:
        checks.dns_label(namespace, "namespace")
    target = workload if base is None else _base(base)
    path = pod_spec_path(
        target._found.manifest if isinstance(target, Loaded) else {"kind": target.kind}
    )
    if isinstance(target, Loaded):
        before = target._found.manifest
    else:
        before = {"metadata": {"labels": {}}, "spec": {}}
        for step in reversed(path[:-1]):
            before = {step: before}
        before["kind"] = target.kind
    after = add_rules(copy.deepcopy(before), workload, target.namespace or namespace)
    template = pod_in(after)
    if target is not workload:
        _check_fit(workload, target, template)
    if isinstance(workload, Written):
        _label(template, workload)
        own = workload._template
        if own.requests or own.host_ports or own.priority or own.priority_class or own.scheduler:
            why = (
                "a patch has only the verbs' rules, and no resources, ports, priority or scheduler"
            )
            warnings.warn(Approximated(f"{workload}: {why}."), stacklevel=2)
    changes = list(_differences(before, after, ""))
    if isinstance(target, Loaded):
        return changes
    # The RFC has no test for absence, but kubectl, kustomize and cdk8s all take this for one.
    fields = [f"/{'/'.join(path)}/{field}" for field in template["spec"]]
    return [*({"op": "test", "path": field, "value": None} for field in fields), *changes]


def _base(base: Mapping[str, Any]) -> Placeable:
    from roost.api.manifests.collection import Manifests

    if not isinstance(base, Mapping):
        raise checks.wrong_type(base, "base", "a manifest as a dict")
    manifests = Manifests.of([base])
    if not manifests.workloads or manifests._loaded[0]._found.path:
        raise ValueError(f"base must be one object that runs pods, not a {base['kind']}.")
    return manifests.workloads[0]


def _check_fit(workload: Placeable, base: Placeable, template: Json) -> None:
    if workload.namespace and base.namespace and workload.namespace != base.namespace:
        raise ValueError(f"{workload} is in another namespace than its base, {base}.")
    if workload.kind != base.kind:
        raise ValueError(f"{workload} is a {workload.kind}, but its base is a {base.kind}.")
    if isinstance(workload, Loaded) and set(workload._own_pods) != set(base._own_pods):
        raise ValueError(f"{workload} picks its pods by other labels than its base does.")


def _label(template: Json, workload: Written) -> None:
    """Its own rules, and those of others about it, pick its pods by this."""
    metadata = template["metadata"] = template.get("metadata") or {}
    labels = metadata["labels"] = metadata.get("labels") or {}
    if labels.setdefault(OWN_LABEL, workload.name) != workload.name:
        raise ValueError(f"The base is labelled {OWN_LABEL}={labels[OWN_LABEL]}, not {workload}.")


def _differences(before: Any, after: Any, pointer: str) -> Iterator[Json]:
    """Rules are only ever added or narrowed, so no key goes away."""
    if before == after:
        return
    if isinstance(before, dict):
        for key, value in after.items():
            inner = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if before.get(key) is not None:
                yield from _differences(before[key], value, inner)
            elif value is not None:
                yield {"op": "add", "path": inner, "value": value}
    elif isinstance(before, list) and after[: len(before)] == before:
        yield from ({"op": "add", "path": f"{pointer}/-", "value": v} for v in after[len(before) :])
    else:
        yield {"op": "test", "path": pointer, "value": copy.deepcopy(before)}
        yield {"op": "replace", "path": pointer, "value": after}
