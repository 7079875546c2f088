"""Placement keys that are misspelt or in the wrong place, and so would do nothing."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from roost.formats.documents import Path
from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.objects.affinity import PREFERRED, REQUIRED
from roost.formats.kubernetes.places import hint
from roost.formats.suggest import closest
from roost.model import RuleReason
from roost.model.findings import NO_EFFECT

_OBJECT = "apiVersion kind metadata:metadata status"
# For each shape, all the keys that the API knows. `key:shape` names the shape of a key's value,
# and `key:[shape` that of its entries.
_SHAPES = {
    "Pod": f"{_OBJECT} spec:pod",
    "Controller": f"{_OBJECT} spec:controller",
    "controller": """
        template:Pod jobTemplate:Controller replicas selector strategy minReadySeconds paused
        revisionHistoryLimit progressDeadlineSeconds rollbackTo serviceName podManagementPolicy
        updateStrategy volumeClaimTemplates persistentVolumeClaimRetentionPolicy ordinals
        templateGeneration parallelism completions activeDeadlineSeconds podFailurePolicy
        successPolicy backoffLimit backoffLimitPerIndex maxFailedIndexes manualSelector
        ttlSecondsAfterFinished completionMode suspend podReplacementPolicy managedBy schedule
        timeZone startingDeadlineSeconds concurrencyPolicy successfulJobsHistoryLimit
        failedJobsHistoryLimit scheduling""",
    "metadata": """
        name generateName namespace selfLink uid resourceVersion generation creationTimestamp
        deletionTimestamp deletionGracePeriodSeconds labels annotations ownerReferences finalizers
        managedFields""",
    "pod": """
        containers:[container initContainers:[container ephemeralContainers volumes restartPolicy
        terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy nodeSelector nodeName
        serviceAccountName serviceAccount automountServiceAccountToken hostNetwork hostPID hostIPC
        shareProcessNamespace securityContext imagePullSecrets hostname subdomain
        affinity:affinity schedulerName tolerations:[toleration hostAliases priorityClassName
        priority dnsConfig readinessGates runtimeClassName enableServiceLinks preemptionPolicy
        overhead topologySpreadConstraints:[spread setHostnameAsFQDN os hostUsers schedulingGates
        resourceClaims resources:resources hostnameOverride workloadRef schedulingGroup""",
    "container": """
        name image command args workingDir ports:[port envFrom env resources:resources
        resizePolicy restartPolicy restartPolicyRules volumeMounts volumeDevices livenessProbe
        readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy
        imagePullPolicy securityContext stdin stdinOnce tty""",
    "port": "name hostPort containerPort protocol hostIP",
    "resources": "requests limits claims",
    "toleration": "key operator value effect tolerationSeconds",
    "affinity": "nodeAffinity:nodeAffinity podAffinity:podAffinity podAntiAffinity:podAffinity",
    "nodeAffinity": f"{REQUIRED}:nodeTerms {PREFERRED}:[nodePreference",
    "nodeTerms": "nodeSelectorTerms:[nodeTerm",
    "nodePreference": "weight preference:nodeTerm",
    "nodeTerm": "matchExpressions:[requirement matchFields:[requirement",
    "requirement": "key operator values",
    "podAffinity": f"{REQUIRED}:[podTerm {PREFERRED}:[podPreference",
    "podPreference": "weight podAffinityTerm:podTerm",
    "podTerm": """
        labelSelector:selector namespaces namespaceSelector:selector topologyKey matchLabelKeys
        mismatchLabelKeys""",
    "selector": "matchLabels matchExpressions:[requirement",
    "spread": """
        maxSkew topologyKey whenUnsatisfiable labelSelector:selector minDomains nodeAffinityPolicy
        nodeTaintsPolicy matchLabelKeys""",
}
# Where each placement key belongs, from the pod's spec.
_HOMES = {
    **dict.fromkeys(["nodeSelector", "nodeName", "affinity", "tolerations", "hostNetwork"], ""),
    **dict.fromkeys(["topologySpreadConstraints", "priorityClassName", "runtimeClassName"], ""),
    **dict.fromkeys(["schedulerName", "schedulingGates", "containers", "initContainers"], ""),
    **dict.fromkeys(["nodeAffinity", "podAffinity", "podAntiAffinity"], ".affinity"),
    **dict.fromkeys(["resources", "ports"], ".containers[]"),
    **dict.fromkeys(["requests", "limits"], ".containers[].resources"),
    "hostPort": ".containers[].ports[]",
}
# These shapes are mostly about other things, so only their placement keys are roost's business.
_MIXED = ("Pod", "Controller", "controller", "metadata", "pod", "container", "port")
_COUNTS = ("replicas", "parallelism", "labels", "namespace", "template")
_ALPHA = "scheduler.alpha.kubernetes.io/"
_ALPHA_FIELDS = {
    _ALPHA + "affinity": "affinity",
    _ALPHA + "tolerations": "tolerations",
    _ALPHA + "critical-pod": "priorityClassName",
}
_POD_SPECS = {"Pod": "spec", "CronJob": "spec.jobTemplate.spec.template.spec"}


def check_spelling(entry: DecodedObject) -> list[RuleReason]:
    """The warnings for a pod or a controller."""
    shape = "Pod" if entry.kind == "Pod" else "Controller"
    try:
        _strict_decoder(shape).decode(entry.raw)
    except msgspec.ValidationError:
        pod_spec = _POD_SPECS.get(entry.kind, "spec.template.spec")
        return [
            RuleReason(entry.place.origin(str(path[-1]), *path), why, code=NO_EFFECT)
            for path, why in _faults(msgspec.json.decode(entry.raw), shape, (), pod_spec)
        ]
    return []


def _faults(value: object, shape: str, path: Path, pod_spec: str) -> Iterator[tuple[Path, str]]:
    if not isinstance(value, dict):
        return
    known = _keys_of(shape)
    for key, part in value.items():
        inner = known.get(key)
        if inner is None:
            if why := _advice(key, shape, pod_spec):
                yield (*path, key), why
        elif inner.startswith("["):
            for index, each in enumerate(part if isinstance(part, list) else ()):
                yield from _faults(each, inner[1:], (*path, key, index), pod_spec)
        elif inner:
            yield from _faults(part, inner, (*path, key), pod_spec)
        elif key == "annotations" and isinstance(part, dict):
            for name, field in _ALPHA_FIELDS.items():
                if name in part:
                    why = f"Kubernetes no longer reads this annotation; write {pod_spec}.{field}"
                    yield (*path, key, name), why


def _advice(key: str, shape: str, pod_spec: str) -> str | None:
    known = _keys_of(shape)
    ignored = f"Kubernetes has no field `{key}` here, so it does nothing"
    if key in _HOMES:
        return f"{ignored}; it belongs at {pod_spec}{_HOMES[key]}.{key}"
    if key == "replicas":
        return f"{ignored}; it belongs at spec.replicas of a Deployment or a StatefulSet"
    if shape not in _MIXED:
        for name, inner in known.items():
            if inner and key in _keys_of(inner.lstrip("[")):
                return f"{ignored}; it belongs under {name}"
        if "RequiredDuringExecution" in key:
            return f"{ignored}; did you mean {REQUIRED if key[0] == 'r' else PREFERRED}?"
        return ignored + (hint(key, known) or f"; the fields here are {', '.join(known)}")
    meant = closest(key, [*known, *_HOMES], cutoff=0.8)
    if meant is None or (meant not in _HOMES and meant not in _COUNTS):
        return None
    if meant in known:
        return f"{ignored}; did you mean {meant}?"
    return f"{ignored}; did you mean {pod_spec}{_HOMES[meant]}.{meant}?"


@cache
def _keys_of(shape: str) -> dict[str, str]:
    return {word.partition(":")[0]: word.partition(":")[2] for word in _SHAPES[shape].split()}


@cache
def _strict_decoder(shape: str) -> "msgspec.json.Decoder[Any]":
    """Fails on whatever `_faults` might report, so that a sound object is never walked."""
    return msgspec.json.Decoder(_strict_type(shape, True))


@cache
def _strict_type(shape: str, outermost: bool) -> Any:
    fields: list[tuple[str, Any, Any]] = []
    for key, inner in _keys_of(shape).items():
        kind: Any = msgspec.Raw
        if key == "jobTemplate" and not outermost:
            continue
        if key == "annotations":
            old = {f"old{index}": name for index, name in enumerate(_ALPHA_FIELDS)}
            kind = msgspec.defstruct(key, [(name, None, None) for name in old], rename=old) | None
        elif inner:
            kind = _strict_type(
                inner.lstrip("["), key == "spec" and inner == "controller" and outermost
            )
            kind = (list[kind] if inner.startswith("[") else kind) | None
        fields.append((key, kind, None))
    return msgspec.defstruct(shape, fields, forbid_unknown_fields=True, gc=False)
