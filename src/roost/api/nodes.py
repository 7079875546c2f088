"""The ways to describe nodes. Each is a type of its own, so each verb takes only what suits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import ClassVar, TypeAlias

from roost.api import checks
from roost.api.labels import NAME, Condition, Match, conditions_in

Term: TypeAlias = tuple[Condition, ...]


class Effect(Enum):
    """What a taint does to work that doesn't tolerate it."""

    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


@dataclass(frozen=True)
class NamedNode:
    name: str

    def __post_init__(self) -> None:
        checks.text(self.name, "A node's name")

    @property
    def terms(self) -> tuple[Term, ...]:
        return ((Match(NAME, "In", (self.name,)),),)

    def __str__(self) -> str:
        return f"node {self.name}"


@dataclass(frozen=True)
class LabeledNode:
    """A node that passes all the tests of at least one of the terms."""

    terms: tuple[Term, ...]

    def __post_init__(self) -> None:
        checks.tuple_of(self.terms, tuple, "Describe nodes by their labels with Node.labeled.")

    def __str__(self) -> str:
        return " or ".join(",".join(map(str, term)) for term in self.terms)


@dataclass(frozen=True)
class TaintedNode:
    """A field that is `None` stands for any."""

    key: str | None
    value: str | None = None
    effect: Effect | None = None
    evict_after: int | None = None
    """In seconds."""

    def __post_init__(self) -> None:
        if self.key is not None:
            checks.label_key(self.key)
        if self.value is not None:
            checks.label_value(self.value)
        if self.effect is not None:
            checks.instance(self.effect, Effect, "effect")
        if self.evict_after is not None:
            checks.whole(self.evict_after, "evict_after", 0, 2**63 - 1)

    def __str__(self) -> str:
        value = "" if self.value is None else f"={self.value}"
        return f"{self.key or 'any taint'}{value}{f':{self.effect.value}' if self.effect else ''}"


class Node:
    """Describes nodes, for `attract`, `avoid`, `assign` and `tolerate`."""

    def __init__(self) -> None:
        raise TypeError("Describe a node with Node.named, Node.labeled or Node.tainted.")

    @staticmethod
    def named(name: str) -> NamedNode:
        return NamedNode(name)

    @staticmethod
    def labeled(*tests: Mapping[str, str] | Condition) -> LabeledNode:
        """Nodes that have all these labels, and pass all these tests."""
        return LabeledNode((conditions_in(tests, "Node.labeled", Condition),))

    @staticmethod
    def either(*nodes: NamedNode | LabeledNode) -> LabeledNode:
        """Nodes that fit at least one of these."""
        if not nodes:
            raise ValueError("Node.either needs at least one description of nodes.")
        terms = [term for each in nodes for term in choosable(each, "Node.either").terms]
        return LabeledNode(tuple(dict.fromkeys(terms)))

    @staticmethod
    def tainted(
        key: str,
        value: str | None = None,
        *,
        effect: Effect | None = None,
        evict_after: timedelta | None = None,
    ) -> TaintedNode:
        """With no `value` or `effect`, any. `evict_after` limits the stay under `NO_EXECUTE`."""
        value = None if value is None else checks.label_value(value)
        return _tainted(checks.label_key(key), value, effect, evict_after)

    @staticmethod
    def tainted_with_anything(
        *, effect: Effect | None = None, evict_after: timedelta | None = None
    ) -> TaintedNode:
        """On Kubernetes that includes nodes which are cordoned."""
        return _tainted(None, None, effect, evict_after)


def choosable(node: object, verb: str) -> NamedNode | LabeledNode:
    if isinstance(node, NamedNode | LabeledNode):
        return node
    hint = "A taint is for tolerate()." if isinstance(node, TaintedNode) else ""
    raise checks.wrong_type(node, f"The node for {verb}", "Node.labeled(…) or Node.named(…)", hint)


def _tainted(
    key: str | None, value: str | None, effect: Effect | None, evict_after: timedelta | None
) -> TaintedNode:
    if effect is not None:
        checks.instance(effect, Effect, "effect")
    if evict_after is None:
        return TaintedNode(key, value, effect)
    seconds = checks.instance(evict_after, timedelta, "evict_after").total_seconds()
    if effect is not Effect.NO_EXECUTE:
        raise ValueError("evict_after needs effect=Effect.NO_EXECUTE, the only one that evicts.")
    if seconds < 0 or not seconds.is_integer():
        raise ValueError(f"evict_after must be whole seconds from 0 up, not {seconds:g} s.")
    return TaintedNode(key, value, effect, int(seconds))


@dataclass(frozen=True)
class Topology:
    """Divides nodes into domains by the value of one label."""

    key: str

    HOST: ClassVar["Topology"]
    ZONE: ClassVar["Topology"]
    REGION: ClassVar["Topology"]

    def __post_init__(self) -> None:
        checks.label_key(self.key)

    @staticmethod
    def custom(key: str) -> "Topology":
        return Topology(key)


Topology.HOST = Topology("kubernetes.io/hostname")
Topology.ZONE = Topology("topology.kubernetes.io/zone")
Topology.REGION = Topology("topology.kubernetes.io/region")
