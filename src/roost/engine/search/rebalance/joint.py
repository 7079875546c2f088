"""Moves replicas that must be near each other, none of which may go first, in one step."""

from collections.abc import Collection, Iterator

import numpy as np

from roost.engine.arrays import Bools, best
from roost.engine.rules import Check, admitted, changing_checks, node_costs
from roost.engine.score import Gain, Tier
from roost.engine.search.rebalance.history import History
from roost.engine.search.rebalance.safety import is_safe_together
from roost.engine.search.rebalance.steps import Stepper, easing
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change

_MOST_REPLICAS = 16
_MOST_SOURCES = 4
_MOST_TARGETS = 12


def joint_move(
    stepper: Stepper, tier: Tier, most_moves: float, new: Collection[tuple[int, int | None]]
) -> list[Change]:
    """The best for the first in trouble that has one. Peers come before those that need them.

    `new` has pairs of a workload and a node whose replica doesn't run yet.
    """
    if tier not in (Tier.HARD, Tier.SOFT):
        return []
    history = stepper.history
    for entry in (each for entries in stepper.suspects(tier) for each in entries):
        if not entry.workload.moves_with_peers or not any(_ties(history, entry)):
            continue
        stepper.check_time()
        gain, found = Gain(), list[Change]()
        for source in sorted(entry.placed.by_node)[:_MOST_SOURCES]:
            peers = _peers(history, entry, source)
            if not 1 < len(peers) <= min(most_moves, _MOST_REPLICAS) or not all(
                each in stepper.permits.movers
                and each.workload.moves_with_peers
                and (each.index, node) not in new
                for each, node in peers
            ):
                continue
            for target in _targets(stepper, entry, source):
                with stepper.state.trial():
                    moves = _follow(stepper, peers, (entry, source), target)
                if moves and (tried := _judged(history, moves, tier)) and tried[0] > gain:
                    gain, found = tried
        if found:
            return found
    return []


def _ties(history: History, entry: CompiledWorkload) -> Iterator[Check]:
    for term in dict.fromkeys([*history.checks[entry], *history.watching(entry)]):
        if term.needs_peers and term.weight is None:
            yield term


def _beside(tie: Check, node: int) -> Bools:
    beside: Bools = np.all([each.of == each.of[node] for each in tie.divisions], axis=0)
    return beside


def _peers(
    history: History, entry: CompiledWorkload, source: int
) -> list[tuple[CompiledWorkload, int]]:
    """A pair for each replica that is tied to those on the source, directly or through others."""
    places = [(entry, source)]
    for each, node in places:
        for tie in _ties(history, each):
            beside = _beside(tie, node)
            for peer in dict.fromkeys([tie.entry, *(tie.group.members if tie.group else ())]):
                there = [(peer, n) for n in sorted(peer.placed.by_node) if beside[n]]
                # One that runs on every node is at the target already, or can't be.
                is_settled = peer.per_node or peer.workload.terminating
                places += [] if is_settled else [p for p in there if p not in places]
        if len(places) > _MOST_REPLICAS:
            return []
    return [(each, node) for each, node in places for _ in range(each.placed.by_node[node])]


def _targets(stepper: Stepper, entry: CompiledWorkload, source: int) -> list[int]:
    """Those that its own node preferences favour most."""
    cost = node_costs(stepper.state, stepper.history.checks[entry])
    allowed = stepper.permits.targets(entry) & stepper.permits.steady
    allowed[source] = False
    keys = [cost, stepper.state.capacity.load]
    nodes: list[int] = best(allowed.nonzero()[0], keys, _MOST_TARGETS).tolist()
    return nodes


def _follow(
    stepper: Stepper,
    peers: list[tuple[CompiledWorkload, int]],
    leader: tuple[CompiledWorkload, int],
    target: int,
) -> list[Change]:
    """Sends the leader to the target, and each other as near to it as it is admitted. It books."""
    state, history = stepper.state, stepper.history
    nearby = np.arange(state.table.size) == target
    for each in dict.fromkeys(entry for entry, _ in peers):
        for tie in _ties(history, each):
            nearby |= _beside(tie, target)
    nearby[[node for _, node in peers]] = False

    def needs(entry: CompiledWorkload) -> int:
        return sum(tie.entry is entry for tie in _ties(history, entry))

    moves = []
    for entry, source in sorted(peers, key=lambda replica: needs(replica[0])):
        allowed = nearby & stepper.permits.targets(entry) & stepper.permits.steady
        if (entry, source) == leader:
            allowed &= np.arange(len(allowed)) == target
        # Peers, and the place that it gives up, are judged once all have their nodes.
        roomy = [check for check in changing_checks(state, entry) if not check.between_workloads]
        nodes = admitted(roomy, allowed).nonzero()[0]
        if not len(nodes):
            break
        node = int(best(nodes, [entry.namesakes.per_node(), state.capacity.load], 1)[0])
        state.add(entry, node)
        moves.append(Change(entry.index, source, node))
    return moves if len(moves) == len(peers) else []


def _judged(history: History, moves: list[Change], tier: Tier) -> tuple[Gain, list[Change]] | None:
    """The exact gain, and the moves with their reasons."""
    if not is_safe_together(history, moves):
        return None
    with history.trial() as mark:
        eased, gain = history.record(moves), history.gain_since(mark)
    if not gain.helps(tier):
        return None
    term = max(eased, key=lambda each: each.price)
    names = [history.state.entries[move.workload].workload.name for move in moves]
    worded = []
    for position, (move, name) in enumerate(zip(moves, names, strict=True)):
        others = ", ".join(dict.fromkeys(each for each in names if each != name)) or "its peers"
        why = f"{easing(term, move.workload)}, together with {others}"
        worded.append(Change(move.workload, move.source, move.target, why, position > 0))
    return gain, worded
