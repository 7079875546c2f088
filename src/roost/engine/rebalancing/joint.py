"""Moves replicas that must be near each other, none of which may go first, in one step."""

from collections.abc import Collection, Iterator

import numpy as np

from roost.engine.arrays import Bools, best
from roost.engine.checks import admitted, changing_checks
from roost.engine.checks.near import NearCheck
from roost.engine.checks.on import OnCheck
from roost.engine.compile.entries import Entry
from roost.engine.rebalancing.ledger import Gain, Ledger, Tier
from roost.engine.rebalancing.safety import is_safe_together
from roost.engine.rebalancing.steps import Stepper, easing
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
    ledger = stepper.ledger
    for entry in (each for entries in stepper.suspects(tier) for each in entries):
        if not entry.workload.moves_with_peers or not any(_ties(ledger, entry)):
            continue
        stepper.check_time()
        gain, found = Gain(), list[Change]()
        for source in sorted(entry.placed.by_node)[:_MOST_SOURCES]:
            company = _company(ledger, entry, source)
            if not 1 < len(company) <= min(most_moves, _MOST_REPLICAS) or not all(
                each in stepper.permits.movers
                and each.workload.moves_with_peers
                and (each.index, node) not in new
                for each, node in company
            ):
                continue
            for target in _targets(stepper, entry, source):
                moves = _follow(stepper, company, (entry, source), target)
                if moves and (tried := _judged(ledger, moves, tier)) and tried[0] > gain:
                    gain, found = tried
        if found:
            return found
    return []


def _ties(ledger: Ledger, entry: Entry) -> Iterator[NearCheck]:
    for term in dict.fromkeys([*ledger.terms[entry], *ledger.watching(entry)]):
        if isinstance(term, NearCheck) and term.weight is None:
            yield term


def _beside(tie: NearCheck, node: int) -> Bools:
    beside: Bools = np.all([each.of == each.of[node] for each in tie.divisions], axis=0)
    return beside


def _company(ledger: Ledger, entry: Entry, source: int) -> list[tuple[Entry, int]]:
    """A pair for each replica that is tied to those on the source, directly or through others."""
    places = [(entry, source)]
    for each, node in places:
        for tie in _ties(ledger, each):
            beside = _beside(tie, node)
            for peer in dict.fromkeys([tie.entry, *tie.group.members]):
                there = [(peer, n) for n in sorted(peer.placed.by_node) if beside[n]]
                # One that runs on every node is at the target already, or can't be.
                is_settled = peer.per_node or peer.workload.terminating
                places += [] if is_settled else [p for p in there if p not in places]
        if len(places) > _MOST_REPLICAS:
            return []
    return [(each, node) for each, node in places for _ in range(each.placed.by_node[node])]


def _targets(stepper: Stepper, entry: Entry, source: int) -> list[int]:
    """Those that its own node preferences favour most."""
    cost = np.zeros(stepper.state.table.size)
    for term in stepper.ledger.terms[entry]:
        if isinstance(term, OnCheck) and term.weight is not None:
            cost += term.faults() * term.price
    allowed = stepper.permits.targets(entry) & stepper.permits.steady
    allowed[source] = False
    keys = [cost, stepper.state.capacity.load]
    nodes: list[int] = best(allowed.nonzero()[0], keys, _MOST_TARGETS).tolist()
    return nodes


def _follow(
    stepper: Stepper, company: list[tuple[Entry, int]], leader: tuple[Entry, int], target: int
) -> list[Change]:
    """Sends the leader to the target, and each other as near to it as it is admitted."""
    state, ledger = stepper.state, stepper.ledger
    nearby = np.arange(state.table.size) == target
    for each in dict.fromkeys(entry for entry, _ in company):
        for tie in _ties(ledger, each):
            nearby |= _beside(tie, target)
    nearby[[node for _, node in company]] = False

    def needs(entry: Entry) -> int:
        return sum(tie.entry is entry for tie in _ties(ledger, entry))

    moves = []
    for entry, source in sorted(company, key=lambda replica: needs(replica[0])):
        allowed = nearby & stepper.permits.targets(entry) & stepper.permits.steady
        if (entry, source) == leader:
            allowed &= np.arange(len(allowed)) == target
        # Peers, and the place that it gives up, are judged once all have their nodes.
        roomy = [check for check in changing_checks(state, entry) if not check.between_workloads]
        nodes = admitted(roomy, allowed).nonzero()[0]
        if not len(nodes):
            break
        node = int(best(nodes, [entry.namesakes.per_node(), state.capacity.load], 1)[0])
        state.book([entry], [{node: 1}])
        moves.append(Change(entry.index, source, node))
    for move in moves:
        assert move.target is not None
        state.book([state.entries[move.workload]], [{move.target: -1}])
    return moves if len(moves) == len(company) else []


def _judged(ledger: Ledger, moves: list[Change], tier: Tier) -> tuple[Gain, list[Change]] | None:
    """The exact gain, and the moves with their reasons."""
    if not is_safe_together(ledger, moves):
        return None
    mark = ledger.mark()
    eased = ledger.record(moves)
    gain = ledger.gain_since(mark)
    ledger.rewind(mark)
    if not gain.helps(tier):
        return None
    term = max(eased, key=lambda each: each.price)
    names = [ledger.state.entries[move.workload].workload.name for move in moves]
    worded = []
    for position, (move, name) in enumerate(zip(moves, names, strict=True)):
        others = ", ".join(dict.fromkeys(each for each in names if each != name)) or "its peers"
        why = f"{easing(term, move.workload)}, together with {others}"
        worded.append(Change(move.workload, move.source, move.target, why, position > 0))
    return gain, worded
