"""Array types, and the one selection routine that every choice of nodes goes through."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.int64]  # Never the default integer, which is 32 bits on a Pi.
Indexes: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Numbers: TypeAlias = NDArray[Any]

PLENTY = 2**31  # More replicas than any node takes, yet safe to add up over all nodes.
_STRIDE = 11  # A prime, so as not to fall into step with zones or racks.


def sum_by(bins: Indexes, amounts: Numbers, size: int) -> Ints:
    return np.bincount(bins, amounts, size).astype(np.int64)


def best(candidates: Indexes, keys: Sequence[Numbers], count: int) -> Indexes:
    """The `count` candidates with the lowest keys, best first. A tie goes to the lower index."""
    if len(keys) == 1 and 1 < count <= len(candidates):
        return _lowest(candidates, keys[0], count)
    sure: list[Indexes] = []
    wanted = count
    for key in keys:
        if len(candidates) <= wanted:
            break
        values = key.take(candidates)
        if key is not keys[-1] or wanted == 1:  # Costs have few values; often the best suffices.
            tied = (values == values[values.argmin()]).nonzero()[0]
            if len(tied) >= wanted:
                candidates = candidates.take(tied)
                continue
        if len(values) > wanted * _STRIDE**2:  # The cut of a sample is no lower than the true one.
            kept = (values <= _nth_lowest(values[::_STRIDE], wanted)).nonzero()[0]
            candidates, values = candidates[kept], values[kept]
        cut = _nth_lowest(values, wanted)
        kept = (values <= cut).nonzero()[0]
        candidates, better = candidates[kept], values[kept] < cut
        sure.append(candidates[better])
        candidates = candidates[~better]
        wanted -= len(sure[-1])
    chosen = np.concatenate([*sure, candidates[:wanted]]) if sure else candidates[:wanted]
    if len(chosen) < 2:
        return chosen
    return chosen[np.lexsort([key[chosen] for key in reversed(keys)])]


def _lowest(candidates: Indexes, key: Numbers, count: int) -> Indexes:
    """`best` by one key, of at least `count` candidates."""
    values = key.take(candidates)
    kept = (values <= _nth_lowest(values, count)).nonzero()[0]
    chosen: Indexes = candidates[kept[values[kept].argsort(kind="stable")[:count]]]
    return chosen


def with_least(among: Bools, key: Numbers) -> Bools:
    """Those of the mask that have its lowest key."""
    found: Bools = among & (key == key[key.argmin()])
    if not found[found.argmax()] and len(values := key.take(among.nonzero()[0])):
        found = among & (key == values[values.argmin()])
    return found


def best_one(among: Bools, keys: Sequence[Numbers]) -> list[int]:
    """As `best` for one, but from a mask, which is quicker to narrow than indexes."""
    for key in keys[:-1] if len(among) else ():
        among = with_least(among, key)
    nodes = among.nonzero()[0]
    return [nodes.item(keys[-1].take(nodes).argmin())] if len(nodes) else []


def _nth_lowest(values: Numbers, nth: int) -> Any:
    values = values.copy()
    values.partition(nth - 1)
    return values[nth - 1]
