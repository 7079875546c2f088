"""A workload as the engine holds it, the sets of workloads that rules speak of, and prices."""

from __future__ import annotations

from collections.abc import Iterable

from roost.engine.state.counts import Tally
from roost.engine.state.nodes import Domains
from roost.model import Mode, Predicate, Rule, WorkloadInfo
from roost.model.wording import some_of

HARD = 2.0**20
"""The price of a hard rule where it can only be traded: in choosing what to remove or mend."""

_NESTED = 2.0**-8


def priced(rules: tuple[Rule, ...]) -> list[tuple[Rule, float]]:
    """Each weight as one number that also breaks ties: an earlier soft rule costs a hair more.

    Every term is a power of two or a whole number, so that equal sums compare equal.
    """
    result, position = [], 0
    for rule in rules:
        if rule.weight is None:
            price = HARD
        elif rule.nesting:
            price = rule.weight * 2.0**-24 * _NESTED ** min(rule.nesting - 1, 2)
        else:
            price = rule.weight + 2.0 ** -(10 + min(position, 28))
        result.append((rule, price))
        position += rule.weight is not None
    return result


class CompiledWorkload:
    """One workload: where its replicas are, and what ties it to others."""

    __slots__ = (
        "groups",
        "index",
        "namesakes",
        "peer_rules",
        "per_node",
        "placed",
        "priced_rules",
        "workload",
    )

    def __init__(self, index: int, workload: WorkloadInfo, size: int) -> None:
        self.index = index
        self.workload = workload
        self.per_node = workload.mode is not Mode.REPLICATED
        self.priced_rules = priced(workload.rules)
        """What the engine heeds. A rule that picks most workloads may be here in pieces."""
        self.placed = Tally(size)
        self.namesakes = self.placed
        """The replicas of every workload of this name and revision, or per node like it."""
        self.groups: list[Group] = []
        """The groups that it is a member of."""
        self.peer_rules: list[PeerRule] = []
        """Its own rules that bind or attract those that they pick."""

    @property
    def is_awaited(self) -> bool:
        """Whether some workload's rule wants this one beside it."""
        for group in self.groups:
            for peer_rule in group.peer_rules.values():
                if peer_rule.rule.attracts_picked:
                    return True
        return False

    def peer_rules_for(self, rule: Rule) -> list[PeerRule]:
        own = (each for each, _ in self.priced_rules if each.binds_picked or each.attracts_picked)
        return [theirs for mine, theirs in zip(own, self.peer_rules, strict=True) if mine is rule]


class Group:
    """The workloads that one selector picks."""

    __slots__ = (
        "leaving",
        "members",
        "peer_rules",
        "relying",
        "selector",
        "soft_carriers",
        "tally",
    )

    def __init__(self, selector: Predicate, size: int) -> None:
        self.selector = selector
        self.members: dict[CompiledWorkload, None] = {}
        self.tally = Tally(size)
        self.leaving = Tally(size)
        """The part of `tally` that is terminating."""
        self.relying: set[CompiledWorkload] = set()
        """Those with a hard rule that the members can help to satisfy."""
        self.soft_carriers: dict[CompiledWorkload, None] = {}
        """Those with a soft rule that counts the members."""
        self.peer_rules: dict[tuple[Rule, bool, int], PeerRule] = {}

    def describe(self) -> str:
        return describe(self.members)


def describe(members: Iterable[CompiledWorkload]) -> str:
    names: dict[str, None] = {}
    for member in members:
        names[member.workload.name] = None
        if len(names) > 3:
            return "the matching workloads"
    return some_of(list(names), 2)


class PeerRule:
    """One rule and all who carry it, so that those whom it picks can heed it."""

    __slots__ = ("group", "located", "owners", "picks_owners", "price", "rule", "tally")

    def __init__(self, rule: Rule, group: Group, picks_owners: bool, price: float) -> None:
        self.rule = rule
        self.group = group
        self.picks_owners = picks_owners
        self.price = price
        self.owners: dict[CompiledWorkload, None] = {}
        self.tally = Tally(group.tally.size)
        self.located: tuple[Domains, dict[int, list[CompiledWorkload]]] | None = None
        """What `owners_in` found, until an owner is booked."""

    def owners_in(self, domains: Domains, domain: int) -> list[CompiledWorkload]:
        """One for each node of theirs. The reasons of thousands that are left out ask the same."""
        if self.located is None or self.located[0] is not domains:
            self.located = domains, {}
            for owner in self.owners:
                for node in owner.placed.by_node:
                    self.located[1].setdefault(domains.of.item(node), []).append(owner)
        return self.located[1].get(domain, [])
