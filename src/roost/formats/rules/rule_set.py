"""Collects one service's rules, from every place in which they can be written."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from roost.formats.rules import near_misses
from roost.formats.rules.allowance import RuleAllowance
from roost.formats.rules.classic import KINDS_BY_LABEL, LABELS_BY_KIND, parse_classic
from roost.formats.rules.entries import MOST, RuleEntry
from roost.formats.rules.expressions import Expression, parse_expression
from roost.formats.rules.labels import (
    RULES_LABEL,
    as_written,
    entries_in,
    one_line,
    service_selector,
    workload_key,
)
from roost.formats.rules.node_keys import label_key
from roost.formats.rules.swarm import parse_stock_constraint
from roost.formats.suggest import did_you_mean
from roost.formats.taints import parse_toleration
from roost.model import (
    Apart,
    InputError,
    MovePolicy,
    Near,
    Not,
    On,
    Origin,
    Predicate,
    Rule,
    RuleReason,
    SameText,
    Spread,
    Toleration,
    TopologyKey,
    all_of,
    equals,
    keys,
)
from roost.model.findings import MATCHES_NOTHING, NO_EFFECT

OPTIONS_BY_VERB = {
    "attract": ("weight",),
    "avoid": ("weight",),
    "assign": ("weight",),
    "colocate": ("topology", "weight"),
    "separate": ("topology", "at_most", "weight"),
    "spread": ("max_skew", "weight"),
    "tolerate": (),
    "priority": (),
    "move": (),
}

_RESCHEDULE_POLICIES = ("off", "on-node-failure")


class RuleSet:
    """Each `add_…` method raises `InputError` for what it can't read.

    `siblings` are the services in the same file. When there are any, a rule about a service that
    is not among them gets a warning.
    """

    def __init__(self, stack: str, service: str, siblings: Collection[str] = ()) -> None:
        self.rules: list[Rule] = []
        self.tolerations: list[Toleration] = []
        self.priority = 0
        self.move: MovePolicy | None = None
        self.reschedule: str | None = None
        self.warnings: list[RuleReason] = []
        self.extended_constraints: list[Origin] = []
        """The entries under `constraints` that stock Swarm refuses."""
        self._stack = stack
        self._service = service
        self._siblings = siblings
        self._itself = service_selector(stack, service)
        self._labels_read: set[tuple[str, str]] = set()
        self._allowance = RuleAllowance()

    def add_constraint(self, text: str, origin: Origin) -> None:
        origin = origin.saying(one_line(text))
        self._allowance.spend(text, origin)
        condition = parse_stock_constraint(text)
        if condition is None:
            condition = parse_expression(text, origin, self._allowance)
            self.extended_constraints.append(origin)
        self._add_condition(condition, None, origin)

    def add_preferences(self, preferences: Sequence[tuple[str, Origin]]) -> None:
        """Swarm's `spread` descriptors. Each divides the domains of those before it."""
        outer: list[TopologyKey] = []
        for descriptor, place in preferences:
            origin = place.saying(f"spread: {one_line(descriptor)}")
            self._allowance.spend(descriptor, origin)
            key = label_key(descriptor)
            if key is None:
                self._warn(origin, near_misses.skipped_preference(descriptor))
            elif (topology := TopologyKey(key, pooled=True)) not in outer:
                self._add(
                    Spread(self._itself, topology, weight=1, origin=origin, within=tuple(outer))
                )
                outer.append(topology)

    def add_max_per_node(self, most: int, origin: Origin) -> None:
        """`max_replicas_per_node`, where 0 means no limit."""
        origin = origin.saying(f"max_replicas_per_node: {most}")
        if most < 0:
            raise InputError(origin, "`max_replicas_per_node` can't be below zero")
        if most:
            self._add(Apart(self._itself, at_most=min(most, MOST) - 1, origin=origin))

    def add_entry(self, entry: object, origin: Origin) -> None:
        """One item of `x-roost`."""
        if isinstance(entry, str):
            origin = origin.saying(one_line(entry))
            self._allowance.spend(entry, origin)
            self._add_condition(parse_expression(entry, origin, self._allowance), None, origin)
        elif isinstance(entry, Mapping):
            self._add_mapping(RuleEntry(entry, origin, OPTIONS_BY_VERB))
        else:
            raise InputError(
                origin,
                "a rule is an expression such as `node.labels.disk == ssd`,"
                " or a mapping such as `separate: db`",
            )

    def add_labels(self, labels: Mapping[str, tuple[str, Origin]]) -> None:
        """A service's or a container's labels. What both say is read once."""
        for name, (text, origin) in labels.items():
            if (name, text) in self._labels_read:
                continue
            self._labels_read.add((name, text))
            if near_misses.is_near_rule_label(name):
                self._allowance.spend(name, origin)  # To guess what was meant takes time too.
            if name == RULES_LABEL:
                for entry in entries_in(text, origin):
                    self.add_entry(entry, origin)
            elif name in KINDS_BY_LABEL:
                self._add_classic_label(name, text, origin)
            elif doubt := near_misses.idle_label(name, text):
                code = None if name == near_misses.PACKAGE_LABEL else NO_EFFECT
                self._warn(origin.saying(one_line(as_written(name, text))), doubt, code)

    def add_environment(self, entries: Sequence[tuple[str, Origin]]) -> None:
        """Whole `KEY=VALUE` entries, since that `=` is the middle of Classic's operator."""
        for entry, origin in entries:
            kind, colon, text = entry.partition(":")
            if colon and kind in LABELS_BY_KIND:
                self._add_classic(kind, text, origin.saying(one_line(entry)))
            elif doubt := near_misses.idle_variable(entry):
                self._warn(origin.saying(one_line(entry)), doubt)

    def _add_mapping(self, entry: RuleEntry) -> None:
        verb, origin, weight = entry.verb, entry.origin, entry.weight
        self._allowance.spend(origin.text, origin)
        if verb in ("attract", "avoid"):
            text = entry.text(verb, "an expression such as node.labels.disk == ssd")
            condition = parse_expression(text, origin, self._allowance)
            if verb == "avoid":
                condition = Expression(Not(condition.predicate), condition.soft, condition.doubts)
            self._add_condition(condition, weight, origin)
        elif verb == "assign":
            name = entry.text(verb, "the name of a node")
            if "==" in name or "!=" in name:
                entry.refuse(f"`assign` takes the name of a node. Did you mean `attract: {name}`?")
            self._add(On(SameText(keys.NODE_NAME, name), weight, origin))
        elif verb == "colocate":
            topology = entry.topology("topology", pooled=False)
            self._add(Near(self._target(entry), (topology,), weight, origin))
        elif verb == "separate":
            selector = self._target(entry)
            at_most = entry.integer("at_most", 0)
            # Of the service's own replicas, `at_most` includes this one; `Apart` counts the others.
            others = max(at_most - 1, 0) if selector == self._itself else at_most
            topology = entry.topology("topology", pooled=True)
            self._add(Apart(selector, topology, others, weight, origin))
        elif verb == "spread":
            if weight is None and "max_skew" not in entry.fields:
                entry.refuse("`spread` needs `max_skew` to be hard, or `weight` to be soft")
            skew = entry.integer("max_skew", 1, default=1)
            self._add(Spread(self._itself, entry.topology(verb, pooled=True), skew, weight, origin))
        elif verb == "tolerate":
            self.tolerations.append(parse_toleration(entry.text(verb, "KEY or KEY=VALUE"), origin))
        elif verb == "priority":
            self.priority = entry.integer(verb, -MOST)
        else:
            self.move = entry.move()

    def _target(self, entry: RuleEntry) -> Predicate:
        if isinstance(entry.subject, Mapping):
            return all_of(*(equals(keys.LABEL + k, v) for k, v in entry.labels().items()))
        name = entry.text(entry.verb, "a service, STACK/SERVICE or {labels: {team: web}}")
        stack, slash, service = name.rpartition("/")
        if not service or "/" in stack or any(mark in name for mark in " =*,"):
            entry.refuse(
                f"`{name}` is not the name of a service; `{entry.verb}` takes SERVICE,"
                " STACK/SERVICE or {labels: {team: web}}"
            )
        stack = stack if slash else self._stack
        known = service == self._service or service in self._siblings
        if self._siblings and stack == self._stack and not known:
            hint = did_you_mean(service, self._siblings) or (
                f" Write `{workload_key('STACK', service)}` for a service of another stack."
            )
            why = f"there is no service `{service}` beside this one.{hint}"
            self._warn(entry.origin, why, MATCHES_NOTHING)
        return service_selector(stack, service)

    def _add_classic_label(self, name: str, text: str, origin: Origin) -> None:
        try:
            items = msgspec.json.decode(text, type=list[str] | None)
        except (msgspec.DecodeError, UnicodeError):
            self._warn(
                origin.saying(one_line(f"{name}={text}")),
                "this has no effect, since the label must hold a JSON list of strings in double"
                f' quotes, as in {name}=["KEY==VALUE"]',
            )
            return
        for item in items or ():
            self._add_classic(KINDS_BY_LABEL[name], item, origin.saying(one_line(item)))

    def _add_classic(self, kind: str, text: str, origin: Origin) -> None:
        self._allowance.spend(text, origin)
        if kind != "reschedule":
            rule, doubts = parse_classic(kind, text, origin, self._allowance)
            self._add(rule)
            for doubt in doubts:
                is_hopeless = isinstance(rule, On) and rule.why == doubt
                self._warn(origin, doubt, MATCHES_NOTHING if is_hopeless else None)
        elif text not in _RESCHEDULE_POLICIES:
            raise InputError(
                origin,
                f"the reschedule policy is `off` or `on-node-failure`, not `{text}`."
                + did_you_mean(text, _RESCHEDULE_POLICIES),
            )
        elif self.reschedule not in (None, text):
            raise InputError(origin, f"the reschedule policy is already `{self.reschedule}`")
        else:
            self.reschedule = text

    def _add_condition(self, condition: Expression, weight: int | None, origin: Origin) -> None:
        if weight is None and condition.soft:
            weight = 1
        self._add(On(condition.predicate, weight, origin, condition.why))
        code = NO_EFFECT if isinstance(condition.predicate, Not) else MATCHES_NOTHING
        self.warnings += [RuleReason(origin, doubt, code=code) for doubt in condition.doubts]

    def _add(self, rule: Rule) -> None:
        # Weights add up, but a hard rule said twice would be blamed twice.
        if rule.weight is not None or rule not in self.rules:
            self.rules.append(rule)

    def _warn(self, origin: Origin, why: str, code: str | None = NO_EFFECT) -> None:
        self.warnings.append(RuleReason(origin, why, code=code))
