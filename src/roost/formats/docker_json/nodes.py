"""Swarm's nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from roost.formats.docker_json.schema import Locator, Resources, SwarmNode, unlocated
from roost.formats.taints import TAINT_LABEL, taint_of_label
from roost.model import (
    CPU,
    MEMORY,
    PODS,
    STORAGE,
    UNLIMITED,
    NodeInfo,
    NodeState,
    RuleReason,
    Taint,
    Value,
    keys,
)


def read_nodes(
    nodes: Sequence[SwarmNode], locate: Locator = unlocated
) -> tuple[dict[str, NodeInfo], list[RuleReason]]:
    """The nodes by their IDs, in order of name, and warnings about them."""
    warnings: list[RuleReason] = []
    by_id = {}
    for name, node in sorted(_named(nodes), key=lambda pair: pair[0]):
        origin = locate(node.id, name, ())
        state = _state(node)
        if state is NodeState.PAUSE and node.status.state.lower() != "ready":
            why = f"its state is `{node.status.state}`, so it keeps its tasks and takes no new ones"
            warnings.append(RuleReason(origin, why))
        capacity = {PODS: UNLIMITED, STORAGE: UNLIMITED, **amounts_in(node.description.resources)}
        taints = tuple(_taints(node, locate, warnings))
        by_id[node.id] = NodeInfo(name, _attributes(node, name), capacity, taints, state, origin)
    return by_id, warnings


def amounts_in(resources: Resources) -> dict[str, int]:
    """The amounts above zero. Each named resource, such as one GPU's ID, counts as one."""
    amounts = Counter({CPU: resources.nano_cpus, MEMORY: resources.memory_bytes})
    for generic in resources.generic_resources or ():
        if counted := generic.discrete_resource_spec:
            amounts[counted.kind] += counted.value
        elif named := generic.named_resource_spec:
            amounts[named.kind] += 1
    return {name: min(amount, UNLIMITED) for name, amount in amounts.items() if amount > 0}


def _named(nodes: Sequence[SwarmNode]) -> Iterator[tuple[str, SwarmNode]]:
    """A machine that joins again leaves its old self behind, down; the live one keeps the name."""
    by_hostname = defaultdict(list)
    for node in nodes:
        by_hostname[node.description.hostname or node.id].append(node)
    for hostname, namesakes in by_hostname.items():
        owners = [node for node in namesakes if node.status.state != "down"] or namesakes
        short_ids_differ = len({node.id[:6] for node in namesakes}) == len(namesakes)
        for node in namesakes:
            suffix = node.id[:6] if short_ids_differ else node.id
            yield hostname if owners == [node] else f"{hostname}@{suffix}", node


def _state(node: SwarmNode) -> NodeState:
    # Whoever edits a dump by hand copies `Down` or `Drain` from `docker node ls`.
    state, availability = node.status.state.lower(), node.spec.availability.lower()
    if state == "down":
        return NodeState.DOWN
    if availability == "drain":
        return NodeState.DRAIN
    # Every worker is `unknown` for a moment after a manager restarts, and its tasks live on.
    is_open = availability == "active" and state == "ready"
    return NodeState.READY if is_open else NodeState.PAUSE


def _attributes(node: SwarmNode, name: str) -> dict[str, Value]:
    description = node.description
    # Swarm tests the role that a node has, and one that is being demoted is still a manager.
    role = "manager" if node.manager_status else node.spec.role
    known: dict[str, Value] = {
        keys.NODE_NAME: name,
        keys.NODE_ID: node.id,
        keys.NODE_HOSTNAME: description.hostname,
        keys.NODE_ROLE: role,
        keys.NODE_IP: node.status.addr,
        keys.NODE_OS: description.platform.os,
        keys.NODE_ARCH: description.platform.architecture,
        keys.NODE_PLUGINS: tuple(f"{p.type}/{p.name}" for p in description.engine.plugins or ()),
    }
    attributes = {key: value for key, value in known.items() if value}
    for label, value in (node.spec.labels or {}).items():
        attributes[keys.NODE_LABEL + label] = value
    for label, value in (description.engine.labels or {}).items():
        attributes[keys.ENGINE_LABEL + label] = value
    return attributes


def _taints(node: SwarmNode, locate: Locator, warnings: list[RuleReason]) -> Iterator[Taint]:
    for label, value in (node.spec.labels or {}).items():
        if label.startswith(TAINT_LABEL):
            origin = locate(node.id, f"{label}={value}", ("Spec", "Labels", label))
            taint, slip = taint_of_label(label, value, origin)
            if slip:
                warnings.append(RuleReason(origin, f"taken as NoSchedule, because {slip}"))
            yield taint
