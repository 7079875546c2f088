"""A pod, or a pod template, as a workload of the model."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from roost.formats.kubernetes import tolerations as taints
from roost.formats.kubernetes.attachments import volume_requests
from roost.formats.kubernetes.catalogue import NAMESPACE_NAME_LABEL, Catalogue, Placed
from roost.formats.kubernetes.labels import check_labels
from roost.formats.kubernetes.namespace_fault import as_scheduler_reads
from roost.formats.kubernetes.node_rules import UnboundRule, read_node_rules, read_runtime_rules
from roost.formats.kubernetes.objects import PodObject, PodSpec, RuntimeClass
from roost.formats.kubernetes.peers import (
    Subject,
    read_pod_affinity,
    read_pod_anti_affinity,
    read_spreads,
)
from roost.formats.kubernetes.places import UNWRITTEN, Place, hint
from roost.formats.kubernetes.ports import read_ports
from roost.formats.kubernetes.quantities import read_quantities
from roost.formats.kubernetes.resources import Need, read_limit_ranges, read_needs
from roost.formats.kubernetes.staying import why_stays
from roost.formats.kubernetes.unsupported import gaps
from roost.formats.kubernetes.volumes import EXCLUSIVE_CLAIMS, NewClaim, VolumeReader
from roost.model import (
    MEMORY,
    NEVER,
    PODS,
    Mode,
    MovePolicy,
    On,
    Origin,
    Request,
    Rule,
    RuleReason,
    Toleration,
    Value,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.findings import NO_EFFECT
from roost.model.predicates import tests_in

_ONE_POD = Request(PODS, 1, Origin("the node's limit on pods"))
_KNOWN_SCHEDULERS = ("", "default-scheduler", "roost")
_encode = msgspec.json.Encoder().encode


class Identity(Struct, frozen=True, gc=False):
    """Whose pod it is. `name` is what results show."""

    name: str
    kind: str
    namespace: str
    given: bool = True
    origin: Origin | None = None


class PodReader:
    """Reads pods against one state of the catalogue, and remembers what they have in common."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._needs: dict[bytes, list[Need]] = {}
        self._node_rules: dict[bytes, list[UnboundRule]] = {}
        self._tolerations: dict[object, tuple[tuple[Toleration, ...], bool]] = {}

    def read(
        self,
        pod: PodObject,
        identity: Identity,
        warnings: list[RuleReason],
        place: Place = UNWRITTEN,
        *,
        admitted: bool,
        added_labels: Mapping[str, str] | None = None,
        claims: Sequence[NewClaim] = (),
        replicas: int = 1,
        running: Mapping[str, int] | None = None,
    ) -> WorkloadInfo:
        """A pod that is `admitted` has been through the API server; any other gets its defaults.

        `spec.nodeName` is read as a demand, so clear it in a pod that a scheduler has bound.
        """
        spec, here, strict = pod.spec, place.at("spec"), not admitted
        namespace, labels = identity.namespace, pod.metadata.labels
        if strict:
            check_labels(labels, place, "metadata", "labels")
            if not spec.containers:
                raise here.error(
                    f"{identity.kind} {identity.name} has no containers; "
                    "if this is a patch, give roost the output of `kustomize build`"
                )
        if added_labels:
            labels = {**labels, **added_labels}
        attributes: dict[str, Value] = {
            **self.catalogue.namespace_attributes(namespace),
            keys.WORKLOAD: identity.name,
        }
        for key, value in labels.items():
            attributes[keys.LABEL + key] = value

        if spec.affinity and (strict or replicas > sum((running or {}).values())):
            spec = as_scheduler_reads(spec, here, warnings, strict)
        runtime = self._runtime_class(spec, here, warnings) if strict else None
        rules = self._rules(spec, runtime, Subject(namespace, labels, strict), here, warnings)
        volumes = VolumeReader(self.catalogue, namespace, warnings)
        volumes.read(pod, claims, here)
        rules += volumes.rules
        if volumes.exclusive:
            attributes[EXCLUSIVE_CLAIMS] = tuple(volumes.exclusive)
        _warn_of_the_unevaluated(pod, here, warnings)
        daemon = identity.kind == "DaemonSet"
        tolerations, ignores_pause = self._read_tolerations(spec, runtime, daemon, here, strict)
        requests = self._requests(pod, namespace, runtime, here, strict)
        if strict:
            warnings += _slips_of_unit(requests)
        if volumes.drivers:
            limited = self.catalogue.volume_limits
            requests += volume_requests(volumes.drivers.values(), limited, here.at("volumes"))
        stays = why_stays(pod, identity.kind, volumes.local)
        return WorkloadInfo(
            name=identity.name,
            kind=identity.kind,
            attributes=attributes,
            replicas=replicas,
            mode=Mode.DAEMON if daemon else Mode.REPLICATED,
            running=running or {},
            requests=requests,
            ports=read_ports(spec, here, strict=strict),
            rules=tuple(rules),
            tolerations=tolerations,
            ignores_pause=ignores_pause,
            priority=self._priority(spec, here, warnings, strict),
            # Kubernetes moves a pod by evicting it, and only then makes another.
            move=MovePolicy.NEVER if stays else MovePolicy.STOP_FIRST,
            why_stays=stays,
            is_job=identity.kind in ("Job", "CronJob"),
            given=identity.given,
            origin=identity.origin or place.origin(f"{identity.kind} {identity.name}"),
        )

    def _rules(
        self,
        spec: PodSpec,
        runtime: Placed[RuntimeClass] | None,
        pod: Subject,
        place: Place,
        warnings: list[RuleReason],
    ) -> list[Rule]:
        on = self._read_node_rules(spec, place, pod.strict)
        if runtime is not None:
            on += read_runtime_rules(runtime, spec, place)
        rules: list[Rule] = [*on]
        if (affinity := spec.affinity) is not None:
            peers: list[Rule] = []
            if affinity.pod_affinity is not None:
                here = place.at("affinity", "podAffinity")
                peers += read_pod_affinity(affinity.pod_affinity, pod, here)
            if affinity.pod_anti_affinity is not None:
                here = place.at("affinity", "podAntiAffinity")
                peers += read_pod_anti_affinity(affinity.pod_anti_affinity, pod, here)
            if not self.catalogue.namespaces and _selects_namespaces(spec):
                warnings += _unknown_namespace_labels(peers)
            rules += peers
        if constraints := spec.topology_spread_constraints:
            required = tuple([rule.predicate for rule in on if rule.weight is None])
            rules += read_spreads(constraints, required, pod, place.at("topologySpreadConstraints"))
        if spec.scheduling_gates:
            if spec.node_name and pod.strict:
                raise place.error("a pod with schedulingGates can't have a nodeName", "nodeName")
            names = ", ".join(gate.name for gate in spec.scheduling_gates)
            origin = place.origin(f"schedulingGates {names}", "schedulingGates")
            rules.append(On(NEVER, None, origin, "the pod waits until its gates are removed"))
        if spec.node_name:
            why = "nodeName bypasses the scheduler, so nothing checks this rule"
            warnings += [
                RuleReason(r.origin, why, code=NO_EFFECT) for r in rules if r.is_order_dependent
            ]
            origin = place.origin(f"nodeName {spec.node_name}", "nodeName")
            rules = [rule for rule in rules if not rule.is_order_dependent]
            rules.insert(0, On(equals(keys.NODE_NAME, spec.node_name), None, origin))
        return rules

    def _read_node_rules(self, spec: PodSpec, place: Place, strict: bool) -> list[On]:
        affinity = spec.affinity.node_affinity if spec.affinity else None
        if affinity is None and not spec.node_selector:
            return []
        key = _encode((spec.node_selector, affinity, strict))
        rules = self._node_rules.get(key)
        if rules is None:
            rules = self._node_rules[key] = read_node_rules(
                spec.node_selector, affinity, place, strict
            )
        return [On(test, weight, place.origin(text, *path)) for test, weight, text, path in rules]

    def _requests(
        self,
        pod: PodObject,
        namespace: str,
        runtime: Placed[RuntimeClass] | None,
        place: Place,
        strict: bool,
    ) -> tuple[Request, ...]:
        spec, status = pod.spec, pod.status
        resizable = status.container_statuses or status.init_container_statuses
        ranges = self.catalogue.limit_ranges.get(namespace) if strict else None
        key = _encode(
            (
                [container.resources for container in spec.containers],
                spec.init_containers,
                spec.resources,
                spec.overhead,
                spec.runtime_class_name,
                namespace if ranges else strict,
                (status, spec.containers) if resizable else None,
            )
        )
        needs = self._needs.get(key)
        if needs is None:
            overhead = read_quantities(spec.overhead, place, "overhead")
            if runtime is not None:
                fixed = runtime[0].overhead.pod_fixed
                overhead = read_quantities(fixed, runtime[1], "overhead", "podFixed") or overhead
            limits = read_limit_ranges(ranges.values()) if ranges else ()
            needs = self._needs[key] = read_needs(pod, limits, overhead, place, strict=strict)
        requests = [
            Request(resource, amount, place.origin(text, *path))
            for resource, amount, text, path in needs
            if resource != PODS
        ]
        return (*requests, _ONE_POD)

    def _read_tolerations(
        self,
        spec: PodSpec,
        runtime: Placed[RuntimeClass] | None,
        daemon: bool,
        place: Place,
        strict: bool,
    ) -> tuple[tuple[Toleration, ...], bool]:
        """The tolerations, and whether they cover a cordon."""
        pinned = bool(spec.node_name)
        key = spec.tolerations, spec.runtime_class_name, spec.host_network, daemon, pinned, strict
        known = self._tolerations.get(key)
        if known is not None:
            return known
        found = taints.read_tolerations(spec.tolerations, place, strict=strict)
        if daemon:
            found = taints.with_daemon_defaults(found, spec.host_network)
        if strict:
            found = taints.with_admission_defaults(found)
        if runtime is not None:
            added = runtime[0].scheduling.tolerations
            found += taints.read_tolerations(added, runtime[1].at("scheduling"), strict=False)
        if pinned:
            found += taints.UNSCHEDULED
        known = self._tolerations[key] = found, any(own.covers(taints.CORDON) for own in found)
        return known

    def _runtime_class(
        self, spec: PodSpec, place: Place, warnings: list[RuleReason]
    ) -> Placed[RuntimeClass] | None:
        name, known = spec.runtime_class_name, self.catalogue.runtime_classes
        if name and name not in known:
            why = (
                "the class is in neither the files nor the cluster, so its node selector, "
                f"tolerations and overhead are left out{hint(name, known)}"
            )
            warnings.append(place.warning(f"runtimeClassName {name}", why, "runtimeClassName"))
        return known.get(name)

    def _priority(
        self, spec: PodSpec, place: Place, warnings: list[RuleReason], strict: bool
    ) -> int:
        name, known, written = spec.priority_class_name, self.catalogue.priorities, spec.priority
        if written is not None and not strict:
            return written
        priority = known.get(name) if name else self.catalogue.default_priority
        if priority is None:
            why = (
                "the class is in neither the files nor the cluster, so the priority is taken "
                f"to be {written or 0}{hint(name, known)}"
            )
            warnings.append(place.warning(f"priorityClassName {name}", why, "priorityClassName"))
            return written or 0
        if written is not None and written != priority:
            raise place.error(
                f"priority is set from priorityClassName, which gives {priority}, not {written}",
                "priority",
            )
        return priority


def _selects_namespaces(spec: PodSpec) -> bool:
    return b"namespaceSelector" in _encode(spec.affinity)


def _unknown_namespace_labels(rules: Sequence[Rule]) -> list[RuleReason]:
    why = "the input has no Namespace objects, so namespaces are taken to have no labels"
    return [
        RuleReason(rule.origin, why)
        for rule in rules
        if rule.counts_replicas
        and any(
            test.key.startswith(keys.NAMESPACE_LABEL)
            and not test.key.endswith(NAMESPACE_NAME_LABEL)
            for test in tests_in(rule.selector)
        )
    ]


def _slips_of_unit(requests: Sequence[Request]) -> list[RuleReason]:
    why = "that is next to nothing, since `m` means thousandths of a byte; write `Mi` or `Gi`"
    return [
        RuleReason(each.origin, why)
        for each in requests
        if each.resource == MEMORY and each.amount < 2**20 and each.origin.text.endswith("m")
    ]


def _warn_of_the_unevaluated(pod: PodObject, place: Place, warnings: list[RuleReason]) -> None:
    spec = pod.spec
    for gap in gaps(pod):
        warnings.append(place.warning(gap.text, f"{gap.why}, so {gap.assumed}", *gap.path))
    if spec.scheduler_name not in _KNOWN_SCHEDULERS:
        why = "roost applies kube-scheduler's rules, and this scheduler may have others"
        warnings.append(place.warning(f"schedulerName {spec.scheduler_name}", why, "schedulerName"))
    if node := pod.status.nominated_node_name:
        why = "the pod is placed like any other; no room is held for it on that node"
        warnings.append(place.warning(f"nominatedNodeName {node}", why))
