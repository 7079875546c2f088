"""Asks the engine where one container goes, and words the answer for a Docker client."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.backends.gateway.errors import ApiError, worded
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.inventory import KnownContainer
from roost.backends.gateway.reservations import NoPlace
from roost.engine.search.one_replica import choose_node
from roost.formats.docker_json.containers import NETWORKS, ContainerFacts, read_container, slot_of
from roost.model import (
    InputError,
    Near,
    Not,
    On,
    OneOf,
    Origin,
    Rule,
    RuleReason,
    Strategy,
    WorkloadInfo,
    all_of,
    equals,
    holds,
    keys,
)
from roost.model.wording import some_of

_MOST_RULES_NAMED = 8


class Holds(NamedTuple):
    """What follows from where a container's data is."""

    rules: Sequence[Rule] = ()
    tie_breaks: Sequence[On] = ()


class Placer:
    """One create's decision. `choose` runs under the ledger's lock, perhaps more than once.

    `rules` are those that images and volumes add. `local_networks` don't span engines.
    `replacing` has the IDs of containers that it takes the place of, beside any in its slot.
    `paths` draw it to the engines where its binds were used before.
    """

    def __init__(
        self,
        fleet: Fleet,
        strategy: Strategy,
        facts: ContainerFacts,
        rules: Sequence[Rule],
        local_networks: Sequence[str],
        replacing: Collection[str] = (),
        paths: Sequence[On] = (),
    ) -> None:
        self._fleet, self._strategy, self._facts = fleet, strategy, facts
        self._local_networks, self._replacing = local_networks, replacing
        self._paths = paths
        try:
            reading = read_container(facts, strict=True)
        except InputError as error:
            rule = f"`{error.origin.text}`: " if error.origin.text else ""
            raise ApiError(400, f"roost can't read a rule: {rule}{error.problem}") from None
        self._workload = replace(reading.workload, rules=(*reading.workload.rules, *rules))
        self._doubts = [f"roost: {worded(reason)}" for reason in reading.warnings]
        self.warnings: list[str] = []

    def choose(self) -> str:
        inventory = self._fleet.inventory
        self._fleet.nodes()
        predecessors = inventory.in_slot(slot_of(self._facts))
        company = list(self._company())
        choice = choose_node(
            inventory.compiled,
            _following(self._workload, predecessors.values()),
            self._strategy,
            ignoring={*predecessors, *inventory.superseded(), *self._replacing},
            tie_breaks=[*_staying(predecessors.values()), *self._paths, *company, *self._project()],
        )
        if choice.node is None:
            raise NoPlace(500, self._refusal(choice.refused))
        self.warnings = [*self._doubts]
        for path in (each for each in self._paths if each in choice.missed_tie_breaks):
            self.warnings.append(f"roost: {self._facts.name} runs on {choice.node}, but {path.why}")
        for rule in company:
            engines = inventory.compiled.nodes_with(rule.selector)
            if engines - {choice.node}:
                whom = "some containers" if choice.node in engines else "the other services"
                self.warnings.append(
                    f"roost: {self._facts.name} runs on {choice.node}, away from {whom} of the"
                    f" {rule.origin.text}, and can't reach them there. To span engines, join them"
                    " into one Swarm"
                )
        return choice.node

    def _company(self) -> Iterator[Near]:
        """A bridge ends at its engine, so services that share one had best share that too."""
        own = self._workload.attributes[keys.WORKLOAD]
        for network in self._local_networks:
            others = all_of(equals(NETWORKS, network), Not(equals(keys.WORKLOAD, str(own))))
            yield Near(others, weight=1, origin=Origin(f"network {network}"), may_start=False)

    def _project(self) -> Iterator[Near]:
        """Compose may name only one network in a create, and connect the others afterwards."""
        attributes = self._workload.attributes
        if self._local_networks and (project := attributes.get(keys.NAMESPACE)):
            itself = equals(keys.WORKLOAD, str(attributes[keys.WORKLOAD]))
            others = all_of(equals(keys.NAMESPACE, str(project)), Not(itself))
            yield Near(others, weight=1, may_start=False)

    def _refusal(self, refused: Mapping[str, Sequence[RuleReason]]) -> str:
        engines = self._fleet.engines
        nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node, reasons in refused.items():
            if not engines[node].is_up:
                nodes["", "the engine is down"].append(node)
                continue
            for reason in reasons:
                nodes[reason.origin.text, reason.why].append(node)
        parts = [
            f"{some_of(names, 10)}: {why}" + (f" (`{rule}`)" if rule and rule not in why else "")
            for (rule, why), names in list(nodes.items())[:_MOST_RULES_NAMED]
        ]
        more = "; and more" if len(nodes) > _MOST_RULES_NAMED else ""
        return f"no engine can take {self._facts.name}: {'; '.join(parts) or 'there is none'}{more}"


def _following(workload: WorkloadInfo, predecessors: Collection[KnownContainer]) -> WorkloadInfo:
    """A predecessor doesn't count, so a rule to be beside it becomes one to be on its engine."""
    rules = list(workload.rules)
    for container in predecessors:
        attributes = read_container(container.facts).workload.attributes
        for index, rule in enumerate(rules):
            if isinstance(rule, Near) and not rule.may_start and holds(rule.selector, attributes):
                there = equals(keys.NODE_NAME, container.engine)
                why = f"{container.name} is on {container.engine}"
                rules[index] = On(there, rule.weight, rule.origin, why)
    return replace(workload, rules=tuple(rules))


def _staying(predecessors: Collection[KnownContainer]) -> Iterator[On]:
    if predecessors:
        engines = frozenset(container.engine for container in predecessors)
        yield On(OneOf(keys.NODE_NAME, engines), weight=1)
