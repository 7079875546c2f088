"""Under `pack`: which nodes to have in use, where some kinds suit the work better than others."""

from collections import defaultdict

import numpy as np

from roost.engine.arrays import Bools, Floats, Ints
from roost.engine.search.fewest_nodes import Held
from roost.engine.state.compiled import State

_MOST_POOLS, _MOST_SHAPES = 16, 64
_PORTIONS = 48
_URGENCY = 8  # How much more a resource counts, the more of it is still lacking.
_LOYALTY = 1.02  # A node that is in use stays so unless another is clearly better.


def roomiest_nodes(state: State, movable: Held) -> Bools | None:
    """Few nodes whose room adds up to the work, if that takes fewer than among those in use.

    The state holds the `movable` replicas. It is a guess, which leaves rules between them aside.
    """
    counts = {e: n for e, held in movable.items() if (n := sum(held.values())) and not e.per_node}
    used = state.capacity.occupants > 0
    with state.trial():
        state.add_all({entry: movable[entry] for entry in counts}, -1)
        free, needs = state.capacity.matrices([entry.workload for entry in counts])
        fixed = state.capacity.occupants > 0
    if not needs.size or not (state.table.ready & ~used).any():
        return None
    pools: dict[bytes, list[int]] = defaultdict(list)
    for row, entry in enumerate(counts):
        pools[state.open_to(entry.workload).tobytes()].append(row)
    many, room = np.array(list(counts.values())), np.maximum(free, 0).astype(np.float64)
    opens = {key: np.frombuffer(key, np.bool_) for key in pools}
    largest = sorted(pools, key=lambda key: -many[pools[key]].sum())[:_MOST_POOLS]
    columns = [_shares(room, needs, many) * np.any(list(opens.values()), axis=0)[:, None]]
    for key in largest if len(pools) > 1 else ():
        columns.append(_shares(room, needs[pools[key]], many[pools[key]]) * opens[key][:, None])
    shares = np.hstack(columns)
    wanted, at_present = (_cover(each, fixed, used) for each in (shares, shares * used[:, None]))
    return wanted if wanted.sum() < at_present.sum() else None


def _shares(room: Floats, needs: Ints, counts: Ints) -> Floats:
    """By node and resource, how much of the demand it holds before another resource runs out."""
    demand = counts @ needs.astype(np.float64)
    room, sizes = room[:, demand > 0], needs[:, demand > 0] / demand[demand > 0]
    room = np.minimum(room / demand[demand > 0], 1)
    shapes = np.unique(sizes[sizes.any(axis=1)], axis=0)
    usable: Floats = room if len(shapes) > _MOST_SHAPES else np.zeros_like(room)
    for size in shapes if len(shapes) <= _MOST_SHAPES else ():
        fits = (room[:, size > 0] / size[size > 0]).min(axis=1)
        np.maximum(usable, (fits * (fits > 1 - 1e-9))[:, None] * size, out=usable)
    return usable


def _cover(shares: Floats, fixed: Bools, used: Bools) -> Bools:
    """Greedily, in portions, by what is the most lacking."""
    chosen = fixed.copy()
    while (lacking := np.maximum(1 - 1e-9 - shares[chosen].sum(axis=0), 0)).any():
        gains = np.minimum(shares, lacking) @ (lacking / lacking.max()) ** _URGENCY
        gains *= np.where(used, _LOYALTY, 1) * ~chosen
        ranked = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]
        if not len(ranked):
            break
        portion = shares[ranked].cumsum(axis=0)[:, lacking > 0].max(axis=1) * _PORTIONS
        chosen[ranked[: max(int(np.searchsorted(portion, lacking.max() * 4)), 1)]] = True
    return chosen
