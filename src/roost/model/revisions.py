"""Whether two revisions of a workload differ in anything that bears on placement."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from roost.model import keys
from roost.model.predicates import equals, swapped
from roost.model.rules import Rule
from roost.model.volumes import is_tie, one_node_rule
from roost.model.workload import WorkloadInfo


def relabelled(rules: Iterable[Rule], key: str, was: str, now: str) -> list[Rule]:
    """With selectors that pick another value of the attribute."""
    tests = equals(key, was), equals(key, now)
    return [
        replace(rule, selector=swapped(rule.selector, *tests)) if rule.counts_replicas else rule
        for rule in rules
    ]


def differs(new: WorkloadInfo, old: WorkloadInfo, generated: Collection[str]) -> bool:
    """`generated` are the attributes and tolerations that the cluster adds, which say nothing."""
    rules = list(new.rules)
    for key, value in new.attributes.items():
        before = old.attributes.get(key)
        if value == before or not key.startswith(keys.LABEL):
            continue
        if key not in generated:
            return True
        rules = relabelled(rules, key, str(value), str(before))
    added = {*map(one_node_rule, old.single_node_volumes), *filter(is_tie, old.rules)}
    return (
        (set(new.requests), set(new.ports)) != (set(old.requests), set(old.ports))
        or set(rules) - added != set(old.rules) - added
        or any(each.key not in generated for each in set(new.tolerations) ^ set(old.tolerations))
        or bool(new.refusal) != bool(old.refusal)
        or (new.priority, set(new.charges)) != (old.priority, set(old.charges))
    )
