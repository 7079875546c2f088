"""The verbs, and their calls as they can be read back. A rule with a weight is soft."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from roost.api import checks
from roost.api.labels import Condition
from roost.api.nodes import LabeledNode, NamedNode, TaintedNode, Topology, choosable
from roost.api.pods import Pods

# A manifest may be of any kind, so for these no type can stand in the way.
_NOT_SPREADABLE = {"DaemonSet": "runs once on each node", "Pod": "is a single replica"}


@dataclass(frozen=True, kw_only=True)
class Rule:
    verb: Literal["attract", "avoid", "tolerate", "assign", "colocate", "separate", "spread"]
    subject: "NamedNode | LabeledNode | TaintedNode | Placeable | Pods"
    """The nodes or the work that it is about. For `spread`, the workload itself."""
    weight: int | None = None
    """`None` if it is required."""
    topology: Topology | None = None
    at_most: int | None = None
    max_skew: int | None = None
    min_domains: int | None = None
    per_revision: bool = False
    file: str | None = None
    line: int | None = None

    @property
    def is_required(self) -> bool:
        return self.weight is None

    def __str__(self) -> str:
        subject = [] if self.verb == "spread" else [str(self.subject)]
        is_plain = self.verb != "spread" and self.topology == Topology.HOST
        topology = [f"by {self.topology.key}"] if self.topology and not is_plain else []
        numbers = ("at_most", "max_skew", "min_domains", "weight")
        given = [
            f"{name}={value}" for name in numbers if (value := getattr(self, name)) is not None
        ]
        return f"{self.verb}({', '.join([*subject, *topology, *given])})"

    def _cited(self) -> str:
        """For the start of a message."""
        return f"{self.file}:{self.line}: {self}" if self.file else str(self)


def callers_place() -> tuple[str | None, int | None]:
    """The file and line of the nearest caller outside roost."""
    frame = sys._getframe()
    while str(frame.f_globals.get("__name__")).startswith(("roost.api.", "roost.convert.")):
        if frame.f_back is None:
            return None, None
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Placeable:
    """Anything that runs as pods or tasks. Each verb returns the workload, so calls can chain."""

    def __init__(
        self, kind: str, name: str, namespace: str | None, own_pods: tuple[Condition, ...]
    ) -> None:
        self._kind, self._name, self._namespace = kind, name, namespace
        self._own_pods = own_pods
        """The tests that pick its pods, and no others in its namespace."""
        self._rules: list[Rule] = []
        self._file, self._line = callers_place()

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def name(self) -> str:
        return self._name

    @property
    def namespace(self) -> str | None:
        return self._namespace

    @property
    def rules(self) -> tuple[Rule, ...]:
        """What the verbs have said, in order."""
        return tuple(self._rules)

    def attract(self, node: NamedNode | LabeledNode, *, weight: int | None = None) -> Self:
        """Run on such a node. Required rules all hold; `Node.either` gives a choice."""
        return self._add("attract", choosable(node, "attract"), weight)

    def avoid(self, node: NamedNode | LabeledNode, *, weight: int | None = None) -> Self:
        """Don't run on such a node."""
        return self._add("avoid", choosable(node, "avoid"), weight)

    def tolerate(self, node: TaintedNode) -> Self:
        """May run on a node with such a taint. That alone doesn't draw it there."""
        if not isinstance(node, TaintedNode):
            raise checks.wrong_type(node, "The node for tolerate", "Node.tainted(…)")
        return self._add("tolerate", node, None)

    def assign(self, node: NamedNode) -> Self:
        """Run every replica on this one node, if it has room and the other rules allow it."""
        if not isinstance(node, NamedNode):
            hint = "To choose by labels, use attract()." if isinstance(node, LabeledNode) else ""
            raise checks.wrong_type(node, "The node for assign", "Node.named(…)", hint)
        for rule in self._rules:
            if rule.verb == "assign" and rule.subject != node:
                raise ValueError(f"{self} can't be assigned to {node} too, after {rule._cited()}.")
        return self._add("assign", node, None)

    def colocate(
        self,
        other: "Placeable | Pods",
        *,
        topology: Topology = Topology.HOST,
        weight: int | None = None,
    ) -> Self:
        """Run in a domain that holds a replica of the other."""
        return self._add("colocate", _peer(other, "colocate"), weight, topology=_topology(topology))

    def separate(
        self,
        other: "Placeable | Pods",
        *,
        topology: Topology = Topology.HOST,
        at_most: int | None = None,
        weight: int | None = None,
    ) -> Self:
        """Run in a domain that holds no replica of the other, or `at_most` so many.

        From itself, that is one replica in a domain, or `at_most`. A required rule binds the other
        party too: it may not come to where this workload is.
        """
        if at_most is not None:
            checks.whole(at_most, "at_most", int(other is self))
        peer, topology = _peer(other, "separate"), _topology(topology)
        return self._add("separate", peer, weight, topology=topology, at_most=at_most)

    if not TYPE_CHECKING:  # Or a type checker would take any attribute to exist.

        def __setattr__(self, name: str, value: object) -> None:
            if not name.startswith("_") and not isinstance(
                getattr(type(self), name, None), property
            ):
                raise AttributeError(f"`{name}` of {self!r} can't be set; it would have no effect.")
            super().__setattr__(name, value)

    def __str__(self) -> str:
        return f"{self._namespace}/{self._name}" if self._namespace else self._name

    def __repr__(self) -> str:
        return f"<{self._kind} {self}>"

    def _add(self, verb: Any, subject: Any, weight: int | None, **details: Any) -> Self:
        file, line = callers_place()
        weight = checks.weight(weight)
        rule = Rule(verb=verb, subject=subject, weight=weight, file=file, line=line, **details)
        for earlier in self._rules:
            if _contradict(earlier, rule) or _contradict(rule, earlier):
                raise ValueError(f"{rule} can never hold together with {earlier._cited()}.")
        self._rules.append(rule)
        return self


class Spreadable(Placeable):
    """Work whose replicas are placed freely, so that they can be spread."""

    def spread(
        self,
        topology: Topology = Topology.HOST,
        *,
        max_skew: int = 1,
        weight: int | None = None,
        min_domains: int | None = None,
        per_revision: bool = True,
    ) -> Self:
        """Keep the numbers of replicas in any two domains within `max_skew` of each other.

        With fewer than `min_domains` domains, the missing ones count as empty. With `per_revision`
        a rollout counts only its own replicas, and so ends even.
        """
        if why := _NOT_SPREADABLE.get(self.kind):
            raise TypeError(f"{self} is a {self.kind}, which {why}, so it can't be spread.")
        if min_domains is not None:
            checks.whole(min_domains, "min_domains", 1)
            if weight is not None:
                raise ValueError("min_domains is for a required spread; leave out the weight.")
        return self._add(
            "spread",
            self,
            weight,
            topology=_topology(topology),
            max_skew=checks.whole(max_skew, "max_skew", 1),
            min_domains=min_domains,
            per_revision=checks.instance(per_revision, bool, "per_revision"),
        )


def _peer(other: object, verb: str) -> Placeable | Pods:
    if isinstance(other, Placeable | Pods):
        return other
    hint = "For nodes, use attract() or avoid()." if type(other).__name__.endswith("Node") else ""
    raise checks.wrong_type(other, f"The other for {verb}", "a workload or Pods.labeled(…)", hint)


def _topology(topology: object) -> Topology:
    return checks.instance(topology, Topology, "topology", 'Try Topology.custom("rack").')


def _contradict(towards: Rule, away: Rule) -> bool:
    if not (towards.is_required and away.is_required and towards.subject == away.subject):
        return False
    if towards.verb == "colocate" and away.verb == "separate":
        return not away.at_most and towards.topology == away.topology
    return towards.verb in ("attract", "assign") and away.verb == "avoid"
