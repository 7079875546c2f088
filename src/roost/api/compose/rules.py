"""Rules with Kubernetes' meanings, said for a Swarm. What differs is refused or warned of."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain, product

from msgspec import Struct
from msgspec.structs import replace

from roost import model
from roost.api.checks import CannotExpress
from roost.api.on_swarm import SWARM_KEYS, swarm_test, swarm_topology
from roost.api.workloads import OWN_LABEL
from roost.formats.kubernetes.controllers import TEMPLATE_HASH_LABEL
from roost.formats.kubernetes.volumes import EXCLUSIVE_CLAIMS
from roost.formats.rules.expression_writer import Unwritable
from roost.formats.rules.writer import RuleWriter, Target
from roost.model import ALWAYS, Origin, Predicate, RuleReason, holds, keys
from roost.model.predicates import tests_in

_STACK_LABEL = "com.docker.stack.namespace"
_MOST_TARGETS = 64


class Neighbours(Struct, frozen=True, dict=True):
    """The workloads of one document."""

    namespace: str
    stack: str | None
    """The name that it will be deployed under, if that is known."""
    workloads: dict[str, model.WorkloadInfo]
    loaded: Collection[str]
    """Those from manifests, which have no label of roost's to be known by."""
    case_twins: set[tuple[str, str]]

    def picked_by(self, selector: Predicate) -> set[str]:
        """Trying every workload for every rule would take time in the square of their number."""
        parts = selector.parts if isinstance(selector, model.AllOf) else (selector,)
        shortlists = (
            [self._holders.get((part.key, value), []) for value in part.values]
            for part in parts
            if isinstance(part, model.OneOf)
        )
        shortest = min(shortlists, key=lambda lists: sum(map(len, lists)), default=None)
        names = self.workloads if shortest is None else chain.from_iterable(shortest)
        return {name for name in names if holds(selector, self.workloads[name].attributes)}

    @cached_property
    def _holders(self) -> dict[tuple[str, str], list[str]]:
        holders: dict[tuple[str, str], list[str]] = {}
        for name, workload in self.workloads.items():
            for key, value in workload.attributes.items():
                for each in (value,) if isinstance(value, str) else value:
                    holders.setdefault((key, each), []).append(name)
        return holders


def case_twins_in(workloads: Iterable[model.WorkloadInfo]) -> set[tuple[str, str]]:
    """Keys and values in lower case that some rule also spells with a capital."""
    values = _values_in(rule for workload in workloads for rule in workload.rules)
    return values & {(key, value.lower()) for key, value in values if value != value.lower()}


def _values_in(rules: Iterable[model.Rule]) -> set[tuple[str, str]]:
    tests = (t for rule in rules if isinstance(rule, model.On) for t in tests_in(rule.predicate))
    return {(t.key, value) for t in tests if isinstance(t, model.OneOf) for value in t.values}


def cannot(origin: Origin, why: str) -> CannotExpress:
    place = f"{origin.place}: " if origin.place else ""
    return CannotExpress(f"{place}{origin.text} can't be written for Compose: {why}.")


class Translation:
    """One workload's rules. `doubts` gains a reason for each that is only approximated."""

    def __init__(self, service: str, neighbours: Neighbours, doubts: list[RuleReason]) -> None:
        self._service, self._neighbours, self._doubts = service, neighbours, doubts
        self._workload = neighbours.workloads[service]
        self.writer = RuleWriter(service, is_counted=self._workload.mode is model.Mode.REPLICATED)

    def add(self, rule: model.Rule) -> None:
        try:
            if isinstance(rule, model.On):
                self._on(rule)
            elif not isinstance(rule, model.Near | model.Apart | model.Spread):
                raise Unwritable("it has no such rule")
            elif any(test.key == EXCLUSIVE_CLAIMS for test in tests_in(rule.selector)):
                self._doubt(rule, "volumes are left out, and so is this rule")
            elif isinstance(rule, model.Near):
                self._near(rule)
            elif isinstance(rule, model.Apart):
                self._apart(rule)
            else:
                self._spread(rule)
        except Unwritable as why:
            raise cannot(rule.origin, str(why)) from None

    def _on(self, rule: model.On) -> None:
        if rule.predicate == model.NEVER:
            raise Unwritable(rule.why or "no node could ever meet it")
        for key in dict.fromkeys(test.key for test in tests_in(rule.predicate)):
            if key not in SWARM_KEYS and key.partition("/")[0].endswith("kubernetes.io"):
                label = key.removeprefix(keys.NODE_LABEL)
                self._doubt(rule, f"a Swarm's nodes have the label {label} only if you add it")
        for key, value in sorted(_values_in([rule]) & self._neighbours.case_twins):
            self._doubt(
                rule, f"a Swarm ignores case, so {key}={value} fits its other spellings too"
            )
        self.writer.add_on(replace(rule, predicate=swarm_test(rule.predicate)))

    def _near(self, rule: model.Near) -> None:
        targets = self._targets(rule)
        if len(targets) > 1:
            raise Unwritable("`colocate` has one target, and this is a choice of several")
        topologies = tuple(map(swarm_topology, rule.topologies))
        self.writer.add_near(replace(rule, topologies=topologies), targets[0])

    def _apart(self, rule: model.Apart) -> None:
        if rule.selector == model.NEVER:
            return
        targets = self._targets(rule)
        if len(targets) > 1 and rule.at_most:
            raise Unwritable("`at_most` counts one target, and this is a sum over several")
        self._mind_unlabelled(rule, "are kept apart as one more domain, not exempt")
        if any(test.key.endswith(TEMPLATE_HASH_LABEL) for test in tests_in(rule.selector)):
            self._doubt(rule, "a Swarm counts the replicas of every revision")
        for target in targets:
            self.writer.add_apart(replace(rule, topology=swarm_topology(rule.topology)), target)

    def _spread(self, rule: model.Spread) -> None:
        if self._neighbours.picked_by(rule.selector) != {self._service}:
            raise Unwritable("`spread` counts the service's own replicas, and no others")
        if rule.min_domains > 1:
            raise Unwritable("`spread` has no least number of domains")
        topology = swarm_topology(rule.topology)
        if rule.weight is not None:
            self._mind_unlabelled(rule, "get a share as one more domain, and are not avoided")
        else:
            heeded = tests_in(rule.among)
            ignores_rules = any(
                t not in heeded for each in self._required() for t in tests_in(each)
            )
            if rule.counted is model.Counted.ALL or ignores_rules:
                self._doubt(rule, "a domain with no node that the service may use is not counted")
            if topology.key.startswith(keys.NODE_LABEL):
                # Or the nodes without the label would be one more domain, and not be refused.
                self.writer.add_on(model.On(model.Exists(topology.key)))
        self.writer.add_spread(replace(rule, topology=topology))

    def _mind_unlabelled(self, rule: model.Apart | model.Spread, fate: str) -> None:
        key = swarm_topology(rule.topology).key
        if key.startswith(keys.NODE_LABEL) and not self._needs_label(rule.topology):
            self._doubt(rule, f"on a Swarm, nodes without {key} {fate}")

    def _needs_label(self, topology: model.TopologyKey) -> bool:
        return any(_implies(each, topology.key) for each in self._required()) or any(
            (isinstance(rule, model.Spread) and rule.topology == topology)
            or (isinstance(rule, model.Near) and topology in rule.topologies)
            for rule in self._workload.rules
            if rule.weight is None
        )

    def _required(self) -> list[Predicate]:
        rules = self._workload.rules
        return [r.predicate for r in rules if isinstance(r, model.On) and r.weight is None]

    def _targets(self, rule: model.Near | model.Apart) -> list[Target]:
        """No two of them pick the same replica."""
        selector, home = rule.selector, self._neighbours.namespace
        parts = selector.parts if isinstance(selector, model.AllOf) else (selector,)
        picked = list(self._neighbours.picked_by(selector))
        is_local = model.equals(keys.NAMESPACE, home) in parts
        if is_local and len(picked) == 1 and picked[0] in self._neighbours.loaded:
            return [picked[0]]
        choices = _choices(parts)
        combinations = product(*map(sorted, choices.values()))
        return [self._target(rule, dict(zip(choices, each, strict=True))) for each in combinations]

    def _target(self, rule: model.Rule, values: dict[str, str]) -> Target:
        namespace = values.pop(keys.NAMESPACE, None)
        labels = {key.removeprefix(keys.LABEL): value for key, value in values.items()}
        is_local = namespace == self._neighbours.namespace
        if OWN_LABEL in labels:
            if len(labels) > 1 or namespace is None:
                raise Unwritable(f"{OWN_LABEL} stands for one service, of one stack")
            return labels[OWN_LABEL] if is_local else f"{namespace}/{labels[OWN_LABEL]}"
        if stack := self._neighbours.stack if is_local else namespace:
            labels[_STACK_LABEL] = stack
        elif is_local and labels:
            self._doubt(rule, "with no namespace to name the stack, it picks from every stack")
        if not labels:
            raise Unwritable("a target needs a label, or a namespace to name its stack")
        return {"labels": labels}

    def _doubt(self, rule: model.Rule, why: str) -> None:
        self._doubts.append(RuleReason(rule.origin, why))


def _choices(parts: Sequence[Predicate]) -> dict[str, frozenset[str]]:
    choices: dict[str, frozenset[str]] = {}
    count = 1
    for part in parts:
        if any(test.key.startswith(keys.NAMESPACE_LABEL) for test in tests_in(part)):
            raise Unwritable("stacks have no labels to be picked by")
        if isinstance(part, model.OneOf):
            choices[part.key] = part.values & choices.get(part.key, part.values)
            count *= len(choices[part.key])
        elif part != ALWAYS:
            raise Unwritable("a target's labels can only be tested for being equal to a value")
    if not 0 < count <= _MOST_TARGETS:
        raise Unwritable(f"it takes over {_MOST_TARGETS} targets" if count else "it picks nothing")
    return choices


def _implies(predicate: Predicate, key: str) -> bool:
    """Whether only a node that has the attribute can pass."""
    if isinstance(predicate, model.AllOf | model.AnyOf):
        join = any if isinstance(predicate, model.AllOf) else all
        return join(_implies(part, key) for part in predicate.parts)
    return not isinstance(predicate, model.Not) and predicate.key == key


def merged_labels(workloads: Iterable[model.WorkloadInfo]) -> list[RuleReason]:
    """A doubt for each node label that takes the name of another which the rules test too."""
    rules = [rule for each in workloads for rule in each.rules if isinstance(rule, model.On)]
    tested = {test.key: rule.origin for rule in rules for test in tests_in(rule.predicate)}
    return [
        RuleReason(origin, f"a Swarm knows {key} as {SWARM_KEYS[key]}, which another rule tests")
        for key, origin in tested.items()
        if SWARM_KEYS.get(key) in tested
    ]
