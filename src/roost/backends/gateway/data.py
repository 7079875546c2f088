"""Sends a container to the engine that has its data, and refuses it where that isn't known."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from roost.backends.gateway import images, volumes
from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.inventory import data_owner_of, owner_of
from roost.backends.gateway.ledger import Homes
from roost.backends.gateway.memory import Memories
from roost.backends.gateway.mounts import Bind, binds_in, new_anonymous
from roost.backends.gateway.placing import Holds
from roost.formats.docker_json.containers import VOLUMES, ContainerFacts, read_container
from roost.formats.storage import Storage, plugin_rule
from roost.model import Near, On, OneOf, Origin, Rule, equals, holds, keys
from roost.model.wording import some_of

_WAY_OUT = "the rule `move: stop-first` would let it start elsewhere, without the data"


async def holds_for(
    fleet: Fleet, memories: Memories, facts: ContainerFacts, body: Mapping[str, Any]
) -> Holds:
    mounted, binds = volumes.mounted_by(body), binds_in(body.get("HostConfig") or {})
    if not (mounted or binds or fleet.unseen()):
        return Holds()
    if not all(volumes.holders_of(fleet, each.name) for each in mounted):
        await volumes.list_afresh(fleet)
    sources = [*(each.name for each in mounted), *(each.path for each in binds)]
    homes = await memories.recall_homes(sources, data_owner_of(facts))
    data = _Data(fleet, facts, homes)
    rules = [rule for each in mounted for rule in data.volume_rules(each)]
    for bind in binds:
        rules += data.bind_rules(bind)
    if fleet.unseen() and not data.may_leave:
        data.new += new_anonymous(body, await _volumes_of_image(fleet, body.get("Image")))
        if data.new:
            volumes.insist_on_all_seen(fleet, f"{facts.name}'s data ({some_of(data.new)})")
    return Holds(rules, data.tie_breaks)


class _Data:
    def __init__(
        self,
        fleet: Fleet,
        facts: ContainerFacts,
        homes: Mapping[str, Homes],
    ) -> None:
        self.new: list[str] = []
        """What it would start afresh."""
        self.tie_breaks: list[On] = []
        reading, inventory = read_container(facts), fleet.inventory
        self.may_leave = reading.may_leave_data
        self._fleet, self._facts, self._homes = fleet, facts, homes
        owner = data_owner_of(facts)
        self._is_nameless = not owner
        project, _, rest = owner.partition("/")
        service, _, number = rest.partition("/")
        slot = inventory.in_slot((project, service, number)).values()
        ghosts = [each for each in inventory.ghosts.values() if owner_of(each.facts) == owner]
        self._earlier = [*slot, *inventory.named(owner)] or (ghosts if owner else [])
        required = [r for r in reading.workload.rules if isinstance(r, On) and r.weight is None]
        self._allowed = {
            node.name
            for node in fleet.nodes()
            if not fleet.engines[node.name].info
            or all(holds(rule.predicate, node.attributes) for rule in required)
        }

    def volume_rules(self, mounted: volumes.MountedVolume) -> Iterator[Rule]:
        name, origin = mounted.name, Origin(f"volume {mounted.name}")
        copies = volumes.copies_of(self._fleet, name, every_stand_in=True)
        kinds = {copy.storage for copy in volumes.real(copies) or copies}
        kinds = kinds or {volumes.storage_of(mounted.driver, mounted.options)}
        driver = copies[0].listed["Driver"] if copies else mounted.driver
        if driver != "local":
            yield plugin_rule("Volume", driver, origin)
        if kinds == {Storage.SHARED}:
            return
        holders = volumes.holders_of(self._fleet, name) if Storage.LOCAL in kinds else set()
        options = (copies[0].listed.get("Options") if copies else mounted.options) or {}
        if not holders and "bind" in options.get("o", "") and not self.may_leave:
            holders = self._own_homes(name)  # Its folder outlasts the volume.
        if not holders:
            self.new += [name] * (Storage.LOCAL in kinds)
            yield Near(equals(VOLUMES, name), origin=origin, may_start=True)
        elif self._any_up(holders) or not self.may_leave:
            yield self._held(self._meant(name, holders), origin, "or remove the volume")

    def bind_rules(self, bind: Bind) -> Iterator[Rule]:
        """A path may be shared storage, or each host's own. So only its own past holds it."""
        origin = Origin(f"bind {bind.path}")
        own = self._own_homes(bind.path)
        others = self._allowed & (self._homes[bind.path].own | self._homes[bind.path].others)
        if own and not self.may_leave:
            yield self._held(own, origin, f"or {_WAY_OUT}")
        elif others and self._is_nameless and not (self._any_up(others) or self.may_leave):
            yield self._held(others, origin, "")
        elif engines := own or others:
            why = f"the data of the {origin.text} is on {some_of(sorted(engines), 10)}"
            self.tie_breaks.append(On(OneOf(keys.NODE_NAME, frozenset(engines)), 1, origin, why))
        self.new += [bind.path] * (bind.is_writable and not own)

    def _own_homes(self, source: str) -> set[str]:
        having = {each.engine for each in self._earlier if source in (*each.binds, *each.volumes)}
        # The first format of the ledger has no mounts, so it may have had anything.
        having |= {
            each.engine for each in self._earlier if each.id and not (each.summary or each.state)
        }
        last = set() if self._is_nameless else self._homes[source].own
        return having or self._fleet.engines.keys() & last

    def _meant(self, name: str, holders: set[str]) -> set[str]:
        """Volumes of one name on several engines hold different data."""
        meant = holders & self._allowed
        if self.may_leave and self._any_up(meant):
            meant &= {engine.name for engine in self._fleet.up()}
        if len(meant) > 1:
            meant = meant & self._own_homes(name) or meant
        if len(meant) > 1:
            first = min(meant)
            raise ApiError(
                500,
                f"no engine can take {self._facts.name}: {some_of(sorted(meant), 10)} each have a "
                f"volume {name}, with data of its own. Choose one with `constraint:node=={first}`, "
                f"or remove one with `docker volume rm {first}/{name}`",
            )
        return meant or holders

    def _held(self, engines: Collection[str], origin: Origin, else_if_up: str) -> On:
        where = some_of(sorted(engines), 10)
        way_out = f"start {where} again, or {_WAY_OUT}"
        if self._any_up(engines):
            way_out = f"let it run there, {else_if_up}"
        why = f"the data of the {origin.text} is on {where}; {way_out}"
        return On(OneOf(keys.NODE_NAME, frozenset(engines)), None, origin, why)

    def _any_up(self, names: Collection[str]) -> bool:
        return any(engine.name in names for engine in self._fleet.up())


async def _volumes_of_image(fleet: Fleet, reference: str | None) -> Sequence[str]:
    if not reference:
        return ()
    holding = (await images.locate(fleet, reference))[0]
    found = await holding.engine.client.get(f"/images/{holding.id}/json")
    return list((found.get("Config") or {}).get("Volumes") or ())
