"""The workloads of one owner, from its manifest, its live object and its live pods."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.kubernetes.catalogue import split_ordinal
from roost.formats.kubernetes.controllers import (
    GENERATED_KEYS,
    ORDINAL_LABELS,
    POD_INDEX_LABEL,
    POD_NAME_LABEL,
    REVISION_LABEL,
    TEMPLATE_HASH_LABEL,
    Owner,
    PodTemplate,
    read_template,
    with_injections,
)
from roost.formats.kubernetes.cron import busy_minutes
from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.live_pods import PodGroup
from roost.formats.kubernetes.objects import Controller
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.staying import keeping_one_ready, may_overlap
from roost.formats.kubernetes.updates import read_rollout
from roost.formats.kubernetes.volumes import NewClaim
from roost.model import (
    InputError,
    Mode,
    Not,
    On,
    OneOf,
    Origin,
    RuleReason,
    Template,
    WorkloadInfo,
    keys,
)
from roost.model.admission import Autoscaling
from roost.model.findings import NOT_CHECKED
from roost.model.revisions import differs

_ORDINAL_ATTRIBUTES = frozenset(keys.LABEL + label for label in ORDINAL_LABELS)
# A StatefulSet above this size is not split merely because a selector names its pods.
_MOST_ORDINALS = 10_000
MAX_SPLIT_PODS = 200_000


class Family(Struct):
    """All that the input says about one owner. `name` is what results show."""

    owner: Owner
    manifest: DecodedObject | None = None
    live: DecodedObject | None = None
    groups: Sequence[PodGroup] = ()
    name: str = ""
    scale: int | None = None
    autoscaling: Autoscaling | None = None


class FamilyReader:
    """`warnings` gathers those about replicas that are still to be placed."""

    def __init__(self, family: Family, pods: PodReader, ordinals_matter: bool) -> None:
        self.warnings: list[RuleReason] = []
        self.uncounted = False
        self._template = Template.EXACT
        self._family = family
        self._pods = pods
        self._ordinals_matter = ordinals_matter
        self._groups = [group for group in family.groups if not group.terminating]
        owner, entry = family.owner, family.manifest or family.live
        origin = entry.place.origin(f"{owner.kind} {family.name}") if entry else None
        given = family.manifest is not None
        self._identity = Identity(family.name, owner.kind, owner.namespace, given, origin)

    def read(self) -> list[WorkloadInfo]:
        family = self._family
        if family.scale is not None and family.owner.kind == "DaemonSet":
            problem = f"{family.name} is a DaemonSet, which has a pod on each node and no count"
            raise InputError(self._identity.origin or Origin(""), f"--scale: {problem}")
        workloads = self._given(family.manifest) if family.manifest else self._live()
        entry = family.manifest or family.live
        workloads = self._with_owners_settings(workloads, entry)
        for group in family.groups:
            if group.terminating:
                workload = self._of_group(group, group.size)
                workloads.append(
                    replace(workload, terminating=True, given=False, mode=Mode.REPLICATED)
                )
        return self._merged(workloads) if len(workloads) > 1 else workloads

    def of_pods_alone(self) -> list[WorkloadInfo]:
        return [replace(self._of_group(each, each.size), given=False) for each in self._groups]

    def _with_owners_settings(
        self, workloads: list[WorkloadInfo], entry: DecodedObject | None
    ) -> list[WorkloadInfo]:
        family, item = self._family, entry.item if entry else None
        overlaps = may_overlap(family.owner.kind, item)
        if self._groups and sum(sum(g.running.values()) - g.unready for g in self._groups) == 1:
            workloads = [keeping_one_ready(each, may_overlap=overlaps) for each in workloads]
        if entry is None or not isinstance(item, Controller):
            return [replace(each, may_overlap=overlaps) for each in workloads]
        try:
            rollout = read_rollout(entry)
        except InputError:
            if family.manifest:
                raise
            rollout = None  # A later Kubernetes may have another strategy.
        if (item.spec.job_template or item).spec.scheduling is not None:
            origin = entry.place.origin("scheduling", "spec", "scheduling")
            why = "roost doesn't read this, so each pod is placed by itself"
            self.warnings.append(RuleReason(origin, why, code=NOT_CHECKED, workload=family.name))
        busy = busy_minutes(item.spec) if item.spec.schedule else 0
        live = family.live.item if family.live else None
        done = live.status.succeeded if isinstance(live, Controller) else 0
        return [
            replace(
                each,
                may_overlap=overlaps,
                rollout=rollout,
                template=self._template,
                autoscaling=family.autoscaling,
                busy_minutes=busy,
                quorum=each.quorum and replace(each.quorum, size=each.quorum.size - done),
            )
            for each in workloads
        ]

    def _given(self, manifest: DecodedObject) -> list[WorkloadInfo]:
        """The template stands for the replicas that already run, which `earlier` describes."""
        family = self._family
        template = read_template(manifest, family.owner)
        if manifest.template_place and not read_rollout(manifest):
            self._template = Template.APPROXIMATE
        elif self._groups and (applied := self._applied_template()):
            new, old = self._bare(template), self._bare(applied)
            is_edit = differs(new, old, GENERATED_KEYS) or differs(old, new, GENERATED_KEYS)
            self._template = Template.EDITED if is_edit else Template.APPLIED
            template = with_injections(template, applied.pod, self._groups[0].pod)
        count = template.replicas if family.scale is None else family.scale
        if count is None and family.owner.kind != "DaemonSet":
            count = self._live_count()
            self.uncounted = count is None
        count = self._autoscaled(1 if count is None else count)
        if family.owner.kind == "StatefulSet":
            return self._given_ordinals(manifest, template, count)
        return [self._of_template(template, count, self._groups)]

    def _autoscaled(self, count: int) -> int:
        """An autoscaler with a minimum above 0 leaves a count of 0 alone."""
        limits = self._family.autoscaling
        if limits is None or self._family.scale is not None or not count:
            return count
        return min(max(count, limits.least), limits.most)

    def _applied_template(self) -> PodTemplate | None:
        """The live one, if all the pods seem to have been made from it."""
        live = self._family.live
        if live is None or not isinstance(live.item, Controller):
            return None
        labels = (group.pod.metadata.labels for group in self._groups)
        revisions = {each.get(TEMPLATE_HASH_LABEL) or each.get(REVISION_LABEL) for each in labels}
        if len(revisions | ({live.item.status.update_revision} - {""})) > 1:
            return None
        try:
            self._bare(template := read_template(live, self._family.owner))
        except InputError:
            return None
        return template

    def _bare(self, template: PodTemplate) -> WorkloadInfo:
        return self._pods.read(
            template.pod, self._identity, [], template.place, admitted=False, replicas=0
        )

    def _live_count(self) -> int | None:
        live = self._family.live
        if live is not None and self._family.owner.kind != "CronJob":
            assert isinstance(live.item, Controller)
            if live.item.spec.template is None:  # A dump that was cut down to save space.
                return live.item.spec.replicas
            count = read_template(live, self._family.owner).replicas
            return 1 if count is None else count
        return sum(group.size for group in self._groups) if self._groups else None

    def _live(self) -> list[WorkloadInfo]:
        family, groups = self._family, self._groups
        if family.owner.kind == "DaemonSet":
            return self._daemons()
        count = self._live_count() if family.scale is None else family.scale
        if count is None:
            count = sum(group.size for group in groups)
        count = self._autoscaled(count)
        if family.owner.kind == "StatefulSet":
            return self._live_ordinals(count)
        if not groups:
            return self._from_live_template(count) if count or family.scale is not None else []
        # What runs is kept first, newest first; then what is pending; the newest takes the rest.
        shares = []
        for group in groups:
            shares.append(min(count, group.size - group.pending))
            count -= shares[-1]
        for index, group in enumerate(groups):
            more = min(count, group.pending)
            shares[index] += more
            count -= more
        shares[0] += count
        return [self._of_group(group, share) for group, share in zip(groups, shares, strict=True)]

    def _from_live_template(self, count: int, skip: Iterable[int] = ()) -> list[WorkloadInfo]:
        """Pods that a live controller has yet to make. Its faults are not the user's input's."""
        live = self._family.live
        if live is None:
            return []
        try:
            template = read_template(live, self._family.owner)
            if self._family.owner.kind == "StatefulSet":
                return self._ordinals(live, template, count, {}, frozenset(skip))
            return [self._of_template(template, count, ())]
        except InputError as error:
            origin = error.origin.saying(f"{self._family.owner.kind} {self._family.name}")
            self.warnings.append(RuleReason(origin, f"no new pod can be made: {error.problem}"))
            return []

    def _daemons(self) -> list[WorkloadInfo]:
        """Each revision keeps its own nodes, and the set's template, if known, has the rest.

        A pod doesn't show its set's required node affinity, so pods alone can't say where else
        the set wants to run.
        """
        templates = self._from_live_template(1)
        workloads, taken = [], set[str]()
        merged = False
        for group in self._groups:
            workload = self._of_group(group, group.size)
            if templates and not merged and _books_the_same(workload, templates[0]):
                templates = [
                    replace(templates[0], running=group.running, attributes=workload.attributes)
                ]
                merged = True
                continue
            nodes = frozenset(group.running.keys() | group.pins) - taken
            taken |= nodes
            origin = group.place.origin("the nodes that the DaemonSet has made these pods for")
            rule = On(OneOf(keys.NODE_NAME, nodes), None, origin, "none of them is for this node")
            workloads.append(replace(workload, rules=(*workload.rules, rule)))
        if templates and taken:
            origin = templates[0].origin.saying("one pod of a DaemonSet on a node")
            rule = On(Not(OneOf(keys.NODE_NAME, frozenset(taken))), None, origin, "it has one")
            templates = [replace(templates[0], rules=(*templates[0].rules, rule))]
        return templates + workloads

    def _members(self) -> dict[int, PodGroup]:
        """A StatefulSet's pods by ordinal; each is a group of its own."""
        members = {}
        for index, group in enumerate(self._groups):
            ordinal = split_ordinal(group.pod.metadata.name)[1]
            members[index if ordinal is None else ordinal] = group
        return members

    def _given_ordinals(
        self, manifest: DecodedObject, template: PodTemplate, count: int
    ) -> list[WorkloadInfo]:
        """Pods below a partition stay as they are, unless that would leave the edit untried."""
        assert isinstance(manifest.item, Controller)
        spec, members = manifest.item.spec, self._members()
        limits = spec.update_strategy.rolling_update if spec.update_strategy else None
        partition = (limits.partition or 0) if limits else 0
        below = range(spec.ordinals.start, spec.ordinals.start + partition * (partition < count))
        kept = {n: members.pop(n) for n in list(members) if n in below and members[n].running}
        workloads = self._ordinals(manifest, template, count, members, frozenset(kept))
        return workloads + [self._of_group(group, 1) for group in kept.values()]

    def _live_ordinals(self, count: int) -> list[WorkloadInfo]:
        members, live = self._members(), self._family.live
        if live is not None:
            assert isinstance(live.item, Controller)
            wanted = range(live.item.spec.ordinals.start, live.item.spec.ordinals.start + count)
            kept = {ordinal for ordinal in members if ordinal in wanted}
        else:
            kept = set(sorted(members)[:count])
        workloads = [self._of_group(members[n], int(n in kept)) for n in sorted(members)]
        if count > len(kept) and live is not None:
            workloads += self._from_live_template(count, kept)
        elif count > len(kept) and members:
            last = members[max(members)]
            pod = replace(last.pod, spec=replace(last.pod.spec, volumes=()))
            workloads.append(self._of_group(PodGroup(pod, last.place, False), count - len(kept)))
            if any(volume.persistent_volume_claim for volume in last.pod.spec.volumes):
                why = "the set is not in the dump, so any node is taken to reach new pods' storage"
                self.warnings.append(last.place.warning(f"StatefulSet {self._family.name}", why))
        return workloads

    def _ordinals(
        self,
        entry: DecodedObject,
        template: PodTemplate,
        count: int,
        members: Mapping[int, PodGroup],
        skip: frozenset[int] = frozenset(),
    ) -> list[WorkloadInfo]:
        """A workload for each ordinal that differs, and one for all the others."""
        assert isinstance(entry.item, Controller)
        spec, owner = entry.item.spec, self._family.owner
        if not 0 <= spec.ordinals.start < 2**31:
            raise entry.place.error("ordinals.start must be 0 or more", "spec", "ordinals")
        wanted = range(spec.ordinals.start, spec.ordinals.start + count)
        stems = [f"{claim.metadata.name}-{owner.name}" for claim in spec.volume_claim_templates]
        distinct = set(wanted) if self._ordinals_matter and count <= _MOST_ORDINALS else set()
        for stem in stems:
            distinct |= self._pods.catalogue.claimed_ordinals(owner.namespace, stem)
        distinct = {ordinal for ordinal in distinct if ordinal in wanted} - skip

        def of_ordinals(first: int, replicas: int, present: Iterable[int]) -> WorkloadInfo:
            claims = [
                NewClaim(
                    f"{stem}-{first}", claim, entry.place.at("spec", "volumeClaimTemplates", i)
                )
                for i, (stem, claim) in enumerate(
                    zip(stems, spec.volume_claim_templates, strict=True)
                )
            ]
            own = {POD_NAME_LABEL: f"{owner.name}-{first}", POD_INDEX_LABEL: str(first)}
            labelled = replace(
                template, labels=template.labels | own if first in distinct else template.labels
            )
            groups = [members[n] for n in present if n in members]
            return self._of_template(labelled, replicas, groups, claims)

        workloads = [of_ordinals(ordinal, 1, [ordinal]) for ordinal in sorted(distinct)]
        others = count - len(distinct) - len(skip)
        if others or not workloads:
            first = next((n for n in wanted if n not in distinct and n not in skip), wanted.stop)
            present = [n for n in members if n in wanted and n not in distinct]
            workloads.append(of_ordinals(first, others, present))
        # A StatefulSet shrinks from its highest ordinal, whatever that does to the rules.
        workloads += [self._of_group(group, 0) for n, group in members.items() if n not in wanted]
        return workloads

    def _of_template(
        self,
        template: PodTemplate,
        replicas: int,
        groups: Sequence[PodGroup],
        claims: Sequence[NewClaim] = (),
    ) -> WorkloadInfo:
        workload = self._pods.read(
            template.pod,
            self._identity,
            self.warnings,
            template.place,
            # A pod from `kubectl get` has had its defaults, wherever it is given.
            admitted=self._family.owner.kind == "Pod" and bool(template.pod.metadata.uid),
            added_labels=template.labels,
            claims=claims,
            replicas=replicas,
            running=_total(groups),
        )
        if not groups:
            return workload
        earlier = [self._of_group(g, g.size - g.pending) for g in groups if g.running]
        return replace(workload, template=self._template, earlier=tuple(self._merged(earlier)))

    def _of_group(self, group: PodGroup, replicas: int) -> WorkloadInfo:
        warnings = [] if replicas <= group.size - group.pending else self.warnings
        workload = self._pods.read_running(
            group.pod, self._identity, warnings, group.place, replicas, group.running
        )
        # Without its Job, nothing tells how many of a group have finished.
        is_known = workload.quorum is None or self._family.live or self._family.owner.kind == "Pod"
        return workload if is_known else replace(workload, quorum=None)

    def _merged(self, workloads: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
        """Joins workloads that came out alike, such as a revision's running and pending pods."""
        alike: dict[object, list[WorkloadInfo]] = {}
        for workload in workloads:
            attributes = workload.attributes
            if not self._ordinals_matter:
                attributes = {k: v for k, v in attributes.items() if k not in _ORDINAL_ATTRIBUTES}
            key = (
                frozenset(attributes.items()),
                *(workload.requests, workload.ports, workload.rules, workload.tolerations),
                *(workload.priority, workload.why_stays, workload.terminating, workload.charges),
                workload.replicas == 0,
            )
            alike.setdefault(key, []).append(replace(workload, attributes=attributes))
        return [
            replace(
                same[0],
                replicas=sum(each.replicas for each in same),
                running=_total(same),
                earlier=tuple([old for each in same for old in each.earlier]),
            )
            for same in alike.values()
        ]


def check_split_pods(families: Iterable[Family]) -> None:
    """Where ordinals matter, each pod of a StatefulSet becomes a workload."""
    total = 0
    for family in families:
        entry = family.manifest or family.live
        if entry and entry.kind == "StatefulSet" and isinstance(entry.item, Controller):
            count = (entry.item.spec.replicas or 1) if family.scale is None else family.scale
            total += count if 0 <= count <= _MOST_ORDINALS else 0
            if total > MAX_SPLIT_PODS:
                raise entry.place.error(
                    "a selector names pods by their ordinals, and then StatefulSets can have at "
                    f"most {MAX_SPLIT_PODS:,} pods in all",
                    *("spec", "replicas"),
                )


def _total(parts: Iterable[PodGroup | WorkloadInfo]) -> dict[str, int]:
    running: dict[str, int] = {}
    for part in parts:
        for node, count in part.running.items():
            running[node] = running.get(node, 0) + count
    return running


def _books_the_same(one: WorkloadInfo, other: WorkloadInfo) -> bool:
    def peer_rules(workload: WorkloadInfo) -> list[object]:
        return [rule for rule in workload.rules if rule.counts_replicas]

    same_room = one.requests == other.requests and one.ports == other.ports
    return same_room and peer_rules(one) == peer_rules(other)
