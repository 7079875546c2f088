"""One service's rules, as Swarm's `placement` and the entries of `x-roost`."""

from typing import Any, TypeAlias

from roost.formats.rules.expression_writer import (
    expression,
    in_normal_form,
    stock_constraint,
    written_key,
)
from roost.formats.rules.node_keys import label_key
from roost.model import NODE, AllOf, Apart, Near, On, Spread, Toleration, TopologyKey, all_of, keys

Target: TypeAlias = str | dict[str, dict[str, str]]


class RuleWriter:
    """Each `add_…` method raises `Unwritable` for what the grammar lacks.

    Rules keep their order. Without `is_stack` none goes into `placement`, which plain engines
    never see.
    """

    def __init__(self, service: str, *, is_stack: bool = True, is_counted: bool = True) -> None:
        self.placement: dict[str, Any] = {}
        self.entries: list[object] = []
        self._service = service
        self._is_stack = is_stack
        self._is_counted = is_counted
        self._has_soft_rule = False

    def add_on(self, rule: On) -> None:
        predicate = in_normal_form(rule.predicate)
        if rule.weight is not None:
            self._add({"attract": expression(predicate)}, rule.weight)
            return
        rest = []
        for part in predicate.parts if isinstance(predicate, AllOf) else (predicate,):
            if self._is_stack and (text := stock_constraint(part)):
                if text not in self.placement.setdefault("constraints", []):
                    self.placement["constraints"].append(text)
            else:
                rest.append(part)
        if rest and (text := expression(all_of(*rest))) not in self.entries:
            self.entries.append(text)

    def add_near(self, rule: Near, target: Target) -> None:
        """`target` stands for the rule's selector."""
        for topology in rule.topologies:
            self._add({"colocate": target, **_topology(topology)}, rule.weight)

    def add_apart(self, rule: Apart, target: Target) -> None:
        is_own = target == self._service
        # Of the service's own replicas, `at_most` includes this one.
        most = rule.at_most + is_own
        has_limit = self._is_stack and self._is_counted
        if is_own and has_limit and rule.weight is None and rule.topology == NODE:
            earlier = self.placement.get("max_replicas_per_node", most)
            self.placement["max_replicas_per_node"] = min(most, earlier)
            return
        limit = {"at_most": most} if rule.at_most else {}
        self._add({"separate": target, **_topology(rule.topology), **limit}, rule.weight)

    def add_spread(self, rule: Spread) -> None:
        """Of the service's own replicas."""
        key = keys.NODE_HOSTNAME if rule.topology == NODE else written_key(rule.topology.key)
        # A preference ranks before all of x-roost, and a second one would nest in the first.
        is_preference = (rule.weight, rule.max_skew) == (1, 1) and not self._has_soft_rule
        if is_preference and self._is_stack and label_key(key):
            self.placement["preferences"] = [{"spread": key}]
            self._has_soft_rule = True
        else:
            self._add({"spread": key, "max_skew": rule.max_skew}, rule.weight)

    def add_toleration(self, toleration: Toleration) -> None:
        """It must have a key."""
        value = "" if toleration.value is None else f"={toleration.value}"
        effect = f":{toleration.effect.value}" if toleration.effect else ""
        self._add({"tolerate": f"{toleration.key}{value}{effect}"}, None)

    def _add(self, entry: dict[str, object], weight: int | None) -> None:
        if weight is not None:
            self.entries.append({**entry, "weight": weight})
            self._has_soft_rule = True
        elif entry not in self.entries:
            self.entries.append(entry)


def _topology(topology: TopologyKey) -> dict[str, str]:
    return {} if topology == NODE else {"topology": written_key(topology.key)}
