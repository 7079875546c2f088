"""Rules that pick no node or no workload, and the spelling that would."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import (
    NEVER,
    AllOf,
    Attributes,
    Near,
    Not,
    On,
    OneOf,
    PlanResult,
    Predicate,
    Rule,
    SameText,
    Spread,
    all_of,
    keys,
)
from roost.model.findings import MATCHES_NOTHING, NO_EFFECT, CheckResult
from roost.model.node import NodePool
from roost.model.predicates import Test, examples_of, holds, tests_in
from roost.model.wording import some_of

_LABELS = (keys.NODE_LABEL, keys.ENGINE_LABEL, keys.LABEL)


class Vocabulary:
    """The keys and values that some nodes, or some workloads, have."""

    def __init__(self, all_attributes: Iterable[Attributes]) -> None:
        self.values: dict[str, set[str]] = {}
        for attributes in all_attributes:
            for key, value in attributes.items():
                known = self.values.setdefault(key, set())
                known.update((value,) if isinstance(value, str) else value)

    def accepts(self, test: Test, key: str) -> bool:
        return any(map(test.accepts, self.values.get(key, ())))

    def meant(self, predicate: Predicate) -> str | None:
        """A guess at the slip in the first test that nothing passes."""
        for test in tests_in(predicate):
            if self.accepts(test, test.key):
                continue
            # The value may be right, and under a key that is spelt a little otherwise.
            passing = {
                _bare(key): key
                for key in sorted(self.values)
                if key.startswith(_LABELS) and self.accepts(test, key)
            }
            word = _bare(test.key)
            ending = [each for each in passing if each.rpartition("/")[2] == word.split("/")[-1]]
            if label := next(iter(ending), None) or _closest(word, passing):
                return f"Did you mean `{passing[label] if label == word else label}`, not `{word}`?"
            for text in _texts(test):
                if value := _closest(text, self.values.get(test.key, ())):
                    return f"Did you mean `{value}`, not `{text}`?"
        return None

    def offered(self, predicate: Predicate) -> str:
        for test in tests_in(predicate):
            if test.key not in self.values:
                return f"give a node the label `{_bare(test.key)}`, which none has"
            if not self.accepts(test, test.key):
                values = some_of([f"`{each}`" for each in sorted(self.values[test.key])], 5)
                return f"write a value of `{_bare(test.key)}` that nodes have: {values}"
        return "change the rule, or label a node to suit it"


def matching_findings(
    state: State,
    plan: PlanResult,
    pools: Sequence[NodePool],
    said: Collection[tuple[str, str, str]],
) -> Iterator[CheckResult]:
    """`said` has the workload, place and text of each rule that a reader has spoken of."""
    nodes = Vocabulary(node.attributes for node in state.table.nodes)
    workloads = Vocabulary(entry.workload.attributes for entry in state.entries)
    sees_others = any(not entry.workload.given for entry in state.entries)
    explained = {name for name, _, _ in said}
    for entry in (each for namesakes in state.by_name.values() for each in namesakes):
        name = entry.workload.name
        for rule in entry.workload.rules if entry.workload.given else ():
            if isinstance(rule, On):
                found = None if _is_on_offer(rule, pools) else _of_nodes(state, name, rule, nodes)
            else:
                found = _of_workloads(state, entry, rule, workloads, sees_others)
            if found and (name, rule.origin.place, rule.origin.text) not in said:
                explained.add(name)
                yield found
    for outcome in plan.outcomes:
        entry = state.by_name[outcome.name][0]
        if outcome.given and entry.per_node and not (outcome.wanted or outcome.name in explained):
            why = "it runs on every node that suits it, but its rules and the taints leave none"
            fix = "tolerate the nodes' taints, or relax a rule; `roost explain` shows which"
            yield CheckResult(
                MATCHES_NOTHING, "warning", outcome.name, entry.workload.origin, why, fix
            )


def _is_on_offer(rule: On, pools: Sequence[NodePool]) -> bool:
    """Whether a pool names labels that satisfy it, though it may have no such node today."""
    tests = tests_in(rule.predicate)
    for pool in () if isinstance(rule.predicate, Not) else pools:
        named = dict(pool.labels)
        for test in (each for each in tests if each.key in pool.requirements):
            allowed = pool.requirements[test.key]
            for value in (value for each in tests_in(allowed) for value in examples_of(each)):
                if test.accepts(value) and holds(allowed, {test.key: value}):
                    named[test.key] = value
        if any(test.key in named for test in tests) and holds(rule.predicate, named):
            return True
    return False


def _of_nodes(state: State, name: str, rule: On, nodes: Vocabulary) -> CheckResult | None:
    if rule.why or rule.predicate == NEVER:  # A reader made it, or has judged it.
        return None
    mask = state.table.mask(rule.predicate)
    if not mask.any():
        fix = nodes.meant(rule.predicate) or nodes.offered(rule.predicate)
        return CheckResult(
            MATCHES_NOTHING, "warning", name, rule.origin, "no node satisfies it", fix
        )
    # To keep off nodes that the cluster doesn't have yet is sound, so only a likely slip is told.
    tests = tests_in(rule.predicate)
    if isinstance(rule.predicate, Not) and len(tests) == 1 and tests[0].key not in nodes.values:
        meant = nodes.meant(rule.predicate) if _texts(tests[0]) else None
        if meant:
            why = f"no node has the label `{_bare(tests[0].key)}`, so this keeps it off none"
            return CheckResult(NO_EFFECT, "warning", name, rule.origin, why, meant)
    return None


def _of_workloads(
    state: State, entry: CompiledWorkload, rule: Rule, workloads: Vocabulary, sees_others: bool
) -> CheckResult | None:
    if not rule.counts_replicas or any(state.selectors.picked(rule.selector)):
        return None
    # "Any tenant but mine" rightly picks nothing while there is one tenant.
    parts = rule.selector.parts if isinstance(rule.selector, AllOf) else (rule.selector,)
    wanted = all_of(*(part for part in parts if not isinstance(part, Not)))
    if any(state.selectors.picked(wanted)):
        return None
    fix = workloads.meant(wanted)
    # Where the input lists only nodes, a workload to avoid or to be near may well run unseen.
    needs_one = isinstance(rule, Spread) or (isinstance(rule, Near) and rule.weight is None)
    if not (fix or sees_others or needs_one or wanted == NEVER):
        return None
    why = "it picks no workload in the files or the cluster"
    if wanted == NEVER:
        fix = "give it a labelSelector"
    elif fix is None and isinstance(rule, Spread):
        fix = "select the labels of its own pods"
    fix = fix or "check the names, labels and namespace, or give the other workload's file too"
    return CheckResult(MATCHES_NOTHING, "warning", entry.workload.name, rule.origin, why, fix)


def _bare(key: str) -> str:
    return next((key.removeprefix(each) for each in _LABELS if key.startswith(each)), key)


def _texts(test: Test) -> list[str]:
    if isinstance(test, OneOf):
        return sorted(test.values)
    return [test.text] if isinstance(test, SameText) else []


def _closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    matches = get_close_matches(word.lower()[:200], by_lower_case, n=1, cutoff=0.75)
    return by_lower_case[matches[0]] if matches else None
