"""Replicas that may be started away from their data."""

from collections.abc import Iterator, Sequence

import numpy as np

from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import NODE, Apart, MovePolicy, Near, PlanResult, keys
from roost.model.findings import DATA_LEFT_BEHIND, VOLUME_CONFLICT, CheckResult
from roost.model.volumes import one_node_rule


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


def shared_volume_findings(state: State, plan: PlanResult) -> Iterator[CheckResult]:
    """The plan keeps a volume's users together, where the orchestrator itself would not."""
    whole = {each.name for each in plan.outcomes if each.given and each.nodes and not each.unplaced}
    for entry in state.entries:
        workload = entry.workload
        for volume in workload.single_node_volumes if workload.name in whole else ():
            rule = one_node_rule(volume)
            if volume.is_enforced or rule not in workload.rules or not workload.given:
                continue
            users = [e for e in state.selectors.group(rule.selector).members if e.workload.replicas]
            if len(_homes(state, entry)) < 2 or any(_follows(each, users) for each in users):
                continue
            if sum(each.workload.replicas for each in users) > 1:
                why = "its users must share a node, but nothing makes them"
                fix = "give them a required podAffinity by kubernetes.io/hostname, or a claim each"
            else:
                why = "an update starts the new pod first, and on another node that can't mount it"
                fix = "set `strategy: {type: Recreate}`"
            yield CheckResult(VOLUME_CONFLICT, "warning", workload.name, volume.origin, why, fix)


def _follows(entry: CompiledWorkload, users: Sequence[CompiledWorkload]) -> bool:
    """Whether a rule that its author wrote holds it to a node with another of these."""
    added = set(map(one_node_rule, entry.workload.single_node_volumes))
    return any(
        isinstance(rule := each.rule, Near)
        and rule.weight is None
        and rule not in added
        and any(topology.key in keys.NODE_IDENTITIES for topology in rule.topologies)
        and not each.group.members.keys().isdisjoint(users)
        for each in entry.peer_rules
    )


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
