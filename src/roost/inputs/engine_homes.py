"""Holds a Compose file's services to the engines that have their data, as a gateway will."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost.formats.docker_json.containers import slot_of
from roost.formats.docker_json.fleets import (
    FleetContainer,
    FleetSnapshot,
    digest,
    volumes_by_engine,
)
from roost.formats.reading import Reading
from roost.formats.storage import EngineMounts, Storage
from roost.model import NEVER, NodeInfo, On, Origin, Rule, RuleReason, WorkloadInfo
from roost.model.findings import NOT_CHECKED
from roost.model.volumes import tie_to
from roost.model.wording import some_of


class EngineHomes:
    def __init__(
        self, fleets: Sequence[FleetSnapshot], services: Reading, nodes: Mapping[str, NodeInfo]
    ) -> None:
        self._project, self._mounts, self._nodes = services.stack, services.mounts, nodes
        engines = [engine for fleet in fleets for engine in fleet.engines]
        self._up = {e.name for e in engines if nodes[e.name].state.is_live and not e.is_down}
        self._unlisted = [engine.name for engine in engines if engine.volumes is None]
        self._lacks_homes = any(fleet.homes is None for fleet in fleets)
        self._holders: dict[str, set[str]] = defaultdict(set)
        self._homes: dict[tuple[str, str], str] = {}
        self._containers: dict[str, dict[int, FleetContainer]] = defaultdict(dict)
        for fleet in fleets:
            for engine, names in volumes_by_engine(fleet).items():
                for name in names:
                    self._holders[name].add(engine)
            self._homes |= {(source, owner): engine for source, owner, engine in fleet.homes or ()}
            for container in fleet.containers:
                project, service, number = slot_of(container.facts) or ("", "", "")
                if project == self._project and number.isdecimal():
                    self._containers[service][int(number[:18])] = container

    def held(self, workloads: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
        return [part for each in workloads for part in self._parts(each)]

    def doubts(self) -> Iterator[RuleReason]:
        """Of data that may be somewhere that the gateway's account doesn't show."""
        for name, (mounts, may_leave) in self._mounts.items():
            for mount in () if may_leave else mounts:
                if mount.storage is not Storage.LOCAL:
                    continue
                if mount.volume and self._unlisted and mount.volume not in self._holders:
                    why = f"the volumes of {some_of(self._unlisted)} are not known"
                elif mount.path and self._lacks_homes:
                    why = "it is not known where earlier containers had this path"
                else:
                    continue
                why += f", so {name} may have to go to another engine than is planned"
                yield RuleReason(mount.origin, why, code=NOT_CHECKED, workload=name)

    def _parts(self, workload: WorkloadInfo) -> Iterator[WorkloadInfo]:
        mounts = self._mounts.get(workload.name) if workload.given else None
        if mounts is None:
            yield workload
            return
        workload = replace(workload, rules=(*workload.rules, *self._by_volume(workload, mounts)))
        tied = Counter(() if mounts.may_leave else self._by_replica(workload, mounts))
        free = Counter(workload.running)
        for (engine, origin), count in tied.items():
            running = Counter({engine: min(free[engine], count)})
            free -= running
            rules = (*workload.rules, tie_to({engine}, origin))
            yield replace(workload, rules=rules, replicas=count, running=dict(+running))
        if (rest := workload.replicas - tied.total()) or free or not tied:
            yield replace(workload, replicas=rest, running=dict(free))

    def _by_volume(self, workload: WorkloadInfo, mounts: EngineMounts) -> Iterator[Rule]:
        for volume in workload.single_node_volumes:
            holders = self._holders.get(volume.name, set())
            holders = holders & self._up if mounts.may_leave else holders
            # Volumes of one name on several engines hold different data.
            meant = {engine for engine in holders if workload.suits(self._nodes[engine])}
            if len(meant) > 1:
                last = (self._home(volume.name, workload.name, 1),)
                meant = meant.intersection(workload.running or last) or meant
            if len(meant) > 1:
                why = f"{some_of(sorted(meant))} each have this volume, with data of its own"
                yield On(NEVER, None, volume.origin, why)
            elif holders:
                yield tie_to(meant or holders, volume.origin)

    def _by_replica(
        self, workload: WorkloadInfo, mounts: EngineMounts
    ) -> Iterator[tuple[str, Origin]]:
        """The engine of each that has a bind or an anonymous volume there, or had a bind."""
        containers = self._containers[workload.name]
        own = (m.origin for m in mounts.mounts if m.storage is Storage.LOCAL and not m.volume)
        origin = next(own, workload.origin.saying("the volumes of its image"))
        # Compose keeps the lowest numbers, and counts on from the highest.
        kept, last = sorted(containers)[: workload.replicas], max(containers, default=0)
        yield from ((containers[n].engine, origin) for n in kept if containers[n].has_data)
        binds = [mount for mount in mounts.mounts if mount.path]
        further = min(workload.replicas - len(kept), len(self._homes)) if binds else 0
        for number in range(last + 1, last + 1 + further):
            for bind in binds:
                if (engine := self._home(bind.path, workload.name, number)) in self._nodes:
                    yield engine, bind.origin
                    break

    def _home(self, source: str, service: str, number: int) -> str:
        owner = f"{self._project}/{service}/{number}"
        return self._homes.get((digest(source), digest(owner)), "")
