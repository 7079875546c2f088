"""Holds a Compose file's services to the engines that have their data, as a gateway will."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost.formats.docker_json.containers import slot_of
from roost.formats.docker_json.fleet_snapshot import FleetContainer, FleetSnapshot, digest
from roost.formats.reading import Reading
from roost.formats.storage import EngineMounts, Mounted, Storage
from roost.model import NEVER, NodeInfo, On, RuleReason, WorkloadInfo
from roost.model.findings import NOT_CHECKED
from roost.model.volumes import tie_to
from roost.model.wording import some_of


def held_to_engines(
    workloads: Sequence[WorkloadInfo],
    fleets: Sequence[FleetSnapshot],
    services: Reading,
    nodes: Mapping[str, NodeInfo],
) -> tuple[list[WorkloadInfo], list[RuleReason]]:
    """With warnings of data that may be elsewhere. Replicas tied differently become namesakes."""
    data, held, doubts = _FleetData(fleets, nodes), list[WorkloadInfo](), list[RuleReason]()
    for workload in workloads:
        if workload.given and workload.name in services.mounts:
            service = _Service(data, services.stack or "", workload, services.mounts[workload.name])
            held += service.parts()
            doubts += service.doubts()
        else:
            held.append(workload)
    return held, doubts


class _FleetData:
    def __init__(self, fleets: Sequence[FleetSnapshot], nodes: Mapping[str, NodeInfo]) -> None:
        engines = [engine for fleet in fleets for engine in fleet.engines]
        self.nodes = nodes
        self.up = {e.name for e in engines if nodes[e.name].state.is_live and not e.is_down}
        self.lacks_homes = any(fleet.homes is None for fleet in fleets)
        self.lacks_volumes = not all(fleet.tells_of_data for fleet in fleets)
        self.unseen = [
            e.name for f in fleets if f.tells_of_data for e in f.engines if e.volumes is None
        ]
        self.holders: dict[str, set[str]] = defaultdict(set)
        self.homes: dict[str, dict[str, str]] = defaultdict(dict)
        """By the digests of an owner and of a source, the engine."""
        self.containers: dict[tuple[str, str], dict[int, FleetContainer]] = defaultdict(dict)
        for engine in engines:
            for name in engine.volumes or ():
                self.holders[name].add(engine.name)
        for fleet in fleets:
            for source, owner, home in fleet.homes or ():
                self.homes[owner] |= {source: home} if home in nodes else {}
            for container in fleet.containers:
                for name in () if fleet.tells_of_data else container.facts.volumes:
                    self.holders[name].add(container.engine)
                project, service, number = slot_of(container.facts) or ("", "", "")
                if number.isdecimal():
                    self.containers[project, service][int(number[:18])] = container


class _Service:
    def __init__(
        self, data: _FleetData, project: str, workload: WorkloadInfo, mounts: EngineMounts
    ) -> None:
        self._data, self._project, self._workload = data, project, workload
        self._mounts, self._may_leave = mounts
        self._local = [mount for mount in self._mounts if mount.storage is Storage.LOCAL]
        self._containers = data.containers[project, workload.name]
        # Compose keeps the lowest numbers, and counts on from the highest.
        kept, last = sorted(self._containers)[: workload.replicas], max(self._containers, default=0)
        further = min(workload.replicas - len(kept), len(data.homes))
        self._numbers = [*kept, *range(last + 1, last + 1 + further)]
        """Those of the replicas that may have a past."""

    def parts(self) -> Iterator[WorkloadInfo]:
        workload = self._workload
        workload = replace(workload, rules=(*workload.rules, *self._rules_for_volumes()))
        counts = Counter(map(self._rule_for, self._numbers))
        counts[self._refusal_of_new_data()] += workload.replicas - len(self._numbers)
        free, rest = Counter(workload.running), counts.pop(None, 0)
        for rule, count in (+counts).items():
            assert rule is not None
            part = replace(workload, rules=(*workload.rules, rule), replicas=count)
            tied = replace(part, rules=(rule,))
            nodes = (name for name in free if name in self._data.nodes)
            running = {n: min(free[n], count) for n in nodes if tied.suits(self._data.nodes[n])}
            free -= Counter(running)
            yield replace(part, running=running)
        if rest or free or not workload.replicas:
            yield replace(workload, replicas=rest, running=dict(free))

    def doubts(self) -> Iterator[RuleReason]:
        if self._may_leave:
            return
        known = {digest(source) for m in self._mounts for source in (m.volume, *m.lasting)}
        homes = [self._homes_of(number) for number in self._numbers]
        others = {
            engine for each in homes for source, engine in each.items() if source not in known
        }
        for mount in (each for each in self._local if each.lasting or self._data.lacks_volumes):
            if self._data.lacks_homes:
                why = "it is not known where earlier containers had this data"
            elif others and not any(self._home(mount, number) for number in self._numbers):
                why = (
                    f"earlier containers had other mounts, on {some_of(sorted(others))}. This one "
                    "is planned as new, which is wrong if Compose runs from another folder"
                )
            else:
                continue
            yield RuleReason(mount.origin, why, code=NOT_CHECKED, workload=self._workload.name)

    def _rules_for_volumes(self) -> Iterator[On]:
        workload, data = self._workload, self._data
        for volume in workload.single_node_volumes:
            holders = data.holders[volume.name]
            holders = holders & data.up if self._may_leave else holders
            # Volumes of one name on several engines hold different data.
            meant = {engine for engine in holders if workload.suits(data.nodes[engine])}
            if len(meant) > 1:
                last = [self._homes_of(1).get(digest(volume.name))]
                meant = meant.intersection(workload.running or last) or meant
            if len(meant) > 1:
                why = f"{some_of(sorted(meant))} each have this volume, with data of its own"
                yield On(NEVER, None, volume.origin, why)
            elif holders:
                yield tie_to(meant or holders, volume.origin, may_leave=self._may_leave)

    def _rule_for(self, number: int) -> On | None:
        """What one replica's own binds and anonymous volumes ask."""
        container, data = self._containers.get(number), self._data
        if container and container.has_anonymous_volume:
            own = (mount.origin for mount in self._local if not (mount.volume or mount.lasting))
            origin = next(own, self._workload.origin.saying("its anonymous volume"))
            if container.engine in data.up or not self._may_leave:
                return tie_to([container.engine], origin, may_leave=self._may_leave)
        for mount in () if self._may_leave else self._mounts:
            if mount.lasting and not data.holders.get(mount.volume):
                if home := self._home(mount, number):
                    return tie_to([home], mount.origin)
                if container and container.has_bind and data.lacks_homes:
                    return tie_to([container.engine], mount.origin)
        return None if container else self._refusal_of_new_data()

    def _refusal_of_new_data(self) -> On | None:
        new = [mount for mount in self._local if not self._data.holders.get(mount.volume)]
        if self._may_leave or not new or not self._data.unseen:
            return None
        why = (
            f"the data may be on {some_of(self._data.unseen)}, which is down and which the gateway "
            "has never seen. Start it, or take it off the gateway's list of engines"
        )
        return On(NEVER, None, new[0].origin, why)

    def _home(self, mount: Mounted, number: int) -> str | None:
        homes = self._homes_of(number)
        return next(filter(None, map(homes.get, map(digest, mount.lasting))), None)

    def _homes_of(self, number: int) -> Mapping[str, str]:
        return self._data.homes.get(digest(f"{self._project}/{self._workload.name}/{number}"), {})
