"""Services that Swarm may start away from their data."""

from collections.abc import Iterator

import numpy as np

from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import NODE, Apart, MovePolicy, Near
from roost.model.findings import DATA_LEFT_BEHIND, CheckResult


def data_findings(state: State) -> Iterator[CheckResult]:
    for entry in state.entries:
        workload = entry.workload
        # Any other `move` was written by someone who knows that the data may be left.
        if (
            not workload.given
            or workload.local_data is None
            or workload.move is not MovePolicy.NEVER
        ):
            continue
        # Only Swarm's services have a rollout, and only they are started elsewhere unasked.
        if entry.per_node or workload.terminating or workload.rollout is None:
            continue
        if workload.volumes and workload.volumes.is_held:
            continue
        homes = _homes(state, entry)
        if not workload.replicas or len(homes) <= _nodes_always_held(entry):
            continue
        why = (
            f"this data is on one node, but {workload.name} may run on any of {len(homes):,}. "
            "If its node fails, or it is updated, it can start on another without the data"
        )
        home = next(iter(workload.running), homes[0])
        pin = f"add the constraint `node.hostname == {home}`"
        if workload.replicas > 1:
            pin = "give each replica a service of its own, held to one node"
        if workload.volumes:
            pin = f"deploy it with `roost deploy`, which holds it to its data; or {pin}"
        fix = f"{pin}; or use shared storage"
        yield CheckResult(DATA_LEFT_BEHIND, "warning", workload.name, workload.local_data, why, fix)


def _homes(state: State, entry: CompiledWorkload) -> list[str]:
    allowed = state.open_to(entry.workload).copy()
    for peer_rule in entry.peer_rules:
        rule = peer_rule.rule
        if isinstance(rule, Near) and rule.weight is None and NODE in rule.topologies:
            peers = np.zeros_like(allowed)
            for member in peer_rule.group.members:
                peers |= state.open_to(member.workload)
            allowed &= peers
    return [state.table.names[node] for node in allowed.nonzero()[0]]


def _nodes_always_held(entry: CompiledWorkload) -> int:
    """With no more nodes than this to choose from, a replica has no new one to go to."""
    one_each = bool(entry.workload.ports) or any(
        peer_rule.picks_owners
        and isinstance(rule := peer_rule.rule, Apart)
        and (rule.weight, rule.at_most, rule.topology.key) == (None, 0, NODE.key)
        for peer_rule in entry.peer_rules
    )
    return entry.workload.replicas if one_each else 1
