"""The nodes as the page shows them: their load once a plan is carried out, and their domains."""

from collections import Counter

from roost.model import CPU, MEMORY, UNLIMITED, NodeInfo, PlanResult, Problem, keys
from roost.model.results import running_after
from roost.model.wording import amount_of

_ZONES = tuple(keys.NODE_LABEL + label for label in ("topology.kubernetes.io/zone", "zone"))
_TITLES = {CPU: "CPU", MEMORY: "Memory"}


def nodes_data(problem: Problem, plan: PlanResult) -> list[dict[str, object]]:
    return [
        {
            "name": node.name,
            "state": node.state.value,
            "taints": [str(taint) for taint in node.taints],
            "load": [_load(node, each, used[each]) for each in dict.fromkeys((*_TITLES, *used))],
        }
        for node, used in zip(problem.nodes, _booked(problem, plan), strict=True)
    ]


def groupings(problem: Problem) -> list[dict[str, object]]:
    """Zones, then the topologies that rules use, except those with a domain for every node."""
    used: Counter[str] = Counter()
    for workload in problem.workloads:
        for rule in workload.rules:
            used.update(topology.key for topology in rule.divisions)
    found: list[dict[str, object]] = []
    seen = []
    for key in dict.fromkeys((*_ZONES, *(key for key, _ in used.most_common()))):
        values = [node.attributes.get(key) for node in problem.nodes]
        domains = set(values) - {None}
        if domains and values not in seen and (key in _ZONES or len(domains) < len(values)):
            seen.append(values)
            names = [", ".join(each) if isinstance(each, tuple) else each for each in values]
            found.append({"key": key.removeprefix(keys.NODE_LABEL), "domains": names})
    return found


def _booked(problem: Problem, plan: PlanResult) -> list[Counter[str]]:
    booked = {node.name: Counter[str]() for node in problem.nodes}
    for workload, running in zip(problem.workloads, running_after(problem, plan), strict=True):
        for node, count in running.items():
            booked[node].update({each.resource: count * each.amount for each in workload.requests})
    return list(booked.values())


def _load(node: NodeInfo, resource: str, used: int) -> tuple[str, int | None, str]:
    """A title, the percentage if there is a capacity to measure by, and the amounts in words."""
    title, capacity = _TITLES.get(resource, resource), node.capacity.get(resource, 0)
    if capacity >= UNLIMITED // 2:
        return title, None, f"{amount_of(resource, used)}, no limit"
    words = f"{amount_of(resource, used)} of {amount_of(resource, capacity)}"
    return title, round(100 * used / capacity) if capacity else None, words
