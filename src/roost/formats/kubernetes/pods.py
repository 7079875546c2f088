"""A pod, or a pod template, as a workload of the model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from sys import intern

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from roost.formats.kubernetes import tolerations as taints
from roost.formats.kubernetes.attachments import volume_requests
from roost.formats.kubernetes.catalogue import NAMESPACE_NAME_LABEL, Catalogue, Placed
from roost.formats.kubernetes.controllers import TEMPLATE_HASH_LABEL
from roost.formats.kubernetes.labels import check_labels
from roost.formats.kubernetes.namespace_fault import as_scheduler_reads
from roost.formats.kubernetes.node_rules import (
    UnboundRule,
    read_feature_rules,
    read_node_rules,
    read_runtime_rules,
)
from roost.formats.kubernetes.objects import (
    Affinity,
    PodObject,
    PodSpec,
    RuntimeClass,
    TolerationSpec,
)
from roost.formats.kubernetes.peers import (
    Subject,
    read_pod_affinity,
    read_pod_anti_affinity,
    read_spreads,
)
from roost.formats.kubernetes.places import UNWRITTEN, Place, class_advice, hint
from roost.formats.kubernetes.ports import read_ports
from roost.formats.kubernetes.quantities import read_quantities
from roost.formats.kubernetes.quotas import NamespaceQuotas
from roost.formats.kubernetes.resources import Need, read_limit_ranges, read_needs
from roost.formats.kubernetes.staying import staying, why_stays
from roost.formats.kubernetes.supplies import Supplies
from roost.formats.kubernetes.unsupported import GROUP_LABEL, GROUP_SIZE_LABEL, gaps
from roost.formats.kubernetes.volumes import EXCLUSIVE_CLAIMS, NewClaim, VolumeReader
from roost.model import (
    MEMORY,
    NEVER,
    PODS,
    InputError,
    Mode,
    MovePolicy,
    On,
    Origin,
    Preempts,
    Request,
    Rule,
    RuleReason,
    Spread,
    Stay,
    Toleration,
    TopologyKey,
    Value,
    WorkloadInfo,
    equals,
    keys,
)
from roost.model.admission import Charge, Quorum, Refusal
from roost.model.findings import MISSING_CLASS, NO_EFFECT, NOT_CHECKED
from roost.model.node import CORDON
from roost.model.origin import RequestOrigin
from roost.model.predicates import tests_in

_ONE_POD = Request(PODS, 1, Origin("the node's limit on pods"))
_ZONE_LABEL = "topology.kubernetes.io/zone"
_ZONES = TopologyKey(keys.NODE_LABEL + _ZONE_LABEL, pooled=True)
_EVERY_TAINT = TolerationSpec(operator="Exists")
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

    def __init__(self, catalogue: Catalogue, supplies: Supplies | None = None) -> None:
        self.catalogue = catalogue
        self.doubts: list[RuleReason] = []
        """About running pods."""
        self._supplies = supplies
        self._no_volumes = VolumeReader(catalogue, "", [])
        """Stands for every pod that has none, and so never reads one."""
        self._quotas: dict[str, NamespaceQuotas] = {}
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
            attributes[intern(keys.LABEL + key)] = value

        if (strict or replicas > sum((running or {}).values())) and _selects_namespaces(spec):
            spec = as_scheduler_reads(spec, here, warnings, strict)
        runtime = self.catalogue.runtime_classes.get(spec.runtime_class_name) if strict else None
        names_a_class = spec.runtime_class_name or spec.priority_class_name
        refusal = self._missing_class(spec, here, warnings, strict) if names_a_class else None
        rules = self._rules(spec, runtime, Subject(namespace, labels, strict), here, warnings)
        volumes = self._no_volumes
        if spec.volumes or claims:
            volumes = VolumeReader(self.catalogue, namespace, warnings)
            volumes.read(pod, claims, here)
        rules += volumes.rules
        if volumes.exclusive:
            attributes[EXCLUSIVE_CLAIMS] = tuple(volumes.exclusive)
        by_roost = spec.scheduler_name == "roost"
        if disks := tuple(volumes.single_node):
            attributes[keys.VOLUMES] = tuple([each.name for each in disks])
            disks = tuple([replace(each, is_enforced=True) if by_roost else each for each in disks])
        _warn_of_the_unevaluated(pod, here, warnings)
        daemon = identity.kind == "DaemonSet"
        if daemon and spec.topology_spread_constraints:
            rules = list(_as_pinned(rules, spec))
        tolerations, ignores_pause = self._read_tolerations(spec, runtime, daemon, here, strict)
        requests = self._requests(pod, namespace, runtime, here, strict)
        if strict:
            warnings += _slips_of_unit(requests)
        if volumes.drivers:
            limited = self.catalogue.volume_limits
            requests += volume_requests(volumes.drivers.values(), limited, here.at("volumes"))
        charges: tuple[Charge, ...] = ()
        if namespace in self.catalogue.quotas:
            if namespace not in self._quotas:
                self._quotas[namespace] = NamespaceQuotas(self.catalogue, namespace)
            quotas, claimed = self._quotas[namespace], volumes.to_be_made
            charges, unsaid = quotas.charges(spec, requests, claimed, admitted=admitted)
            refusal = refusal or unsaid or quotas.refusal_of(volumes.only_written)
        if self._supplies and self.catalogue.device_classes:
            warnings += self._supplies.note_devices(requests, by_roost=by_roost)
        if self._supplies and volumes.static:
            more = self._supplies.take_volumes(volumes.static, identity.name, replicas)
            requests, charges = (*requests, *more[0]), (*charges, *more[1])
        stay, stays = why_stays(pod, identity.kind, volumes.local)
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
            priority=self._priority(spec, here, strict),
            preempts=self._preempts(spec),
            quorum=_quorum(labels, namespace, place) if by_roost and not daemon else None,
            spreads_over=None if _evens_zones(spec) else _ZONES,
            revision=labels.get(TEMPLATE_HASH_LABEL, ""),
            refusal=refusal or volumes.refusal,
            charges=charges,
            single_node_volumes=disks,
            new_volumes=tuple(volumes.new.values()),
            # Kubernetes moves a pod by evicting it, and only then makes another.
            move=MovePolicy.NEVER if stays else MovePolicy.STOP_FIRST,
            why_stays=stays,
            stay=stay,
            is_job=identity.kind in ("Job", "CronJob"),
            given=identity.given,
            origin=identity.origin or place.origin(f"{identity.kind} {identity.name}"),
        )

    def read_running(
        self,
        pod: PodObject,
        identity: Identity,
        warnings: list[RuleReason],
        place: Place,
        replicas: int,
        running: Mapping[str, int],
    ) -> WorkloadInfo:
        """A later API server may have admitted what can't be read. Then its room still counts."""
        try:
            return self.read(
                pod, identity, warnings, place, admitted=True, replicas=replicas, running=running
            )
        except InputError as error:
            origin = error.origin.saying(f"{identity.kind} {identity.name}")
            why = f"its pods' rules are left out, since one can't be read: {error.problem}"
        spec = replace(pod.spec, tolerations=(_EVERY_TAINT,), topology_spread_constraints=())
        apart = spec.affinity and Affinity(pod_anti_affinity=spec.affinity.pod_anti_affinity)

        def read_with(affinity: Affinity | None) -> WorkloadInfo:
            plain = replace(pod, spec=replace(spec, affinity=affinity))
            held = min(replicas, sum(running.values()))
            return self.read(
                plain, identity, [], place, admitted=True, replicas=held, running=running
            )

        try:
            workload = read_with(apart)
        except InputError:
            workload = read_with(None)
        self.doubts.append(RuleReason(origin, why))
        return staying(workload, Stay.MARKED, "roost can't read its rules")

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
        rules: list[Rule] = [*on, *read_feature_rules(spec, place)]
        if (affinity := spec.affinity) is not None:
            peers: list[Rule] = []
            if affinity.pod_affinity is not None:
                here = place.at("affinity", "podAffinity")
                peers += read_pod_affinity(affinity.pod_affinity, pod, here)
            if affinity.pod_anti_affinity is not None:
                here = place.at("affinity", "podAntiAffinity")
                peers += read_pod_anti_affinity(affinity.pod_anti_affinity, pod, here)
            if peers and not self.catalogue.namespaces and _selects_namespaces(spec):
                warnings += _unknown_namespace_labels(peers)
            rules += peers
        if constraints := spec.topology_spread_constraints:
            required = tuple([rule.predicate for rule in on if rule.weight is None])
            # A spread is there for an outage, so no gain in preferences is worth a skew.
            weight = 1 + sum(rule.weight or 0 for rule in rules)
            here = place.at("topologySpreadConstraints")
            rules += read_spreads(constraints, required, weight, pod, here)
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
        resizable = status.container_statuses or status.init_container_statuses or status.resources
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
        requests = [_request(need, place) for need in needs if need.resource != PODS]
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
        known = self._tolerations[key] = found, any(own.covers(CORDON) for own in found)
        return known

    def _missing_class(
        self, spec: PodSpec, place: Place, warnings: list[RuleReason], strict: bool
    ) -> Refusal | None:
        """Only a warning, unless the cluster is known to list that kind of class."""
        catalogue, refusal = self.catalogue, None
        named: list[tuple[str, str, Collection[str], str]] = []
        if strict and spec.runtime_class_name:
            lost = "its node selector, tolerations and overhead are left out"
            named.append(("runtime", spec.runtime_class_name, catalogue.runtime_classes, lost))
        if spec.priority_class_name and (strict or spec.priority is None):
            lost = f"the priority is taken to be {spec.priority or 0}"
            named.append(("priority", spec.priority_class_name, catalogue.priorities, lost))
        for word, name, known, lost in named:
            if name in known:
                continue
            kind, origin = (
                f"{word.title()}Class",
                place.origin(f"{word}ClassName {name}", f"{word}ClassName"),
            )
            if strict and kind in catalogue.listed_kinds:
                why = f"the cluster has no {kind} {name}"
                refusal = Refusal(MISSING_CLASS, origin, why, class_advice(name, known))
            else:
                why = f"the class is in neither the files nor the cluster, so {lost}"
                warnings.append(RuleReason(origin, why + hint(name, known)))
        return refusal

    def _preempts(self, spec: PodSpec) -> Preempts:
        policy, catalogue = spec.preemption_policy, self.catalogue
        if not policy and catalogue.preemption_policies:
            name = spec.priority_class_name or catalogue.default_priority_class
            policy = catalogue.preemption_policies.get(name, "")
        if policy == "Never" or spec.node_name:
            return Preempts.NEVER
        return Preempts.WITHIN_BUDGETS if spec.scheduler_name == "roost" else Preempts.ALWAYS

    def _priority(self, spec: PodSpec, place: Place, strict: bool) -> int:
        name, written = spec.priority_class_name, spec.priority
        if written is not None and not strict:
            return written
        priority = self.catalogue.priorities.get(name) if name else self.catalogue.default_priority
        if priority is None:
            return written or 0
        if written is not None and written != priority:
            raise place.error(
                f"priority is set from priorityClassName, which gives {priority}, not {written}",
                "priority",
            )
        return priority


def _evens_zones(spec: PodSpec) -> bool:
    spreads = spec.topology_spread_constraints
    return bool(spreads) and any((s.topology_key, s.max_skew) == (_ZONE_LABEL, 1) for s in spreads)


def _as_pinned(rules: Sequence[Rule], spec: PodSpec) -> Iterator[Rule]:
    """A DaemonSet's pod has affinity for one node, so a spread that honours it sees no skew."""
    policies = iter(each.node_affinity_policy for each in spec.topology_spread_constraints)
    for rule in rules:
        is_blind = isinstance(rule, Spread) and next(policies) == "Honor"
        yield replace(rule, max_skew=2**30) if is_blind else rule


def _request(need: Need, place: Place) -> Request:
    origin, noun = place.origin(need.text, *need.path), "request"
    if need.path and need.path[-2] == "limits":
        noun = "limit"
    elif "/" in need.resource:
        noun = "request and limit"
    if need.floor or noun != "request":
        origin = RequestOrigin(origin, noun, need.rest, need.floor)
    return Request(need.resource, need.amount, origin)


def _quorum(labels: Mapping[str, str], namespace: str, place: Place) -> Quorum | None:
    name, size = labels.get(GROUP_LABEL), labels.get(GROUP_SIZE_LABEL, "")
    if name is None or not size.isdecimal():
        return None
    origin = place.origin(f"{GROUP_SIZE_LABEL} {size}", "metadata", "labels", GROUP_SIZE_LABEL)
    return Quorum(f"{namespace}/{name}", int(size), origin)


def _selects_namespaces(spec: PodSpec) -> bool:
    return spec.affinity is not None and b"namespaceSelector" in _encode(spec.affinity)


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
        why = f"{gap.why}, so {gap.assumed}"
        warnings.append(RuleReason(place.origin(gap.text, *gap.path), why, code=NOT_CHECKED))
    if spec.scheduler_name not in _KNOWN_SCHEDULERS:
        why = "roost applies kube-scheduler's rules, and this scheduler may have others"
        origin = place.origin(f"schedulerName {spec.scheduler_name}", "schedulerName")
        warnings.append(RuleReason(origin, why, code=NOT_CHECKED))
    if node := pod.status.nominated_node_name:
        why = "the pod is placed like any other; no room is held for it on that node"
        warnings.append(place.warning(f"nominatedNodeName {node}", why))
