"""Shares replicas out among kinds of node by a linear programme, and then packs each kind.

That sees what no local step does: which kind of node each workload can best afford to use.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from roost.engine.arrays import Floats, Indexes, Ints
from roost.engine.demand import lacking, waits_its_turn
from roost.engine.program import Program, Sum, combined, total
from roost.engine.search.draft import Draft
from roost.engine.state.workloads import CompiledWorkload

_MOST_VARIABLES = 50_000
_TRIES = 128


def share_out(draft: Draft, entries: Sequence[CompiledWorkload], deadline: float) -> bool:
    """Places afresh those that only nodes and resources bind, if that leaves out less.

    More replicas but far smaller ones is a better start too, since those fit gaps.
    """
    state, plain = draft.state, [entry for entry in entries if _is_plain(entry)]

    def left_out() -> tuple[int, float]:
        sizes = (lacking(e) * max(state.capacity.shares(e.workload.requests)) for e in plain)
        return sum(map(lacking, plain)), sum(sizes)

    count, size = left_out()
    with state.trial() as trial:
        if count and _place_afresh(draft, plain, deadline):
            new_count, new_size = left_out()
            if new_count < count or new_size < size / 2:
                trial.keep()
                return True
    return False


def _place_afresh(draft: Draft, plain: Sequence[CompiledWorkload], deadline: float) -> bool:
    state = draft.state
    state.add_all({entry: draft.added[entry] for entry in plain}, -1)
    exact = state.capacity.matrices([entry.workload for entry in plain])
    free, needs = (each.astype(np.float64) for each in exact)
    masks = [state.open_to(entry.workload) for entry in plain]
    distinct = np.array(list({id(mask): mask for mask in masks}.values())).T
    _, kind_of = np.unique(np.hstack([free, distinct]), axis=0, return_inverse=True)
    kinds = [(kind_of.ravel() == kind).nonzero()[0] for kind in range(kind_of.max() + 1)]
    shares = None
    if len(kinds) * len(plain) <= _MOST_VARIABLES:
        opens = np.array([[mask[nodes[0]] for nodes in kinds] for mask in masks])
        shares = _solve(
            [lacking(entry) for entry in plain],
            needs,
            free,
            kinds,
            opens,
            deadline - time.monotonic(),
        )
    if shares is None:
        return False

    placing: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
    left = np.array([lacking(entry) for entry in plain], np.int64)
    dice = np.random.default_rng(0)
    for kind in np.argsort([len(nodes) for nodes in kinds], kind="stable").tolist():
        share = np.minimum(np.ceil(shares[:, kind] - 1e-6).astype(np.int64), left)
        for done, node in enumerate(kinds[kind].tolist()):
            if not share.any() or time.monotonic() > deadline:
                break
            taken = _fill(free[node], needs, share, len(kinds[kind]) - done, dice)
            share -= taken
            left -= taken
            free[node] -= taken @ needs
            for index in taken.nonzero()[0].tolist():
                placing[plain[index]][node] += taken.item(index)
    # What is left takes any gap, the smallest first.
    for index in np.argsort((needs / np.maximum(free.max(axis=0), 1)).max(axis=1), kind="stable"):
        for _ in range(left[index]):
            fitting = (masks[index] & (free >= needs[index]).all(axis=1)).nonzero()[0]
            if not len(fitting):
                break
            free[fitting[0]] -= needs[index]
            placing[plain[index]][fitting.item(0)] += 1
    state.add_all(placing)
    return not state.overbooks(placing)  # Floats can't tell huge amounts apart.


def _is_plain(entry: CompiledWorkload) -> bool:
    workload = entry.workload
    is_tied = entry.peer_rules or entry.groups or workload.ports or waits_its_turn(entry)
    return bool(workload.requests) and not is_tied


def _solve(
    counts: Sequence[int],
    needs: Floats,
    free: Floats,
    kinds: Sequence[Indexes],
    opens: np.ndarray,
    seconds: float,
) -> Floats | None:
    """For each workload and kind of node, how many replicas go there."""
    program = Program()
    variables: dict[tuple[int, int], Sum] = {}
    for kind, nodes in enumerate(kinds):
        has = np.maximum(free[nodes[0]], 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            fits = np.where(needs > 0, has // needs, np.inf).min(axis=1) * opens[:, kind]
        here = {
            index: program.variable(min(fits[index] * len(nodes), counts[index]), whole=False)
            for index in fits.nonzero()[0].tolist()
        }
        for resource in has.nonzero()[0]:
            shares = (
                (needs[index, resource] / has[resource], each) for index, each in here.items()
            )
            program.at_most(combined(*shares), len(nodes))
        variables |= {(index, kind): each for index, each in here.items()}
    by_workload: dict[int, Sum] = defaultdict(Sum)
    for (index, _), variable in variables.items():
        by_workload[index].add(variable)
    for index, placed in by_workload.items():
        program.at_most(placed, counts[index])
    most = combined((-1, total(variables.values())))
    found = program.minimise(most, {}, seconds=seconds, nodes=1, gap=0) if variables else None
    if found is None:
        return None
    result = np.zeros((len(counts), len(kinds)))
    for place, variable in variables.items():
        result[place] = variable.value_in(found.values)
    return result


# The type is quoted because loading `numpy.random` would slow the start of every plan.
def _fill(
    room: Floats, needs: Floats, share: Ints, nodes_left: int, dice: "np.random.Generator"
) -> Ints:
    """The best of many random ways to fill one node: the fullest in what is scarcest."""
    present = share.nonzero()[0]
    sizes, tries = needs[present], np.arange(_TRIES)
    left, free = np.tile(share[present], (_TRIES, 1)), np.tile(room, (_TRIES, 1))
    while True:
        odds = np.cumsum(left * (sizes <= free[:, None, :]).all(axis=2), axis=1)
        going = tries[odds[:, -1] > 0]
        if not len(going):
            break
        drawn = (odds[going] > dice.random((len(going), 1)) * odds[going, -1:]).argmax(axis=1)
        left[going, drawn] -= 1
        free[going] -= sizes[drawn]
    whole = np.maximum(room, 1)
    scarcity = (share @ needs) / (whole * nodes_left)
    best = (((room - free) / whole) @ (scarcity / scarcity.max()) ** 8).argmax()
    taken = np.zeros_like(share)
    taken[present] = share[present] - left[best]
    return taken
