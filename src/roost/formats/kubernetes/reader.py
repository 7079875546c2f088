"""Manifests and dumps together, as one reading."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import msgspec

from roost.formats.documents import Document
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.controllers import ORDINAL_LABELS, Owner
from roost.formats.kubernetes.decoding import DecodedObject, read_entries
from roost.formats.kubernetes.families import Family, FamilyReader, check_split_pods
from roost.formats.kubernetes.listed import Coverage, Listed
from roost.formats.kubernetes.live_pods import LivePods
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import Controller, NodeObject, Object, PodObject
from roost.formats.kubernetes.pod_index import PodIndex
from roost.formats.kubernetes.pods import PodReader
from roost.formats.kubernetes.snapshot import header_of, withheld_labels
from roost.formats.kubernetes.spelling import check_spelling
from roost.formats.reading import Reading, ReadOptions
from roost.model import PODS, InputError, NodeInfo, RuleReason
from roost.model.wording import some_of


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
    for entry in read_entries(manifests, inventory.warnings):
        inventory.add_given(entry)
    nodes = with_volume_limits(list(inventory.nodes.values()), inventory.catalogue)
    reading = Reading(nodes=nodes, warnings=inventory.warnings)
    reading.warnings += _nodes_without_room(reading.nodes)

    families = inventory.families()
    _name(families)
    _scale(families, options.scale, home)
    pods = PodReader(inventory.catalogue)
    has_sets = any(family.owner.kind in ("StatefulSet", "Job", "CronJob") for family in families)
    ordinals_matter = has_sets and _selects_by_ordinal(families)
    if ordinals_matter:
        check_split_pods(families)
    for family in families:
        _read_family(family, FamilyReader(family, pods, ordinals_matter), reading)
    reading.warnings += withheld_labels(headers, reading.workloads)
    reading.pods = PodIndex(inventory.pods, families, pods, home)
    return reading


class _Inventory:
    """The objects of both inputs, sorted by what they are for."""

    def __init__(self, namespace: str, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.nodes: dict[str, NodeInfo] = {}
        self.warnings: list[RuleReason] = []
        self._namespace = namespace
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
            self._add_other(entry, namespace, live=True)

    def add_given(self, entry: DecodedObject) -> None:
        item, name = entry.item, _name_of(entry)
        namespace = item.metadata.namespace or self._namespace
        if not isinstance(item, PodObject | Controller):
            self._add_other(entry, namespace, live=False)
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
        else:
            self.catalogue.add(entry.item, namespace, entry.place, live=live)

    def families(self) -> list[Family]:
        """Those with a manifest come first, in the order given."""
        families = {
            owner: Family(owner, entry)
            for owner, entry in self._given.items()
            if _controller_of(owner, entry.item) not in self._given
        }
        for owner, entry in self._live.items():
            inner = owner.kind in ("ReplicaSet", "Job") and entry.item.metadata.controller
            if not inner and not entry.item.metadata.deletion_timestamp:
                families.setdefault(owner, Family(owner)).live = entry
        for owner, groups in self.pods.by_owner(self._live).items():
            families.setdefault(owner, Family(owner)).groups = groups
        return list(families.values())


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


def _read_family(family: Family, reader: FamilyReader, reading: Reading) -> None:
    misspelt = check_spelling(family.manifest) if family.manifest else []
    try:
        reading.workloads += reader.read()
    except InputError as error:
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
        reading.warnings += {(w.origin.text, w.why): w for w in reader.warnings}.values()


def _nodes_without_room(nodes: Sequence[NodeInfo]) -> list[RuleReason]:
    bare = [node for node in nodes if PODS not in node.capacity]
    if not bare:
        return []
    why = f"status.allocatable gives no `pods`, so none fits on {some_of([n.name for n in bare])}"
    return [RuleReason(bare[0].origin, why)]
