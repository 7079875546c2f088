"""The nodes as the page shows them: their load once a plan is carried out, and their domains."""

from collections import Counter

from roost.model import CPU, MEMORY, UNLIMITED, Apart, Near, Node, Plan, Problem, Spread, keys
from roost.model.wording import amount_of

_ZONES = tuple(keys.NODE_LABEL + label for label in ("topology.kubernetes.io/zone", "zone"))
_TITLES = {CPU: "CPU", MEMORY: "Memory"}


def nodes_data(problem: Problem, plan: Plan) -> list[dict[str, object]]:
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
            if isinstance(rule, Near):
                used.update(topology.key for topology in rule.topologies)
            elif isinstance(rule, Apart | Spread):
                used[rule.topology.key] += 1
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


def _booked(problem: Problem, plan: Plan) -> list[Counter[str]]:
    booked: list[Counter[str]] = [Counter() for _ in problem.nodes]
    live = {node.name: at for at, node in enumerate(problem.nodes) if node.state.is_live}
    for workload in problem.workloads:
        for name, count in workload.running.items():
            for request in workload.requests if name in live else ():
                booked[live[name]][request.resource] += count * request.amount
    for steps, sign in ((plan.removals, -1), (plan.additions, 1)):
        for step in steps:
            for request in problem.workloads[step.workload].requests:
                for node in step.nodes:
                    booked[node][request.resource] += sign * request.amount
    return booked


def _load(node: Node, resource: str, used: int) -> tuple[str, int | None, str]:
    """A title, the percentage if there is a capacity to measure by, and the amounts in words."""
    title, capacity = _TITLES.get(resource, resource), node.capacity.get(resource, 0)
    if capacity >= UNLIMITED // 2:
        return title, None, f"{amount_of(resource, used)}, no limit"
    words = f"{amount_of(resource, used)} of {amount_of(resource, capacity)}"
    return title, round(100 * used / capacity) if capacity else None, words
