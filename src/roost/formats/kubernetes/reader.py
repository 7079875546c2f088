"""Manifests and dumps together, as one reading."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from roost.formats.documents import Document
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.controllers import (
    ORDINAL_LABELS,
    REVISION_LEFT_LABEL,
    Owner,
    read_template,
)
from roost.formats.kubernetes.custom_kinds import not_checked
from roost.formats.kubernetes.decoding import DecodedObject, read_entries
from roost.formats.kubernetes.families import Family, FamilyReader, check_split_pods
from roost.formats.kubernetes.listed import Coverage, Listed
from roost.formats.kubernetes.live_pods import LivePods, PodGroup
from roost.formats.kubernetes.node_pools import keeping_data, read_node_pool
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import (
    Autoscaler,
    Controller,
    NodeObject,
    NodePoolObject,
    Object,
    PodObject,
    ResourceQuota,
)
from roost.formats.kubernetes.pod_index import PodIndex
from roost.formats.kubernetes.pods import PodReader
from roost.formats.kubernetes.snapshot import header_of, withheld_labels
from roost.formats.kubernetes.spelling import check_spelling
from roost.formats.kubernetes.staying import read_budget
from roost.formats.kubernetes.supplies import Supplies
from roost.formats.reading import Reading, ReadOptions
from roost.model import PODS, Budget, InputError, NodeInfo, RuleReason, WorkloadInfo
from roost.model.admission import Autoscaling
from roost.model.node import NodePool
from roost.model.wording import some_of
from roost.model.workload import MAX_REPLICAS

_LEFT_BY_A_MOVE = (
    "a move has taken it from its ReplicaSet, so no rollout reaches it; if that move was cut "
    "short, `roost rebalance --apply` gives it back"
)


def read_kubernetes(
    manifests: Sequence[Document],
    cluster: Sequence[Document],
    options: ReadOptions,
    listed: Listed | None = None,
) -> Reading:
    """`manifests` are what the user asks about. `cluster` and `listed` are what exists already."""
    headers = [header for header in map(header_of, cluster) if header]
    coverages: list[Coverage] = [*headers, *([listed] if listed else [])]
    home = options.namespace or (coverages and coverages[0].namespace) or "default"
    inventory = _Inventory(home, Catalogue(is_complete=any(c.has_all_storage for c in coverages)))
    inventory.warnings += [warning for each in coverages for warning in each.warnings()]
    for entry in chain(read_entries(cluster, None), listed.entries() if listed else ()):
        inventory.add_live(entry)
    inventory.note_coverage(coverages)
    for entry in read_entries(manifests, inventory.warnings):
        inventory.add_given(entry)
    nodes = with_volume_limits(list(inventory.nodes.values()), inventory.catalogue)
    nodes = keeping_data(nodes, (volume for volume, _ in inventory.catalogue.volumes.values()))
    reading = Reading(nodes=nodes, warnings=inventory.warnings, pools=[*inventory.pools.values()])
    reading.warnings += _nodes_without_room(reading.nodes)
    reading.warnings += [gap for each in coverages if options.to_check for gap in each.gaps()]

    families = inventory.families()
    _name(families)
    _autoscale(families, inventory.catalogue, at_max=options.at_max)
    _scale(families, options.scale, home)
    supplies = Supplies(inventory.catalogue)
    pods = PodReader(inventory.catalogue, supplies)
    has_sets = any(family.owner.kind in ("StatefulSet", "Job", "CronJob") for family in families)
    ordinals_matter = has_sets and _selects_by_ordinal(families)
    if ordinals_matter:
        check_split_pods(families)
    slips = list(map(_misspelt, families))  # Twice as quick in a pass of its own.
    for family, misspelt in zip(families, slips, strict=True):
        _read_family(family, FamilyReader(family, pods, ordinals_matter), misspelt, reading)
    reading.warnings += withheld_labels(headers, reading.workloads)
    reading.warnings += {(w.origin.text, w.why): w for w in pods.doubts}.values()
    reading.warnings += [
        group.place.warning(f"Pod {family.name}", _LEFT_BY_A_MOVE)
        for family in families
        for group in family.groups
        if REVISION_LEFT_LABEL in group.pod.metadata.labels and not group.terminating
    ]
    reading.supplies = supplies.by_resource
    reading.budgets = list(_budgets(inventory.catalogue, reading.workloads))
    _ask_about_the_governed(reading, inventory.governing, families)
    reading.pods = PodIndex(inventory.pods, families, pods, home)
    return reading


class _Inventory:
    """The objects of both inputs, sorted by what they are for."""

    def __init__(self, namespace: str, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.nodes: dict[str, NodeInfo] = {}
        self.pools: dict[str, NodePool] = {}
        self.warnings: list[RuleReason] = []
        self._namespace = namespace
        self.governing: set[Owner] = set()
        """The targets of the files' autoscalers and, with no name, their quotas' namespaces."""
        self._is_whole_dump = False
        self.pods = LivePods()
        self._live: dict[Owner, DecodedObject] = {}
        self._given: dict[Owner, DecodedObject] = {}

    def add_live(self, entry: DecodedObject) -> None:
        item, name = entry.item, _name_of(entry)
        namespace = item.metadata.namespace or "default"
        if isinstance(item, PodObject):
            self.pods.add(item, namespace, entry.place)
        elif isinstance(item, Controller):
            self._live[Owner(namespace, entry.kind, name)] = entry
        else:
            self.catalogue.listed_kinds.add(entry.kind)
            self._is_whole_dump |= name == "system-node-critical"
            self._add_other(entry, namespace, live=True)

    def note_coverage(self, coverages: Sequence[Coverage]) -> None:
        """A dump with the built-in classes and namespaces is taken to be of all that is read."""
        catalogue = self.catalogue
        if coverages:
            catalogue.listed_kinds = {kind for each in coverages for kind in each.kinds}
        elif self._is_whole_dump and "Namespace" in catalogue.listed_kinds:
            catalogue.listed_kinds |= {"StorageClass", "RuntimeClass"}

    def add_given(self, entry: DecodedObject) -> None:
        item, name = entry.item, _name_of(entry)
        namespace = item.metadata.namespace or self._namespace
        if not isinstance(item, PodObject | Controller):
            self._add_other(entry, namespace, live=False)
            if isinstance(item, Autoscaler):
                target = item.spec.scale_target_ref
                self.governing.add(Owner(namespace, target.kind, target.name))
            elif isinstance(item, ResourceQuota):
                self.governing.add(Owner(namespace, "", ""))
            return
        if isinstance(item, PodObject) and item.status.is_finished:
            return
        owner = Owner(namespace, entry.kind, name)
        if owner in self._given and not item.metadata.name:
            owner = Owner(namespace, entry.kind, f"{name}-{len(self._given)}")
        elif owner in self._given:
            why = "it is defined again later, and only the later one is read"
            self.warnings.append(self._given[owner].place.warning(f"{entry.kind} {name}", why))
        self._given[owner] = entry

    def _add_other(self, entry: DecodedObject, namespace: str, *, live: bool) -> None:
        if isinstance(entry.item, NodeObject):
            self.nodes[entry.item.metadata.name] = read_node(entry.item, entry.place)
        elif isinstance(entry.item, NodePoolObject):
            self.pools[entry.item.metadata.name] = read_node_pool(entry.item, entry.place)
        else:
            self.catalogue.add(entry.item, namespace, entry.place, live=live)

    def families(self) -> list[Family]:
        """Those with a manifest come first, in the order given."""
        families = {
            owner: Family(owner, entry)
            for owner, entry in self._given.items()
            if _controller_of(owner, entry.item) not in self._given
        }
        custom: dict[Owner | None, list[Family]] = {}
        for owner, family in families.items():
            if family.manifest and family.manifest.template_place:
                whole = owner._replace(name=family.manifest.parent or owner.name)
                custom.setdefault(whole, []).append(family)
        for owner, entry in self._live.items():
            inner = owner.kind in ("ReplicaSet", "Job") and entry.item.metadata.controller
            if parts := custom.get(_controller_of(owner, entry.item)):
                custom[owner] = parts
            elif not inner and not entry.item.metadata.deletion_timestamp:
                families.setdefault(owner, Family(owner)).live = entry
        for owner, groups in self.pods.by_owner(self._live).items():
            if owner not in custom:
                families.setdefault(owner, Family(owner)).groups = groups
            for group in groups if owner in custom else ():
                family = max(custom[owner], key=partial(_labels_in_common, group))
                family.groups = [*family.groups, group]
        return list(families.values())


def _labels_in_common(group: PodGroup, family: Family) -> int:
    assert family.manifest is not None
    written = read_template(family.manifest, family.owner).pod.metadata.labels
    return len(written.items() & group.pod.metadata.labels.items())


def _autoscale(families: Iterable[Family], catalogue: Catalogue, *, at_max: bool) -> None:
    by_owner = {family.owner: family for family in families} if catalogue.autoscalers else {}
    for (namespace, name), (item, place) in catalogue.autoscalers.items():
        spec, target = item.spec, item.spec.scale_target_ref
        least, most, field = spec.min_replica_count, spec.max_replica_count, "maxReplicaCount"
        if spec.max_replicas is not None:
            least, most, field = spec.min_replicas, spec.max_replicas, "maxReplicas"
        elif item.kind != "ScaledObject":
            raise place.error("a HorizontalPodAutoscaler needs maxReplicas", "spec")
        family = by_owner.get(Owner(namespace, target.kind, target.name))
        if family is not None and family.owner.kind != "DaemonSet":
            if item.kind == "ScaledObject":
                most = max(most, least)
            if not 0 <= least <= most:
                raise place.error(f"the minimum must be from 0 to {field}", "spec")
            least, most = min(least, MAX_REPLICAS), min(most, MAX_REPLICAS)
            origin = place.origin(f"autoscaler {name} from {least:,} to {most:,}", "spec", field)
            family.autoscaling = Autoscaling(least, most, origin)
            family.scale = most if at_max else None


def _ask_about_the_governed(
    reading: Reading, governing: set[Owner], families: Iterable[Family]
) -> None:
    """An autoscaler, a quota or a budget in the files is a change to what it governs."""
    has_own = any(workload.given for workload in reading.workloads)
    budgets = [] if has_own else [each for each in reading.budgets if each.given]
    if not governing and not budgets:
        return
    names = {f.name for f in families if governing & {f.owner, Owner(f.owner.namespace, "", "")}}
    for index, each in enumerate(reading.workloads):
        if not each.terminating and (each.name in names or any(b.covers(each) for b in budgets)):
            reading.workloads[index] = replace(each, given=True)


def _budgets(catalogue: Catalogue, workloads: Sequence[WorkloadInfo]) -> Iterator[Budget]:
    """One from a file has no status yet, so all that it covers is taken to be healthy."""
    for (namespace, _), (item, place, is_live) in catalogue.budgets.items():
        budget = replace(read_budget(item, place), namespace=namespace, given=not is_live)
        if not is_live:
            covered = sum(w.replicas for w in workloads if not w.terminating and budget.covers(w))
            short = max(budget.needs.of(covered) - covered, 0) if budget.needs else 0
            budget = replace(budget, allowed=budget.allowed_of(covered), shortfall=short)
        yield budget


def _name_of(entry: DecodedObject) -> str:
    name = entry.item.metadata.name or entry.item.metadata.generate_name.rstrip("-")
    if not name:
        raise entry.place.error(f"this {entry.kind} has no metadata.name", "metadata")
    return name


def _controller_of(owner: Owner, item: Object) -> Owner | None:
    controller = item.metadata.controller
    return Owner(owner.namespace, controller.kind, controller.name) if controller else None


def _name(families: Iterable[Family]) -> None:
    """The first to want `namespace/name` has it, and other kinds are `namespace/kind/name`."""
    taken = set()
    for family in families:
        namespace, kind, name = family.owner
        family.name = f"{namespace}/{name}"
        if family.name in taken:
            family.name = f"{namespace}/{kind.lower()}/{name}"
        taken.add(family.name)


def _scale(families: Sequence[Family], scale: Mapping[str, int], home: str) -> None:
    for key, count in sorted(scale.items(), key=lambda pair: "/" in pair[0]):
        named = [
            family for family in families if key in (family.name, family.name.partition("/")[2])
        ]
        if len(named) > 1:
            named = [family for family in named if family.manifest] or named
        if len(named) > 1:
            named = [family for family in named if family.owner.namespace == home] or named
        for family in named:
            family.scale = count


def _selects_by_ordinal(families: Iterable[Family]) -> bool:
    """Whether some rule might tell the pods of one StatefulSet or indexed Job apart."""
    items: list[Object | None] = []
    for family in families:
        items += [entry.item for entry in (family.manifest, family.live) if entry]
        items += [group.pod for group in family.groups]
    rules = []
    for item in items:
        while isinstance(item, Controller):
            item = item.spec.template or item.spec.job_template
        if isinstance(item, PodObject):
            rules.append((item.spec.affinity, item.spec.topology_spread_constraints))
    text = msgspec.json.encode(rules)
    return any(label.encode() in text for label in ORDINAL_LABELS)


def _misspelt(family: Family) -> list[RuleReason]:
    manifest = family.manifest
    return check_spelling(manifest) if manifest and manifest.template_place is None else []


def _read_family(
    family: Family, reader: FamilyReader, misspelt: list[RuleReason], reading: Reading
) -> None:
    try:
        reading.workloads += reader.read()
    except InputError as error:
        if family.manifest and family.manifest.template_place:  # Its operator may fill in the rest.
            origin = error.origin.saying(f"{family.owner.kind} {family.owner.name}")
            reading.warnings.append(not_checked(origin, f"its pods can't be read: {error.problem}"))
            reading.workloads += reader.of_pods_alone()
            return
        if not error.origin.place and family.scale is None:  # A live object has only its name.
            raise InputError(error.origin, f"{family.name}: {error.problem}") from None
        if not misspelt:
            raise
        # A field that seems to be missing is often there under a wrong name.
        line = error.origin.line or 0
        near = min(misspelt, key=lambda reason: abs((reason.origin.line or 0) - line))
        clue = f"see {near.origin.text} at line {near.origin.line}: {near.why}"
        raise InputError(error.origin, f"{error.problem} ({clue})") from None
    if reader.uncounted:
        reading.uncounted.add(family.name)
    reading.warnings += misspelt
    if reader.warnings:
        distinct = {(w.origin.text, w.why): w for w in reader.warnings}.values()
        reading.warnings += (replace(w, workload=family.name) if w.code else w for w in distinct)


def _nodes_without_room(nodes: Sequence[NodeInfo]) -> list[RuleReason]:
    bare = [node for node in nodes if PODS not in node.capacity]
    if not bare:
        return []
    why = f"status.allocatable gives no `pods`, so none fits on {some_of([n.name for n in bare])}"
    return [RuleReason(bare[0].origin, why)]
