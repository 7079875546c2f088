"""What a service's spec must say for Swarm to keep its hard rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from roost.backends.swarm.fences.allocate import limits_per_node, tied
from roost.backends.swarm.view import held_volumes
from roost.formats.docker_json.overlays import squeezed
from roost.formats.node_labels import allow_constraint, data_constraint, deny_constraint
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import (
    AllOf,
    AnyOf,
    InNetwork,
    NodeInfo,
    Not,
    On,
    Predicate,
    Problem,
    Rule,
    SameText,
    WorkloadInfo,
    holds,
    keys,
)
from roost.model.node import HARD_EFFECTS, untolerated
from roost.model.volumes import is_data_rule

# How the readers word the rules that stand for what Swarm does by itself.
_SWARMS_OWN_ORIGINS = ("image built for ", "one task on each node")
_SWARMS_OWN_REFUSALS = tuple(f"the node has no {k} plugin" for k in ("volume", "network", "log"))
_STOCK_LIMIT = "max_replicas_per_node: {}"


class Fence(Struct, frozen=True):
    """As `with_overlay` takes them. It skips the constraints that a spec has already."""

    constraints: tuple[str, ...] = ()
    fields: Mapping[str, Any] = {}


def wanted_fences(
    problem: Problem,
    names: Mapping[str, str],
    carriers: Collection[str],
    written: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Fence]:
    """The fence of each workload in `names` that needs one. That gives Docker's name for it.

    `carriers` are all the problem's workloads that have rules of their own. `written` has the
    constraints that each spec holds anyway; they are left out.
    """
    bound = tied(problem, carriers)
    held = {workload.name for workload in problem.workloads if held_volumes(workload)}
    managed = names.keys() & {*carriers, *bound, *held}
    limits = limits_per_node(problem, managed)
    nodes = {node.name: node for node in problem.nodes}
    tainted = [node for node in problem.nodes if node.taints]
    revisions: dict[str, list[WorkloadInfo]] = {}
    for workload in problem.workloads:
        if workload.name in managed and not workload.terminating and not workload.is_job:
            revisions.setdefault(workload.name, []).append(workload)

    fences = {}
    for name, (workload, *earlier) in revisions.items():
        used = [nodes[n] for each in (workload, *earlier) for n in each.running if n in nodes]
        own = (written or {}).get(name, ())
        constraints, is_whole = _native(workload, problem.nodes, used, own)
        if name in bound or not is_whole or _meets_taint(workload, tainted):
            constraints.append(allow_constraint(names[name]))
        if (volumes := held_volumes(workload)) and volumes.homes is not None:
            constraints += [data_constraint(names[name], volume) for volume in volumes.names]
            constraints.append(deny_constraint(names[name]))
        has = set(map(squeezed, own))
        added = tuple(text for text in dict.fromkeys(constraints) if squeezed(text) not in has)
        limit = limits.get(name)
        is_stock = any(rule.origin.text == _STOCK_LIMIT.format(limit) for rule in workload.rules)
        fields = {"MaxReplicas": limit} if limit and not is_stock else {}
        if added or fields:
            fences[name] = Fence(added, fields)
    return fences


def _native(
    workload: WorkloadInfo, nodes: Sequence[NodeInfo], used: Sequence[NodeInfo], own: Sequence[str]
) -> tuple[list[str], bool]:
    """Stock constraints for its hard On rules, and whether they leave nothing unsaid."""
    said = {condition.predicate for text in own if (condition := parse_stock_constraint(text))}
    constraints, is_whole = [], True
    for rule in _hard_on_rules(workload):
        if rule.predicate in said:
            continue
        for part in _conjuncts(rule.predicate):
            text = _stock_text(part, rule.origin.text) or _by_hostname(part, nodes)
            # A constraint that a running task fails would start a rolling update.
            if text and all(holds(part, n.attributes) for n in used if n.state.is_live):
                constraints.append(text)
            else:
                is_whole = False
    return constraints, is_whole


def is_swarms_own(rule: Rule) -> bool:
    """Whether nobody wrote it: it stands for a check that Swarm makes by itself."""
    return isinstance(rule, On) and (
        rule.origin.text.startswith(_SWARMS_OWN_ORIGINS)
        or (rule.why or "").startswith(_SWARMS_OWN_REFUSALS)
    )


def _hard_on_rules(workload: WorkloadInfo) -> Iterator[On]:
    for rule in workload.rules:
        if (
            isinstance(rule, On)
            and rule.weight is None
            and not is_swarms_own(rule)
            and not is_data_rule(rule)
        ):
            yield rule


def _conjuncts(predicate: Predicate) -> list[Predicate]:
    match predicate:
        case AllOf(parts):
            return [each for part in parts for each in _conjuncts(part)]
        case Not(AnyOf(parts)):
            return [each for part in parts for each in _conjuncts(Not(part))]
        case Not(Not(part)):
            return _conjuncts(part)
    return [predicate]


@lru_cache(maxsize=1024)
def _stock_text(predicate: Predicate, as_written: str = "") -> str | None:
    """A constraint that means exactly this to Swarm; the user's own words, if they do."""
    test, operator = (predicate.part, "!=") if isinstance(predicate, Not) else (predicate, "==")
    texts = [as_written]
    if isinstance(test, SameText | InNetwork):
        value = test.text if isinstance(test, SameText) else test.network
        texts.append(f"{test.key} {operator} {value}")
    for text in texts:
        condition = parse_stock_constraint(text)
        if condition and condition.predicate == predicate:
            return text
    return None


def _by_hostname(predicate: Predicate, nodes: Sequence[NodeInfo]) -> str | None:
    """A node's name is its hostname, unless two nodes that are up share one."""
    test = predicate.part if isinstance(predicate, Not) else predicate
    if not isinstance(test, SameText) or test.key != keys.NODE_NAME:
        return None
    host = SameText(keys.NODE_HOSTNAME, test.text)
    live = (node.attributes for node in nodes if node.state.is_live)
    if any(holds(host, attributes) != holds(test, attributes) for attributes in live):
        return None
    return _stock_text(Not(host) if isinstance(predicate, Not) else host)


def _meets_taint(workload: WorkloadInfo, tainted: Sequence[NodeInfo]) -> bool:
    """Whether only a taint keeps it off some node."""
    homes = (volumes := held_volumes(workload)) and volumes.homes
    return any(
        untolerated(node.taints, workload.tolerations, HARD_EFFECTS)
        and (not homes or node.name in homes)
        and all(holds(rule.predicate, node.attributes) for rule in _hard_on_rules(workload))
        for node in tainted
    )
