"""Collects one service's rules, from every place in which they can be written."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import msgspec

from roost.formats.rules.classic import KINDS_BY_LABEL, LABELS_BY_KIND, parse_classic
from roost.formats.rules.entries import MOST, Entry
from roost.formats.rules.expressions import Condition, parse_expression
from roost.formats.rules.node_keys import guess_key, label_key, node_key
from roost.formats.rules.selectors import service_selector, workload_key
from roost.formats.rules.swarm import parse_stock_constraint
from roost.formats.suggest import closest, did_you_mean
from roost.formats.taints import parse_toleration
from roost.formats.yaml_tree import Dialect, parse_yaml
from roost.model import (
    Apart,
    InputError,
    Move,
    Near,
    Not,
    On,
    Origin,
    Predicate,
    Reason,
    Rule,
    SameText,
    Spread,
    Toleration,
    Topology,
    all_of,
    equals,
    keys,
)
from roost.model.findings import MATCHES_NOTHING, NO_EFFECT

RULES_LABEL = "roost.rules"

_RULE_LABELS = (RULES_LABEL, *KINDS_BY_LABEL)
_PACKAGE_LABEL = "com.joyent.package"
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
        self.move: Move | None = None
        self.reschedule: str | None = None
        self.warnings: list[Reason] = []
        self.extended_constraints: list[Origin] = []
        """The entries under `constraints` that stock Swarm refuses."""
        self._stack = stack
        self._service = service
        self._siblings = siblings
        self._itself = service_selector(stack, service)
        self._labels_read: set[tuple[str, str]] = set()

    def add_constraint(self, text: str, origin: Origin) -> None:
        origin = origin.saying(_one_line(text))
        condition = parse_stock_constraint(text)
        if condition is None:
            condition = parse_expression(text, origin)
            self.extended_constraints.append(origin)
        self._add_condition(condition, None, origin)

    def add_preferences(self, preferences: Sequence[tuple[str, Origin]]) -> None:
        """Swarm's `spread` descriptors. Each divides the domains of those before it."""
        outer: list[Topology] = []
        for descriptor, place in preferences:
            origin = place.saying(f"spread: {_one_line(descriptor)}")
            key = label_key(descriptor)
            if key is None:
                self._warn(origin, _skipped_preference(descriptor))
            elif (topology := Topology(key, pooled=True)) not in outer:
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
            origin = origin.saying(_one_line(entry))
            self._add_condition(parse_expression(entry, origin), None, origin)
        elif isinstance(entry, Mapping):
            self._add_mapping(Entry(entry, origin))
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
            if name == RULES_LABEL:
                for entry in entries_in(text, origin):
                    self.add_entry(entry, origin)
            elif name in KINDS_BY_LABEL:
                self._add_classic_label(name, text, origin)
            elif doubt := _idle_label(name, text):
                code = None if name == _PACKAGE_LABEL else NO_EFFECT
                self._warn(origin.saying(_one_line(_joined(name, text))), doubt, code)

    def add_environment(self, entries: Sequence[tuple[str, Origin]]) -> None:
        """Whole `KEY=VALUE` entries, since that `=` is the middle of Classic's operator."""
        for entry, origin in entries:
            kind, colon, text = entry.partition(":")
            if colon and kind in LABELS_BY_KIND:
                self._add_classic(kind, text, origin.saying(_one_line(entry)))
            elif doubt := _idle_variable(entry):
                self._warn(origin.saying(_one_line(entry)), doubt)

    def _add_mapping(self, entry: Entry) -> None:
        verb, origin, weight = entry.verb, entry.origin, entry.weight
        if verb in ("attract", "avoid"):
            text = entry.text(verb, "an expression such as node.labels.disk == ssd")
            condition = parse_expression(text, origin)
            if verb == "avoid":
                condition = Condition(Not(condition.predicate), condition.soft, condition.doubts)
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

    def _target(self, entry: Entry) -> Predicate:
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
                origin.saying(_one_line(f"{name}={text}")),
                "this has no effect, since the label must hold a JSON list of strings in double"
                f' quotes, as in {name}=["KEY==VALUE"]',
            )
            return
        for item in items or ():
            self._add_classic(KINDS_BY_LABEL[name], item, origin.saying(_one_line(item)))

    def _add_classic(self, kind: str, text: str, origin: Origin) -> None:
        if kind != "reschedule":
            rule, doubts = parse_classic(kind, text, origin)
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

    def _add_condition(self, condition: Condition, weight: int | None, origin: Origin) -> None:
        if weight is None and condition.soft:
            weight = 1
        self._add(On(condition.predicate, weight, origin, condition.why))
        code = NO_EFFECT if isinstance(condition.predicate, Not) else MATCHES_NOTHING
        self.warnings += [Reason(origin, doubt, code=code) for doubt in condition.doubts]

    def _add(self, rule: Rule) -> None:
        # Weights add up, but a hard rule said twice would be blamed twice.
        if rule.weight is not None or rule not in self.rules:
            self.rules.append(rule)

    def _warn(self, origin: Origin, why: str, code: str | None = NO_EFFECT) -> None:
        self.warnings.append(Reason(origin, why, code=code))


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().splitlines())


def _joined(name: str, text: str) -> str:
    return f"{name}={text}" if text else name


def entries_in(text: str, origin: Origin) -> Sequence[object]:
    try:
        documents = _decoded(text)
    except InputError as error:
        raise InputError(
            origin.saying(_one_line(f"{RULES_LABEL}={text}")),
            f"the label {RULES_LABEL} must hold a list of rules as YAML or JSON: {error.problem}",
        ) from None
    return [entry for each in documents for entry in (each if isinstance(each, list) else [each])]


@lru_cache(maxsize=4096)
def _decoded(text: str) -> list[object]:
    """Cached, since a live loop reads the same labels on every pass."""
    return parse_yaml(text, RULES_LABEL, Dialect.COMPOSE)


def _skipped_preference(descriptor: str) -> str:
    skipped = "this has no effect, since Swarm spreads only by a node's or an engine's label."
    key = node_key(descriptor.strip()) or guess_key(descriptor.strip())
    if label_key(key):
        return f"{skipped} Did you mean `{key}`?"
    if key in (keys.NODE_HOSTNAME, keys.NODE_ID, keys.NODE_NAME):
        return (
            f"{skipped} Replicas go to different nodes where they can anyway; to insist,"
            " write `max_replicas_per_node: 1`"
        )
    return f"{skipped} Write `spread: {key}` with a `weight` under x-roost"


def _idle_label(name: str, text: str) -> str | None:
    """Why a label that looks like a rule is not one."""
    kind, colon, rest = name.partition(":")
    if colon and kind in LABELS_BY_KIND:
        return (
            f"this has no effect as a label. Move it to `environment`, or write"
            f' {LABELS_BY_KIND[kind]}=["{_joined(rest, text)}"]. Only roost reads those;'
            " stock Swarm reads `deploy.placement.constraints`"
        )
    if name == _PACKAGE_LABEL:
        return "the sizes of Triton's packages are not known here; give the size as `mem_limit`"
    if name.lower().startswith("roost.taint."):
        return "this has no effect on a service, since it taints a node. Did you mean `tolerate`?"
    if name.lower() in ("x-roost", "roost"):
        return f"this label has no effect. Did you mean `{RULES_LABEL}`?"
    if name.lower().startswith(("roost", "com.docker.swarm.")):
        # The shared prefix would make every label under it look like a slip.
        by_ending = {label.rpartition(".")[2]: label for label in _RULE_LABELS}
        ending = name.lower().removeprefix("com.docker.swarm.").removeprefix("roost").lstrip("._-/")
        if meant := ending if ending in by_ending else closest(ending, by_ending, cutoff=0.75):
            return f"this label has no effect. Did you mean `{by_ending[meant]}`?"
    return None


def _idle_variable(entry: str) -> str | None:
    """Why an environment entry that looks like a rule is not one."""
    name = entry.partition("=")[0]
    if name in _RULE_LABELS:
        return "this has no effect in the environment; move it to `labels`"
    kind, colon, _ = name.partition(":")
    if colon and ("==" in entry or "!=" in entry):
        meant = closest(kind, LABELS_BY_KIND, cutoff=0.75)
        return meant and f"this has no effect on placement. Did you mean `{meant}:`?"
    return None
